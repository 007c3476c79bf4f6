"""Ops that divide a dataset: among workers and ranks, or into training and validation parts."""

import functools
import random
from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import accumulate, islice
from typing import Self, overload

from typedpipes.core.model.arguments import at_least
from typedpipes.core.model.shard import WHOLE, checked_shard
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.run.plan.marks import takes_shard

__all__ = ["RandomSplitter", "ShardingFilter"]


@functional_datapipe("sharding_filter")
class ShardingFilter[T](IterDataPipe[T], kind="map", passes_through=True, draws=False):
    """Mark the place where workers and ranks divide the stream, each taking every n-th element.

    >>> from torch.utils.data import DataLoader
    >>> pipe = IterableWrapper(range(4)).sharding_filter()
    >>> list(DataLoader(pipe, batch_size=None, num_workers=2))
    [0, 1, 2, 3]

    `DataLoader2` decides about ranks itself. Elsewhere, with several ranks, say whether they
    share the data (`ranks=True`) or each read all of it (`ranks=False`).

    Args:
        sharding_group_filter: Must be None. It is there because torch has it.
        ranks: Outside `DataLoader2`, whether ranks share the data.
    """

    def __init__(
        self,
        source_datapipe: Iterable[T],
        sharding_group_filter: None = None,
        *,
        ranks: bool | None = None,
    ) -> None:
        if sharding_group_filter is not None:
            raise ValueError(
                "`sharding_group_filter` is not supported: one mark splits among workers and "
                "ranks, and `ranks=False` leaves the ranks out"
            )
        if ranks is not None and not isinstance(ranks, bool):
            raise TypeError(f"`ranks` must be True, False or None but got {ranks!r}")
        self.source_datapipe = as_pipe(source_datapipe)
        self._rank_share = ranks
        self.instance_id, self.num_of_instances = WHOLE

    def apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: object = None
    ) -> None:
        """Keep only share `instance_id` of `num_of_instances`, which workers divide further."""
        shard = checked_shard(instance_id, num_of_instances)
        if takes_shard(self):
            self._rank_share = shard
        else:  # A subclass has replaced this method, and the run has called it.
            self.instance_id, self.num_of_instances = shard

    vars(apply_sharding)["leaves_it_to_the_run"] = True

    def __iter__(self) -> Iterator[T]:
        if takes_shard(self):
            return iter(self.source_datapipe)
        return islice(self.source_datapipe, self.instance_id, None, self.num_of_instances)

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("random_split")
class RandomSplitter[T](IterDataPipe[T], kind="whole", fixed_input=True, saves=True, draws=False):
    """Divide the elements at random into a pipe for each key of `weights`, or just for `target`.

    >>> train, valid = IterableWrapper(range(10)).random_split({"train": 4, "valid": 1}, seed=0)
    >>> len(train), sorted([*train, *valid]) == list(range(10))
    (8, True)

    An element's side depends only on `seed` and its position, so it is the same in every epoch,
    worker and rank. To keep it so, shuffles above this op give one fixed order: shuffle below it.
    `total_length` is needed when the source has no length.

    Args:
        weights: Each side's name, with its weight.
        seed: Decides the sides.
        total_length: The number of elements, if the source has no length.
        target: The name of the one side to return.
    """

    source_datapipe: IterDataPipe[T]
    weights: tuple[float, ...]
    total_length: int
    side: int
    _seed: list[int]

    @overload
    def __new__[K: Hashable](  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[T],
        weights: Mapping[K, float],
        seed: int,
        total_length: int | None = None,
        target: None = None,
    ) -> list[IterDataPipe[T]]: ...
    @overload
    def __new__[K: Hashable](
        cls,
        source_datapipe: Iterable[T],
        weights: Mapping[K, float],
        seed: int,
        total_length: int | None = None,
        *,
        target: K,
    ) -> RandomSplitter[T]: ...
    def __new__[K: Hashable](  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[T],
        weights: Mapping[K, float],
        seed: int,
        total_length: int | None = None,
        target: K | None = None,
    ) -> list[IterDataPipe[T]] | RandomSplitter[T]:
        source = as_pipe(source_datapipe)
        if not any(weights.values()) or min(weights.values()) < 0:
            raise ValueError(f"`weights` must be >= 0 and not all 0 but got {dict(weights)}")
        if target is not None and target not in weights:
            raise KeyError(f"`target` must be one of {list(weights)} but got {target!r}")
        if seed is None:
            raise TypeError("`seed` must be given, or each side would be drawn differently")
        try:
            length = len(source) if total_length is None else total_length
        except TypeError as error:
            raise TypeError(f"`total_length` must be given, because {error}") from None
        shared = {
            "source_datapipe": source,
            "weights": tuple(weights.values()),
            "total_length": at_least("total_length", length, 0),
            "_seed": [seed],
        }
        parts = {key: object.__new__(cls) for key in weights}
        for side, part in enumerate(parts.values()):
            vars(part).update(shared, side=side)
        return [*parts.values()] if target is None else parts[target]

    def override_seed(self, seed: int) -> Self:
        """Draw the sides again with another seed, for this pipe and its siblings."""
        self._seed[0] = seed
        return self

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        sides = _sides(self.weights, self.total_length, self._seed[0])
        sides = islice(sides, next(run.positions), None)
        for element in run.saving(self.source_datapipe):
            side = next(sides, None)
            if side == self.side:
                yield element
            elif side is None:
                message = f"The source has more than `total_length`, {self.total_length}, elements"
                run.fail(ValueError(message), element)

    def __len__(self) -> int:
        return _sizes(self.weights, self.total_length, self._seed[0])[self.side]


def _sides(weights: tuple[float, ...], length: int, seed: int) -> Iterator[int]:
    """Draw each position's side, in proportion to how many elements each side still lacks.

    The draws are torchdata's, so that a project keeps its validation set when it moves over.
    """
    draw = random.Random(seed).random
    lacking = [float(weight) * length / sum(weights) for weight in weights]
    last = len(lacking) - 1
    for left in reversed(range(length)):
        borders = list(accumulate(lacking))
        side = bisect(borders, draw() * borders[last], 0, last)
        lacking[side] -= 1
        if lacking[side] < 0 and left:
            lacking[side] = 0
            lacking = [each * left / sum(lacking) for each in lacking]
        yield side


@functools.lru_cache(maxsize=64)
def _sizes(weights: tuple[float, ...], length: int, seed: int) -> list[int]:
    exact = [float(weight) * length / sum(weights) for weight in weights]
    if all(size.is_integer() for size in exact):
        return list(map(int, exact))
    counts = Counter(_sides(weights, length, seed))
    return [counts[side] for side in range(len(weights))]
