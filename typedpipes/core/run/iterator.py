"""The iterator of a run that has settings to carry, or a position to save."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from operator import length_hint
from typing import Any

from typedpipes.core.model.levels import Level
from typedpipes.core.model.node import has_functions
from typedpipes.core.run.opening import open_pass
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.save_points import Position, Start, Tally, selected
from typedpipes.core.run.settings import FORMAT, Settings
from typedpipes.core.run.torch_loader import worker_epochs
from typedpipes.core.typecheck.edges import check_edges_once


class Run:
    """A run that may still be moved to another position, until its first element is read."""

    def __init__(
        self, planner: Callable[[Settings], Stage], settings: Settings, level: Level
    ) -> None:
        self.planner, self.level = planner, level
        self.stage = planner(settings)
        #: It opens the last stage at `start`, and then drops elements up to `skip`.
        self.start, self.skip = Start(), 0
        #: The stream is known to have had `skip` elements.
        self.must_arrive = False
        self.last: Pass | None = None
        self.step = partial(next, iter(()))
        self.closed = False
        self.steps: Iterator[Any] | None = None
        if level is Level.ALL:
            check_edges_once(self.stage.pipe)

    def move_to(self, position: Position | None, skip: int) -> None:
        """Begin after `skip` elements, by way of a position before that if one was saved."""
        self.skip = skip

        def may_skip(stage: Stage) -> bool:
            # A call that is left out shifts later draws. Format 1 made no promise about a map's.
            return stage.one_to_one and stage.settings.format == 1

        if position is not None:
            self.start, self.must_arrive = Start.at(position), True
        elif not any(
            has_functions(each.pipe) and not may_skip(each) for each in self.stage.upstream()
        ):
            self.start = Start(first=skip)

    def parts(self) -> Iterator[Iterator[Any]]:
        if self.closed:
            return
        self.last = Pass(self.stage, self.level, self.start)
        context = self.last.context()
        elements = context.run(open_pass, self.last)
        if self.skip > self.start.first:
            passed, end = Tally(self.start.first), Position(None, self.skip * self.must_arrive)
            elements = selected(
                passed.over(elements), Start(end, self.skip), passed, self.stage.ended_early
            )
        self.read_from(elements)
        del elements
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

    def position(self) -> Position:
        """Where the last stage is, in a run that keeps save points."""
        run = self._run
        return run.start.position if run.last is None else run.last.position(0)

    def state_dict(self) -> dict[str, int]:
        """The position, in the form that torchdata's `StatefulDataLoader` asks for."""
        run = self._run
        steps = 0 if run.steps is None else sys.maxsize - length_hint(run.steps)
        settings = run.stage.settings
        return {
            "version": settings.format,
            "seed": settings.drawn_seed(),
            "epoch": settings.epoch or 0,
            "delivered": run.skip + steps,
        }

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Move to a saved position, before the first element is read."""
        run = self._run
        if state["version"] > FORMAT:
            raise ValueError("This state was saved by a newer typedpipes; upgrade to load it")
        if run.steps is not None:
            raise RuntimeError("This iterator has started; load the state into a new one")
        settings = run.stage.settings
        settings.seed, settings.epoch = state["seed"], state["epoch"]
        settings.format, settings.seed_keys = state["version"], {}
        worker_epochs.current = state["epoch"]
        run.stage = run.planner(settings)
        run.move_to(None, state["delivered"])
