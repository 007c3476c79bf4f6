"""The loader that users hold."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, get_args, overload
from weakref import WeakSet

import torch
from torch.utils.data import Dataset, DistributedSampler, IterableDataset

from typedpipes.core.model.arguments import at_least, function, none_or_at_least
from typedpipes.core.model.levels import current_level
from typedpipes.core.model.node import Node
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import WHOLE, Shard, fresh_seed
from typedpipes.loading import checkpoint
from typedpipes.loading.checkpoint import Identity, Position, Progress
from typedpipes.loading.conversion import pinned
from typedpipes.loading.feeds import Feed, IndexedFeed, PipeFeed
from typedpipes.loading.jobs import Batching, Failed, Order
from typedpipes.loading.ranks import POLICIES, Policy, Team, rank_in

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from typedpipes.iter.collating import Numeric
    from typedpipes.loading.workers.pool import Pool


class _Options(TypedDict, total=False):
    """The keywords that have no bearing on the type of a batch."""

    shuffle: bool
    sampler: Iterable[Any] | None
    num_workers: int
    pin_memory: bool
    drop_last: bool
    timeout: float
    worker_init_fn: Callable[[int], object] | None
    prefetch_factor: int | None
    persistent_workers: bool
    batch_outside_worker: bool
    multiprocessing_context: BaseContext | str | None
    seed: int | None
    ranks: Policy | None
    process_group: ProcessGroup | None


class DataLoader2[Out]:
    """Load a dataset with workers and ranks, each element once, and resume it at any batch.

    >>> list(DataLoader2(IterableWrapper(range(5)), batch_size=2))
    [tensor([0, 1]), tensor([2, 3]), tensor([4])]

    The arguments that it shares with torch's `DataLoader` mean the same. An `IterDataPipe` takes no
    sampler. For one, `shuffle=True` wakes the shuffles that `set_shuffle(False)` switched off, or
    else adds one; `shuffle=False` leaves the pipe as it is.

    `batch_outside_worker` batches the workers' elements in the main process, so that only the
    last batch can be short. `seed` decides every epoch's order; by default it is drawn from
    torch's generator. With several ranks, `ranks` says how they share a pipe: "pad", "drop",
    "uneven" or "replicate"; `process_group` limits that to the data-parallel ranks.
    """

    @overload
    def __init__[U, T](
        self: DataLoader2[U],
        dataset: Dataset[T],
        batch_size: None,
        *,
        collate_fn: Callable[[T], U],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__[T](
        self: DataLoader2[T], dataset: Dataset[T], batch_size: None, **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: DataLoader2[U],
        dataset: Dataset[T],
        batch_size: int = 1,
        *,
        collate_fn: Callable[[list[T]], U],
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader2[torch.Tensor],
        dataset: Dataset[Numeric],
        batch_size: int = 1,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader2[Any],
        dataset: Dataset[Any] | Sequence[Any],
        batch_size: int | None = 1,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], object] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        *,
        prefetch_factor: int | None = 2,
        persistent_workers: bool = False,
        batch_outside_worker: bool = False,
        multiprocessing_context: BaseContext | str | None = None,
        seed: int | None = None,
        ranks: Policy | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None: ...
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], object] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        *,
        prefetch_factor: int | None = 2,
        persistent_workers: bool = False,
        batch_outside_worker: bool = False,
        multiprocessing_context: BaseContext | str | None = None,
        seed: int | None = None,
        ranks: Policy | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = none_or_at_least("batch_size", batch_size, 1)
        self.drop_last, self.shuffle = drop_last, bool(shuffle)
        self.num_workers = at_least("num_workers", num_workers, 0)
        self.collate_fn = collate_fn and function("collate_fn", collate_fn)
        self.worker_init_fn = worker_init_fn and function("worker_init_fn", worker_init_fn)
        self.prefetch_factor = none_or_at_least("prefetch_factor", prefetch_factor, 1) or 2
        self.persistent_workers, self.timeout = persistent_workers, timeout
        self.ranks, self.process_group = ranks, process_group
        self.pin_memory = pin_memory and _can_pin()
        if timeout < 0:
            raise ValueError(f"`timeout` must be >= 0 but got {timeout}")
        if drop_last and batch_size is None:
            raise ValueError("`drop_last` needs a `batch_size`")
        if not num_workers and (persistent_workers or multiprocessing_context or timeout):
            raise ValueError(
                "`persistent_workers`, `multiprocessing_context` and `timeout` need `num_workers` "
                "above 0"
            )
        if ranks not in (None, *get_args(Policy.__value__)):
            raise ValueError(f"`ranks` must be one of these but got {ranks!r}:\n{POLICIES}")
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self._context = multiprocessing_context or multiprocessing
        self._has_sampler = sampler is not None or batch_sampler is not None
        self._feed = self._feed_for(
            sampler, batch_sampler, batch_outside_worker and num_workers > 0
        )

        self._seed = None if seed is None else int(seed)
        self._team: Team | None = None
        self._progress = Progress()
        self._pools: WeakSet[Pool] = WeakSet()
        self._kept_pool: Pool | None = None
        self.sampler, self.batch_sampler = self._feed.sampler, self._feed.batch_sampler
        is_own_way = isinstance(self.sampler, DistributedSampler) or self._feed.own_generator()
        if self._splits_ranks and is_own_way:
            raise ValueError(
                "`ranks` divides one order that all ranks share, so the sampler can't be a "
                "`DistributedSampler` or have a `generator`. Leave out one of them"
            )
        self._join_ranks()

    @property
    def _splits_ranks(self) -> bool:
        return self.ranks not in (None, "replicate")

    def _feed_for(self, sampler: object, batch_sampler: object, outside: bool) -> Feed:
        dataset, workers = self.dataset, self.num_workers
        batching = Batching(self.batch_size, self.drop_last, self.collate_fn)
        if not isinstance(dataset, IterableDataset):
            sampling = {"shuffle": self.shuffle, "sampler": sampler, "batch_sampler": batch_sampler}
            return IndexedFeed(dataset, batching, workers, **sampling)
        if self._has_sampler:
            raise ValueError(
                "An iterable dataset takes no `sampler` or `batch_sampler`; use `shuffle`, "
                "`batch_size` and `ranks`"
            )
        if isinstance(dataset, IterDataPipe):
            return PipeFeed(dataset, batching, workers, outside=outside, shuffle=self.shuffle)
        if self.shuffle or self._splits_ranks:
            raise ValueError("`shuffle` and `ranks` need a pipe: `IterableWrapper(dataset)`")
        return Feed(dataset, batching, workers, outside=outside)

    def _join_ranks(self) -> Shard:
        """This rank's share. The first call among several ranks agrees on the seed."""
        if self._team is None and self.ranks != "replicate":
            total = rank_in(self.process_group).total
            if total > 1 and self.ranks is not None:
                self._team = Team(self.process_group)
                seeds, workers = zip(
                    *self._team.gather([self._drawn_seed(), self.num_workers]), strict=True
                )
                if len(set(workers)) > 1:
                    raise ValueError(f"`num_workers` must be equal on all ranks but is {workers}")
                self._seed = seeds[0]
            elif total > 1 and isinstance(self.dataset, Node) and not self._has_sampler:
                raise ValueError(f"With {total} ranks, choose `ranks=` among:\n{POLICIES}")
        return self._team.shard if self._team else WHOLE

    def _drawn_seed(self) -> int:
        self._seed = (fresh_seed() if self._seed is None else self._seed) % 2**63
        return self._seed

    def __iter__(self) -> Iterator[Out]:
        """Start the next epoch, or go on from the state that was loaded."""
        ranks = self._join_ranks()
        position = self._progress.begin()
        delivered = position.delivered.setdefault(ranks.number, [0] * self._feed.workers)
        level = current_level()
        order = Order(self._drawn_seed(), position.epoch, ranks, level, self.shuffle, (*delivered,))
        in_step = self._team if self.ranks in ("pad", "drop") else None
        if self._team:
            steps = sum(map(sum, position.delivered.values())) if in_step else 0
            self._team.begin(derive_seed(order.seed, order.epoch, steps), delivered)
        requests = self._feed.requests(order)
        pool = self._ready_pool() if self.num_workers else None
        if pool:
            batches = pool.begin(order, requests, delivered)
        else:
            batches = _counted(self._feed.job.answers(order, WHOLE, requests), delivered)
        if self._feed.outside:
            batches = self._feed.batching.of_elements(batches)
        if in_step:
            batches = map(_raised, batches)
            batches = in_step.in_step(batches, position.delivered, pad=self.ranks == "pad")
        epoch = self._epoch([batches], position, pool)
        if isinstance(self._feed, IndexedFeed):
            epoch = map(_raised, epoch)  # Outside the generator, which the error would end.
        return map(pinned, epoch) if self.pin_memory else epoch

    def _epoch(
        self, batches: list[Iterator[Out]], position: Position, pool: Pool | None
    ) -> Iterator[Out]:
        try:
            yield from batches.pop()  # Not kept in a variable, where a traceback would hold it.
            self._progress.finish(position)
        finally:
            if pool and not self.persistent_workers:
                pool.close()

    def _ready_pool(self) -> Pool:
        from typedpipes.loading.workers.pool import Pool
        from typedpipes.loading.workers.worker import Assignment

        if self._kept_pool and self._kept_pool.settle():
            return self._kept_pool
        pool = Pool(
            Assignment(self._feed.job, self.dataset, self.worker_init_fn),
            self.num_workers,
            context=self._context,
            prefetch=self.prefetch_factor,
            timeout=self.timeout,
            pin_memory=self.pin_memory,
        )
        self._pools.add(pool)
        self._kept_pool = pool if self.persistent_workers else None
        return pool

    def __len__(self) -> int:
        """The exact number of batches on this rank, or TypeError if that is not known."""
        rank, total = rank_in(self.process_group) if self._splits_ranks else WHOLE
        # Elements are dealt in turn, so the first rank is the longest and the last the shortest.
        decider = {"pad": 0, "drop": total - 1}.get(self.ranks or "", rank)
        return self._feed.length(Shard(decider, total))

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` runs. Without this, epochs count up from 0."""
        self._progress.set_epoch(epoch)
        for sampler in (self.sampler, self.batch_sampler):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, in a form that JSON can hold."""
        return checkpoint.save(self._identity, self._drawn_seed(), self._progress.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from `state`, which an equal loader must have saved."""
        rank = self._join_ranks().number
        seed, position = checkpoint.load(state, self._identity, rank)
        if self._feed.own_generator():
            raise ValueError(
                "A sampler with its own `generator` can't be replayed; leave that out, and give "
                "the loader a `seed`"
            )
        self._seed = seed
        self._progress.move_to(position)

    @cached_property
    def _pipeline(self) -> list[str]:
        return self._feed.describe()

    @property
    def _identity(self) -> Identity:
        options = {
            "batch_size": self.batch_size,
            "drop_last": bool(self.drop_last),
            "shuffle": self.shuffle,
            "num_workers": self.num_workers,
            "batch_outside_worker": bool(self._feed.outside),
            "world_size": self._team.shard.total if self._team else 1,
            "ranks": self.ranks if self._team else None,
        }
        return Identity(self._pipeline, options)

    def close(self) -> None:
        """Stop the workers now. Dropping the loader and its iterators does too."""
        for pool in list(self._pools):
            pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _raised(answer: Any) -> Any:
    if type(answer) is Failed:
        raise answer.errors.pop()
    return answer


def _counted[T](batches: Iterator[T], delivered: list[int]) -> Iterator[T]:
    return (batch for batch, delivered[0] in zip(batches, count(delivered[0] + 1), strict=False))


def _can_pin() -> bool:
    if not (torch.cuda.is_available() or torch.xpu.is_available()):
        warnings.warn("`pin_memory` has no effect without a GPU that supports it", stacklevel=3)
        return False
    return True
