"""What a loader does differently for a pipe, another iterable dataset and a map-style dataset."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from typedpipes.core.foreign import reader_for
from typedpipes.core.model.chunk import batch_count
from typedpipes.core.model.levels import Level
from typedpipes.core.model.node import contract_of, graph_of
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.core.run.global_rng import PrivateRng, lazily
from typedpipes.core.run.plan.marks import splits_itself
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import planned
from typedpipes.core.typecheck.edges import check_edges_once
from typedpipes.iter.indexing import MapToIterConverter
from typedpipes.iter.mapping import Mapper
from typedpipes.iter.shuffling import Shuffler
from typedpipes.loading.batching import Batching
from typedpipes.loading.checkpoints.fingerprint import Describe, fingerprint
from typedpipes.loading.fetching import Epoch, Fetcher, IndexFetcher, IterableFetcher, PipeFetcher
from typedpipes.loading.progress import Layout, SplitState
from typedpipes.map.sources import as_map_pipe, start_trials

type InitFn = Callable[[int], object] | None


def source_for(
    dataset: Any,
    batching: Batching,
    shuffle: bool,
    sampler: object,
    batch_sampler: object,
    among_ranks: bool,
) -> IterableSource:
    """The kind of source that a loader's arguments call for."""
    if not isinstance(dataset, IterableDataset):
        return IndexedSource(
            dataset, batching, shuffle=shuffle, sampler=sampler, batch_sampler=batch_sampler
        )
    if sampler is not None or batch_sampler is not None:
        raise ValueError(
            "An iterable dataset takes no `sampler` or `batch_sampler`; use `shuffle`, "
            "`batch_size` and `ranks`"
        )
    if isinstance(dataset, IterDataPipe):
        return PipeSource(dataset, batching, shuffle=shuffle)
    if reader_for(dataset):
        return ForeignSource(dataset, batching, shuffle=shuffle)
    if shuffle or among_ranks:
        raise ValueError(
            "`shuffle` and `ranks` need a pipe. Pass `IterableWrapper(dataset).sharding_filter()` "
            "or, if the dataset calls `get_worker_info()`, "
            "`IterableWrapper(dataset, splits_itself=True)`"
        )
    return IterableSource(dataset, batching)


class IterableSource:
    """An `IterableDataset` that is not a pipe, and the behaviour that the other sources refine."""

    sampler: Any = None
    batch_sampler: Any = None
    #: It asks `get_worker_info()` for its part, so each worker is one split.
    splits_itself = True

    def __init__(self, dataset: Any, batching: Batching) -> None:
        self.dataset, self.batching = dataset, batching

    def fetcher(self, init_fn: InitFn) -> Fetcher:
        """What makes the batches, in a worker or here."""
        return IterableFetcher(self.dataset, self.batching, init_fn)

    def check(self, epoch: Epoch) -> None:
        """Raise now if the epoch cannot run."""

    def check_layout(self, layout: Layout, world: int, carriers: int) -> None:
        """Raise ValueError unless so many ranks, with so many workers in all, can carry it."""
        splits = layout.splits
        if splits % world:
            sizes = ", ".join(str(size) for size in range(1, splits + 1) if splits % size == 0)
            raise ValueError(
                f"{splits} splits can't be divided among {world} ranks. The world sizes that work "
                f"are {sizes}"
            )
        if self._splits_itself_in(layout) and splits != carriers:
            raise ValueError(
                f"The dataset splits itself among workers, so it has {carriers} splits and not "
                f"{splits}. Leave out `splits`, and resume on the same ranks and workers"
            )

    def _splits_itself_in(self, layout: Layout) -> bool:
        return self.splits_itself

    def joins_tails(self, layout: Layout, world: int) -> bool:
        """Whether the last, short batches of the splits are joined into whole ones."""
        return False

    def length(self, layout: Layout, ranks: Shard, policy: str | None) -> int:
        """How many batches the rank has, or TypeError."""
        world, is_even = ranks.total, policy in ("pad", "drop") and layout.format > 1
        total = self.stated_length(layout, world) if is_even or world == 1 else None
        if total is not None and not (layout.outside and world > 1):
            batches = self.batches_in(total)
        else:
            lengths, joined = self.lengths(layout, world), self.joins_tails(layout, world)
            by_rank = [lengths[rank::world] for rank in range(world)]
            if joined or layout.outside:
                by_rank = [[sum(each)] for each in by_rank]
            counts = [sum(map(self.batches_in, each)) for each in by_rank]
            if not is_even:
                return {"pad": max(counts), "drop": min(counts)}.get(
                    policy or "", counts[ranks.number]
                )
            batches = self.batches_in(sum(lengths)) if joined else sum(counts)
        return batch_count(batches, world, drop_last=policy == "drop")

    def indices(self, epoch: Epoch) -> Iterator[tuple[int, Any]] | None:
        """The numbered batches of indices, for a map-style dataset."""
        return None

    def lengths(self, layout: Layout, world: int) -> list[int]:
        """How many elements each split has, or TypeError."""
        if layout.splits > 1:
            raise TypeError("How the dataset divides among workers is not known")
        return [len(self.dataset)]

    def stated_length(self, layout: Layout, world: int) -> int | None:
        """The number of elements, where it is known although that of each split is not."""
        return None

    def split_places(self, layout: Layout, world: int) -> list[int]:
        """The numbers of the stages at which the stream is divided."""
        return []

    def stage_text(self, number: int) -> str:
        """Name a stage by its number."""
        return type(self.dataset).__name__

    def fingerprint(self, describe: Describe) -> list[str]:
        """The lines that tell this source from another, for a checkpoint."""
        return fingerprint(self.dataset, describe)

    def as_pipe(self) -> IterDataPipe[Any]:
        """A pipe of the elements, before they are batched."""
        return IterableWrapper(self.dataset)

    def batches_as_pipe(self) -> IterDataPipe[Any]:
        """A pipe of what the loader yields."""
        return self.batching.of_pipe(self.as_pipe())

    @property
    def has_own_generator(self) -> bool:
        """Whether the order depends on a generator that the loader's seed does not reach."""
        return getattr(self.sampler, "generator", None) is not None

    def batches_in(self, elements: int) -> int:
        """How many batches so many elements make."""
        return batch_count(elements, self.batching.size or 1, self.batching.drop_last)


class PipeSource(IterableSource):
    """An `IterDataPipe`."""

    def __init__(self, pipe: IterDataPipe[Any], batching: Batching, *, shuffle: bool) -> None:
        super().__init__(pipe, batching)
        pipes = [each for each, _ in graph_of(pipe).values()]
        self.splits_itself = any(map(splits_itself, pipes))
        off = (contract_of(each).random and vars(each).get("enabled") is False for each in pipes)
        self._pipe = Shuffler(pipe) if shuffle and not any(off) else pipe

    def fetcher(self, init_fn: InitFn) -> Fetcher:
        return PipeFetcher(self.dataset, self._pipe, self.batching, init_fn)

    def check(self, epoch: Epoch) -> None:
        if epoch.layout.splits > 1:
            self._plan(epoch.layout, epoch.ranks.total, epoch.ranks.number)
        if epoch.level is Level.ALL:
            check_edges_once(self.batching.of_pipe(self._pipe))

    def _plan(self, layout: Layout, world: int, split: int) -> Stage:
        ranks, workers = Shard(split % world, world), Shard(split // world, layout.splits // world)
        settings = Settings(
            seed=0,
            ranks=ranks,
            workers=workers,
            private=True,
            format=layout.format,
            split_at=layout.split_at,
        )
        return planned(self._pipe, settings)

    def joins_tails(self, layout: Layout, world: int) -> bool:
        if self.batching.size is None or layout.outside or layout.format == 1:
            return False
        return self.batching.drop_last or self.stated_length(layout, world) is not None

    def lengths(self, layout: Layout, world: int) -> list[int]:
        return [len(self._plan(layout, world, split)) for split in range(layout.splits)]

    def stated_length(self, layout: Layout, world: int) -> int | None:
        if layout.splits == 1 or layout.format == 1:
            return None
        whole = planned(self._pipe, Settings(seed=0, ranks=WHOLE, private=True))
        if (length := whole.known_length()) is None:
            return None
        while whole.one_to_one or (whole.contract.passes_through and len(whole.inputs) == 1):
            (whole,) = whole.inputs.values()
        is_stated = whole.known_length() is None
        return length if is_stated and self._plan(layout, world, 0).known_length() is None else None

    def split_places(self, layout: Layout, world: int) -> list[int]:
        stages = self._plan(layout, world, 0).upstream()
        return sorted({stage.number for stage in stages if stage.take != WHOLE or stage.told})

    def stage_text(self, number: int) -> str:
        last = planned(self._pipe, Settings(seed=0, ranks=WHOLE, private=True))
        return [stage for stage in last.upstream() if stage.number == number][-1].text

    def as_pipe(self) -> IterDataPipe[Any]:
        return self._pipe


class ForeignSource(PipeSource):
    """Another library's iterable dataset, which is read as a pipe. In format 1 it split itself."""

    def __init__(self, dataset: Any, batching: Batching, *, shuffle: bool) -> None:
        super().__init__(IterableWrapper(dataset), batching, shuffle=shuffle)
        self.dataset = dataset

    def fetcher(self, init_fn: InitFn) -> Fetcher:
        return _ForeignFetcher(self.dataset, self._pipe, self.batching, init_fn)

    def _splits_itself_in(self, layout: Layout) -> bool:
        return layout.format == 1

    def lengths(self, layout: Layout, world: int) -> list[int]:
        if layout.splits == 1 or layout.format == 1:
            return IterableSource.lengths(self, layout, world)
        return super().lengths(layout, world)


class _ForeignFetcher(PipeFetcher):
    def _open(self, split: int, state: SplitState) -> Any:
        fetcher = IterableFetcher if self.epoch.layout.format == 1 else PipeFetcher
        return fetcher._open(self, split, state)


class IndexedSource(IterableSource):
    """A map-style dataset, whose indices the main process draws."""

    splits_itself = False

    def __init__(self, dataset: Any, batching: Batching, **sampling: Any) -> None:
        # torch's own loader checks the arguments, and chooses the samplers that it would use.
        model = DataLoader(dataset, batching.size, drop_last=batching.drop_last, **sampling)
        is_batched = model.batch_sampler is not None
        self.batch_sampler = model.batch_sampler
        self.sampler = getattr(model.batch_sampler, "sampler", model.sampler)
        self._indices: Any = model.batch_sampler if is_batched else model.sampler
        super().__init__(
            dataset, replace(batching, size=(batching.size or 1) if is_batched else None)
        )
        if batching.has_code and isinstance(dataset, MapDataPipe):
            start_trials(dataset, batching.size or 1)
        self._has_batch_sampler = sampling["batch_sampler"] is not None
        is_ours = sampling["sampler"] is None and sampling["batch_sampler"] is None
        self._by_position = is_ours and isinstance(dataset, MapDataPipe)

    def fetcher(self, init_fn: InitFn) -> Fetcher:
        return IndexFetcher(self.dataset, self._by_position, self.batching, init_fn)

    def indices(self, epoch: Epoch) -> Iterator[tuple[int, Any]]:
        rng = PrivateRng(derive_seed(epoch.seed, epoch.number, "sampler"))
        return enumerate(rng.reading_if_used(lazily(partial(iter, self._indices))))

    def lengths(self, layout: Layout, world: int) -> list[int]:
        return [
            Shard(split, layout.splits).size(len(self._indices)) for split in range(layout.splits)
        ]

    def batches_in(self, elements: int) -> int:
        return elements  # What a split has of a sampler is batches.

    def fingerprint(self, describe: Describe) -> list[str]:
        count = f" of {len(self._indices)}" if hasattr(self._indices, "__len__") else ""
        sampler = f"{type(self.sampler).__name__}, for batches{count}"
        return [*super().fingerprint(describe), sampler]

    def as_pipe(self) -> IterDataPipe[Any]:
        return MapToIterConverter(
            as_map_pipe(self.dataset), None if self._by_position else self.sampler
        )

    def batches_as_pipe(self) -> IterDataPipe[Any]:
        if not self._has_batch_sampler:
            return super().batches_as_pipe()
        samples = Mapper(self.batch_sampler, partial(_fetch_batch, self.dataset))
        return Mapper(samples, self.batching.finish)


def _fetch_batch(dataset: Any, indices: Iterable[Any]) -> list[Any]:
    return [dataset[index] for index in indices]
