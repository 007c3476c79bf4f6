"""Streams to numbered lines."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, AnyStr

from typedpipes.formats.text.blocks import Block, Blocks, convert_blocks

MAX_LINE = 1 << 28
"""The most characters in a line: 256 Mi."""

_CHUNK = 1 << 14  # The rows of a larger piece would live long enough to start a garbage collection.
_BOM = "\ufeff"


class Text:
    """The text of a binary or text stream, without its byte-order mark.

    A strict decoder that meets a bad byte loses its whole buffer, and with it the line number and
    the good lines nearby. So bad bytes are let through as surrogates, and `checked` refuses just
    the record that holds one.
    """

    def __init__(self, stream: IO[Any], encoding: str, errors: str) -> None:
        if not is_text(stream):
            stream = io.TextIOWrapper(stream, encoding, newline="\n")
        self._stream: IO[str] = stream
        self._escapes = _reconfigure(stream, encoding, errors)
        self._encoding = getattr(stream, "encoding", None) or encoding
        #: Whether a bad byte has been met so far.
        self.damaged = False

    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces that end where a line ends."""
        for index, chunk in enumerate(whole_lines(self._stream)):
            if self._escapes and bad_byte(chunk, self._encoding):
                self.damaged = True
            yield chunk if index else chunk.removeprefix(_BOM)

    def lines(self, skip_lines: int) -> Iterator[Block[str]]:
        """Yield the lines with their ends as they are written, which may be any system's."""
        if isinstance(self._stream, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):
                self._stream.reconfigure(newline="")
        # `str.splitlines` would also split at form feeds and U+2028, which are data.
        split = (io.StringIO(chunk, newline="").readlines() for chunk in self.chunks())
        return numbered(split, skip_lines)

    def checked[T: Sequence[object]](self, blocks: Blocks[T]) -> Blocks[T]:
        """Turn each line or row that holds a bad byte into a fault."""

        def check(record: T) -> list[T]:
            text = record if isinstance(record, str) else ",".join(map(str, record))
            if error := bad_byte(text, self._encoding):
                raise error
            return [record]

        return convert_blocks(blocks, lambda records: None if self.damaged else records, check)


def _reconfigure(stream: IO[str], encoding: str, errors: str) -> bool:
    """Apply the options that are not at their defaults. Return whether bad bytes are escaped."""
    if not isinstance(stream, io.TextIOWrapper):
        return False
    if errors == "strict":
        errors = stream.errors or errors
    try:
        stream.reconfigure(
            encoding=None if encoding == "utf-8" else encoding,
            errors="surrogateescape" if errors == "strict" else errors,
        )
    except io.UnsupportedOperation:  # It is partly read, so its own settings stand.
        return False
    return errors == "strict"


def is_text(stream: IO[Any]) -> bool:
    """Tell whether reading `stream` gives `str`."""
    return isinstance(stream, io.TextIOBase) or isinstance(stream.read(0), str)


def read_text(stream: IO[Any], encoding: str) -> str:
    """Return all of a stream's text, with bad bytes left for `bad_byte` to find."""
    _reconfigure(stream, encoding, "strict")
    content = stream.read()
    text: str = content if isinstance(content, str) else str(content, encoding, "surrogateescape")
    return text.removeprefix(_BOM)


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


def whole_lines[AnyStr: (bytes, str)](stream: IO[AnyStr]) -> Iterator[AnyStr]:
    """Yield the content of `stream` in pieces that end where a line ends."""
    while chunk := stream.read(_CHUNK):
        if len(chunk) < _CHUNK and isinstance(stream, io.TextIOWrapper):  # Short only at the end.
            yield chunk
            return
        rest = stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise ValueError(
                f"A line is longer than the limit of {MAX_LINE:,} characters. "
                "Check that this is a text file, and that it is not compressed."
            )
        yield chunk + rest


def numbered[AnyStr: (bytes, str)](
    chunks: Iterator[list[AnyStr]], skip_lines: int
) -> Iterator[Block[AnyStr]]:
    """Number the lines in `chunks`, and leave out the first `skip_lines` of them."""
    read = 0
    for lines in chunks:
        first = max(read, skip_lines)
        kept = lines[first - read :]
        read += len(lines)
        if kept:
            yield Block(range(first + 1, read + 1), kept)


def read_lines(
    stream: IO[Any],
    skip_lines: int,
    encoding: str,
    errors: str,
    strip_newline: bool = True,
    decode: bool = True,
) -> Blocks[Any]:
    """Yield the lines of `stream`: as bytes if it is binary and `decode` is false."""
    if not decode and not is_text(stream):
        if b"\n".decode(encoding, "ignore") != "\n":
            raise ValueError(f"Lines in {encoding} can't be split as bytes. Pass decode=True")
        return numbered(_split_lines(whole_lines(stream), b"\n", b"\r", strip_newline), skip_lines)
    text = Text(stream, encoding, errors)
    lines = _split_lines(text.chunks(), "\n", "\r", strip_newline)
    return text.checked(numbered(lines, skip_lines))


def _split_lines[AnyStr: (bytes, str)](
    chunks: Iterator[AnyStr], lf: AnyStr, cr: AnyStr, strip_newline: bool
) -> Iterator[list[AnyStr]]:
    for index, chunk in enumerate(chunks):
        # A stray CR in scraped text must not shift the lines of a parallel corpus, so it ends a
        # line only in a file that has no LF.
        end = lf if index or lf in chunk else cr
        lines = chunk.split(end)
        unended = lines.pop()
        if not strip_newline:
            lines = [line + end for line in lines]
        if unended:
            lines.append(unended)
        yield [line.strip(cr) for line in lines] if strip_newline and cr in chunk else lines
