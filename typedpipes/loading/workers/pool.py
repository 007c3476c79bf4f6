"""The worker processes of a loader, as the main process sees them."""

import os
import weakref
from collections import deque
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any

from typedpipes.core.run.settings import Shard
from typedpipes.loading.jobs import Failed, Order
from typedpipes.loading.workers.packing import Packed, pack, unpack
from typedpipes.loading.workers.remote_errors import RemoteError
from typedpipes.loading.workers.transport import Channel
from typedpipes.loading.workers.worker import Assignment, Signal, serve

_POLL_SECONDS = 0.25
#: How long a worker gets to finish a batch that nobody wants any more.
_BUSY_SECONDS = 0.5
#: How long an idle worker gets to exit in good order.
_IDLE_SECONDS = 5.0


class _Worker:
    def __init__(self, number: int, channel: Channel, process: BaseProcess) -> None:
        self.number, self.channel, self.process = number, channel, process
        self.unanswered = 0


class Pool:
    """Starts workers, reads their answers in turn, and stops them when it is closed or dropped."""

    def __init__(
        self,
        assignment: Assignment,
        count: int,
        *,
        context: Any,
        prefetch: int,
        timeout: float,
        pin_memory: bool,
    ) -> None:
        self._workers: list[_Worker] = []
        self._prefetch, self._timeout = prefetch, timeout
        self._deadline: float | None = None
        self._epochs_begun = 0
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())
        try:
            for number in range(count):
                channel, far_end = Channel.pair(prefetch, _POLL_SECONDS)
                channel.pin_memory = pin_memory
                arguments = (far_end, assignment, Shard(number, count))
                process = context.Process(target=serve, args=arguments, daemon=True)
                self._workers.append(_Worker(number, channel, process))
                try:
                    process.start()
                finally:
                    far_end.close()
        except BaseException:
            self.close()
            raise

    def settle(self) -> bool:
        """Discard what is left of an earlier epoch. Says whether the workers can go on."""
        self._epochs_begun += 1
        try:
            for worker in self._workers:
                while self.close.alive and worker.unanswered:
                    self._receive(worker, _IDLE_SECONDS / 2)
        except RuntimeError:
            return False
        return self.close.alive and all(worker.process.is_alive() for worker in self._workers)

    def begin(self, order: Order, requests: Iterator[Any], delivered: list[int]) -> Iterator[Any]:
        """Start an epoch now, and return its answers. Each is counted in `delivered`."""
        self._epochs_begun += 1
        turns = deque(self._workers)
        # The turn goes on after the last worker that gave an answer in the current round.
        turns.rotate(delivered[::-1].index(max(delivered)))
        for worker in turns:
            self._send(worker, order)
        for worker in list(turns) * self._prefetch:
            self._request(worker, requests)
        return self._answers(turns, requests, delivered, self._epochs_begun)

    def _answers(
        self, turns: deque[_Worker], requests: Iterator[Any], delivered: list[int], epoch: int
    ) -> Iterator[Any]:
        while turns:
            if epoch != self._epochs_begun or not self.close.alive:
                raise RuntimeError(
                    "This iterator has ended, because its loader was closed, or because a newer "
                    "iterator took over the persistent workers"
                )
            worker = turns.popleft()
            if not worker.unanswered:
                continue
            answer = unpack(self._receive(worker, self._timeout))
            if isinstance(answer, RemoteError):
                raise answer.rebuild()
            if answer is not Signal.END:
                self._request(worker, requests)
                turns.append(worker)
                delivered[worker.number] += 1
                if type(answer) is Failed:
                    answer.errors.append(answer.errors.pop().rebuild())
                yield answer
        self.settle()

    def _request(self, worker: _Worker, requests: Iterator[Any]) -> None:
        if (request := next(requests, Signal.END)) is not Signal.END:
            worker.unanswered += 1
            self._send(worker, request)

    def _send(self, worker: _Worker, message: object) -> None:
        self._deadline = None
        try:
            worker.channel.send(_NEXT if message is None else pack(message), self._check)
        except ConnectionError:
            pass  # Its death is reported in its turn, after the answers that it did give.
        except BaseException:
            self.close()  # Half a message may be on its way.
            raise

    def _receive(self, worker: _Worker, seconds: float) -> Packed:
        self._deadline = monotonic() + seconds if seconds else None
        try:
            try:
                message = worker.channel.receive(self._check)
            except EOFError, ConnectionError:
                raise _death(worker) from None
        except BaseException:
            self.close()
            raise
        worker.unanswered -= 1
        return message

    def _check(self) -> None:
        for worker in self._workers:
            if not worker.process.is_alive():
                raise _death(worker)
        if self._deadline is not None and monotonic() > self._deadline:
            raise RuntimeError(
                f"DataLoader2 timed out after {self._timeout} seconds; raise `timeout` if a batch "
                "can take that long"
            )


_NEXT = pack(None)


def _death(worker: _Worker) -> RuntimeError:
    worker.process.join(_BUSY_SECONDS)
    code = worker.process.exitcode
    how = f"was killed by signal {-code}" if code and code < 0 else f"had exit code {code}"
    return RuntimeError(
        f"DataLoader2 worker {worker.number} (pid {worker.process.pid}) exited unexpectedly: it "
        f"{how}. Signal 9 often means too little memory; `num_workers=0` shows other causes"
    )


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        worker.channel.close()
    began = monotonic()
    for worker in workers:
        process = worker.process
        if process.pid is not None:
            grace = _BUSY_SECONDS if worker.unanswered else _IDLE_SECONDS
            process.join(max(0, began + grace - monotonic()))
            process.kill()
            process.join()
            process.close()
    workers.clear()
