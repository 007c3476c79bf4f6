"""Streams that hold no file or socket until they are read, and so can be shuffled and copied."""

import codecs
import errno
import io
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, SupportsIndex, cast

from typedpipes.formats.io.chunks import CHUNK_SIZE, chunks_of, codec_of, read_some, skip, take
from typedpipes.formats.io.ranges import RangeReader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

type Opener = Callable[[], IO[bytes] | RangeReader]


class LazyStream(io.BufferedReader):
    """A binary stream that calls `opener` at the first read, and closes the result at its end.

    >>> from functools import partial
    >>> stream = LazyStream(partial(io.BytesIO, b"abc"), "letters")
    >>> stream.read(1), stream.copy().read(), stream.read()
    (b'a', b'bc', b'bc')

    `opener` is called again by each copy, and after a seek back from the end. It must give the
    same bytes each time.
    """

    raw: _OnDemand

    def __init__(self, opener: Opener, name: str, seekable: bool = True, position: int = 0) -> None:
        super().__init__(_OnDemand(opener, name, seekable, position), CHUNK_SIZE)

    def copy(self, position: int | None = None) -> LazyStream:
        """Return an independent stream that starts at `position`, by default where this one is."""
        return LazyStream(*self._arguments(position))

    def known_size(self) -> int | None:
        """Return the size of the whole file, if that takes no request and no reading."""
        return self.raw.known_size()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return LazyStream, self._arguments()

    def _arguments(self, position: int | None = None) -> tuple[Opener, str, bool, int]:
        start = self.tell() if position is None else position
        return self.raw.opener, self.raw.name, self.seekable(), start


class TextStream(io.TextIOWrapper):
    """Text over a binary stream, in strict UTF-8 with an optional BOM unless told otherwise.

    It can be copied and pickled whenever the binary stream can.
    """

    def __init__(self, buffer: IO[bytes], encoding: str | None = None, position: int = 0) -> None:
        super().__init__(buffer, encoding or "utf-8-sig")
        if position:
            self.seek(position)

    def read(self, size: int | None = -1, /) -> str:
        """Read up to `size` characters, by default all that are left."""
        try:
            return super().read(size)
        except UnicodeDecodeError as error:
            self._explain(error)
            raise

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        """Read one line, of up to `size` characters."""
        try:
            return super().readline(size)
        except UnicodeDecodeError as error:
            self._explain(error)
            raise

    def _explain(self, error: UnicodeDecodeError) -> None:
        place = self.name
        if isinstance(self.buffer, LazyStream) and self.seekable():
            if codec := codec_of(self.buffer.copy(0).read(8)):
                error.reason += f'. {place} is {codec} data: use .open_files("b").decompress()'
                return
            good_bytes = self.buffer.tell() - len(error.object) + error.start
            text = codecs.iterdecode(take(self.buffer.copy(0), good_bytes), self.encoding, "ignore")
            place += ", line " + str(1 + sum(piece.count("\n") for piece in text))
        error.reason += f" in {place}. Pass the file's encoding= to open_files"

    def __next__(self) -> str:  # type: ignore[override]
        # The inherited method switches `tell` off, and a copy needs it.
        if line := self.readline():
            return line
        raise StopIteration

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        if not isinstance(self.buffer, LazyStream):
            raise TypeError(f"Can't copy a text stream over {type(self.buffer).__name__}")
        if self.seekable():
            return TextStream, (self.buffer.copy(0), self.encoding, self.tell())
        if self.buffer.tell():
            raise TypeError(f"Can't copy {self.name}: it is partly read, and can't seek")
        return TextStream, (self.buffer.copy(), self.encoding)


class _OnDemand(io.RawIOBase):
    """A position in a file, which is open only between a read and the file's end."""

    def __init__(self, opener: Opener, name: str, seekable: bool, position: int) -> None:
        self.name = name
        self._opener: Opener | None = opener
        self._seekable = seekable
        self._position = position
        self._file: IO[bytes] | None = None
        self._at_end = self._pinned = False

    @property
    def mode(self) -> str:
        return "rb"

    @property
    def opener(self) -> Opener:
        if self._opener is None:
            raise ValueError(f"I/O operation on closed file {self.name}")
        return self._opener

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seekable

    def tell(self) -> int:
        return self._position

    def fileno(self) -> int:
        self._pinned = True  # The caller holds the number, so it must stay this file's.
        return self._open().fileno()

    def known_size(self) -> int | None:
        file = self._open()
        if isinstance(file, RangeReader):
            return file.remote.known_size
        if not file.seekable():
            return None
        size = file.seek(0, io.SEEK_END)
        file.seek(self._position)
        return size

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        view = memoryview(buffer)
        data = self._read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(-1)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += self._seek_end()
        if offset < 0:
            raise OSError(errno.EINVAL, "Can't seek to before the start", self.name)
        if self._file is not None and self._file.seekable():
            self._file.seek(offset)
        else:
            self._release()
        self._position, self._at_end = offset, False
        return offset

    def close(self) -> None:
        self._opener = None  # It may be all that keeps a temporary file alive.
        self._release()
        super().close()

    def _seek_end(self) -> int:
        if self._file is None or not self._file.seekable():
            self.seek(0)
        file = self._open()
        self._position = (
            file.seek(0, io.SEEK_END) if file.seekable() else sum(map(len, chunks_of(file)))
        )
        return self._position

    def _read(self, size: int) -> bytes:
        if self._at_end:
            return b""
        try:
            data = self._open().read() if size < 0 else read_some(self._open(), size)
        except BaseException as error:
            if self.name not in str(error):
                error.add_note(f"while reading {self.name}")
            # After a failure a file may report a clean end. Another read must start afresh.
            self._release()
            raise
        self._position += len(data)
        if size < 0 or not data:
            self._at_end = True
            if not self._pinned:
                self._release()
        return data

    def _open(self) -> IO[bytes]:
        if self._file is None:
            self._file = cast("IO[bytes]", self.opener())
            if self._position:
                skip(self._file, self._position)
        return self._file

    def _release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()
