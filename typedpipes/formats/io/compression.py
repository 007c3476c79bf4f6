"""gzip, bzip2, xz and Zstandard."""

import io
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Protocol
lazy import bz2
lazy import lzma
lazy from compression import zstd
lazy from gzip import BadGzipFile

from typedpipes.formats.io.chunks import CHUNK_SIZE, Codec, chunks_of, codec_of, stream_of, take
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.spooling import spool
from typedpipes.formats.io.streams import binary, consuming, duplicate, is_seekable

MAX_DECODED_SIZE = 1 << 30
"""The most bytes that a compressed value may expand to in memory: 1 GiB."""


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def decompress(chunks: Iterator[bytes], codec: Codec) -> Iterator[bytes]:
    """Yield the decompressed content of `chunks`, in pieces of bounded size."""
    if codec == "gzip":
        return _decompress_frames(chunks, partial(_ZlibDecompressor, "gzip", 16 + zlib.MAX_WBITS))
    if codec == "bz2":
        return _decompress_frames(chunks, bz2.BZ2Decompressor)
    if codec == "lzma":
        return _decompress_frames(chunks, lzma.LZMADecompressor)
    window = zstd.DecompressionParameter.window_log_max  # The default refuses `zstd --long=31`.
    options: dict[int, int] = {window: window.bounds()[1]}
    return _decompress_frames(chunks, partial(zstd.ZstdDecompressor, options=options))


def inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Like `decompress`, for HTTP's `deflate`, which comes with or without a zlib header."""
    head = next(filter(None, chunks), b"")
    wbits = zlib.MAX_WBITS if head and head[0] & 0x0F == zlib.DEFLATED else -zlib.MAX_WBITS
    start = partial(_ZlibDecompressor, "deflate", wbits)
    yield from _decompress_frames(chain([head], chunks), start)


def decompressed(stream: IO[bytes], name: str, codec: Codec | None) -> IO[bytes]:
    """Return a lazy stream of what `stream` decompresses to. No `codec` means to detect it."""
    if not isinstance(stream, (LazyStream, io.BytesIO)):
        with consuming(stream) as foreign:
            stream = spool(chunks_of(binary(foreign)), name)
    return LazyStream(partial(_open_decompressed, stream, name, codec), name, is_seekable(stream))


def gunzip(data: bytes) -> bytes:
    """Decompress the bytes of a `.gz` file, which may expand to `MAX_DECODED_SIZE` at most."""
    if data and codec_of(data) != "gzip":
        return data  # The `decompress` op, or an HTTP server, has done it and kept the name.
    whole = io.BytesIO()
    for chunk in decompress(chunks_of(io.BytesIO(data)), "gzip"):
        whole.write(chunk)
        check_decoded_size(whole.tell())
    return whole.getvalue()


def check_decoded_size(size: int) -> None:
    """Refuse a compressed value that expands to `size` bytes, if that is too many."""
    if size > MAX_DECODED_SIZE:
        raise ValueError(
            f"The data expands past the limit of {MAX_DECODED_SIZE:,} bytes for one value. "
            "Read it as a stream instead of decoding it"
        )


def rejoined(head: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield `head`, which was read from `stream` to see what it holds, and then the rest."""
    yield head
    yield from chunks_of(stream)


def _open_decompressed(source: IO[bytes], name: str, codec: Codec | None) -> IO[bytes]:
    def content() -> Iterator[bytes]:
        with duplicate(source) as stream:
            head = b"".join(take(stream, 8))
            if not head:
                raise EOFError(f"{name} is empty, which no compressed file is")
            found = codec or codec_of(head)
            if found is None:
                raise ValueError(
                    f"{name} is not compressed with gzip, bz2, xz or zstd: it starts with {head!r}"
                )
            yield from decompress(rejoined(head, stream), found)

    return stream_of(content())


class _ZlibDecompressor:
    """zlib with the interface of the other codecs. A small file takes twice as long in GzipFile."""

    def __init__(self, name: str, wbits: int) -> None:
        self._name, self._zlib = name, zlib.decompressobj(wbits)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        try:
            piece = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        except zlib.error as error:
            cause = "CRC check failed" if "data check" in str(error) else str(error)
            raise BadGzipFile(f"The {self._name} data is damaged: {cause}") from None
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(piece) < max_length
        return piece


def _decompress_frames(
    chunks: Iterator[bytes], start: Callable[[], _Decompressor]
) -> Iterator[bytes]:
    # BZ2File and LZMAFile take a damaged second frame for trailing junk, and end without a word.
    data = next(chunks, b"")
    while data:
        frame = start()
        yield frame.decompress(data, CHUNK_SIZE)
        while not frame.eof:
            if not frame.needs_input:
                data = b""
            elif not (data := next(chunks, b"")):
                raise EOFError("The compressed data is cut short")
            yield frame.decompress(data, CHUNK_SIZE)
        data = frame.unused_data.lstrip(b"\0")  # Zeros may pad a frame.
        while not data and (chunk := next(chunks, b"")):
            data = chunk.lstrip(b"\0")
