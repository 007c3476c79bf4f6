"""Streams to numbered lines."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any, Self

from typedpipes.formats.io.chunks import codec_of, take
from typedpipes.formats.io.streams import is_seekable
from typedpipes.formats.text.blocks import Block, Blocks, File, Reading, convert_blocks
from typedpipes.formats.text.bookmarks import Bookmarks

MAX_LINE = 1 << 28
"""The most bytes in a line: 256 MiB."""

# The rows of a larger piece would live long enough to start a garbage collection. Checkpoints hold
# the checksums of such pieces, so the size must stay as it is.
_CHUNK = 1 << 14
_BOM = "\ufeff"
_OTHER_FORMATS = {
    b"PAR1\x15": 'a Parquet file. Use .open_files("b").parse_parquet()',
    b"PK\x03\x04": "a zip archive or a spreadsheet. Use .load_from_zip(), or save it as CSV",
}


class Text:
    """The text of a binary or text stream, without its byte-order mark.

    A strict decoder that meets a bad byte loses its whole buffer, and with it the line number and
    the good lines nearby. So bad bytes are let through as surrogates, and `checked` refuses just
    the record that holds one.
    """

    def __init__(
        self, stream: IO[Any], encoding: str, errors: str, bookmarks: Bookmarks | None = None
    ) -> None:
        self._translates = isinstance(stream, io.TextIOWrapper)
        stream, encoding, errors = beneath_text(stream, encoding, errors)
        self._encoding, self._errors = encoding.removesuffix("-sig"), errors
        self._escapes = not splits_as_bytes(encoding) and not is_text(stream)
        if self._escapes:
            handler = "surrogateescape" if errors == "strict" else errors
            stream = io.TextIOWrapper(stream, encoding, handler, newline="\n")
        self._stream: IO[Any] = stream
        self._bookmarks = bookmarks
        #: The bookmark from which this run goes on.
        self.saved = bookmarks.saved if bookmarks else None
        #: Whether a bad byte has been met so far.
        self.damaged = False
        self._offset = self._lines_read = 0

    @classmethod
    def of(cls, file: File, encoding: str, errors: str) -> Self:
        """Return the text of `file`, with bookmarks if the run saves or resumes."""
        wanted = file.saves or file.resumed is not None
        bookmarks = Bookmarks(file) if wanted else None
        return cls(file.stream, encoding, errors, bookmarks)

    def lines(self, skip_lines: int) -> Iterator[Block[str]]:
        """Yield the lines with their ends as they are written, which may be any system's."""
        # `str.splitlines` would also split at form feeds and U+2028, which are data.
        lines = self._numbered(lambda chunk: io.StringIO(chunk, newline="").readlines(), True)
        return from_line(lines, skip_lines + 1)

    def plain_lines(self, skip_lines: int, strip_newline: bool, decode: bool) -> Blocks[Any]:
        """Yield the lines from the bookmark on, as `readlines` gives them."""
        end: Any = None

        def split(chunk: Any) -> list[Any]:
            nonlocal end
            lf, cr = ("\n", "\r") if isinstance(chunk, str) else (b"\n", b"\r")
            # A stray CR in scraped text must not shift the lines of a parallel corpus, so it ends
            # a line only in a file that has no LF.
            end = end or (lf if lf in chunk else cr)
            lines: list[Any] = chunk.split(end)
            unended = lines.pop()
            if not strip_newline and self._translates:
                lines = [line.removesuffix(cr) + lf for line in lines]
            elif not strip_newline:
                lines = [line + end for line in lines]
            if unended:
                lines.append(unended)
            return [line.strip(cr) for line in lines] if strip_newline and cr in chunk else lines

        lines = from_line(self._numbered(split, decode), skip_lines + 1)
        return self.checked(self.from_bookmark(lines))

    def from_bookmark[T](self, lines: Iterator[Block[T]]) -> Iterator[Block[T]]:
        """Return what is left of `lines` at the saved bookmark, and pass over the rest unparsed."""
        if self.saved is None:
            return lines
        first = list(islice(lines, 1))  # The start of the file says how its lines end.
        offset, lines_above, _ = self.saved.chunk
        if offset > self._offset:
            if is_seekable(self._stream) and not is_text(self._stream):
                self._stream.seek(offset - self._offset, io.SEEK_CUR)
            else:
                deque(take(self._stream, offset - self._offset), maxlen=0)
            self._offset, self._lines_read = offset, lines_above
        return from_line(chain(first, lines), self.saved.line)

    def with_save_points[T](self, blocks: Blocks[T]) -> Reading[T]:
        """Add save points, if the run wants them, to the records that were made from this text."""
        return self._bookmarks.before_each(blocks) if self._bookmarks else blocks

    def checked[T: Sequence[object]](self, blocks: Blocks[T]) -> Blocks[T]:
        """Turn each line or row that holds a bad byte into a fault."""

        def check(record: T) -> list[T]:
            text = record if isinstance(record, str) else ",".join(map(str, record))
            if error := bad_byte(text, self._encoding):
                raise error
            return [record]

        return convert_blocks(blocks, lambda records: None if self.damaged else records, check)

    def _numbered[T](self, split: Callable[[Any], list[T]], decode: bool) -> Iterator[Block[T]]:
        while True:
            chunk, is_first = _whole_lines(self._stream), not self._offset
            if self._bookmarks:
                self._bookmarks.note(self._offset, self._lines_read, chunk)
            if not chunk:
                return
            self._offset += len(chunk)
            if is_first and isinstance(chunk, bytes):
                refuse_binary(chunk)
            if decode:
                chunk = self._decoded(chunk).removeprefix(_BOM if is_first else "")
            lines, above = split(chunk), self._lines_read
            self._lines_read += len(lines)
            yield Block(range(above + 1, self._lines_read + 1), lines)

    def _decoded(self, chunk: bytes | str) -> str:
        if isinstance(chunk, str):
            if self._escapes and self._errors == "strict" and bad_byte(chunk, self._encoding):
                self.damaged = True
            return chunk
        try:
            return chunk.decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            self.damaged = True
            return chunk.decode(self._encoding, "surrogateescape")


def beneath_text(stream: IO[Any], encoding: str, errors: str) -> tuple[IO[Any], str, str]:
    """Return the bytes under a file that is open as text, which have offsets, and their encoding.

    The file's own `encoding` and `errors` stand in for those that are at their defaults.
    """
    if not isinstance(stream, io.TextIOWrapper):
        return stream, encoding, errors
    encoding = stream.encoding if encoding == "utf-8" else encoding
    errors = (stream.errors or errors) if errors == "strict" else errors
    try:
        stream.reconfigure(errors=stream.errors)
    except io.UnsupportedOperation:  # It is partly read, and holds text that the bytes are past.
        return stream, encoding, errors
    return stream.buffer, encoding, errors


def is_text(stream: IO[Any]) -> bool:
    """Tell whether reading `stream` gives `str`."""
    return isinstance(stream, io.TextIOBase) or isinstance(stream.read(0), str)


def splits_as_bytes(encoding: str) -> bool:
    """Tell whether the byte of a line feed is a line feed in `encoding`, as it isn't in UTF-16."""
    return b"\n".decode(encoding, "ignore") == "\n"


def refuse_binary(start: bytes) -> None:
    """Raise if a file that should be text has the `start` of a known binary format."""
    codec = codec_of(start)
    if codec and (codec != "bz2" or start[4:10] == b"1AY&SY"):  # Text may begin with "BZh".
        raise ValueError(f'The file is compressed with {codec}. Use .open_files("b").decompress()')
    for signature, advice in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise ValueError(f"The file is not text, but {advice}")


def bad_byte(text: str, encoding: str) -> UnicodeDecodeError | None:
    """Return the error for the first byte that the decoder escaped in `text`, if it did any."""
    if text.isascii():
        return None
    try:
        text.encode("utf-32")  # The quickest search for surrogates.
    except UnicodeEncodeError as error:
        read = text[: error.start].encode() + bytes([ord(text[error.start]) & 0xFF])
        advice = "pass the file's encoding, such as encoding='cp1252' or encoding='utf-16'"
        name = encoding.removesuffix("-sig")
        return UnicodeDecodeError(name, read, len(read) - 1, len(read), advice)
    return None


def _whole_lines(stream: IO[Any]) -> Any:
    """Read the next piece of `stream`, up to where a line ends."""
    chunk = stream.read(_CHUNK)
    while 0 < len(chunk) < _CHUNK:  # A resumed run must cut the same pieces, also from a socket.
        if not (more := stream.read(_CHUNK - len(chunk))):
            return chunk
        chunk += more
    rest = chunk and stream.readline(MAX_LINE)
    if len(rest) == MAX_LINE:
        raise ValueError(
            f"A line is longer than the limit of {MAX_LINE:,} bytes. If the file is one JSON "
            "document, use parse_json_files; otherwise check that it is text."
        )
    return chunk + rest


def from_line[T](blocks: Iterator[Block[T]], first: int) -> Iterator[Block[T]]:
    """Leave out the lines above line `first`."""
    for block in blocks:
        positions, lines = block
        if lines and positions[-1] >= first:
            above = first - positions[0]
            yield Block(positions[above:], lines[above:]) if above > 0 else block


def read_lines(
    file: File, skip_lines: int, encoding: str, errors: str, strip_newline: bool, decode: bool
) -> Reading[Any]:
    """Yield the lines of `file`: as bytes if it is binary and `decode` is false."""
    decode = decode or is_text(file.stream)
    if not (decode or splits_as_bytes(encoding)):
        raise ValueError(f"Lines in {encoding} can't be split as bytes. Pass decode=True")
    text = Text.of(file, encoding, errors)
    return text.with_save_points(text.plain_lines(skip_lines, strip_newline, decode))
