"""One pass of one stage: all that an op may ask about the run that it is part of.

def __iter__(self):
    run = running(self)
    for path, stream in self.datapipe:
        try:
            value = parse(stream)
        except Exception as error:
            run.fail(error, source=path)  # Raises, or returns if `self.on_error` says so.
        else:
            yield value
"""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any

from typedpipes.core.model.failures import SkipLog, located
from typedpipes.core.model.levels import Level
from typedpipes.core.model.node import Node
from typedpipes.core.model.provenance import Source, Trail, source_text, stated_source
from typedpipes.core.run.rng import Rng, derive_seed
from typedpipes.hints import ValidationError

if TYPE_CHECKING:
    from typedpipes.core.run.stages import Input, Stage

#: The pass of the innermost stage that runs user code, or else of the last stage.
current_pass: ContextVar[Pass | None] = ContextVar("current_pass", default=None)


class Pass:
    """The state of one `iter()` over one stage."""

    def __init__(self, stage: Stage, turn: int, level: Level, skip: int = 0) -> None:
        self.stage = stage
        self.level = level
        #: Tells the passes of one epoch apart, as under `cycle`.
        self.turn = turn
        #: How many elements an op that `seeks` must leave out.
        self.skip = skip
        #: The position in the stream of each input of a `one_to_one` op, also after a resume.
        self.positions: Iterator[int] = count(skip)
        #: Whether this is a debug run.
        self.tracing = level is Level.ALL
        #: In a debug run, a reader sets this to the place of the element that it yields next.
        self.source: Source = None
        #: In a debug run, the source of the element that was yielded last.
        self.yielded_source: Source = None
        #: Whether that element names its source itself.
        self.stated = False
        self.yielded = 0
        #: In a debug run, what the stages below ask of an op that `forwards`.
        self.wanted: list[Any] = []
        self.trail = Trail(stage.traits.holds, known_op=stage.built_in) if self.tracing else None
        #: For a user's op, which calls `iter()` on its sources itself: those, by id.
        self.inputs: dict[int, Input] = {}
        self.on_error = stage.on_error
        self.skipped = SkipLog(stage.pipe) if self.on_error == "skip" else None
        self._nested_runs = 0
        self.saves = False
        self.resumed: Any = None
        self._seeds: dict[int, int] = {}

    def seed(self, chosen: int | None = None) -> int:
        """This pass's seed, made from the run's or from the one that the user chose for the op."""
        return derive_seed(self.stage.common_seed(chosen), self.turn, *self.stage.part)

    def rng(self, chosen: int | None = None) -> Rng:
        """Draws that differ by seed, epoch, stage, pass and shard."""
        return Rng(self.seed(chosen))

    def rng_if_shuffling(self, enabled: bool, chosen: int | None) -> Rng | None:
        """The draws of a shuffle, unless it is switched off and the loader has not woken it."""
        return self.rng(chosen) if enabled or self.stage.settings.shuffle else None

    def seed_for(self, pipe: Node, chosen: int | None) -> int:
        """The seed of a map-style pipe that this pass indexes, which all shards share."""
        if (seed := self._seeds.get(id(pipe))) is None:
            seed = self._seeds[id(pipe)] = derive_seed(
                self.stage.common_seed(chosen, pipe), self.turn
            )
        return seed

    def save_point(self, state: object = None, *, reread: bool = False) -> None:
        """Note that the op can go on from here, given `state`."""

    def nested_seed(self) -> int:
        """The seed for a pipe that user code starts during this pass."""
        self._nested_runs += 1
        return derive_seed(self.seed(), self._nested_runs)

    def fail(
        self,
        error: Exception,
        element: Any = None,
        *,
        source: str | None = None,
        index: int | None = None,
    ) -> None:
        """Raise `error` with its stage and source, unless the op's `on_error` takes it.

        Give the input `element` that caused it, or the `source` if the op knows better.
        """
        try:
            if self.skipped and not self.skipped.wants_details():
                return
            error = self._located(error, element, source, index)
            if self.skipped:
                self.skipped.log(error)
            elif callable(self.on_error):
                self.on_error(error)
            else:
                raise error
        finally:
            del error  # Its traceback holds this frame, and a cycle would keep files open.

    def _located(
        self, error: Exception, element: Any, source: str | None, index: int | None
    ) -> Exception:
        path = error.path if isinstance(error, ValidationError) else ()
        found: Source = source or stated_source(element)
        if found is None and isinstance(element, list) and path and isinstance(path[0], int):
            found = stated_source(element[path[0]]) if path[0] < len(element) else None
        if self.trail:
            found = found or self.trail.source_of_input(element)
            if index is None:
                in_step = source is None and self.trail.read and not self.stage.traits.holds
                index = self.trail.read - 1 if in_step else self.yielded
        return located(error, self.stage.pipe, index=index, source=source_text(found, path))


def running(op: Node) -> Pass:
    """The pass that is iterating `op`, for use inside its `__iter__`."""
    run: Pass | None = vars(op).get("_bound_pass") or current_pass.get()
    assert run is not None, "only `__iter__` has a pass"
    return run
