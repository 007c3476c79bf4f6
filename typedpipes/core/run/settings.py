"""The settings of one run, and what the run notes as it goes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from weakref import ref

from typedpipes.core.model.node import Node
from typedpipes.core.model.shard import WHOLE as WHOLE
from typedpipes.core.model.shard import Shard as Shard
from typedpipes.core.run.global_rng import PrivateRng
from typedpipes.core.run.rng import fresh_seed

#: The version of the rules by which a run is seeded and split.
FORMAT = 2


class SkippedRecord(NamedTuple):
    """A record that an `on_error` took."""

    #: The stage and the line that added it.
    stage: str
    #: The file and the place in it, where they are known.
    source: str | None
    #: The error's type and message.
    error: str


@dataclass(slots=True)
class Journal:
    """What a loader needs to know of a run besides its elements. Stages are keyed by number."""

    #: Which global generators each stage's code draws from. See `global_rng.SeededCalls`.
    draws: dict[str, int] = field(default_factory=dict)
    #: A digest of the first elements of each stream that has to be the same every time.
    digests: dict[str, str] = field(default_factory=dict)
    #: The generators that catch the draws which no stage was seeded for.
    private_rngs: dict[object, PrivateRng] = field(default_factory=dict)
    #: One of those was drawn from, so only a replay of the epoch comes to the same place.
    must_replay: bool = False
    skipped: Counter[tuple[str, Shard]] = field(default_factory=Counter)
    errors: list[SkippedRecord] = field(default_factory=list)

    def copy(self) -> Journal:
        """What it says now, in a form that can leave the process."""
        skipped, errors = self.skipped.copy(), self.errors.copy()
        return Journal(
            self.draws.copy(), self.digests.copy(), {}, self.must_replay, skipped, errors
        )

    def says_the_same(self, other: Journal) -> bool:
        """Whether a loader would learn nothing new from `other`."""
        same_counts = dict.__eq__(self.skipped, other.skipped)  # A Counter's own is slow.
        return self.draws == other.draws and self.digests == other.digests and same_counts

    def needs_replay(self) -> bool:
        """Whether save points have become useless in this epoch."""
        for rng in self.private_rngs.values():
            self.must_replay = self.must_replay or rng.was_used()
        return self.must_replay


@dataclass(slots=True, kw_only=True)
class Settings:
    """Everything that tells one run of a pipe from another."""

    #: None until something needs it, so that a run with no randomness leaves torch's alone.
    seed: int | None = None
    #: None where epochs can't be told apart.
    epoch: int | None = None
    workers: Shard = WHOLE
    #: Given by `DataLoader2`, whose ranks agree on the seed. With None, the marks decide.
    ranks: Shard | None = None
    #: It feeds a loader, so it shares nothing with the process's other iterators.
    private: bool = False
    #: It was started by a stage of another run, so it is not split.
    nested: bool = False
    #: The part of the data that this other stage sees.
    outer_part: Shard = WHOLE
    #: Switch on the shuffles that `set_shuffle(False)` switched off.
    shuffle: bool = False
    #: Takes the errors that would end the run, where the stage can go on without the record.
    on_error: Callable[[Exception], object] | None = None
    #: Wraps the iterator of each stage, given the stage.
    watch: Callable[[Any, Iterator[Any]], Iterator[Any]] | None = None
    #: Draws from the global generators must come again: in a replay, or from any position.
    repeats: Literal["replay", "anywhere"] | None = None
    #: The numbers of the stages at which a checkpoint says that the stream is divided.
    split_at: tuple[int, ...] = ()
    #: The stages keep save points and digests.
    saves: bool = False
    format: int = FORMAT
    journal: Journal = field(default_factory=Journal)

    #: Set by the planner: the pipes of the run, sources first. A fork's branches hold their pass,
    #: so strong references would make a cycle that keeps its files and threads.
    pipes: list[ref[Node]] = field(default_factory=list)
    #: Set by the planner: what each pipe's seed is derived from, by the pipe's id.
    seed_keys: dict[int, int | str] = field(default_factory=dict)
    #: Set by the planner: ranks are split although each has a seed of its own.
    seeds_differ: bool = False
    #: Set by the planner: some stage swaps the global generators around all that is above it.
    swaps: bool = False

    def drawn_seed(self) -> int:
        """The run's seed, which is drawn on first use."""
        if self.seed is None:
            self.seed = fresh_seed()
        return self.seed
