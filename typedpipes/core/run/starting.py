"""What `iter(pipe)` does: join the run that is under way, or plan a new one."""

import os
import threading
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.levels import Level, current_level
from typedpipes.core.model.node import Graph, Node, graph_of
from typedpipes.core.model.shard import WHOLE
from typedpipes.core.run.iterator import PipeIterator, Run
from typedpipes.core.run.opening import Input, awaited, open_pass
from typedpipes.core.run.passes import Pass, current_pass
from typedpipes.core.run.plan import format_1
from typedpipes.core.run.plan.marks import is_mark
from typedpipes.core.run.plan.planning import plan
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.save_points import Position, Start
from typedpipes.core.run.settings import Journal, Settings
from typedpipes.core.run.torch_loader import outside_settings


def _forget_runs() -> None:
    current_pass.set(None)
    awaited.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_runs)


def iterate(pipe: Node) -> Iterator[Any]:
    """Start a pass of `pipe`, with the settings that apply to it here."""
    outer = current_pass.get()
    lendable = _awaited_here() if outer is None else _sources_of(outer)
    if outer is not None and id(pipe) in lendable:
        return lendable[id(pipe)].open(current_level())
    graph = graph_of(pipe, stop_at=lambda each: id(each) in lendable)
    borrowed = {key: lendable[key] for key in graph.keys() & lendable.keys()}
    level = current_level()
    if outer is not None:
        if not borrowed:
            _refuse_copies(outer, graph)
        settings = _nested_in(outer, graph)
    elif borrowed:
        settings, level = Settings(nested=True, seed=0), _level_in_thread(borrowed)
    else:
        settings = outside_settings(pipe, graph)
    run = Run(lambda settings: plan(graph, settings, borrowed, _count), settings, level)
    is_plain = level is Level.DECORATED and settings.seed is None and not settings.private
    if is_plain and not any(each.in_place or each.indexes for each in run.stage.upstream()):
        # With no switch to carry and no seed to save, the last op's own iterator is all it takes.
        return open_pass(Pass(run.stage, level, Start()))
    return PipeIterator.of(run)


def planned(pipe: Node, settings: Settings) -> Stage:
    """The last stage of a run of `pipe` that is part of no other."""
    return plan(graph_of(pipe), settings, {}, _count)


def run_with(
    pipe: Node, settings: Settings, skip: int = 0, position: Position | None = None
) -> PipeIterator[Any]:
    """Start a run after its first `skip` elements, by way of a position at or before that."""
    run = Run(partial(planned, pipe), settings, current_level())
    if skip:
        run.move_to(position, skip)
    return PipeIterator.of(run)


def _count(pipe: Node, most: int) -> int:
    run = Run(partial(planned, pipe), Settings(nested=True, seed=0), Level.DECORATED)
    return sum(1 for _ in islice(PipeIterator.of(run), most))


def _sources_of(run: Pass) -> dict[int, Input]:
    return {id(edge.stage.pipe): edge for edge in run.inputs} if run.stage.in_place else {}


def _nested_in(outer: Pass, graph: Graph) -> Settings:
    """The settings of a pipe that users' code starts. Its seed is one more of that code's draws."""
    around = outer.stage.settings
    journal = Journal(skipped=around.journal.skipped, errors=around.journal.errors)
    settings = Settings(nested=True, on_error=around.on_error, journal=journal)
    settings.outer_part = outer.stage.skip_key[1]
    settings.format, settings.swaps = around.format, around.swaps
    is_wrapped = outer.stage.indexes and not outer.stage.inputs  # A map-style pipe, read whole.
    if format_1.needs_seed(graph) if around.format == 1 else is_wrapped:
        outer.nested_runs += 1
        settings.seed = derive_seed(outer.seed(), outer.nested_runs)
    return settings


def _awaited_here() -> dict[int, Input]:
    """The sources of the users' ops that may have started this thread, which has no context."""
    thread = threading.current_thread()
    if thread is threading.main_thread():
        return {}
    edges = (reference() for reference in awaited.valuerefs())  # A snapshot: other threads add.
    return {id(edge.stage.pipe): edge for edge in edges if edge and edge.thread is not thread}


def _level_in_thread(borrowed: dict[int, Input]) -> Level:
    for edge in borrowed.values():
        if edge.stage.output_part != WHOLE:
            raise RuntimeError(
                f"{stage_text(edge.stage.pipe)}, is split, but a thread reads it without the run's "
                "settings. Call `iter(source)` in `__iter__` and hand the iterator to the thread"
            )
    return edge.level


def _refuse_copies(outer: Pass, graph: Graph) -> None:
    """A user's op that reads a copy of its split source would see all of it in every shard."""
    edges = _sources_of(outer).values()
    unread = any(edge.stage.output_part != WHOLE and not edge.times_opened for edge in edges)
    if unread and any(is_mark(pipe) for pipe, _ in graph.values()):
        raise RuntimeError(
            f"{stage_text(outer.stage.pipe)}, reads a marked pipe in place of its own source, "
            "which is the one that is split. Iterate the source that the op holds"
        )
