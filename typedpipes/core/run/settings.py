"""The settings of one run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from typedpipes.core.run.isolation import GeneratorUse

if TYPE_CHECKING:
    from typedpipes.core.run.stages import Stage


class Shard(NamedTuple):
    """Part `number` of `total` parts."""

    number: int
    total: int

    def then(self, inner: Shard) -> Shard:
        """The part that is left when this one is split again."""
        return Shard(self.number + self.total * inner.number, self.total * inner.total)

    def size(self, length: int) -> int:
        """How many of `length` elements, dealt in turn, fall to this part."""
        return len(range(self.number, length, self.total))


WHOLE = Shard(0, 1)


def checked_shard(number: int, total: int) -> Shard:
    """The shard that a user has named."""
    if not 0 <= number < total:
        raise ValueError(f"The rank must be from 0 to {total - 1}, of {total}, but got {number}")
    return Shard(number, total)


def fresh_seed() -> int:
    """Draw a seed from torch's global generator, so that `torch.manual_seed` repeats a run."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_().item())


@dataclass(slots=True, kw_only=True)
class Settings:
    """Everything that tells one run of a pipe from another."""

    #: None until something needs it, so that a run with no randomness leaves torch's alone.
    seed: int | None = None
    epoch: int = 0
    workers: Shard = WHOLE
    #: Given by `DataLoader2`, whose ranks agree on the seed. With None, the marks decide.
    ranks: Shard | None = None
    #: It feeds a loader, so it shares nothing with the process's other iterators.
    private: bool = False
    #: It was started by a stage of another run, so it is not split.
    nested: bool = False
    #: Wake the shuffles that `set_shuffle(False)` switched off.
    shuffle: bool = False
    #: Takes the errors that would end the run, where the stage can go on without the record.
    on_error: Callable[[Exception], object] | None = None
    #: Wraps the iterator of each stage.
    watch: Callable[[Stage, Iterator[Any]], Iterator[Any]] | None = None

    generators: GeneratorUse = field(default_factory=GeneratorUse)

    #: Set by the planner: a number for each pipe that needs a seed, by the pipe's id.
    numbers: dict[int, int] = field(default_factory=dict)
    #: Set by the planner: ranks are split although each has a seed of its own.
    seeds_differ: bool = False

    def drawn_seed(self) -> int:
        """The run's seed, which is drawn on first use."""
        if self.seed is None:
            self.seed = fresh_seed()
        return self.seed
