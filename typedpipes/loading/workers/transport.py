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

_HEADER = struct.Struct("<Q?I")  # The body's size, whether it is in a slot, the buffer count.
_SHORT = 1024
_PARTS_IN_A_CALL = 1024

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
    """One end of a connection.

    Each direction has its own socket, because reading from a socket wakes whoever waits at its
    other end, even if that is waiting to read.
    """

    def __init__(
        self, inward: socket.socket, outward: socket.socket, slots: list[int], *, fills_slots: bool
    ) -> None:
        self._inward, self._outward = inward, outward
        self._slots = [io.FileIO(descriptor, "r+") for descriptor in slots]
        self._turns = cycle(self._slots)
        self._fills_slots = fills_slots and bool(slots)
        self._received = bytearray()
        self.pin_memory = False

    @classmethod
    def pair(cls, slot_count: int, poll_seconds: float) -> tuple[Channel, Channel]:
        """The loader's end and the worker's, which may have `slot_count` answers unread."""
        near, far = zip(socket.socketpair(), socket.socketpair(), strict=True)
        for near_socket, far_socket in zip(near, far, strict=True):
            near_socket.settimeout(poll_seconds)
            far_socket.settimeout(None)
        slots = [_new_slot() for _ in range(slot_count if os.name == "posix" else 0)]
        loader_end = cls(near[0], near[1], slots, fills_slots=False)
        keep_from_children(loader_end)
        return loader_end, cls(far[1], far[0], list(map(os.dup, slots)), fills_slots=True)

    def __reduce__(self) -> tuple[Any, ...]:
        handles = [reduction.DupFd(slot.fileno()) for slot in self._slots]
        return _worker_end, (self._inward, self._outward, handles)

    def send(self, message: Packed, waiting: Callable[[], None] = lambda: None) -> None:
        """Send a message. `waiting` is called now and then while the other end is busy."""
        data, buffers = message
        body = struct.pack(f"<{len(buffers)}Q", *map(len, buffers)) + data if buffers else data
        in_slot = self._fills_slots and (bool(buffers) or len(body) > _SHORT)
        header = _HEADER.pack(len(body), in_slot, len(buffers))
        if in_slot:
            slot = next(self._turns).fileno()
            _transfer(os.pwritev, slot, [body, *buffers], 0)
            self._write(header, waiting)
        else:
            for part in (header + body, *buffers):
                self._write(part, waiting)

    def receive(self, waiting: Callable[[], None] = lambda: None) -> Packed:
        """Wait for a message. Raises EOFError when the other end has gone."""
        size, in_slot, count = _HEADER.unpack(self._read(_HEADER.size, waiting))
        if in_slot:
            slot = next(self._turns).fileno()
            _transfer(os.preadv, slot, [body := bytearray(size)], 0)
        else:
            body = self._read(size, waiting)
        if not count:
            return body, []
        # Apart, so that keeping a batch's labels does not keep its images.
        buffers = list(map(self._allocate, struct.unpack_from(f"<{count}Q", body)))
        if in_slot:
            _transfer(os.preadv, slot, buffers, size)
        else:
            for buffer in buffers:
                memoryview(buffer)[:] = self._read(len(buffer), waiting)
        return memoryview(body)[8 * count :], buffers

    def _write(self, data: Any, waiting: Callable[[], None]) -> None:
        while data:
            try:
                sent = self._outward.send(data)
            except TimeoutError:
                waiting()
            else:
                data = memoryview(data)[sent:] if sent < len(data) else None

    def _read(self, size: int, waiting: Callable[[], None]) -> bytearray:
        received = self._received
        while len(received) < size:
            try:
                more = self._inward.recv(64 * 1024)
            except TimeoutError:
                waiting()
                continue
            if not more:
                raise EOFError
            received += more
        data = received[:size]
        del received[:size]
        return data

    def _allocate(self, size: int) -> Any:
        if self.pin_memory:
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
        return np.empty(size, np.uint8)  # numpy asks for huge pages, which fill and free faster.

    def hang_up(self) -> None:
        """End the connection, and wake whoever waits for a message at either end."""
        for link in (self._inward, self._outward):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Release this end."""
        self._inward.close()
        self._outward.close()
        for slot in self._slots:
            slot.close()


def _worker_end(inward: socket.socket, outward: socket.socket, handles: list[Any]) -> Channel:
    return Channel(inward, outward, [handle.detach() for handle in handles], fills_slots=True)


def _new_slot() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("typedpipes")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _transfer(move: Callable[..., int], file: int, parts: list[Any], offset: int) -> None:
    """Read or write all of `parts`, in as few calls as the system allows."""
    while parts:
        moved = move(file, parts[:_PARTS_IN_A_CALL], offset)
        if not moved:
            raise EOFError
        offset += moved
        for done, part in enumerate(parts):
            if moved < len(part):
                parts = [memoryview(part)[moved:], *parts[done + 1 :]]
                break
            moved -= len(part)
        else:
            return
