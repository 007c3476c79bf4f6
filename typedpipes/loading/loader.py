"""The loader that users hold."""

from __future__ import annotations

import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack, get_args, overload
from weakref import WeakSet

import torch
from torch.utils.data import Dataset, IterableDataset

from typedpipes.core.arguments import at_least, function, none_or_at_least
from typedpipes.core.levels import current_level
from typedpipes.core.node import Node
from typedpipes.core.pipes import IterDataPipe
from typedpipes.core.settings import WHOLE, Shard, fresh_seed
from typedpipes.loading import checkpoint
from typedpipes.loading.checkpoint import Identity, Position
from typedpipes.loading.conversion import pinned
from typedpipes.loading.feeds import Feed, IndexedFeed, PipeFeed
from typedpipes.loading.jobs import Batching, Order
from typedpipes.loading.ranks import POLICIES, Policy, Team, rank_in

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from typedpipes.iter.collating import Numeric
    from typedpipes.loading.pool import Pool

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)


class _Options(TypedDict, total=False):
    """The keywords that have no bearing on the type of a batch."""

    shuffle: bool
    sampler: Iterable[Any] | None
    num_workers: int
    pin_memory: bool
    drop_last: bool
    timeout: float
    worker_init_fn: Callable[[int], object] | None
    prefetch_factor: int
    persistent_workers: bool
    batch_outside_worker: bool
    multiprocessing_context: BaseContext | str | None
    seed: int | None
    ranks: Policy | None
    process_group: ProcessGroup | None


class DataLoader2(Generic[T_co]):
    """Load a dataset with workers and ranks, each element once, and resume it at any batch.

    >>> list(DataLoader2(IterableWrapper(range(5)), batch_size=2))
    [tensor([0, 1]), tensor([2, 3]), tensor([4])]

    The arguments that torch's `DataLoader` has mean the same here. An `IterDataPipe` takes no
    sampler. For one, `shuffle=True` wakes the shuffles that `set_shuffle(False)` switched off, or
    else adds one; `shuffle=False` leaves the pipe as it is.

    `batch_outside_worker` batches the workers' elements in the main process, so that only the
    last batch can be short. `seed` decides every epoch's order; by default it is drawn from
    torch's generator. With several ranks, `ranks` says how they share a pipe: "pad", "drop",
    "uneven" or "replicate"; `process_group` limits that to the data-parallel ranks.
    """

    @overload
    def __init__(
        self: DataLoader2[U],
        dataset: Dataset[T],
        batch_size: None,
        *,
        collate_fn: Callable[[T], U],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader2[T], dataset: Dataset[T], batch_size: None, **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(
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
        prefetch_factor: int = 2,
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
        prefetch_factor: int = 2,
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
        self.prefetch_factor = at_least("prefetch_factor", prefetch_factor, 1)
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
        if ranks not in (None, *get_args(Policy)):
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
        self._position = Position(0)
        self._has_begun = False
        self._pools: WeakSet[Pool] = WeakSet()
        self._kept_pool: Pool | None = None
        self._join_ranks()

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
        if self.shuffle or self.ranks not in (None, "replicate"):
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

    def __iter__(self) -> Iterator[T_co]:
        """Start the next epoch, or go on from the state that was loaded."""
        ranks = self._join_ranks()
        if self._has_begun:
            self._position = Position(self._position.epoch + 1)
        position, self._has_begun = self._position, True
        delivered = position.delivered.setdefault(ranks.number, [0] * self._feed.workers)
        level = current_level()
        order = Order(self._drawn_seed(), position.epoch, ranks, level, self.shuffle, (*delivered,))
        requests = self._feed.requests(order)
        if self.num_workers:
            pool = self._ready_pool()
            batches = pool.begin(order, requests, delivered)
        else:
            pool, batches = (
                None,
                _counted(self._feed.job.answers(order, WHOLE, requests), delivered),
            )
        if self._feed.outside:
            batches = self._feed.batching.of_elements(batches)
        if self._team and self.ranks in ("pad", "drop"):
            batches = self._team.in_step(batches, position.delivered, pad=self.ranks == "pad")
        return self._epoch([map(pinned, batches) if self.pin_memory else batches], position, pool)

    def _epoch(
        self, batches: list[Iterator[T_co]], position: Position, pool: Pool | None
    ) -> Iterator[T_co]:
        try:
            yield from batches.pop()  # Not kept in a variable, where a traceback would hold it.
            if self._position is position:
                self._position, self._has_begun = Position(position.epoch + 1), False
        finally:
            if pool and not self.persistent_workers:
                pool.close()

    def _ready_pool(self) -> Pool:
        from typedpipes.loading.pool import Pool
        from typedpipes.loading.worker import Assignment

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
        rank, total = self._team.shard if self._team else WHOLE
        # Elements are dealt in turn, so the first rank is the longest and the last the shortest.
        decider = {"pad": 0, "drop": total - 1}.get(self.ranks or "", rank)
        return self._feed.length(Shard(decider, total))

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` runs. Without this, epochs count up from 0."""
        if self._has_begun or at_least("epoch", epoch, 0) != self._position.epoch:
            self._position, self._has_begun = Position(at_least("epoch", epoch, 0)), False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, in a form that JSON can hold."""
        return checkpoint.save(self._identity, self._drawn_seed(), self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from `state`, which an equal loader must have saved."""
        rank = self._join_ranks().number
        self._seed, self._position = checkpoint.load(state, self._identity, rank)
        self._has_begun = False

    @cached_property
    def _pipeline(self) -> list[str]:
        from typedpipes.loading.fingerprint import fingerprint

        return fingerprint(self.dataset)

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


def _counted(batches: Iterator[T], delivered: list[int]) -> Iterator[T]:
    return (batch for batch, delivered[0] in zip(batches, count(delivered[0] + 1), strict=False))


def _can_pin() -> bool:
    if not (torch.cuda.is_available() or torch.xpu.is_available()):
        warnings.warn("`pin_memory` has no effect without a GPU that supports it", stacklevel=3)
        return False
    return True
