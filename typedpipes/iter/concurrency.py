"""Ops that work ahead in threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from itertools import chain
from time import monotonic
from typing import Any, overload

from typedpipes.core.model.arguments import OnError, at_least, none_or_at_least
from typedpipes.core.model.traits import CONVERTS, Traits
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.isolation import GeneratorUse
from typedpipes.core.run.passes import running
from typedpipes.core.run.threads import join_briefly, read_ahead
from typedpipes.iter._columns import Columns
from typedpipes.iter.mapping import Mapper

__all__ = ["Prefetcher", "ThreadPoolMapper"]


@functional_datapipe("prefetch")
class Prefetcher[T](IterDataPipe[T]):
    """Read up to `buffer_size` elements ahead, in a thread.

    >>> list(IterableWrapper(range(3)).prefetch(2))
    [0, 1, 2]

    While a loader gives code in this pipeline its own global random generators, it reads in step
    instead, since a thread would share them.
    """

    def __init__(self, source_datapipe: Iterable[T], buffer_size: int = 10) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.buffer_size = at_least("buffer_size", buffer_size, 1)

    @property
    def _traits(self) -> Traits:
        return replace(CONVERTS, forwards=True, holds=self.buffer_size + 2)

    def __iter__(self) -> Iterator[T]:
        settings = running(self).stage.settings
        elements = chain.from_iterable([self.source_datapipe])
        # A loader's stages tell only once they run whether they swap. A profile can't see a thread.
        if settings.ranks is not None or settings.generators.swappers:
            for element in elements:
                if not (settings.generators.swappers or settings.watch):
                    elements = chain([element], elements)
                    break
                yield element
        settings.generators.has_threads |= not settings.generators.swappers
        yield from read_ahead(elements, self.buffer_size)

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("threadpool_map")
class ThreadPoolMapper[Out](Mapper[Out]):
    """As `map`, with up to `scheduled_tasks` calls under way in `max_workers` threads.

    >>> list(IterableWrapper(range(3)).threadpool_map(str, max_workers=2))
    ['0', '1', '2']

    The order is kept. Other keywords go to `ThreadPoolExecutor`.
    """

    @overload
    def __init__[U, T](
        self: ThreadPoolMapper[U],
        source_datapipe: Iterable[T],
        fn: Callable[[T], U],
        *,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        on_error: OnError = "raise",
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[object, ...] = (),
    ) -> None: ...
    @overload
    def __init__(
        self: ThreadPoolMapper[Any],
        source_datapipe: Iterable[object],
        fn: Callable[..., object],
        input_col: Columns,
        output_col: Columns = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        *,
        on_error: OnError = "raise",
        **threadpool_kwargs: Any,
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Columns = None,
        output_col: Columns = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        *,
        on_error: OnError = "raise",
        **threadpool_kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe, fn, input_col, output_col, on_error=on_error)
        self.scheduled_tasks = at_least("scheduled_tasks", scheduled_tasks, 1)
        self.max_workers = none_or_at_least("max_workers", max_workers, 1)
        self.threadpool_kwargs = threadpool_kwargs

    @property
    def _traits(self) -> Traits:
        return replace(super()._traits, holds=self.scheduled_tasks + 1)

    def __iter__(self) -> Iterator[Out]:
        run = running(self)
        # Calls that draw from the generators of a split source must do so in one order.
        threads = 1 if run.stage.guarded and run.stage.steered else self.max_workers
        pool = ThreadPoolExecutor(threads, **self.threadpool_kwargs)
        try:
            for element, call in self._scheduled(pool, run.stage.settings.generators):
                try:
                    result = call.result()
                except Exception as error:
                    del call  # It holds the error, whose traceback holds this frame.
                    run.fail(error, element)
                else:
                    run.source = run.trail.claim(element) if run.trail else None
                    yield result
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stopped = monotonic()
            for thread in list(pool._threads):  # `shutdown` has no timeout.
                join_briefly(thread, since=stopped)

    def _scheduled(
        self, pool: ThreadPoolExecutor, generators: GeneratorUse
    ) -> Iterator[tuple[object, Future[Any]]]:
        fn, size = self._call.editor(self.fn), self.scheduled_tasks
        waiting: deque[object] = deque()
        calls: deque[tuple[object, Future[Any]]] = deque()

        def submit() -> None:
            while waiting:
                element = waiting.popleft()
                calls.append((element, pool.submit(copy_context().run, fn, element)))

        def rest() -> Iterator[tuple[object, Future[Any]]]:
            submit()
            if generators.swappers:
                wait([call for _, call in calls])
            while calls:
                yield calls.popleft()

        try:
            for element in self.datapipe:
                waiting.append(element)
                if not generators.swappers:
                    generators.has_threads = True
                    submit()
                    if len(calls) >= size:
                        yield calls.popleft()
                elif len(waiting) >= size:  # No call may run while the generators are swapped.
                    yield from rest()
        except Exception:
            yield from rest()  # What came before the source's error still arrives.
            raise
        yield from rest()
