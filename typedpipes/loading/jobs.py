"""What one worker, or the main process, does in an epoch, for each kind of dataset."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

from torch.utils.data import get_worker_info

from typedpipes.core.model.failures import as_failure
from typedpipes.core.model.levels import Level, at_level, context_at
from typedpipes.core.model.traits import Traits
from typedpipes.core.pipes.base import Items, IterDataPipe, MapDataPipe
from typedpipes.core.run.isolation import GeneratorUse, isolated_if_random
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.process import process_rank
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import WHOLE, Settings, Shard
from typedpipes.core.run.stages import context_for, within
from typedpipes.core.run.starting import planned, run_with
from typedpipes.iter._stacking import collate
from typedpipes.iter.batching import Batcher, chunks
from typedpipes.iter.collating import Collator
from typedpipes.iter.mapping import Mapper
from typedpipes.loading.conversion import convert


class Order(NamedTuple):
    """The settings of one epoch, which are the same for all of a rank's workers."""

    seed: int
    epoch: int
    ranks: Shard
    level: Level
    shuffle: bool
    #: How many answers each worker has given already.
    delivered: tuple[int, ...]

    def settings(self, workers: Shard) -> Settings:
        """The settings of one worker's run."""
        return Settings(
            seed=self.seed,
            epoch=self.epoch,
            ranks=self.ranks,
            workers=workers,
            shuffle=self.shuffle,
            private=True,
        )


class Failed(NamedTuple):
    """An answer that is an error, after which the epoch can go on, as it does in torch."""

    #: A list, so that raising the error can take it out and leave no reference cycle.
    errors: list[Any]


class Job(Protocol):
    """Answers requests with batches."""

    def answers(self, order: Order, workers: Shard, requests: Iterator[Any]) -> Iterator[Any]:
        """Start an epoch. A stream has its own order, and leaves the requests unread."""


class _ShardBatcher[T](Batcher[T]):
    """A loader's batches, which are cut after the split even if they drop a remainder."""

    @property
    def _traits(self) -> Traits:
        return replace(super()._traits, splittable=True)


@dataclass(frozen=True)
class Batching:
    """How a loader turns elements into what it yields."""

    size: int | None
    drop_last: bool
    collate_fn: Callable[[Any], Any] | None

    @property
    def finish(self) -> Callable[[Any], Any]:
        """The function that makes a batch, or converts a single element."""
        return self.collate_fn or (convert if self.size is None else collate)

    def of_pipe(self, pipe: IterDataPipe[Any]) -> IterDataPipe[Any]:
        """Append the batching as stages, so that errors and resume know about it."""
        if self.size is None:
            return Mapper(pipe, self.finish)
        batches = _ShardBatcher(pipe, self.size, self.drop_last, list)
        return Collator(batches, self.collate_fn) if self.collate_fn else Collator(batches)

    def of_elements(self, elements: Iterable[Any], skip: int = 0) -> Iterator[Any]:
        """Batch a plain stream, after its first `skip` batches."""
        size, finish = self.size, self.finish
        for batch in islice(elements if size is None else chunks(elements, size, list), skip, None):
            if size is None or len(batch) == size or not self.drop_last:
                yield finish(batch)


@dataclass(frozen=True)
class PipeJob:
    """Runs a pipe."""

    pipe: IterDataPipe[Any]

    def answers(self, order: Order, workers: Shard, requests: Iterator[Any]) -> Iterator[Any]:
        with at_level(order.level):
            return run_with(self.pipe, order.settings(workers), order.delivered[workers.number])


@dataclass(frozen=True)
class IterableJob:
    """Iterates any other `IterableDataset`, which is left to split itself."""

    dataset: Iterable[Any]
    batching: Batching | None

    def answers(self, order: Order, workers: Shard, requests: Iterator[Any]) -> Iterator[Any]:
        skip = order.delivered[workers.number]
        context = context_at(order.level)
        seed = derive_seed(order.seed, order.epoch, *order.ranks.then(workers), "dataset")
        start = partial(iter, self.dataset)
        # A worker's generators are its own already, and are seeded for the epoch.
        own = (
            context.run(start)
            if get_worker_info()
            else isolated_if_random(start, seed, GeneratorUse())
        )
        elements = chain(within(context, own))  # `chain` never asks again after the end.
        if self.batching is None:
            return islice(elements, skip, None)
        return self.batching.of_elements(elements, skip)


@dataclass(frozen=True)
class IndexedJob:
    """Fetches the index, or the list of indices, that each request holds."""

    dataset: Any
    batching: Batching
    #: The requests hold positions, which a pipe with keys of its own must translate.
    by_position: bool

    def answers(self, order: Order, workers: Shard, requests: Iterator[Any]) -> Iterator[Any]:
        if isinstance(self.dataset, MapDataPipe):
            settings = order.settings(WHOLE)
            # A sampler may be dividing the indices among ranks that have no common seed.
            settings.seeds_differ = order.ranks == WHOLE and process_rank().total > 1
            stage = planned(Items(self.dataset), settings)
            context = context_for(Pass(stage, 0, order.level))
        else:
            context = context_at(order.level)
        return (context.run(self._answer, request) for request in requests)

    def _answer(self, request: Any) -> Any:
        try:
            return self._fetch(request)
        except Exception as error:
            return Failed([as_failure(error)])

    def _fetch(self, request: Any) -> Any:
        dataset, single = self.dataset, self.batching.size is None
        indices = [request] if single else request
        if self.by_position and not isinstance(keys := dataset._index_order(), range):
            indices = [keys[index] for index in indices]
        if not single and (fetch_all := getattr(dataset, "__getitems__", None)):
            return self.batching.finish(fetch_all(indices))
        elements = [dataset[index] for index in indices]
        return self.batching.finish(elements[0] if single else elements)
