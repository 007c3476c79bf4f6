"""Ops that work ahead in threads."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain
from time import monotonic
from typing import Any, overload

from typedpipes.core.model.arguments import OnError, at_least, none_or_at_least
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.run.threads import join_briefly, read_ahead
from typedpipes.iter._columns import Columns
from typedpipes.iter.mapping import Mapper, Module

__all__ = ["Prefetcher", "ThreadPoolMapper"]


@functional_datapipe("prefetch")
class Prefetcher[T](IterDataPipe[T], kind="map", passes_through=True, draws=False):
    """Read up to `buffer_size` elements ahead, in a thread.

    >>> list(IterableWrapper(range(3)).prefetch(2))
    [0, 1, 2]

    A thread's draws from the global random generators could not be repeated. So under
    `DataLoader2` it reads in step below a `map` that draws, and below any other code of yours.

    Args:
        buffer_size: How many elements to keep ready.
    """

    def __init__(self, source_datapipe: Iterable[T], buffer_size: int = 10) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.buffer_size = at_least("buffer_size", buffer_size, 1)
        self.declare(holds=self.buffer_size + 2)

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        elements = chain.from_iterable([self.source_datapipe])
        yield from run.before_threads(elements, reads_ahead=True)
        yield from read_ahead(elements, self.buffer_size)

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("threadpool_map")
class ThreadPoolMapper[Out](Mapper[Out], kind="map", draws=False):
    """As `map`, with up to `scheduled_tasks` calls under way in `max_workers` threads.

    >>> list(IterableWrapper(range(3)).threadpool_map(str, max_workers=2))
    ['0', '1', '2']

    The order is kept. Other keywords go to `ThreadPoolExecutor`.

    Args:
        scheduled_tasks: How many calls may be waiting or running.
        max_workers: How many threads to use.
        threadpool_kwargs: Passed to `ThreadPoolExecutor`.
    """

    @overload
    def __init__[U, T](
        self: ThreadPoolMapper[U],
        source_datapipe: Iterable[T],
        fn: Module[T, U],
        *,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        on_error: OnError = "raise",
    ) -> None: ...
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
        self.declare(holds=self.scheduled_tasks + 1)

    def __iter__(self) -> Iterator[Out]:
        run = running(self)
        pool = ThreadPoolExecutor(self.max_workers, **self.threadpool_kwargs)
        try:
            for element, call in self._scheduled(pool):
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
            # `shutdown` has no timeout. At exit, the threads have been joined already.
            for thread in () if sys.is_finalizing() else list(pool._threads):
                join_briefly(thread, since=stopped)

    def _scheduled(self, pool: ThreadPoolExecutor) -> Iterator[tuple[object, Future[Any]]]:
        fn, elements = self._call.editor(self.fn), iter(self.datapipe)
        calls: deque[tuple[object, Future[Any]]] = deque()
        for element in running(self).before_threads(elements, reads_ahead=False):
            yield element, pool.submit(copy_context().run, fn, element)
        try:
            for element in elements:
                calls.append((element, pool.submit(copy_context().run, fn, element)))
                if len(calls) >= self.scheduled_tasks:
                    yield calls.popleft()
        except Exception:
            while calls:  # What came before the source's error still arrives.
                yield calls.popleft()
            raise
        while calls:
            yield calls.popleft()
