"""One pass of one stage: all that an op may ask about the run that it is part of."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context, ContextVar
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.levels import Level, context_at
from typedpipes.core.model.node import Node
from typedpipes.core.model.provenance import Provenance, Trail, provenance_text, stated_provenance
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.failures import SkipLog, located
from typedpipes.core.run.global_rng import DREW, TRIED
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.rng import Rng, derive_seed
from typedpipes.core.run.save_points import Position, SavePoint, Start, Tally, paced
from typedpipes.core.run.settings import SkippedRecord
from typedpipes.core.typecheck.edges import MISSING
from typedpipes.formats.io.faults import is_machine_fault
from typedpipes.hints import ValidationError

if TYPE_CHECKING:
    from typedpipes.core.run.opening import Input

#: The pass of the innermost stage that runs in a context of its own, or else of the last stage.
current_pass: ContextVar[Pass | None] = ContextVar("current_pass", default=None)

_ERRORS_KEPT = 10
#: How many elements are read in step, to see whether anything draws, before threads start.
_BEFORE_THREADS = 2


class Pass:
    """One `iter()` over one op, as `running(self)` gives it."""

    def __init__(
        self, stage: Stage, level: Level, start: Start, turn: int = 0, lap: int = 0
    ) -> None:
        self.stage, self.level, self.start = stage, level, start
        #: Tell the passes of one epoch apart, as under `cycle`: for seeds, and as a count.
        self.turn, self.lap = turn, lap
        #: Whether save points are wanted.
        self.saves = stage.keeps_points and not stage.in_place
        #: The state of the save point that the op goes on from, or None.
        self.resumed: Any = None
        #: The position in the stream of each input, also after a resume.
        self.positions: Iterator[int] = count()
        #: What the op iterates in place of its sources, in the order of its attributes.
        self.inputs: list[Input] = []
        #: Counts the op's outputs, if save points are wanted or the pass starts at one.
        self.tally = Tally(0)
        self.points: deque[SavePoint] = deque(maxlen=stage.contract.holds + 3)
        #: The position after the last element that left the stage, or before it, given 1.
        self.position: Callable[[int], Position] = lambda back: start.position
        self.takes_own_share = False
        self.nested_runs = 0
        self._seeds: dict[int, int] = {}

        #: Whether this is a debug run.
        self.tracing = level is Level.ALL
        #: In a debug run, a reader sets this to the place of the element that it yields next.
        self.source: Provenance = None
        #: In a debug run, the source of the element that was yielded last.
        self.yielded_source: Provenance = None
        #: Whether that element names its source itself.
        self.stated = False
        self.yielded = 0
        #: In a debug run, what the stages below ask of an op that passes its inputs through.
        self.wanted: list[Any] = []
        known = stage.contract.splittable or stage.contract.holds > 0
        self.trail = Trail(stage.contract.holds, known_op=known) if self.tracing else None
        self.on_error = stage.on_error
        self.skipped = SkipLog(stage.pipe) if self.on_error == "skip" else None

    def seed(self, chosen: int | None = None) -> int:
        """This pass's seed, made from the run's or from the one that the user chose for the op."""
        return derive_seed(self.stage.common_seed(chosen), self.turn, *self.stage.part)

    def rng(self, chosen: int | None = None) -> Rng:
        """Draws that differ by seed, epoch, stage, pass and shard."""
        return Rng(self.seed(chosen))

    def rng_if_shuffling(self, enabled: bool, chosen: int | None) -> Rng | None:
        """The draws of a shuffle, unless it is switched off and the loader leaves it so."""
        return self.rng(chosen) if enabled or self.stage.settings.shuffle else None

    def seed_for(self, pipe: Node, chosen: int | None) -> int:
        """The seed of a map-style pipe that this pass indexes, which all shards share."""
        if (seed := self._seeds.get(id(pipe))) is None:
            common = self.stage.common_seed(chosen, pipe)
            seed = self._seeds[id(pipe)] = derive_seed(common, self.turn)
        return seed

    def save_point(
        self, state: object = None, *, reread: bool = False, inputs: Sequence[Position] = ()
    ) -> None:
        """Note that the op can make its next output and all later ones from `state`, a JSON value.

        It will then be given the inputs that it has not read yet. With `reread` it is given the
        last one again, and with `inputs` those from earlier results of `position_of`.
        """
        # Going back further, the op would not meet the inputs with the seeds that they had.
        if self.saves and not (inputs and self.has_drawn):
            self.note(self.tally.value, state, inputs or self.input_positions(int(reread)))

    def saving[T](
        self,
        items: Iterable[T],
        state: Callable[[], object] = lambda: None,
        *,
        inputs: Sequence[Position] = (),
    ) -> Iterator[T]:
        """Iterate `items`, between which the op holds nothing but `state()`, noting save points."""
        if not self.saves:
            return iter(items)
        return paced(iter(items), lambda: self.save_point(state(), inputs=inputs))

    @property
    def has_drawn(self) -> bool:
        """Whether the op's code was seen to draw from the global generators."""
        return bool(self.stage.settings.journal.draws.get(str(self.stage.number), 0) & DREW)

    def seek(self, *, past_checkpoint: bool = True) -> int:
        """The offset of the first output that is wanted. The op that asks must start there.

        That may lie past the end of the stream, unless `past_checkpoint` is false.
        """
        if self.stage.contract.kind is None:
            return 0
        self.tally.base = self.start.lowest if past_checkpoint else self.start.position.offset
        return self.tally.base

    def read[T](self, source: Iterable[T], first: int) -> Iterable[T]:
        """The inputs from the offset `first` on. The earlier ones are not made, if possible."""
        edge: Any = source
        return edge.open(self.level, first) if first else source

    def refetch[T](
        self, source: Iterable[T], held: Sequence[int], first: int
    ) -> tuple[list[T], Iterator[T]]:
        """The inputs at the offsets `held`, and an iterator over those from `first` on."""
        edge: Any = source
        in_order = sorted(held)
        elements = edge.open(self.level, first, in_order) if first else iter(source)
        found = dict(zip(in_order, elements, strict=False))
        if len(found) < len(held):
            raise self.stage.ended_early()
        return [found[offset] for offset in held], elements

    def position_of(self, source: Any, *, reread: bool = False) -> Position:
        """Where the op is in `source`, for a later `save_point`."""
        return source.position(int(reread)) if self.saves else Position()

    def take_share(self) -> Shard:
        """For a reader that can skip what other splits read: the share that it alone must yield."""
        self.takes_own_share = self.stage.settings.format > 1 and not self.stage.in_place
        return self.stage.shard_in(self.lap) if self.takes_own_share else WHOLE

    def before_threads[T](self, elements: Iterator[T], *, reads_ahead: bool) -> Iterator[T]:
        """Yield the elements that must be handled in step. A thread may handle the rest.

        A thread's draws from the global generators could not be repeated.
        """
        stage, settings = self.stage, self.stage.settings
        seeded = [each for each in (stage.upstream() if reads_ahead else [stage]) if each.seeded]
        keys, draws = [str(each.number) for each in seeded], settings.journal.draws
        if reads_ahead:  # Code that decides on the elements may draw for the first time at any.
            stays = settings.swaps or settings.watch or not all(each.one_to_one for each in seeded)
        else:
            stays = settings.format == 1 and stage.above_split
        if stays:
            yield from elements
        elif keys:
            yield from islice(elements, _BEFORE_THREADS)
            if any(draws.get(key, 0) & DREW for key in keys):
                yield from elements
            else:
                draws.update(dict.fromkeys(keys, TRIED))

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
        journal = self.stage.settings.journal
        try:
            if self.on_error == "raise" or is_machine_fault(error):
                raise self._located(error, element, source, index)
            if self.skipped is None or self.skipped.wants_details():
                error = self._located(error, element, source, index)
                if callable(self.on_error):
                    self.on_error(error)
                elif self.skipped:
                    self.skipped.log(error)
                if len(journal.errors) < _ERRORS_KEPT:
                    facts = vars(error)["typedpipes_facts"]
                    text = f"{type(error).__name__}: {error}"
                    journal.errors.append(SkippedRecord(facts["stage"], facts.get("source"), text))
            journal.skipped[self.stage.skip_key] += 1
        finally:
            del error  # Its traceback holds this frame, and a cycle would keep files open.

    def _located(
        self, error: Exception, element: Any, source: str | None, index: int | None
    ) -> Exception:
        path = error.path if isinstance(error, ValidationError) else ()
        found: Provenance = source or stated_provenance(element)
        if found is None and isinstance(element, list) and path and isinstance(path[0], int):
            found = stated_provenance(element[path[0]]) if path[0] < len(element) else None
        if self.trail:
            found = found or self.trail.source_of_input(element)
            if index is None:
                in_step = source is None and self.trail.read and not self.stage.contract.holds
                index = self.trail.read - 1 if in_step else self.yielded
        text, cause = provenance_text(found, path), element if source is None else MISSING
        return located(error, self.stage.pipe, index=index, source=text, element=cause)

    def input_positions(self, back: int = 0) -> list[Position]:
        """Where the op is in each of its sources."""
        return [edge.position(back) for edge in self.inputs]

    def note(self, outputs: int, state: object, inputs: Sequence[Position]) -> None:
        """Keep a save point, and the few before it that a reader may still be behind."""
        if self.points and self.points[-1].outputs == outputs:
            self.points[-1] = SavePoint(outputs, state, tuple(inputs))
        else:
            self.points.append(SavePoint(outputs, state, tuple(inputs)))

    def context(self) -> Context:
        """A context in which pipes find this pass and its validation level."""
        context = context_at(self.level)
        context.run(current_pass.set, self)
        return context


def running(op: Node) -> Pass:
    """The pass that is iterating `op`, for use inside its `__iter__`.

    >>> class Inverses(IterDataPipe[float], kind="map"):
    ...     def __init__(self, source, on_error="raise"):
    ...         self.source, self.on_error = source, on_error
    ...     def __iter__(self):
    ...         run = running(self)
    ...         for number in self.source:
    ...             try:
    ...                 yield 1 / number
    ...             except ZeroDivisionError as error:
    ...                 run.fail(error, number)
    >>> list(Inverses(IterableWrapper([2, 0, 4]), on_error="skip"))
    [0.5, 0.25]

    Args:
        op: The pipe whose `__iter__` is running.
    """
    run: Pass | None = vars(op).get("_bound_pass") or current_pass.get()
    if run is None:
        raise RuntimeError(f"{stage_text(op)}, is not running; call `running` inside `__iter__`")
    return run
