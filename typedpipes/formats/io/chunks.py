"""Streams to pieces of bytes, and back."""

import io
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

type Codec = Literal["gzip", "bz2", "lzma", "zstd"]

CHUNK_SIZE = 1 << 16

_SIGNATURES: dict[Codec, tuple[bytes, ...]] = {
    "gzip": (b"\x1f\x8b",),
    "bz2": (b"BZh",),
    "lzma": (b"\xfd7zXZ\0", b"\x5d\0\0"),
    "zstd": (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),  # pzstd starts with a skippable frame.
}


def codec_of(head: bytes) -> Codec | None:
    """Return the codec of a file that starts with `head`, or None if it is not compressed."""
    return next((codec for codec, marks in _SIGNATURES.items() if head.startswith(marks)), None)


def read_some(stream: IO[bytes], size: int) -> bytes:
    """Read up to `size` bytes, without waiting for more than the first."""
    if isinstance(stream, io.BufferedReader):
        return stream.read1(size)
    return stream.read(size)


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of `stream`."""
    return iter(partial(read_some, stream, CHUNK_SIZE), b"")


def take(stream: IO[bytes], count: int) -> Iterator[bytes]:
    """Yield the next `count` bytes of `stream`, or as many as it has."""
    while count and (chunk := stream.read(min(count, CHUNK_SIZE))):
        count -= len(chunk)
        yield chunk


def skip(stream: IO[bytes], count: int) -> None:
    """Move `count` bytes on, by seeking if `stream` can."""
    if getattr(stream, "seekable", bool)():
        stream.seek(count, io.SEEK_CUR)
    else:
        deque(take(stream, count), maxlen=0)


def stream_of(chunks: Iterable[bytes]) -> io.BufferedReader:
    """Return a stream that reads through `chunks` once, and closes them if they are a generator.

    >>> stream_of([b"a", b"", b"bc"]).read(2)
    b'ab'
    """
    return io.BufferedReader(_ChunkReader(iter(chunks)), CHUNK_SIZE)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        view = memoryview(buffer)
        unread = self._unread or memoryview(next(filter(None, self._chunks), b""))
        count = min(len(view), len(unread))
        view[:count] = unread[:count]
        self._unread = unread[count:]
        self._position += count
        return count

    def readall(self) -> bytes:
        whole = io.BytesIO()  # Unlike a join, this never holds the bytes twice.
        whole.write(self._unread)
        whole.writelines(self._chunks)
        self._unread = memoryview(b"")
        self._position += whole.tell()
        return whole.getvalue()

    def close(self) -> None:
        if isinstance(self._chunks, Generator):
            self._chunks.close()
        super().close()
