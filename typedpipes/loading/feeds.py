"""What a loader does differently for a pipe, another iterable dataset and a map-style dataset."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from typing import Any

from torch.utils.data import DataLoader

from typedpipes.core.model.chunk import batch_count
from typedpipes.core.model.levels import Level
from typedpipes.core.model.node import graph_of, traits_of
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.run.isolation import GeneratorUse, isolated_if_random
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Settings, Shard
from typedpipes.core.run.starting import planned
from typedpipes.core.typecheck.edges import check_edges_once
from typedpipes.iter.shuffling import Shuffler
from typedpipes.loading.jobs import Batching, IndexedJob, IterableJob, Job, Order, PipeJob


class Feed:
    """An `IterableDataset` that is not a pipe, and the behaviour that the other feeds refine."""

    job: Job
    sampler: Any = None
    batch_sampler: Any = None

    def __init__(self, dataset: Any, batching: Batching, workers: int, *, outside: bool) -> None:
        self.dataset, self.batching, self.workers = dataset, batching, max(1, workers)
        #: Workers send elements, and the main process batches them.
        self.outside = outside
        self.job = IterableJob(dataset, None if outside else batching)

    def requests(self, order: Order) -> Iterator[Any]:
        """What to ask the workers for, in turn. Raises now if the epoch cannot run."""
        return repeat(None)

    def length(self, ranks: Shard) -> int:
        """How many batches the rank has."""
        if self.workers > 1:
            raise TypeError("How the dataset divides among workers is not known")
        return self._batches(len(self.dataset))

    def describe(self) -> list[str]:
        """The lines that tell this feed from another, for a checkpoint."""
        from typedpipes.loading.fingerprint import fingerprint

        return fingerprint(self.dataset)

    def own_generator(self) -> bool:
        """Whether the order depends on a generator that the loader's seed does not reach."""
        return getattr(self.sampler, "generator", None) is not None

    def _batches(self, elements: int) -> int:
        return batch_count(elements, self.batching.size or 1, self.batching.drop_last)


class PipeFeed(Feed):
    """An `IterDataPipe`."""

    def __init__(
        self,
        pipe: IterDataPipe[Any],
        batching: Batching,
        workers: int,
        *,
        outside: bool,
        shuffle: bool,
    ) -> None:
        super().__init__(pipe, batching, workers, outside=outside)
        if shuffle and not any(traits_of(each).dormant for each, _ in graph_of(pipe).values()):
            pipe = Shuffler(pipe)
        self._last = pipe if outside else batching.of_pipe(pipe)
        self.job = PipeJob(self._last)

    def requests(self, order: Order) -> Iterator[Any]:
        if self.workers > 1:
            planned(self._last, order.settings(Shard(0, self.workers)))
        if order.level is Level.ALL:
            check_edges_once(self._last)
        return super().requests(order)

    def length(self, ranks: Shard) -> int:
        shards = (Shard(number, self.workers) for number in range(self.workers))
        settings = (Settings(seed=0, ranks=ranks, workers=each, private=True) for each in shards)
        total = sum(len(planned(self._last, each)) for each in settings)
        return self._batches(total) if self.outside else total


class IndexedFeed(Feed):
    """A map-style dataset, whose indices the main process draws."""

    def __init__(self, dataset: Any, batching: Batching, workers: int, **sampling: Any) -> None:
        # torch's own loader checks the arguments, and chooses the samplers that it would use.
        model = DataLoader(dataset, batching.size, drop_last=batching.drop_last, **sampling)
        is_batched = model.batch_sampler is not None
        self.batch_sampler = model.batch_sampler
        self.sampler = getattr(model.batch_sampler, "sampler", model.sampler)
        self._indices: Any = model.batch_sampler if is_batched else model.sampler
        batching = replace(batching, size=(batching.size or 1) if is_batched else None)
        super().__init__(dataset, batching, workers, outside=False)
        is_ours = sampling["sampler"] is None and sampling["batch_sampler"] is None
        self.job = IndexedJob(dataset, batching, is_ours and isinstance(dataset, MapDataPipe))

    def requests(self, order: Order) -> Iterator[Any]:
        seed = derive_seed(order.seed, order.epoch, "sampler")
        every = isolated_if_random(partial(iter, self._indices), seed, GeneratorUse())
        rank, total = order.ranks
        return islice(every, rank + total * sum(order.delivered), None, total)

    def length(self, ranks: Shard) -> int:
        return ranks.size(len(self._indices))

    def describe(self) -> list[str]:
        count = f" of {len(self._indices)}" if hasattr(self._indices, "__len__") else ""
        return [*super().describe(), f"{type(self.sampler).__name__}, for batches{count}"]
