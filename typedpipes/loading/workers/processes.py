"""Worker processes that answer requests, as the process that started them sees them."""

import os
import signal
import socket
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.context import BaseContext
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import torch

from typedpipes.core.run.threads import join_briefly
from typedpipes.loading.conversion import pinned
from typedpipes.loading.workers.packing import Packed, pack, unpack
from typedpipes.loading.workers.remote_errors import RemoteError
from typedpipes.loading.workers.serving import ByValue, Handler, serve
from typedpipes.loading.workers.starting import start
from typedpipes.loading.workers.transport import Channel, keep_from_children

_POLL_SECONDS = 0.25
#: How long a worker gets to finish an answer that nobody wants any more.
_BUSY_SECONDS = 0.5
#: How long an idle worker gets to exit in good order.
_IDLE_SECONDS = 5.0
#: From this many bytes, copying an answer takes longer than getting it from another thread.
_LARGE = 1024 * 1024

_WHILE_STARTING = (
    "while it was starting; its own error is printed above. The `spawn` and `forkserver` start "
    'methods run your script again, so put its work under `if __name__ == "__main__":`, or '
    "leave the start method to DataLoader2"
)


class Workers:
    """Processes that each call their own copy of `handler` on the requests that they are sent.

    The caller keeps at most `prefetch` answers of each worker unread. The processes stop when this
    is closed or dropped, after calling `handler.close()` if there is one.
    """

    def __init__(
        self,
        handler: Handler,
        count: int,
        *,
        context: BaseContext | None,
        prefetch: int,
        timeout: float,
        pin_memory: bool,
    ) -> None:
        self._workers: list[_Worker] = []
        self._timeout = timeout
        self._deadline: float | None = None
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())
        try:
            for number in range(count):
                self._workers.append(_Worker(number, handler, context, prefetch, pin_memory))
            if pin_memory:  # Only now, so that no worker is forked beside these threads.
                for worker in self._workers:
                    worker.read_ahead()
        except BaseException:
            self.close()
            raise

    def submit(self, number: int, request: object) -> None:
        """Ask a worker to call the handler with `request`."""
        worker, message = self._worker(number), pack(request)
        worker.unread += 1
        self._deadline = monotonic() + self._timeout if self._timeout else None
        try:
            worker.channel.send(message, self._check)
        except ConnectionError:
            pass  # Its death is reported in its turn, after the answers that it did give.
        except BaseException:
            self.close()  # Half a message may be on its way.
            raise

    def result(self, number: int) -> Any:
        """Wait for a worker's oldest unread answer, and return it or raise it."""
        answer = self._receive(self._worker(number), self._timeout)
        if type(answer) is RemoteError:
            raise answer.rebuild()
        return answer

    def settle(self) -> bool:
        """Discard the unread answers. Says whether the workers can go on."""
        try:
            for worker in self._workers:
                while worker.unread:
                    self._receive(worker, _IDLE_SECONDS / 2)
        except RuntimeError:
            return False
        return self.close.alive and all(worker.process.is_alive() for worker in self._workers)

    def _worker(self, number: int) -> _Worker:
        if not self._workers:
            raise RuntimeError("This iterator has ended, because its loader's workers were closed")
        return self._workers[number]

    def _receive(self, worker: _Worker, seconds: float) -> object:
        self._deadline = monotonic() + seconds if seconds else None
        try:
            try:
                return worker.receive(self._check)
            except EOFError, ConnectionError:
                raise worker.death() from None
        except BaseException:
            self.close()
            raise

    def _check(self) -> None:
        for worker in self._workers:
            if not worker.process.is_alive():
                raise worker.death()
        if self._deadline is not None and monotonic() > self._deadline:
            raise RuntimeError(
                f"DataLoader2 timed out after {self._timeout} seconds; raise `timeout` if a batch "
                "can take that long"
            )


class _Worker:
    """One process. Its answers are read on demand, or by a thread once that saves time."""

    def __init__(
        self, number: int, handler: Handler, context: BaseContext | None, slots: int, pin: bool
    ) -> None:
        self.number, self.unread = number, 0
        self.channel, far_end = Channel.pair(slots, _POLL_SECONDS)
        self.channel.pin_memory = pin
        self._lifeline, far_lifeline = socket.socketpair()
        self._lifeline.setblocking(False)
        keep_from_children(self._lifeline)
        self._thread: threading.Thread | None = None
        self._ready: SimpleQueue[object] = SimpleQueue()
        try:
            self.process = start(context, serve, far_end, far_lifeline, ByValue(handler), number)
        except BaseException as error:
            self.channel.close()
            self._lifeline.close()
            if isinstance(error, ConnectionError):
                raise RuntimeError(
                    f"DataLoader2 worker {number} exited {_WHILE_STARTING}"
                ) from error
            raise
        finally:
            far_end.close()
            far_lifeline.close()

    def receive(self, waiting: Callable[[], None]) -> object:
        self.unread -= 1
        if self._thread is None:
            message = self.channel.receive(waiting)
            if sum(map(len, message[1])) >= _LARGE:
                self.read_ahead()
            return self._opened(message)
        while True:
            try:
                answer = self._ready.get(timeout=_POLL_SECONDS)
            except Empty:
                waiting()
                continue
            if type(answer) is _Broken:
                raise answer.errors.pop()
            return answer

    def read_ahead(self) -> None:
        """From now on, copy and pin the answers as they come, while the caller works."""
        device = torch.accelerator.current_device_index() if self.channel.pin_memory else None

        def read() -> None:
            try:
                if device is not None:  # Or pinning would make a context on the first GPU.
                    torch.accelerator.set_device_index(device)
                while True:
                    self._ready.put(self._opened(self.channel.receive()))
            except Exception as error:
                self._ready.put(_Broken(error.with_traceback(None)))

        self._thread = threading.Thread(target=read, name="typedpipes-receive", daemon=True)
        self._thread.start()

    def _opened(self, message: Packed) -> object:
        try:
            answer = unpack(message)
            return pinned(answer) if self.channel.pin_memory else answer
        except Exception as error:  # The channel is still in step, so only this answer is lost.
            return RemoteError(error, self.number)

    def death(self) -> RuntimeError:
        """The error that says how the process ended."""
        self.process.join(_BUSY_SECONDS)
        code, has_started = self.process.exitcode, False
        with suppress(OSError):
            has_started = bool(self._lifeline.recv(1, socket.MSG_PEEK))
        if code is None:
            how = "closed its connection. Look for code that closes descriptors it does not own"
        elif code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)}). {_advice(-code)}"
        elif has_started:
            how = f"had exit code {code}. Look for a call of `exit`, or an error printed above"
        else:
            how = f"had exit code {code} {_WHILE_STARTING}"
        who = f"DataLoader2 worker {self.number} (pid {self.process.pid})"
        return RuntimeError(f"{who} exited unexpectedly: it {how}")

    def end(self, since: float) -> None:
        """Wait for the process, which was hung up on at the time `since`, and release all."""
        grace = _BUSY_SECONDS if self.unread else _IDLE_SECONDS
        self.process.join(max(0, since + grace - monotonic()))
        self.process.kill()
        self.process.join()
        self.process.close()
        if self._thread:
            join_briefly(self._thread, since=monotonic())
        self.channel.close()
        self._lifeline.close()


class _Broken:
    """What ended a reading thread. Answers may be exceptions, so it travels in here."""

    def __init__(self, error: Exception) -> None:
        self.errors = [error]


def _advice(number: int) -> str:
    if number == signal.SIGKILL:
        return "The system does that when memory runs out: try fewer workers or smaller buffers"
    if number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        return "Native code crashed in it: `python -X faulthandler` shows where"
    return "Another process, such as a job scheduler, may have stopped it"


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        worker.channel.hang_up()
    since = monotonic()
    while workers:
        workers.pop().end(since)
