"""Making batches on request, in a worker or in the main process."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from itertools import chain, islice, repeat
from time import perf_counter
from typing import Any, NamedTuple

from torch.utils.data._utils import worker as torch_worker

from typedpipes.core.model.copying import with_own_state
from typedpipes.core.model.levels import Level, at_level, context_at
from typedpipes.core.model.node import (
    graph_of,
    has_functions,
)
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.pipes.base import Items, IterDataPipe, MapDataPipe
from typedpipes.core.run.failures import as_failure
from typedpipes.core.run.global_rng import (
    PrivateRng,
    global_snapshot,
    lazily,
    reseed_globals,
    seed_globals,
)
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.plan.sharding import COMPARED
from typedpipes.core.run.process import process_rank
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.save_points import Position, Start
from typedpipes.core.run.settings import Journal, Settings
from typedpipes.core.run.starting import planned, run_with
from typedpipes.loading.batching import Batching
from typedpipes.loading.progress import Layout, SplitState
from typedpipes.loading.workers.remote_errors import RemoteError

#: A worker reports a split's position after this much work on it. A resume makes up the rest.
_SECONDS_BETWEEN_REPORTS = 0.005
_END = sentinel("_END")


#: What an answer's payload is: a batch; the elements that a split has left at its end; or an
#: error, after which a map-style epoch can go on, as it does in torch.
BATCH, END, FAILED = range(3)

#: A plain tuple, which crosses between processes quickest.
type Answer = tuple[int, Any, Report | None]
#: A split's position, and its journal if that has changed.
type Report = tuple[Position, Journal | None]


class Epoch(NamedTuple):
    """The request that begins an epoch."""

    seed: int
    number: int
    ranks: Shard
    layout: Layout
    level: Level
    shuffle: bool
    #: Splits hold their last, short batches back, to be joined.
    joins_tails: bool
    states: dict[int, SplitState]
    #: Which of the rank's workers gets it. None for the main process.
    worker: Shard | None = None

    def settings(self, split: int) -> Settings:
        """The settings of one split's run."""
        world = self.ranks.total
        return Settings(
            seed=self.seed,
            epoch=self.number,
            ranks=self.ranks,
            workers=Shard(split // world, self.layout.splits // world),
            shuffle=self.shuffle,
            private=True,
            saves=True,
            repeats="anywhere",
            split_at=self.layout.split_at,
            format=self.layout.format,
        )

    def split_seed(self, split: int, *more: str) -> int:
        """The seed of the global generators that a split runs under."""
        return derive_seed(self.seed, self.number, split, self.layout.splits, *more)


class Fetcher:
    """Answers an `Epoch` by beginning it, and each later request with a batch."""

    def __init__(
        self, dataset: Any, batching: Batching, init_fn: Callable[[int], object] | None
    ) -> None:
        self.dataset, self.batching, self._init_fn = dataset, batching, init_fn
        #: `worker_init_fn` has seeded this worker's generators, which are then left alone.
        self._seeded_by_user = False
        self._initial_seed = 0

    def __call__(self, request: Any) -> Answer | None:
        if type(request) is not Epoch:
            return self._fetch(request)
        self.close()
        self.epoch = request
        if request.worker is not None:
            self._become_worker(request, request.worker)
        self._begin()
        return None

    def _become_worker(self, epoch: Epoch, worker: Shard) -> None:
        """Seed the global generators for this epoch, and make `get_worker_info()` answer."""
        if epoch.layout.format == 1:
            seed = derive_seed(epoch.seed, epoch.number) // 2 + worker.number
            self._initial_seed = epoch.split_seed(epoch.ranks.then(worker).number)
        else:
            base = derive_seed(epoch.seed, epoch.number, epoch.ranks.number) // 2
            seed = self._initial_seed = base + worker.number
        if not self._seeded_by_user:
            seed_globals(self._initial_seed)
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=worker.number, num_workers=worker.total, seed=seed, dataset=self.dataset
        )
        init_fn, self._init_fn = self._init_fn, None
        if init_fn is not None:
            before = global_snapshot()
            init_fn(worker.number)
            self._seeded_by_user = global_snapshot() != before

    def _begin(self) -> None:
        raise NotImplementedError

    def _fetch(self, request: Any) -> Answer:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of the epoch's open files and threads."""


class _Stream:
    """One split of an iterable dataset, which is under way."""

    def __init__(self, batches: Iterator[Any], rng: PrivateRng | None) -> None:
        self.batches, self.rng = batches, rng
        self.tail: list[Any] = []
        self.report: Callable[[], Report] | None = None
        #: The seconds that it has worked for, and after how many its next report is due.
        self.reports, self.busy, self.due = 0, 0.0, 0.0


class IterableFetcher(Fetcher):
    """Reads an `IterableDataset` that is left to split itself. A request is a split's number."""

    def _begin(self) -> None:
        self._streams: dict[int, _Stream] = {}
        #: In a worker, the generators that are swapped in. They stay so until another split runs.
        self._active: PrivateRng | None = None

    def _fetch(self, split: int) -> Answer:
        if (stream := self._streams.get(split)) is None:
            stream = self._streams[split] = self._open(split, self.epoch.states[split])
        if stream.rng is not self._active:
            self._activate(stream.rng)
        began = perf_counter()
        try:
            batch = next(stream.batches, _END)
        finally:
            if self.epoch.worker is None and self._active:
                self._activate(None)
        report = None
        stream.busy += perf_counter() - began
        if stream.report and (stream.busy >= stream.due or batch is _END):
            report = stream.report()
            stream.reports += 1
            if self.epoch.worker and stream.reports > COMPARED:  # Until then the digests grow.
                stream.due = stream.busy + _SECONDS_BETWEEN_REPORTS
        return (END, stream.tail, report) if batch is _END else (BATCH, batch, report)

    def _activate(self, rng: PrivateRng | None) -> None:
        for each in filter(None, (self._active, rng)):
            each.swap()
        self._active = rng

    def _open(self, split: int, state: SplitState) -> _Stream:
        epoch, context = self.epoch, context_at(self.epoch.level)
        elements = chain(_within(context, self.dataset))  # `chain` never asks again after the end.
        if epoch.layout.outside:
            batches: Iterator[Any] = islice(elements, state.delivered, None)
        else:
            batches = self.batching.of_elements(elements, state.delivered)
        # A worker's generators are its own already, and are seeded for the epoch.
        is_shared = epoch.worker is None
        return _Stream(
            batches, PrivateRng(epoch.split_seed(split, "dataset")) if is_shared else None
        )

    def close(self) -> None:
        if hasattr(self, "_streams"):
            self._activate(None)
            self._streams.clear()


def _within(context: Context, dataset: Iterable[Any]) -> Iterator[Any]:
    return lazily(lambda: map(context.run, repeat(context.run(iter, dataset).__next__)))


class PipeFetcher(IterableFetcher):
    """Runs an `IterDataPipe` once for each split."""

    def __init__(self, dataset: Any, pipe: IterDataPipe[Any], *args: Any) -> None:
        super().__init__(dataset, *args)
        #: The dataset, with the shuffle that the loader may have added.
        self.pipe = pipe

    def _begin(self) -> None:
        super()._begin()
        # Copied now, before the first split has left its state on the originals.
        splits = list(self.epoch.states)
        self._pipes = {split: with_own_state(self.pipe) for split in splits[1:]}

    def _open(self, split: int, state: SplitState) -> _Stream:
        epoch, pipe = self.epoch, self._pipes.pop(split, self.pipe)
        settings, tail = epoch.settings(split), list[Any]()
        journal = settings.journal
        journal.draws.update(state.draws)
        if not epoch.layout.outside:
            holds_back = epoch.joins_tails or self.batching.drop_last
            pipe = self.batching.of_pipe(pipe, tail if holds_back else None)
        rng = None
        if any(has_functions(each) for each, _ in graph_of(pipe).values()):
            seed = epoch.split_seed(split)
            rng = journal.private_rngs["split"] = PrivateRng.like_a_worker(
                seed, self._initial_seed or seed
            )
        with at_level(epoch.level):
            batches = run_with(pipe, settings, state.delivered, state.position)

        sent = Journal()

        def report() -> Report:
            nonlocal sent
            position = Position() if journal.needs_replay() else batches.position()
            if sent.says_the_same(journal):
                return position, None
            return position, (sent := journal.copy())

        stream = _Stream(batches, rng)
        stream.tail, stream.report = tail, report
        return stream


class IndexFetcher(Fetcher):
    """Indexes a map-style dataset. A request is a batch's number and its index or indices."""

    def __init__(self, dataset: Any, by_position: bool, *args: Any) -> None:
        super().__init__(dataset, *args)
        #: The requests hold positions, which a pipe with keys of its own must translate.
        self._by_position = by_position

    def _begin(self) -> None:
        epoch = self.epoch
        if isinstance(self.dataset, MapDataPipe):
            settings = epoch.settings(epoch.ranks.number)
            settings.workers, settings.saves = WHOLE, False
            # A sampler may be dividing the indices among ranks that have no common seed.
            settings.seeds_differ = epoch.ranks == WHOLE and process_rank().total > 1
            stage = planned(Items(self.dataset), settings)
            self._context = Pass(stage, epoch.level, Start()).context()
        else:
            self._context = context_at(epoch.level)
        is_data = isinstance(self.dataset, list | tuple | range) and not self.batching.has_code
        self._reseeds = not (is_data or self._seeded_by_user)
        self._rng = PrivateRng(epoch.seed) if self._reseeds and epoch.worker is None else None
        # Ranks that a sampler divides may have one seed, and must not draw alike.
        self._seed = derive_seed(
            epoch.seed, epoch.number, process_rank().number * (epoch.ranks == WHOLE)
        )

    def _fetch(self, request: tuple[int, Any]) -> Answer:
        number, indices = request
        if self._rng:
            self._rng.swap()
        try:
            if self._reseeds:
                reseed_globals(derive_seed(self._seed, number))
            return BATCH, self._context.run(self._batch, indices), None
        except Exception as error:
            if (worker := self.epoch.worker) is None:
                return FAILED, [as_failure(error)], None
            return FAILED, [RemoteError(as_failure(error), worker.number)], None
        finally:
            if self._rng:
                self._rng.swap()

    def _batch(self, request: Any) -> Any:
        dataset, single = self.dataset, self.batching.size is None
        indices = [request] if single else request
        if self._by_position and not isinstance(keys := dataset._index_order(), range):
            indices = [keys[index] for index in indices]
        if not single and (fetch_all := getattr(dataset, "__getitems__", None)):
            return self.batching.finish(fetch_all(indices))
        elements = [dataset[index] for index in indices]
        return self.batching.finish(elements[0] if single else elements)
