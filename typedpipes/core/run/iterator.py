"""The iterator of a run that has settings to carry, or a position to save."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from operator import length_hint
from typing import Any

from typedpipes.core.model.levels import Level
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.stages import Stage, context_for
from typedpipes.core.run.torch_workers import epochs
from typedpipes.core.typecheck.edges import check_edges_once

_STATE_VERSION = 1


class Run:
    """A run that may still be moved to another position, until its first element is read."""

    def __init__(
        self, planner: Callable[[Settings], Stage], settings: Settings, level: Level, skip: int = 0
    ) -> None:
        self.planner, self.level, self.skip = planner, level, skip
        self.stage = planner(settings)
        self.step = partial(next, iter(()))
        self.closed = False
        self.steps: Iterator[Any] | None = None
        if level is Level.ALL:
            check_edges_once(self.stage.pipe)

    def parts(self) -> Iterator[Iterator[Any]]:
        if self.closed:
            return
        run = Pass(self.stage, 0, self.level)
        context = context_for(run)
        self.read_from(context.run(self.stage.open, run, self.skip))
        # `repeat` counts down as it goes, which gives the position at no cost.
        self.steps = repeat(self.step, sys.maxsize)
        yield map(context.run, self.steps)
        self.read_from(iter(()))

    def read_from(self, elements: Iterator[Any]) -> None:
        """Make `step` read these elements, and let go of the ones that it read before."""
        self.step.__setstate__((next, (elements,), None, None))  # type: ignore[attr-defined]


class PipeIterator[T](chain[T]):
    """The iterator of a run. It derives from `chain` so that a step runs no Python code of ours."""

    _run: Run

    @classmethod
    def of(cls, run: Run) -> PipeIterator[Any]:
        iterator: Any = cls.from_iterable(run.parts())
        iterator._run = run
        return iterator  # type: ignore[no-any-return]

    def close(self) -> None:
        """End the run now, closing its files and stopping its threads. Dropping it does too."""
        self._run.closed = True
        self._run.read_from(iter(()))

    def state_dict(self) -> dict[str, int]:
        """The position, in the form that torchdata's `StatefulDataLoader` asks for."""
        run = self._run
        steps = 0 if run.steps is None else sys.maxsize - length_hint(run.steps)
        settings = run.stage.settings
        return {
            "version": _STATE_VERSION,
            "seed": settings.drawn_seed(),
            "epoch": settings.epoch,
            "delivered": run.skip + steps,
        }

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Move to a saved position, before the first element is read."""
        run = self._run
        if state["version"] > _STATE_VERSION:
            raise ValueError("This state was saved by a newer typedpipes; upgrade to load it")
        if run.steps is not None:
            raise RuntimeError("This iterator has started; load the state into a new one")
        settings = run.stage.settings
        settings.seed, settings.epoch = state["seed"], state["epoch"]
        epochs.current = settings.epoch
        settings.numbers.clear()
        run.stage, run.skip = run.planner(settings), state["delivered"]
