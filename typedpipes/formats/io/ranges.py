"""Remote files that are fetched by byte range, so that a seek costs one request."""

import io
from typing import IO, TYPE_CHECKING, Protocol

from typedpipes.formats.io.chunks import CHUNK_SIZE, read_some

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_WINDOW = 32 << 20


class Remote(Protocol):
    """A file on a server."""

    @property
    def known_size(self) -> int | None:
        """Its size, if no request is needed to tell."""

    def size(self) -> int:
        """Return its size."""

    def fetch(self, start: int, count: int | None) -> IO[bytes]:
        """Return its bytes from `start`: about `count` of them, or as many as suit the server."""


class RangeReader(io.RawIOBase):
    """Fetches little after a seek, and twice as much each time that the reader goes straight on."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._part: IO[bytes] = io.BytesIO()
        self._position = 0
        self._window: int | None = None  # A reader that never seeks wants the whole file.

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move to `offset`, fetching nothing until the next read."""
        offset += self.remote.size() if whence == io.SEEK_END else (0, self._position)[whence]
        if offset != self._position:
            self._part.close()
            self._part, self._position, self._window = io.BytesIO(), offset, CHUNK_SIZE
        return offset

    def read(self, size: int = -1, /) -> bytes:
        """Return up to `size` bytes, and none only at the end."""
        if size < 0:
            self._window = None
            return self.readall()
        data = read_some(self._part, size)
        known = self.remote.known_size
        if size and not data and (known is None or self._position < known):
            self._part = self.remote.fetch(self._position, self._window and max(size, self._window))
            self._window = self._window and min(2 * self._window, _MAX_WINDOW)
            data = read_some(self._part, size)
        self._position += len(data)
        return data

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        """Read into `buffer`, and return the count."""
        view = memoryview(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        """Drop the request that is under way."""
        self._part.close()
        super().close()
