"""What `iter(pipe)` does: join the run that is under way, or plan a new one."""

import os
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.levels import Level, current_level
from typedpipes.core.model.node import Graph, Node, graph_of, traits_of
from typedpipes.core.run.iterator import PipeIterator, Run
from typedpipes.core.run.passes import Pass, current_pass
from typedpipes.core.run.planning import is_mark, plan
from typedpipes.core.run.settings import WHOLE, Settings
from typedpipes.core.run.stages import Input, Stage, awaited
from typedpipes.core.run.torch_workers import worker_settings


def _forget_runs() -> None:
    current_pass.set(None)
    awaited.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_runs)


def iterate(pipe: Node) -> Iterator[Any]:
    """Start a pass of `pipe`, with the settings that apply to it here."""
    outer = current_pass.get()
    if outer is not None and id(pipe) in outer.inputs:
        return outer.inputs[id(pipe)].open(current_level())
    lendable = _awaited_here() if outer is None else outer.inputs
    graph = graph_of(pipe, stop_at=lambda each: id(each) in lendable)
    borrowed = {key: lendable[key] for key in graph.keys() & lendable.keys()}
    level = current_level()
    if outer is not None:
        if not borrowed:
            _refuse_copies(outer, graph)
        around = outer.stage.settings
        settings = Settings(nested=True, on_error=around.on_error, generators=around.generators)
        settings.seed = outer.nested_seed() if _needs_seed(graph) else None
    elif borrowed:
        settings, level = Settings(nested=True, seed=0), _level_in_thread(borrowed)
    else:
        settings = worker_settings(pipe, graph)
    run = Run(lambda settings: plan(graph, settings, borrowed), settings, level)
    if level is Level.DECORATED and not settings.private and not settings.numbers:
        # With no switch to carry and no seed to save, the last op's own iterator is all it takes.
        return run.stage.open(Pass(run.stage, 0, level))
    return PipeIterator.of(run)


def planned(pipe: Node, settings: Settings) -> Stage:
    """The last stage of a run of `pipe` that is part of no other."""
    return plan(graph_of(pipe), settings, {})


def run_with(pipe: Node, settings: Settings, skip: int = 0) -> PipeIterator[Any]:
    """Start a run with the given settings, after its first `skip` elements."""
    return PipeIterator.of(Run(partial(planned, pipe), settings, current_level(), skip))


def _needs_seed(graph: Graph) -> bool:
    # Counting only these keeps a resumed run, which calls fewer functions, on the same seeds.
    every = (traits_of(pipe) for pipe, _ in graph.values())
    return any(traits.random or traits.opens_pipes for traits in every)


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
    edges = outer.inputs.values()
    unread = any(edge.stage.output_part != WHOLE and not edge.times_opened for edge in edges)
    if unread and any(is_mark(pipe) for pipe, _ in graph.values()):
        raise RuntimeError(
            f"{stage_text(outer.stage.pipe)}, reads a marked pipe in place of its own source, "
            "which is the one that is split. Iterate the source that the op holds"
        )
