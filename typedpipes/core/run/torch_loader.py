"""The settings of a run that torch's `DataLoader` starts, which tells the pipe nothing."""

import sys
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import ChainDataset, DataLoader, IterableDataset, get_worker_info

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.node import Graph, Node, attributes_of, pipes_in
from typedpipes.core.run.plan.marks import declares_split
from typedpipes.core.run.settings import Settings, Shard


class _Epochs:
    """A persistent worker keeps its seed, and so must count its epochs.

    It counts the passes of the first pipe that it read. After a `break`, workers may disagree on
    how often they got as far as any other.
    """

    def __init__(self) -> None:
        self._first: Node | None = None
        self._seed: int | None = None
        self.current = 0

    def opening(self, pipe: Node, worker_seed: int) -> int:
        """The epoch that a new pass of `pipe` belongs to."""
        if worker_seed != self._seed:
            self._first, self._seed, self.current = pipe, worker_seed, 0
        elif pipe is self._first:
            self.current += 1
        return self.current


worker_epochs = _Epochs()
#: How many epochs each loader with no workers has begun.
_epochs_begun: WeakKeyDictionary[object, int] = WeakKeyDictionary()
#: The frames from `iter(pipe)` up to the constructor of a loader's iterator.
_FRAMES = 10


def outside_settings(pipe: Node, graph: Graph) -> Settings:
    """The settings for a pipe that torch's `DataLoader` may be reading."""
    settings = _in_main_process(pipe) if get_worker_info() is None else _in_worker(pipe, graph)
    chosen = [each._epoch for each, _ in graph.values() if each._epoch is not None]
    if chosen:  # A persistent worker never hears of later calls, so it counts on from the first.
        settings.epoch = chosen[-1] + (worker_epochs.current if settings.private else 0)
    return settings


def _in_main_process(pipe: Node) -> Settings:
    """A loader with no workers shows itself only on the call stack."""
    frame = sys._getframe(2)
    for _ in range(_FRAMES):
        if frame.f_code.co_name == "__init__" and "loader" in frame.f_code.co_varnames:
            loader, iterator = frame.f_locals["loader"], frame.f_locals.get("self")
            if isinstance(loader, DataLoader) and id(loader.dataset) == id(pipe):
                epoch = _epochs_begun[loader] = _epochs_begun.get(loader, -1) + 1
                if _resumes_by_count(frame.f_locals.get("next_iter_state")):
                    return Settings(format=1)
                return Settings(
                    seed=getattr(iterator, "_base_seed", None),  # Drawn from its `generator`.
                    epoch=epoch,
                    repeats="replay" if hasattr(loader, "state_dict") else None,
                )
        if frame.f_back is None:
            break
        frame = frame.f_back
    return Settings()


def _resumes_by_count(state: Any) -> bool:
    """Whether `StatefulDataLoader` is loading a state of format 1 that has none of ours in it.

    It skips the delivered batches itself, but only if the iterator has no state now either.
    """
    return bool(state) and (state.get("fetcher_state") or {}).get("dataset_iter_state") is None


def _in_worker(pipe: Node, graph: Graph) -> Settings:
    worker = get_worker_info()
    assert worker is not None
    dataset: object = worker.dataset
    if pipe is not dataset:
        if isinstance(dataset, Node) or not isinstance(dataset, IterableDataset):
            return Settings()
        marked = any(declares_split(each) for each, _ in graph.values())
        holder = _holder(pipe, dataset, set())
        if not marked and holder is None:
            return Settings()
        if not marked and worker.num_workers > 1 and not isinstance(holder, ChainDataset):
            raise RuntimeError(
                f"{type(holder).__name__} reads {stage_text(pipe)}, and may or may not split it "
                "among workers. Add `.sharding_filter()` to the pipe or, if the dataset splits "
                "itself, give the loader `IterableWrapper(dataset, splits_itself=True)`"
            )
    seed, epoch = worker.seed - worker.id, worker_epochs.opening(pipe, worker.seed)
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
