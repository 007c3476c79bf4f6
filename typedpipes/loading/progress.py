"""Where a loader is in its epochs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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


class Progress:
    """Where a loader is, and where its next `iter()` starts."""

    def __init__(self) -> None:
        self.move_to(EpochState(0))

    def move_to(self, state: EpochState) -> None:
        """Make the next `iter()` start at `state`."""
        self.state = state
        self._following: int | None = None  # The next epoch, once this one has been read from.

    def begin(self) -> EpochState:
        """The state of a new iterator, which keeps it up to date."""
        is_unread = self._following is None
        self.move_to(self.state.copy() if is_unread else EpochState(self._following or 0))
        return self.state

    def note_read(self, state: EpochState) -> None:
        """Note that the iterator with this state has been asked for a batch."""
        if self.state is state:
            self._following = state.number + 1

    def finish(self, state: EpochState) -> None:
        """Note that the iterator with this state has ended."""
        if self.state is state:
            self.move_to(EpochState(state.number + 1))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Naming the current one keeps a position that was loaded."""
        if at_least("epoch", epoch, 0) != self.state.number:
            self.move_to(EpochState(epoch))
        elif self._following is not None:
            self._following = epoch
