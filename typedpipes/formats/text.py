"""Streams to numbered lines."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, AnyStr

from typedpipes.formats.text_blocks import Block, Blocks, convert_blocks

MAX_LINE = 1 << 28
"""The most characters in a line: 256 Mi."""

_CHUNK = 1 << 15
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class Text:
    """The text of a binary or text stream, without its byte-order mark.

    A strict decoder that meets a bad byte loses its whole buffer, and with it the line number and
    the good lines nearby. So bad bytes are let through as surrogates, and `check` refuses just the
    record that holds one.
    """

    def __init__(
        self, stream: IO[Any], encoding: str, errors: str, *, keep_line_ends: bool = True
    ) -> None:
        if not is_text(stream):
            stream = io.TextIOWrapper(stream, newline="\n", encoding=encoding)
        self._stream: IO[str] = stream
        self._escapes = False
        if isinstance(stream, io.TextIOWrapper):
            # The reader's options win over the stream's, unless they were left at their defaults.
            errors = stream.errors or errors if errors == "strict" else errors
            with suppress(io.UnsupportedOperation):  # It is partly read, so its settings stand.
                stream.reconfigure(
                    encoding=None if encoding == "utf-8" else encoding,
                    errors="surrogateescape" if errors == "strict" else errors,
                )
                if keep_line_ends:
                    stream.reconfigure(newline="")
                self._escapes = errors == "strict"
        self.damaged = False
        """Whether a bad byte has been met so far, so that records need `check`."""

    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces that end where a line ends."""
        for index, chunk in enumerate(whole_lines(self._stream)):
            if self._escapes and not chunk.isascii():
                try:
                    chunk.encode("utf-32")  # The quickest search for surrogates.
                except UnicodeEncodeError:
                    self.damaged = True
            yield chunk if index else chunk.removeprefix("\ufeff")

    def lines(self, skip_lines: int) -> Iterator[Block[str]]:
        """Yield the lines with their ends, which may be those of any system."""
        return numbered(map(_split_at_any_end, self.chunks()), skip_lines)

    def check(self, record: str) -> str:
        """Return `record`, or raise if it holds a byte that the encoding does not allow."""
        if self.damaged and (escaped := _ESCAPED_BYTE.search(record)):
            byte = bytes([ord(escaped[0]) - 0xDC00])
            before = record[: escaped.start()].encode(errors="surrogateescape")
            raise UnicodeDecodeError(
                getattr(self._stream, "encoding", "").removesuffix("-sig"),
                before + byte,
                len(before),
                len(before) + 1,
                "pass the file's encoding, such as encoding='cp1252' or encoding='utf-16'",
            )
        return record


def is_text(stream: IO[Any]) -> bool:
    """Tell whether reading `stream` gives `str`."""
    return isinstance(stream, io.TextIOBase) or isinstance(stream.read(0), str)


def check_encoding(encoding: str, errors: str) -> None:
    """Raise LookupError now, not at the first bad byte, for an unknown codec or error handler."""
    codecs.lookup(encoding)
    codecs.lookup_error(errors)


def whole_lines(stream: IO[AnyStr]) -> Iterator[AnyStr]:
    """Yield the content of `stream` in pieces that end where a line ends."""
    while chunk := stream.read(_CHUNK):
        rest = stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise ValueError(
                f"A line is longer than the limit of {MAX_LINE:,} characters. "
                "Check that this is a text file, and that it is not compressed."
            )
        yield chunk + rest


def numbered(chunks: Iterator[list[AnyStr]], skip_lines: int) -> Iterator[Block[AnyStr]]:
    """Number the lines in `chunks`, and leave out the first `skip_lines` of them."""
    read = 0
    for lines in chunks:
        first = max(read, skip_lines)
        kept = lines[first - read :]
        read += len(lines)
        if kept:
            yield Block(range(first + 1, read + 1), kept)


def byte_lines(stream: IO[bytes], skip_lines: int, strip_newline: bool) -> Blocks[bytes]:
    """Yield the lines of a binary stream, undecoded."""
    return numbered(_split_lines(whole_lines(stream), b"\n", b"\r", strip_newline), skip_lines)


def text_lines(
    stream: IO[Any], skip_lines: int, strip_newline: bool, encoding: str, errors: str
) -> Blocks[str]:
    """Yield the lines of a text stream, or the decoded lines of a binary one."""
    text = Text(stream, encoding, errors, keep_line_ends=False)

    def undamaged(lines: Sequence[str]) -> Sequence[str] | None:
        return None if text.damaged else lines

    blocks = numbered(_split_lines(text.chunks(), "\n", "\r", strip_newline), skip_lines)
    return convert_blocks(blocks, undamaged, lambda line: [text.check(line)])


def _split_at_any_end(chunk: str) -> list[str]:
    # `str.splitlines` would also split at form feeds and U+2028, which are data.
    return io.StringIO(chunk, newline="").readlines()


def _split_lines(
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
