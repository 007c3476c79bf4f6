"""The life of a worker process."""

import gc
import os
import pickle
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
lazy import fcntl

import torch

from typedpipes.core.pipes import pickling
from typedpipes.loading.workers.packing import Packed, pack, unpack
from typedpipes.loading.workers.remote_errors import RemoteError
from typedpipes.loading.workers.transport import Channel

type Handler = Callable[[Any], object]


@dataclass(frozen=True)
class ByValue:
    """Takes a handler to a spawned worker in one pickle, so that its parts stay linked."""

    handler: Handler

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _arrived, pickling.dumps(self.handler, getattr(self.handler, "dataset", None))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            error.add_note(
                "Workers that are not forked get the dataset by pickle. Create files, locks and "
                "connections in `__iter__` or `worker_init_fn`"
            )
            raise


def _arrived(data: bytes, shared: list[object]) -> ByValue:
    try:
        return ByValue(pickling.loads(data, shared))
    except Exception as error:
        failure = error

    def refuse(request: object) -> None:
        raise failure

    return ByValue(refuse)


def serve(channel: Channel, lifeline: socket.socket, sent: ByValue, number: int) -> None:
    """Give one answer to each request, until the loader closes its end."""
    # Collecting a forked parent's garbage would free its CUDA tensors and copy all its pages.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The loader gets Ctrl-C too, and stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)  # Also keeps a forked worker out of its parent's OpenMP pool.
    try:
        _end_with_parent(lifeline)
        while True:
            channel.send(_answer(sent.handler, channel.receive(), number))
    except EOFError, ConnectionError:
        # A forked process drops nothing as it ends, so suspended generators would not clean up.
        if close := getattr(sent.handler, "close", None):
            close()


def _end_with_parent(lifeline: socket.socket) -> None:
    """Arrange to die when the far end of `lifeline` closes, and report that we have started."""

    def watch() -> None:
        try:
            lifeline.recv(1)
        finally:
            os._exit(1)

    if sys.platform == "linux":  # The kernel does it, even during a call that holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:
        lifeline.setblocking(True)
        threading.Thread(target=watch, name="typedpipes-lifeline", daemon=True).start()
    lifeline.send(b"!")


def _answer(handler: Handler, request: Packed, number: int) -> Packed:
    try:
        result = handler(unpack(request))
        try:
            return pack(result)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            error.add_note(
                "A worker could not pickle a batch. Yield tensors, arrays and other plain data, "
                "and read open files before they leave the pipe"
            )
            raise
    except Exception as error:
        if re.search("in forked subprocess|CUDA error: initialization error", str(error)):
            error.add_note('To use a GPU in workers, pass `multiprocessing_context="spawn"`')
        return pack(RemoteError(error, number))
