"""Reading an iterable ahead in a thread."""

import sys
import threading
from collections.abc import Generator, Iterable
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic
from typing import Any

# Python cannot interrupt a thread. One that is blocked in the source for longer than this is left
# to end by itself, which it does as soon as the source returns.
_SECONDS_TO_STOP = 0.5


class _End:
    """Follows the last element. Elements may be exceptions, so a failure travels in here."""

    def __init__(self, error: BaseException | None) -> None:
        self.errors = [] if error is None else [error]


def read_ahead[T](source: Iterable[T], count: int) -> Generator[T]:
    """Yield the elements of `source`, of which a thread keeps up to `count` ready."""
    ready: SimpleQueue[Any] = SimpleQueue()
    room: SimpleQueue[None] = SimpleQueue()
    stopped = False

    def produce() -> None:
        free = count
        try:
            for element in source:
                ready.put(element)
                free -= 1
                if not free:
                    room.get()
                    free = 1
                if stopped:
                    return
            ready.put(_End(None))
        except BaseException as error:
            ready.put(_End(error))

    thread = threading.Thread(
        target=copy_context().run, args=(produce,), name="typedpipes-prefetch", daemon=True
    )
    thread.start()
    try:
        while type(element := ready.get()) is not _End:
            room.put(None)
            yield element
        if element.errors:
            raise element.errors.pop()
    finally:
        stopped = True
        room.put(None)
        join_briefly(thread, since=monotonic())


def join_briefly(thread: threading.Thread, since: float) -> None:
    """Wait for a thread that was told to stop at the time `since`, but not for a blocked one."""
    # The collector may run in any thread, and at exit, when threads no longer run.
    if not sys.is_finalizing() and thread is not threading.current_thread():
        thread.join(max(0, since + _SECONDS_TO_STOP - monotonic()))
