"""Where a loader is in its epochs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from typedpipes.core.model.arguments import at_least
from typedpipes.core.run.save_points import Position


class SplitState(NamedTuple):
    """How far one split has got."""

    #: How many of its batches, or of its elements if they are batched elsewhere, were delivered.
    delivered: int = 0
    #: A position at or before that. None if only the count is known.
    position: Position | None = Position()
    #: Which global generators each stage draws from.
    draws: Mapping[str, int] = frozendict()
    #: How many elements of its last, short batch went into batches with those of other splits.
    tail_used: int = 0


#: A batch, and where each split that it came from is once it is delivered.
type Delivery = tuple[Any, Iterable[tuple[int, SplitState]]]


class Layout(NamedTuple):
    """What decides the batches, besides the pipeline and the seed. A checkpoint dictates it."""

    splits: int
    #: The version of the rules for seeding and splitting.
    format: int
    #: Splits yield elements, which the main process batches.
    outside: bool
    #: The numbers of the stages at which a checkpoint's stream was divided, if it says.
    split_at: tuple[int, ...] = ()


@dataclass
class EpochState:
    """A place in an epoch."""

    number: int
    #: The splits that are known on this rank. Empty at the start of the epoch.
    splits: dict[int, SplitState] = field(default_factory=dict)
    #: The digests of the streams that must be the same in every split and after a resume.
    digests: dict[str, str] = field(default_factory=dict)
    #: The digests of the files that the epoch reads.
    files: list[str] | None = None

    @property
    def has_begun(self) -> bool:
        """Whether a batch has been delivered."""
        return any(each.delivered or each.tail_used for each in self.splits.values())

    def copy(self) -> EpochState:
        """The same place, which a new iterator can move on from by itself."""
        return EpochState(self.number, dict(self.splits), dict(self.digests), self.files)


class Reader(Protocol):
    """A trainer that takes batches some time before it trains on them."""

    def place(self) -> EpochState:
        """The place after the last batch that it has trained on."""


#: What last decided a loader's place: nothing, `set_epoch`, a state, or reading.
type Origin = Literal["new", "chosen", "loaded", "read"]


class Progress:
    """Where a loader is, and where its next `iter()` starts."""

    def __init__(self) -> None:
        self.move_to(EpochState(0), "new")

    def move_to(self, state: EpochState, origin: Origin) -> None:
        """Make the next `iter()` start at `state`."""
        self._start_at(state)
        self.origin = origin
        self.reader: Reader | None = None

    def _start_at(self, state: EpochState) -> None:
        self.state = state
        self._following: int | None = None  # The next epoch, once this one has been read from.

    @property
    def used(self) -> EpochState:
        """The place that a checkpoint stores."""
        return self.reader.place() if self.reader else self.state

    @property
    def upcoming(self) -> EpochState:
        """The place at which the next `iter()` starts."""
        return self.state.copy() if self._following is None else EpochState(self._following)

    def begin(self) -> EpochState:
        """The state of a new iterator, which keeps it up to date."""
        self.move_to(self.upcoming, self.origin)
        return self.state

    def note_read(self, state: EpochState) -> None:
        """Note that the iterator with this state has been asked for a batch."""
        if self.state is state:
            self._following, self.origin = state.number + 1, "read"

    def finish(self, state: EpochState) -> None:
        """Note that the iterator with this state has ended."""
        if self.state is state:
            self._start_at(EpochState(state.number + 1))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Naming the current one keeps a position that was loaded."""
        if at_least("epoch", epoch, 0) != self.state.number:
            self.move_to(EpochState(epoch), "chosen")
        elif self.origin != "loaded":
            self.origin = "chosen"
            self._following = None if self._following is None else epoch
