"""Places in a text file from which a later run can go on."""

import io
import os
import zlib
from collections import deque
from typing import IO, Any, NamedTuple

from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.text.blocks import Block, Blocks, FileChanged, Reading, SavePoint


def known_size(stream: IO[Any]) -> int | None:
    """Return the size of a file in bytes, if that takes no request and no reading."""
    file = getattr(stream, "buffer", stream)
    if isinstance(file, LazyStream):
        return file.known_size()
    if isinstance(file, io.BytesIO):
        return len(file.getvalue())
    is_on_disk = isinstance(getattr(file, "raw", file), io.FileIO)
    return os.fstat(file.fileno()).st_size if is_on_disk else None


class Chunk(NamedTuple):
    """Where a run of whole lines starts, and the checksum of its content."""

    offset: int
    lines_above: int
    checksum: int


class Bookmark(NamedTuple):
    """A line, the chunk that holds it, and what tells this file from a changed one."""

    line: int
    chunk: Chunk
    size: int | None
    first_checksum: int


class Bookmarks:
    """Remembers the chunks that were read, and checks them against the state that is `resumed`.

    An edit above the bookmark moves other bytes to its offset, and one below it changes the size.
    """

    def __init__(self, stream: IO[Any], resumed: Any) -> None:
        self._stream = stream
        self._size: int | None = None
        self._first_checksum = 0
        self._chunks: deque[Chunk] = deque()
        self.saved: Bookmark | None = None
        self._awaited: Chunk | None = None
        if resumed is not None:
            line, chunk, size, first_checksum = resumed
            self._awaited = Chunk(*chunk)
            self.saved = Bookmark(line, self._awaited, size, first_checksum)

    def note(self, offset: int, lines_above: int, content: bytes | str) -> None:
        """Remember a chunk. One with no `content` is the end of the file."""
        data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
        chunk = Chunk(offset, lines_above, zlib.crc32(data))
        self._chunks.append(chunk)
        if not offset:
            self._first_checksum, self._size = chunk.checksum, known_size(self._stream)
        if not (self.saved and self._awaited):
            return
        if None not in (self.saved.size, self._size) and self.saved.size != self._size:
            raise FileChanged(f"it had {self.saved.size:,} bytes, and now has {self._size:,}")
        if not content:
            raise FileChanged(f"it now ends above line {self.saved.line:,}")
        is_there = offset + len(content) > self._awaited.offset
        if self._first_checksum != self.saved.first_checksum or (
            is_there and chunk != self._awaited
        ):
            raise FileChanged(f"the text above or near line {self.saved.line:,} differs")
        if is_there:
            self._awaited = None

    def before_each[T](self, blocks: Blocks[T]) -> Reading[T]:
        """Yield `blocks`, each after the save point that leads to its first record."""
        chunks = self._chunks
        for block in blocks:
            if isinstance(block, Block) and block.positions:
                line = block.positions[0]
                while len(chunks) > 1 and chunks[1].lines_above < line:
                    chunks.popleft()
                yield SavePoint((line, tuple(chunks[0]), self._size, self._first_checksum))
            yield block
