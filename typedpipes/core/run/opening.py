"""Starting a pass of a stage: the op's own loop, and the few layers that its run asks for.

An op that declares its kind runs as a shallow copy whose sources are `Input`s, so a chain of them
is just their generators. Any other may keep state on `self`, so it runs as it is, inside a context
in which `iter(source)` finds the same `Input`s.
"""

import ast
import inspect
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, count, islice, repeat
from operator import call
from types import GeneratorType, MethodType
from typing import Any
from weakref import WeakValueDictionary, ref

from typedpipes.core.model.construction import method_names, name_of
from typedpipes.core.model.levels import Level
from typedpipes.core.model.node import as_written, local_facts
from typedpipes.core.model.shard import WHOLE
from typedpipes.core.run.global_rng import PrivateRng, SeededCalls, lazily
from typedpipes.core.run.passes import Pass, current_pass
from typedpipes.core.run.plan import format_1
from typedpipes.core.run.plan.sharding import digested, shard_mask
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.save_points import Position, SavePoint, Start, Tally, paced, selected
from typedpipes.core.run.tracing import Receiver, traced
from typedpipes.hints import written_signature

#: The sources of the ops that are running in place, by id, for threads that have no context.
awaited: WeakValueDictionary[int, Input] = WeakValueDictionary()

_DEFAULT_SHARDING_GROUP = 1


def open_pass(run: Pass) -> Iterator[Any]:
    """The elements that leave the stage."""
    stage, journal = run.stage, run.stage.settings.journal
    if not (stage.isolated or format_1.is_watched(stage)):
        return _kept(run)
    rng, elements = PrivateRng(run.seed()), lazily(partial(_kept, run))
    if stage.settings.saves:
        journal.needs_replay()  # The generators of an earlier pass are about to be dropped.
        journal.private_rngs[stage.number] = rng
    return rng.reading(elements) if stage.isolated else rng.reading_if_used(elements)


def _kept(run: Pass) -> Iterator[Any]:
    """The stage's shard of the op's outputs."""
    stage, wanted = run.stage, run.start
    if stage.take == WHOLE:
        elements = _outputs(run)
    else:
        if point := wanted.position.point:
            kept, run.start = Tally(point.outputs), Start.at(point.inputs[0])
        else:  # Each round of elements has one for this shard, unless the op takes its own.
            kept = Tally(0 if stage.contract.reads_files else max(0, wanted.lowest - 1))
            run.start = Start(first=kept.base * stage.take.total)
        elements = compress(_outputs(run), lazily(partial(_mask, run)))
        if stage.settings.saves or wanted.first:
            elements = selected(kept.over(elements), wanted, kept, stage.ended_early)
            run.position = partial(_shard_position, wanted, kept, run.position)
    return stage.settings.watch(stage, elements) if stage.settings.watch else elements


def _mask(run: Pass) -> Iterator[bool]:
    stage = run.stage
    if run.takes_own_share:
        return repeat(True)
    seed = None if stage.shard_seed is None else derive_seed(stage.shard_seed, run.turn)
    length = None if seed is None else stage.known_length()
    return shard_mask(stage.shard_in(run.lap), run.start.first, seed, length)


def _shard_position(wanted: Start, kept: Tally, of_op: Any, back: int) -> Position:
    if kept.value <= wanted.first:
        return wanted.position
    offset = kept.value - back
    return Position(SavePoint(offset, None, (of_op(back),)), offset)


def _outputs(run: Pass) -> Iterator[Any]:
    """Those of the op's outputs that the pass's start asks for."""
    stage, start = run.stage, run.start
    point = start.position.point
    if stage.one_to_one:  # The input makes the choice, so the op is not called for the others.
        run.positions = start.offsets()
        if not stage.contract.holds:
            elements = _op(run, [start], start.offsets(), None)
            run.position = run.inputs[0].position if run.inputs else run.position
            return elements
        run.tally.base = start.first - len(start.held)
        above = point.inputs[0] if point else Position()
        elements = _op(run, [start._replace(position=above)], start.offsets(), None)
    else:
        inputs = point.inputs if point else ()
        read = sum(each.offset for each in inputs)
        if point:
            run.tally.base, run.resumed, run.positions = point.outputs, point.state, count(read)
        elements = _op(run, list(map(Start.at, inputs)), count(read), run.tally.base)
    from_the_start = not start.first or not (point or stage.contract.saves or stage.one_to_one)
    if stage.digested and from_the_start and not run.turn:
        elements = digested(elements, partial(_note_digest, run))
    if not (stage.settings.saves or start.first):
        return elements
    run.points.extend([point] if point else [])
    run.position = partial(_op_position, start, run.tally, run.points)
    elements = run.tally.over(elements)
    if stage.one_to_one:
        return elements
    return selected(elements, start, run.tally, stage.ended_early)


def _op_position(start: Start, tally: Tally, points: Sequence[SavePoint], back: int) -> Position:
    if (offset := tally.value - back) < start.first:
        return start.position
    for point in reversed(tuple(points)):  # A copy, since a thread may be adding to them.
        if point.outputs <= offset:
            return Position(point, offset)
    return Position(None, offset)


def _note_digest(run: Pass, digest: str) -> None:
    if not run.takes_own_share:
        run.stage.settings.journal.digests[run.stage.digest_key] = digest


def _op(
    run: Pass, starts: list[Start], positions: Iterator[int], outputs: int | None
) -> Iterator[Any]:
    """The op's own loop, over inputs that begin at `starts`."""
    stage, settings = run.stage, run.stage.settings
    if stage.borrowed is not None:
        lent: Input = stage.borrowed
        return iter(lent)

    seeded = None
    if stage.seeded:
        seeded = SeededCalls(
            run.seed(),
            settings.journal.draws,
            str(stage.number),
            positions,
            outputs,
            stage.contract.holds,
        )

    def connect(source: Stage) -> Input:
        start = starts[len(run.inputs)] if starts else Start()
        run.inputs.append(Input(source, run, start, seeded))
        return run.inputs[-1]

    if stage.in_place:
        op = stage.pipe
        awaited.update({key: connect(each) for key, each in stage.inputs.items()})
    else:
        op = stage.bound(connect)
        vars(op)["_bound_pass"] = run
    begin = partial(_begin, op, run)
    if seeded:
        begin = partial(seeded.outputs, begin, sum(each.first for each in starts) - 1)
    needs_context = stage.in_place or stage.indexes or format_1.opens_pipes(stage)
    if needs_context and current_pass.get() is not run:
        context = run.context()
        elements: Iterator[Any] = map(context.run, repeat(context.run(begin).__next__))
    else:
        elements = begin()
    if run.skipped:
        elements = run.skipped.with_total(_never_empty(run, elements))
    return traced(elements, run) if run.tracing else elements


def _begin(op: Any, run: Pass) -> Iterator[Any]:
    stage = run.stage
    _call_hooks(op, run)
    if stage.has_state_dict and run.start.position.point:
        op.load_state_dict(ast.literal_eval(run.start.position.point.state))
    elements: Iterator[Any] = as_written(op, "__iter__")
    if not hasattr(elements, "__next__"):
        found = type(elements).__name__
        raise TypeError(f"`{name_of(op)}.__iter__` must return an iterator, not a {found}")
    if type(elements).__module__ not in ("builtins", "itertools") or (
        stage.in_place and not isinstance(elements, GeneratorType)
    ):
        # A hand-written iterator may start again on `iter()`, or on `next()` after its end.
        elements = chain(map(call, repeat(elements.__next__)))
    if stage.has_state_dict and stage.keeps_points:
        return _saving_state_dict(op, elements, run)
    return elements


def _saving_state_dict(op: Any, elements: Iterator[Any], run: Pass) -> Iterator[Any]:
    """Keep the op's state as a literal. If it is not one, or the op draws, a resume replays."""
    has_ended = False

    def end() -> Iterator[Any]:
        nonlocal has_ended
        has_ended = True  # By now the op may have reset its state for the next epoch.
        yield from ()

    def save() -> None:
        if run.has_drawn:
            run.points.clear()
        elif not has_ended:
            text = repr(op.state_dict())
            with suppress(ValueError, SyntaxError):
                ast.literal_eval(text)
                run.note(run.tally.value, text, run.input_positions())

    return paced(chain(elements, end()), save)


def _call_hooks(op: Any, run: Pass) -> None:
    """Call the methods that torch's DataPipes taught their authors to write."""
    stage, settings = run.stage, run.stage.settings
    if stage.told is not None:
        # An earlier run's split is undone, but not one that the user set by hand.
        local = local_facts(op)
        if stage.told.total > 1 or local.get("told"):
            local["told"] = stage.told.total > 1
            parameters = list(written_signature(op.apply_sharding).parameters.values())
            needs_group = len(parameters) == 3 and parameters[2].default is parameters[2].empty
            group = [_DEFAULT_SHARDING_GROUP] if needs_group else []
            op.apply_sharding(stage.told.total, stage.told.number, *group)
    if settings.private and _overrides(op, "set_seed"):
        part = WHOLE if stage.told else stage.part
        op.set_seed(derive_seed(stage.common_seed(), run.turn, *part) % 2**32)
    knows_epoch = settings.ranks is not None or op._epoch is not None
    is_ours_to_set = _overrides(op, "set_epoch") and not op._epoch_set_by_hand
    if knows_epoch and is_ours_to_set and settings.epoch is not None and settings.format > 1:
        type(op).set_epoch._written(op, 0 if stage.fixed == "always" else settings.epoch)
    if stage.in_place and inspect.ismethod(op.reset):
        op.reset()


def _overrides(op: object, method: str) -> bool:
    return not getattr(getattr(type(op), method), "applies_to_graph", False)


def _never_empty(run: Pass, elements: Iterator[Any]) -> Iterator[Any]:
    """Refuse to skip everything. One shard, or one inner pipe, may well hold only bad records."""
    stage, journal = run.stage, run.stage.settings.journal

    def first() -> Iterator[Any]:
        before = journal.skipped[stage.skip_key]
        for element in islice(elements, 1):
            yield element
            return
        is_all = stage.part == WHOLE and not (stage.settings.nested or run.start.first)
        if is_all and (skipped := journal.skipped[stage.skip_key] - before):
            raise all_skipped(stage.text, skipped, [each.error for each in journal.errors[-1:]])

    return chain(first(), elements)


def all_skipped(stage: str, skipped: int, errors: list[str]) -> Exception:
    """The error for an epoch that `on_error` has emptied."""
    return RuntimeError(
        f"{stage}, skipped every record ({skipped} in all), so the cause is likely the pipeline "
        'and not the data. Fix it, or see it with `on_error="raise"`'
        + "".join(f". One failed with {error}" for error in errors)
    )


class Input:
    """What an op iterates in place of a source."""

    def __init__(
        self, stage: Stage, reader: Pass, start: Start, seeded: SeededCalls | None
    ) -> None:
        self.stage, self.level = stage, reader.level
        self.thread = threading.current_thread()
        self.times_opened = start.position.lap
        self._start, self._lap = start, start.position.lap
        self._position: Any = lambda back: start.position
        self._seeded = seeded
        self._reader = ref(reader)  # A cycle would keep the streams of a debug run open.
        is_fixed = reader.stage.contract.fixed_input and stage.settings.format > 1
        self._turn, self._laps_below = (0, 0) if is_fixed else (reader.turn, reader.lap)
        self._receiver = reader.trail and Receiver(reader.trail, reader.wanted, reader.stage, stage)

    def __iter__(self) -> Iterator[Any]:
        return self.open(self.level)

    def open(self, level: Level, first: int = 0, held: Sequence[int] = ()) -> Iterator[Any]:
        """Start a pass of the source."""
        start, self._start = self._start, Start()
        lap = self._lap = self.times_opened
        self.times_opened += 1
        turn = derive_seed(self._turn, lap) if lap else self._turn
        position = start.position._replace(lap=0) if lap else start.position
        start = Start(position, first, held) if first else Start(position, start.first, start.held)
        run = Pass(self.stage, level, start, turn, self._laps_below + lap)
        elements = self._receiver.open(run, open_pass) if self._receiver else open_pass(run)
        if (reader := self._reader()) and reader.stage.settings.saves:
            self._position = lambda back: run.position(back)
            if reader.stage.keeps_points and reader.stage.stateless:
                elements = paced(elements, reader.save_point)
            elif reader.stage.one_to_one and reader.stage.contract.holds:
                elements = paced(elements, partial(self._note_read, reader))
        return self._seeded.inputs(elements) if self._seeded else elements

    def _note_read(self, reader: Pass) -> None:
        position = self.position(0)
        reader.note(position.offset, None, [position])

    def position(self, back: int) -> Position:
        """The position after the element that was read last, or before it, given 1."""
        position: Position = self._position(back)
        return position._replace(lap=self._lap) if position.lap != self._lap else position

    def __len__(self) -> int:
        return len(self.stage)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name in method_names.values():  # An op on this shard of the source, not on all of it.
            return MethodType(getattr(type(self.stage.pipe), name), self)
        return getattr(self.stage.pipe, name)
