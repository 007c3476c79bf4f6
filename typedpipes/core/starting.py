"""What `iter(pipe)` does: join the run that is under way, or plan a new one."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from operator import length_hint
from typing import Any, TypeVar

from torch.utils.data import ChainDataset, IterableDataset, get_worker_info

from typedpipes.core.edges import check_edges_once
from typedpipes.core.levels import Level, current_level
from typedpipes.core.node import Graph, Node, attributes_of, graph_of, pipes_in, traits_of
from typedpipes.core.origin import stage_text
from typedpipes.core.passes import Pass, current_pass
from typedpipes.core.planning import is_mark, plan, splits_by_itself
from typedpipes.core.settings import WHOLE, Settings, Shard
from typedpipes.core.stages import Input, Stage, awaited, context_for

T = TypeVar("T")

_STATE_VERSION = 1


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
        settings = Settings(nested=True, on_error=outer.stage.settings.on_error)
        settings.seed = outer.nested_seed() if _needs_seed(graph) else None
    elif borrowed:
        settings, level = Settings(nested=True, seed=0), _level_in_thread(borrowed)
    else:
        settings = _worker_settings(pipe, graph)
    run = _Run(lambda settings: plan(graph, settings, borrowed), settings, level)
    if level is Level.DECORATED and not settings.private and not settings.numbers:
        # With no switch to carry and no seed to save, the last op's own iterator is all it takes.
        return run.stage.open(Pass(run.stage, 0, level))
    return PipeIterator.of(run)


def planned(pipe: Node, settings: Settings) -> Stage:
    """The last stage of a run of `pipe` that is part of no other."""
    return plan(graph_of(pipe), settings, {})


def run_with(pipe: Node, settings: Settings, skip: int = 0) -> PipeIterator[Any]:
    """Start a run with the given settings, after its first `skip` elements."""
    return PipeIterator.of(_Run(partial(planned, pipe), settings, current_level(), skip))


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


def _worker_settings(pipe: Node, graph: Graph) -> Settings:
    """The settings for a pipe that torch's `DataLoader` may be reading."""
    worker = get_worker_info()
    if worker is None:
        return Settings()
    dataset: object = worker.dataset
    if pipe is not dataset:
        if isinstance(dataset, Node) or not isinstance(dataset, IterableDataset):
            return Settings()
        marked = any(is_mark(each) or splits_by_itself(each) for each, _ in graph.values())
        holder = _holder(pipe, dataset, set())
        if not marked and holder is None:
            return Settings()
        if not marked and worker.num_workers > 1 and not isinstance(holder, ChainDataset):
            raise RuntimeError(
                f"{type(holder).__name__} reads {stage_text(pipe)}, and may or may not split it "
                "among workers. Add `.sharding_filter()` to the pipe or, if the dataset splits "
                "itself, give the loader `IterableWrapper(dataset, splits_itself=True)`"
            )
    local = pipe._origin.local if pipe._origin else {}
    # A persistent worker keeps its seed, and so must count its epochs.
    seed = worker.seed - worker.id
    epoch = local["epoch"] + 1 if local.get("seed") == seed else 0
    local.update(seed=seed, epoch=epoch)
    workers = Shard(worker.id, worker.num_workers)
    return Settings(seed=seed, epoch=epoch, workers=workers, private=True)


def _holder(pipe: Node, dataset: object, seen: set[int]) -> object:
    """The dataset, of this one and those that it wraps, that has `pipe` in an attribute."""
    seen.add(id(dataset))
    for value in attributes_of(dataset).values():
        if any(each is pipe for each in pipes_in(value)):
            return dataset
        wraps = isinstance(value, IterableDataset) and not isinstance(value, Node)
        if wraps and id(value) not in seen and (holder := _holder(pipe, value, seen)) is not None:
            return holder
    return None


class _Run:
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


class PipeIterator(chain[T]):
    """The iterator of a run. It derives from `chain` so that a step runs no Python code of ours."""

    _run: _Run

    @classmethod
    def of(cls, run: _Run) -> PipeIterator[Any]:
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
        settings.numbers.clear()
        run.stage, run.skip = run.planner(settings), state["delivered"]
