"""Messages between a loader and one worker.

A short message goes through a socket. A longer one is written to one of a few files in memory,
which are used in turn, and the reader copies it out. So a worker never waits for its reader, no
memory is set up per batch, and a batch that the user holds never changes.
"""

import io
import os
import socket
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from multiprocessing import reduction
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from typedpipes.loading.workers.packing import Packed

_HEADER = struct.Struct("<Q?I")  # The pickle's size, whether it is in a slot, the buffer count.
_SHORT = 1024

_loader_ends: WeakSet[Channel | socket.socket] = WeakSet()


def keep_from_children(end: Channel | socket.socket) -> None:
    """Have every forked process close its copy of the loader's end of a connection."""
    _loader_ends.add(end)


def _close_inherited() -> None:
    # A child that kept these open would keep other workers from seeing their loader go.
    for channel in list(_loader_ends):
        channel.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


class Channel:
    """One end of a connection."""

    def __init__(self, link: socket.socket, slots: list[int], *, fills_slots: bool) -> None:
        self._link = link
        self._slots = [io.FileIO(descriptor, "r+") for descriptor in slots]
        self._turns = cycle(self._slots)
        self._fills_slots = fills_slots and bool(slots)
        self.pin_memory = False

    @classmethod
    def pair(cls, slot_count: int, poll_seconds: float) -> tuple[Channel, Channel]:
        """The loader's end and the worker's, which may have `slot_count` answers unread."""
        near, far = socket.socketpair()
        near.settimeout(poll_seconds)
        far.settimeout(None)
        slots = [_new_slot() for _ in range(slot_count if os.name == "posix" else 0)]
        loader_end = cls(near, slots, fills_slots=False)
        keep_from_children(loader_end)
        return loader_end, cls(far, list(map(os.dup, slots)), fills_slots=True)

    def __reduce__(self) -> tuple[Any, ...]:
        handles = [reduction.DupFd(slot.fileno()) for slot in self._slots]
        return _worker_end, (self._link, handles)

    def send(self, message: Packed, waiting: Callable[[], None] = lambda: None) -> None:
        """Send a message. `waiting` is called now and then while the other end is busy."""
        data, buffers = message
        sizes = struct.pack(f"<{len(buffers)}Q", *map(len, buffers))
        in_slot = self._fills_slots and (bool(buffers) or len(data) > _SHORT)
        header = _HEADER.pack(len(data), in_slot, len(buffers))
        if in_slot:
            slot = next(self._turns)
            slot.seek(0)
            for part in (sizes + data, *buffers):
                _repeat(slot.write, part, waiting)
            _repeat(self._link.send, header, waiting)
        else:
            for part in (header + sizes + data, *buffers):
                _repeat(self._link.send, part, waiting)

    def receive(self, waiting: Callable[[], None] = lambda: None) -> Packed:
        """Wait for a message. Raises EOFError when the other end has gone."""
        read: Callable[[Any], int | None] = self._link.recv_into
        _repeat(read, header := bytearray(_HEADER.size), waiting)
        size, in_slot, count = _HEADER.unpack(header)
        if in_slot:
            slot = next(self._turns)
            slot.seek(0)
            read = slot.readinto
        _repeat(read, head := bytearray(8 * count + size), waiting)
        # Apart, so that keeping a batch's labels does not keep its images.
        buffers = list(map(self._allocate, struct.unpack_from(f"<{count}Q", head)))
        for buffer in buffers:
            _repeat(read, buffer, waiting)
        return memoryview(head)[8 * count :], buffers

    def _allocate(self, size: int) -> object:
        if self.pin_memory:
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
        return np.empty(size, np.uint8)  # numpy asks for huge pages, which fill and free faster.

    def hang_up(self) -> None:
        """End the connection, and wake whoever waits for a message at either end."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Release this end."""
        self._link.close()
        for slot in self._slots:
            slot.close()


def _worker_end(link: socket.socket, handles: list[Any]) -> Channel:
    return Channel(link, [handle.detach() for handle in handles], fills_slots=True)


def _new_slot() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("typedpipes")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _repeat(move: Callable[[Any], int | None], data: Any, waiting: Callable[[], None]) -> None:
    """Call a read or a write until it has moved all of `data`."""
    rest = memoryview(data)
    while rest:
        try:
            moved = move(rest)
        except TimeoutError:
            waiting()
            continue
        if not moved:
            raise EOFError
        rest = rest[moved:]
