"""Bytes of any size as a stream: in memory when small, and in a temporary file when large."""

import io
import mmap
import weakref
from collections.abc import Iterable
from functools import partial
from typing import IO, TYPE_CHECKING

from typedpipes.formats.io.lazy_streams import LazyStream

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MEMORY_LIMIT = 16 << 20
"""The most bytes of one stream that are kept in memory: 16 MiB."""

MAX_SIZE = 1 << 38
"""The largest size that an archive may claim for a member: 256 GiB."""


def spool(chunks: Iterable[bytes], name: str) -> IO[bytes]:
    """Gather `chunks` into a seekable stream that can be copied and pickled.

    >>> spool([b"ab", b"c"], "letters").read()
    b'abc'
    """
    chunks = iter(chunks)
    memory = io.BytesIO()
    for chunk in chunks:
        memory.write(chunk)
        if memory.tell() > MEMORY_LIMIT:
            disk = Spool()
            disk.write([memory.getvalue()])
            disk.write(chunks)
            return disk.stream(name, range(disk.size))
    memory.seek(0)
    return memory


class Spool:
    """A temporary file that lives as long as any stream over it.

    It has no name, so nothing is left on disk even if the process is killed.
    """

    def __init__(self) -> None:
        import tempfile

        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self._file.close)

    def write(self, chunks: Iterable[bytes]) -> range:
        """Append `chunks`, and return the span that they take."""
        start = self.size
        self._file.writelines(chunks)
        self._file.flush()
        self.size = self._file.tell()
        return range(start, self.size)

    def write_zeros(self, count: int) -> None:
        """Append `count` zero bytes, as a hole where the file system allows it."""
        self.size = self._file.seek(self._file.truncate(self.size + count))

    def read(self, span: range) -> bytes:
        """Return the bytes in `span`."""
        if not span:
            return b""
        # Threads and forked workers share the file's position. A mapping has none.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            return view[span.start : span.stop]

    def stream(self, name: str, span: range) -> IO[bytes]:
        """Return a stream over the bytes in `span`."""
        return LazyStream(_SpanOpener(self, span), name)


class _SpanOpener:
    def __init__(self, spool: Spool, span: range) -> None:
        self.spool = spool
        self.span = span

    def __call__(self) -> IO[bytes]:
        return io.BufferedReader(_SpanReader(self.spool, self.span))

    def __deepcopy__(self, memo: object) -> _SpanOpener:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        # Another process can't open a file that has no name.
        return partial, (io.BytesIO, self.spool.read(self.span))


class _SpanReader(io.RawIOBase):
    def __init__(self, spool: Spool, span: range) -> None:
        self._spool = spool
        self._span = span
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, len(self._span))[whence]
        return self._position

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        view = memoryview(buffer)
        data = self._take(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(len(self._span))

    def _take(self, size: int) -> bytes:
        data = self._spool.read(self._span[self._position : self._position + size])
        self._position += len(data)
        return data
