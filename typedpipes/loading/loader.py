"""The loader that users hold."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from multiprocessing.context import BaseContext
from typing import (
    Any,
    NamedTuple,
    Self,
    TypedDict,
    TypeForm,
    Unpack,
    get_args,
    overload,
)
from weakref import WeakSet

import torch
from torch.utils.data import Dataset, DistributedSampler, IterableDataset
lazy from torch.distributed import ProcessGroup

from typedpipes.core.model.arguments import at_least, function, none_or_at_least
from typedpipes.core.model.shard import WHOLE
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.hints import Hint
from typedpipes.iter.collating import Numeric, Pad
from typedpipes.loading.batching import Batching
from typedpipes.loading.collectives import RankGroup, rank_in
from typedpipes.loading.conversion import pinned
from typedpipes.loading.device import on_device
from typedpipes.loading.epochs import delivered, raised, steps
from typedpipes.loading.ranks import POLICIES, Policy
from typedpipes.loading.schedule import Schedule
from typedpipes.loading.sources import source_for
from typedpipes.loading.splits import Digests, InProcess, RankSplits, Server
from typedpipes.loading.stats import LoaderStats
from typedpipes.loading.trainers import hugging_face, lightning
from typedpipes.loading.trainers.accelerate import Preparable
lazy from typedpipes.core.inspect.observing import Observation
lazy from typedpipes.loading.workers.processes import Workers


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
    generator: torch.Generator | None
    pin_memory_device: str
    in_order: bool
    device: torch.device | str | int | None
    seed: int | None
    splits: int | None
    ranks: Policy | None
    process_group: ProcessGroup | None


class DataLoader2[Out](Preparable[Out]):
    """Load a dataset with workers and ranks, each element once, and resume it at any batch.

    >>> list(DataLoader2(IterableWrapper(range(5)), batch_size=2))
    [tensor([0, 1]), tensor([2, 3]), tensor([4])]

    The arguments that it shares with torch's `DataLoader` mean the same. An `IterDataPipe` takes no
    sampler.

    Args:
        dataset: A pipe, or any dataset that torch's loader takes.
        batch_size: How many elements make a batch. With None, each element is yielded by itself.
        shuffle: Draw the indices at random. For a pipe, switch on the shuffles that
            `set_shuffle(False)` switched off, or else add one.
        sampler: The indices of a map-style dataset to fetch.
        batch_sampler: The same, in lists that each make a batch.
        num_workers: How many processes make batches. With 0, this one does.
        collate_fn: Makes a batch of a list of elements.
        pin_memory: Put tensors in page-locked memory, from which a GPU copies faster.
        drop_last: Yield whole batches only. Less than one batch for each rank is dropped.
        timeout: How many seconds to wait for a worker. With 0, there is no limit.
        worker_init_fn: Called in each new worker, with its number.
        multiprocessing_context: How to start the workers, if not in the platform's best way.
        generator: Where to draw `seed` from, in place of torch's global generator.
        prefetch_factor: How many batches each worker makes ahead.
        persistent_workers: Keep the workers from one epoch to the next.
        pin_memory_device: Has no effect, as in torch. See `device`.
        in_order: Has no effect: batches always come in the order that a checkpoint relies on.
        batch_outside_worker: Batch in the main process, so that only the last batch can be short.
        seed: Decides every epoch's order and draws.
        splits: How many parts the stream is cut into. With the same number, any workers give the
            same batches. The default is the number of ranks times that of workers.
        ranks: How several ranks share the data: "pad", "drop", "uneven" or "replicate".
        process_group: The ranks that share the data, if not all do.
        device: Deliver the batches on this device.
        into: The type of a batch, which builds it and is checked.
        pad: What fills the short rows of a tensor in `into`: one value, or a dict by field.
    """

    @overload
    def __init__[U](
        self: DataLoader2[U],
        dataset: Dataset[Any] | Sequence[Any],
        batch_size: int | None = 1,
        *,
        into: TypeForm[U],
        pad: Pad | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        collate_fn: Callable[[Any], object] | None = None,
        **options: Unpack[_Options],
    ) -> None: ...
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
        self: DataLoader2[Any],
        dataset: Dataset[NamedTuple],
        batch_size: int = 1,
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
        self: DataLoader2[list[torch.Tensor]],
        dataset: Dataset[tuple[Numeric, ...]],
        batch_size: int = 1,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__[K](
        self: DataLoader2[dict[K, torch.Tensor]],
        dataset: Dataset[Mapping[K, Numeric]],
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
        multiprocessing_context: BaseContext | str | None = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = 2,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        batch_outside_worker: bool = False,
        seed: int | None = None,
        splits: int | None = None,
        ranks: Policy | None = None,
        process_group: ProcessGroup | None = None,
        device: torch.device | str | int | None = None,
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
        multiprocessing_context: BaseContext | str | None = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = 2,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        batch_outside_worker: bool = False,
        seed: int | None = None,
        splits: int | None = None,
        ranks: Policy | None = None,
        process_group: ProcessGroup | None = None,
        device: torch.device | str | int | None = None,
        into: Any = None,
        pad: Any = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = none_or_at_least("batch_size", batch_size, 1)
        self.drop_last, self.shuffle = bool(drop_last), bool(shuffle)
        self.num_workers = at_least("num_workers", num_workers, 0)
        self.collate_fn = collate_fn and function("collate_fn", collate_fn)
        self.worker_init_fn = worker_init_fn and function("worker_init_fn", worker_init_fn)
        self.prefetch_factor = none_or_at_least("prefetch_factor", prefetch_factor, 1) or 2
        self.persistent_workers, self.timeout = persistent_workers, timeout
        self.ranks, self.process_group, self.generator = ranks, process_group, generator
        self.device = None if device is None else torch.device(device)
        to_gpu = self.device is not None and self.device.type in ("cuda", "xpu")
        self.pin_memory = (pin_memory or to_gpu) and _can_pin()
        if timeout < 0:
            raise ValueError(f"`timeout` must be >= 0 but got {timeout}")
        if drop_last and batch_size is None:
            raise ValueError("`drop_last` needs a `batch_size`")
        if pad is not None and (into is None or collate_fn is not None):
            raise ValueError("`pad` needs `into`, whose tensors it fills, and no `collate_fn`")
        if not num_workers and (persistent_workers or multiprocessing_context or timeout):
            raise ValueError(
                "`persistent_workers`, `multiprocessing_context` and `timeout` need `num_workers` "
                "above 0"
            )
        if ranks not in (None, *get_args(Policy.__value__)):
            raise ValueError(f"`ranks` must be one of these but got {ranks!r}:\n{POLICIES}")
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.multiprocessing_context = multiprocessing_context
        batching = Batching(self.batch_size, self.drop_last, self.collate_fn, into, pad)
        self._source = source_for(
            dataset, batching, self.shuffle, sampler, batch_sampler, self._splits_ranks
        )
        self._source.batching.finish  # noqa: B018 (refuses a bad `into` or `pad` now)
        self.sampler, self.batch_sampler = self._source.sampler, self._source.batch_sampler
        is_own_way = isinstance(self.sampler, DistributedSampler) or self._source.has_own_generator
        if self._splits_ranks and is_own_way:
            raise ValueError(
                "`ranks` divides one order that all ranks share, so the sampler can't be a "
                "`DistributedSampler` or have a `generator`. Leave out one of them"
            )

        #: What this rank has skipped, padded, dropped and waited in the current epoch.
        self.stats = LoaderStats()
        options = {
            "batch_size": self.batch_size,
            "drop_last": self.drop_last,
            "shuffle": self.shuffle,
        }
        self._schedule = Schedule(
            self._source,
            options,
            workers=self.num_workers,
            splits=none_or_at_least("splits", splits, 1),
            outside=batch_outside_worker and isinstance(dataset, IterableDataset),
            seed=None if seed is None else int(seed),
            generator=generator,
            policy=ranks,
            process_group=process_group,
            has_sampler=sampler is not None or batch_sampler is not None,
        )
        self._pools: WeakSet[Workers] = WeakSet()
        self._kept: tuple[Workers, int, list[bool]] | None = None

    @property
    def _splits_ranks(self) -> bool:
        return self.ranks not in (None, "replicate")

    @property
    def _group(self) -> RankGroup | None:
        return self._schedule.group

    def __iter__(self) -> Iterator[Out]:
        """Start the next epoch, or go on from the state that was loaded."""
        arguments = self, self._schedule, self._batches
        for_trainer: Iterator[Out] | None
        for_trainer = lightning.batches_for(*arguments) or hugging_face.batches_for(*arguments)
        return for_trainer or self._batches()

    def _batches(self) -> Iterator[Out]:
        epoch, state = self._schedule.begin()
        self.stats = stats = LoaderStats()
        count = min(self.num_workers, len(epoch.states))
        server, taken_over, release = self._server(count)
        digests = Digests(state.digests, self._source.stage_text)
        indices = self._source.indices(epoch)
        splits = RankSplits(
            epoch, server, count, self.prefetch_factor, digests, stats, indices, taken_over
        )
        batches = steps(
            epoch, splits, self._source.batching, digests, stats, self._group, self.ranks
        )
        if self.pin_memory:  # What workers have pinned stays as it is.
            batches = ((pinned(batch), states) for batch, states in batches)
        if self.device is not None:
            batches = on_device(batches, self.device)
        progress, is_alone = self._schedule.progress, self._group is None
        result = delivered([batches], state, progress, stats, release, is_alone=is_alone)
        # Outside the generator, which the error would end.
        return result if indices is None else map(raised, result)

    def _server(self, count: int) -> tuple[Server, list[bool], Callable[[], object]]:
        """What makes the batches, a flag for when a later epoch takes it over, and its release."""
        fetcher, taken_over = self._source.fetcher(self.worker_init_fn), list[bool]()
        if not count:
            return InProcess(fetcher), taken_over, fetcher.close
        workers = None
        if self._kept:
            workers, kept_count, flag = self._kept
            flag.append(True)
            workers = workers if kept_count == count and workers.settle() else None
        workers = workers or Workers(
            fetcher,
            count,
            context=self.multiprocessing_context,
            prefetch=self.prefetch_factor + 1,
            timeout=self.timeout,
            pin_memory=self.pin_memory,
        )
        self._pools.add(workers)
        if self.persistent_workers:
            self._kept = workers, count, taken_over
        return workers, taken_over, partial(len, ()) if self.persistent_workers else workers.close

    def __len__(self) -> int:
        """The exact number of batches on this rank, or TypeError if that is not known."""
        ranks = rank_in(self.process_group) if self._splits_ranks else WHOLE
        return self._source.length(self._schedule.layout(ranks.total), ranks, self.ranks)

    def __bool__(self) -> bool:
        return True

    @property
    def element_type(self) -> Hint:
        """The type of a batch."""
        return self.as_pipe().element_type

    def as_pipe(self) -> IterDataPipe[Out]:
        """The dataset and the batching as one pipe, to `explain`, `profile` or `check_types`."""
        return self._source.batches_as_pipe()

    def observe(self, limit: int | None = None) -> Observation:
        """Read some batches in this process, and return what each stage really yields.

        Args:
            limit: How many batches to read.
        """
        return self.as_pipe().observe(limit)

    @property
    def epoch(self) -> int:
        """The number of the epoch that is running, or else of the one that comes next."""
        return self._schedule.progress.used.number

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` runs. Without this, epochs count up from 0.

        Args:
            epoch: The epoch's number, from 0.
        """
        self._schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, in a form that JSON can hold."""
        return self._schedule.save()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next `iter()` go on from `state`, with any workers and any ranks that fit it.

        Args:
            state: What `state_dict` returned. Under `ranks="uneven"`, that of this rank, or a list
                of those of all ranks.
        """
        self._schedule.load(state)

    def close(self) -> None:
        """Stop the workers now. Dropping the loader and its iterators does too."""
        for workers in list(self._pools):
            workers.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a spawned rank gets, starts workers of its own."""
        return vars(self) | {"_pools": None, "_kept": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pools=WeakSet())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _can_pin() -> bool:
    if not (torch.cuda.is_available() or torch.xpu.is_available()):
        warnings.warn("`pin_memory` has no effect without a GPU that supports it", stacklevel=3)
        return False
    return True
