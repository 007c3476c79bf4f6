"""Places in a text file from which a later run can go on."""

import zlib
from collections import deque
from typing import NamedTuple

from typedpipes.formats.io.faults import ChangedFileError
from typedpipes.formats.io.streams import stored_size
from typedpipes.formats.text.blocks import Block, Blocks, File, Reading, SavePoint
from typedpipes.hints.display.redaction import redact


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
    """Remembers the chunks that were read, and checks them against the file's resumed state.

    An edit above the bookmark moves other bytes to its offset, and one below it changes the size.
    """

    def __init__(self, file: File) -> None:
        self._file = file
        self._size: int | None = None
        self._first_checksum = 0
        self._chunks: deque[Chunk] = deque()
        self.saved: Bookmark | None = None
        self._awaited: Chunk | None = None
        if file.resumed is not None:
            line, chunk, size, first_checksum = file.resumed
            self._awaited = Chunk(*chunk)
            self.saved = Bookmark(line, self._awaited, size, first_checksum)

    def note(self, offset: int, lines_above: int, content: bytes | str) -> None:
        """Remember a chunk. One with no `content` is the end of the file."""
        data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
        chunk = Chunk(offset, lines_above, zlib.crc32(data))
        self._chunks.append(chunk)
        if not offset:
            self._first_checksum, self._size = chunk.checksum, stored_size(self._file.stream)
        if not (self.saved and self._awaited):
            return
        is_there = offset + len(content) > self._awaited.offset
        if (
            not content
            or (None not in (self.saved.size, self._size) and self.saved.size != self._size)
            or self._first_checksum != self.saved.first_checksum
            or (is_there and chunk != self._awaited)
        ):
            raise ChangedFileError.of(redact(self._file.path))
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
