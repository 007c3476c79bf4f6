"""The settings of a run that torch's `DataLoader` starts, which tells the pipe nothing."""

from torch.utils.data import ChainDataset, IterableDataset, get_worker_info

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.node import Graph, Node, attributes_of, pipes_in
from typedpipes.core.run.planning import declares_split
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


epochs = _Epochs()


def worker_settings(pipe: Node, graph: Graph) -> Settings:
    """The settings for a pipe that torch's `DataLoader` may be reading."""
    worker = get_worker_info()
    if worker is None:
        return Settings()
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
    seed, epoch = worker.seed - worker.id, epochs.opening(pipe, worker.seed)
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
