"""A loader's position, and the stored form of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from typedpipes.core.model.arguments import at_least

FORMAT = "typedpipes.DataLoader2"
VERSION = 1


@dataclass
class Position:
    """A place in an epoch."""

    epoch: int
    #: For each rank that is known here, how many answers each of its workers has delivered.
    #: Empty at the start of the epoch.
    delivered: dict[int, list[int]] = field(default_factory=dict)


class Progress:
    """Where a loader is, and where its next `iter()` starts."""

    def __init__(self) -> None:
        self.move_to(Position(0))

    def move_to(self, position: Position) -> None:
        """Make the next `iter()` start at `position`."""
        self.position = position
        self._following: int | None = None  # The next epoch, once this one has begun.

    def begin(self) -> Position:
        """The position of a new iterator, which keeps it up to date."""
        if self._following is not None:
            self.position = Position(self._following)
        self._following = self.position.epoch + 1
        return self.position

    def finish(self, position: Position) -> None:
        """Note that the iterator with this position has ended."""
        if self.position is position:
            self.move_to(Position(position.epoch + 1))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Naming the current one keeps the position in it."""
        if at_least("epoch", epoch, 0) != self.position.epoch:
            self.move_to(Position(epoch))
        elif self._following is not None:
            self._following = epoch


@dataclass(frozen=True)
class Identity:
    """What must be the same for a position to mean the same."""

    pipeline: list[str]
    options: dict[str, Any]


def save(identity: Identity, seed: int, position: Position) -> dict[str, Any]:
    """The state, made of what JSON can hold."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "pipeline": list(identity.pipeline),
        "options": dict(identity.options),
        "seed": seed,
        "epoch": position.epoch,
        "delivered": {str(rank): list(counts) for rank, counts in position.delivered.items()},
    }


def load(state: Mapping[str, Any], identity: Identity, rank: int) -> tuple[int, Position]:
    """The seed and the position in `state`, which must come from a loader like this one."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise ValueError("`state` must be what `DataLoader2.state_dict()` returned")
    if state.get("version") != VERSION:
        raise ValueError(
            f"This state has format version {state.get('version')!r}, and this typedpipes reads "
            f"version {VERSION}; upgrade to load it"
        )
    try:
        saved = Identity(list(state["pipeline"]), dict(state["options"]))
        delivered = {int(key): list(map(int, each)) for key, each in state["delivered"].items()}
        seed, position = int(state["seed"]), Position(int(state["epoch"]), delivered)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"This state is damaged: {error!r}") from None
    if differences := _differences(saved, identity):
        raise ValueError(
            "This state was saved by a different loader. Build the same one, or start a new "
            "epoch with `set_epoch`:\n  " + "\n  ".join(differences)
        )
    workers = max(1, identity.options["num_workers"])
    if any(len(counts) != workers or min(counts) < 0 for counts in delivered.values()):
        raise ValueError(f"This state is damaged: {workers} counts of 0 or more were due")
    if delivered and rank not in delivered:
        raise ValueError(
            f"This state was saved by rank {min(delivered)} and this is rank {rank}. With "
            '`ranks="uneven"`, each rank saves and loads its own'
        )
    return seed, position


def _differences(saved: Identity, current: Identity) -> list[str]:
    found = [
        f"{name} was {saved.options.get(name)!r} and is now {value!r}"
        for name, value in current.options.items()
        if saved.options.get(name) != value
    ]
    stages = zip_longest(saved.pipeline, current.pipeline, fillvalue="absent")
    changed = (
        f"stage {number} of the pipeline was {before} and is now {after}"
        for number, (before, after) in enumerate(stages)
        if before != after
    )
    return found + [*changed][:1]
