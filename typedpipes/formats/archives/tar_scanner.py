"""The tar format: ustar, GNU and pax.

`tarfile` is ten times slower than this, and takes a cut or damaged archive for a finished one.
"""

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from io import BufferedReader, BytesIO
from typing import IO, NamedTuple, NoReturn
from zlib import adler32
lazy from tarfile import ReadError

from typedpipes.formats.io.chunks import take
from typedpipes.formats.io.locations import is_macos_litter, member_name
from typedpipes.formats.io.spooling import MAX_SIZE, MEMORY_LIMIT, Spool, spool

BLOCK = 512

_HEADER = struct.Struct("100s 24x 12s 12x 8s c 188x B 166x")  # The byte is the prefix's first.
_CHECKSUM = slice(148, 156)
_LINK_TARGET = slice(157, 257)
_MAGIC = slice(257, 263)
_PREFIX = slice(345, 500)
_ZEROS = bytes(BLOCK)
_BLANK_CHECKSUM = sum(b" " * 8)  # A header is summed with spaces in place of its checksum.

# A writer ends an archive with two blank blocks, and then fills up its last record.
_USUAL_RECORD = 20 * BLOCK
_OTHER_RECORDS = (126 * BLOCK, *(1 << power for power in range(14, 23)))

_FILE = b"0"
_HARD_LINK, _SYMBOLIC_LINK = b"1", b"2"
_DEVICES_AND_FOLDERS = b"3456"
_PAX = b"xX"
_GNU_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
_GNU_SPARSE, _GNU_CONTINUATION = b"S", b"M"
_LABELS = b"gDNV"  # Comments and listings: they have content, but are not files.

# Python's tarfile puts such a pax header before each member, and it says nothing that we use.
_JUST_TIMES = re.compile(rb"(?:\d\d [acm]time=[\d.]+\n){1,3}")


class Link(NamedTuple):
    """A member whose content is that of the member `target`."""

    target: str
    symbolic: bool
    end: int = 0
    """The offset at which its header ends, which tells it from every other link."""


def is_header(block: bytes) -> bool:
    """Tell whether `block` is a tar header with the right checksum."""
    field = block[_CHECKSUM]
    unsigned = sum(block) - sum(field) + _BLANK_CHECKSUM
    signed = unsigned - 256 * sum(byte > 127 for byte in block)  # As some old tars summed it.
    return len(block) == BLOCK and _number(field) in (unsigned, signed)


class TarScanner:
    """Reads an uncompressed stream that stands at `offset` in an archive.

    It yields where some members start, and the path and content of each. A link comes by itself.
    Archives that were joined with `cat` read as one. Damage raises `tarfile.ReadError`.
    """

    def __init__(self, stream: BufferedReader, archive: str, offset: int = 0) -> None:
        self._stream = stream
        self._archive = archive
        self._base = offset
        self._extensions: list[tuple[bytes, bytes]] = []
        """What earlier headers have said about the next member, as pax records."""

    def __iter__(self) -> Iterator[tuple[int, list[tuple[str, IO[bytes]]] | tuple[str, Link]]]:
        while True:
            if not self._extensions:
                start = self._offset
                if members := self._buffered_files():
                    yield start, members
                    continue
            header = self._stream.read(BLOCK)
            if header == _ZEROS and not (header := self._skip_end_marker()):
                return
            if len(header) < BLOCK:
                self._fail("it is cut short")
            name, size, checksum, kind, _ = _HEADER.unpack(header)
            if adler32(header) & 0xFFFF != _adler_for(checksum) and not is_header(header):
                self._fail("a header is damaged, or this is no tar file", back=BLOCK)
            member = self._entry(header, name.partition(b"\0")[0], _number(size), kind)
            if member and (path := self._path(member[0])):
                content = member[1]
                if isinstance(content, Link):
                    yield start, (path, content._replace(end=self._offset))
                else:
                    yield start, [(path, content)]

    @property
    def _offset(self) -> int:
        return self._base + self._stream.tell()

    def _path(self, name: str) -> str | None:
        name = member_name(name)
        return None if is_macos_litter(name) else f"{self._archive}/{name}"

    def _buffered_files(self) -> list[tuple[str, IO[bytes]]]:
        """Read the ordinary files that lie whole in the buffer. Nearly all small members do."""
        data, unpack, folder = self._stream.peek(), _HEADER.unpack, self._archive + "/"
        members: list[tuple[str, IO[bytes]]] = []
        at, end = 0, len(data)
        while (body := at + BLOCK) <= end:
            header = data[at:body]
            raw_name, size_field, checksum, kind, has_prefix = unpack(header)
            size, span = _size_and_span(size_field)
            if size <= 0 or at + span > end or adler32(header) & 0xFFFF != _adler_for(checksum):
                break
            if kind == _FILE and not has_prefix:
                name = raw_name.partition(b"\0")[0].decode("utf-8", "surrogateescape")
                if "/" not in name and name >= "/":  # It has no folder, and starts with no dot.
                    members.append((folder + name, BytesIO(data[body : body + size])))
                elif path := self._path(name):
                    members.append((path, BytesIO(data[body : body + size])))
            elif kind != b"x" or not _JUST_TIMES.fullmatch(data, body, body + size):
                break
            at += span
        self._stream.read(at)
        return members

    def _entry(
        self, header: bytes, name: bytes, size: int, kind: bytes
    ) -> tuple[str, IO[bytes] | Link] | None:
        """Read what follows any header, and return it if it is a member."""
        if kind in _PAX:
            data = self._metadata(size)
            if not _JUST_TIMES.fullmatch(data):
                self._extensions += self._pax_records(data)
            return None
        if kind in _GNU_LONG_NAMES:
            value = self._metadata(size).partition(b"\0")[0]
            self._extensions.append((_GNU_LONG_NAMES[kind], value))
            return None
        if kind in _LABELS:
            self._metadata(size)
            return None
        if kind == _GNU_CONTINUATION:
            self._fail("it is a later volume of a multi-volume archive", back=BLOCK)

        records = self._extensions.copy()
        self._extensions.clear()
        pax = dict(records)
        if header[_MAGIC] == b"ustar\0" and (prefix := header[_PREFIX].partition(b"\0")[0]):
            name = prefix + b"/" + name
        path = _text(pax.get(b"GNU.sparse.name") or pax.get(b"path") or name)
        if kind in (_HARD_LINK, _SYMBOLIC_LINK):
            target = pax.get(b"linkpath") or header[_LINK_TARGET].partition(b"\0")[0]
            return path, Link(_text(target), symbolic=kind == _SYMBOLIC_LINK)
        if b"size" in pax:
            size = _decimal(pax[b"size"])
        if kind in _DEVICES_AND_FOLDERS or (path.endswith("/") and not size):
            return None

        self._check_size(size, MAX_SIZE)
        if kind == _GNU_SPARSE:
            content = self._sparse(path, size, *self._gnu_sparse_map(header))
        elif real_size := pax.get(b"GNU.sparse.realsize") or pax.get(b"GNU.sparse.size"):
            start = self._stream.tell()
            spans = self._pax_sparse_map(records)
            stored = size - (self._stream.tell() - start)
            content = self._sparse(path, stored, spans, _decimal(real_size))
        elif size <= MEMORY_LIMIT:
            content = BytesIO(data := self._stream.read(size))
            if len(data) < size:
                self._fail("it is cut short")
        else:
            content = spool(self._exactly(size), path)
        self._stream.read(-size % BLOCK)
        return path, content

    def _skip_end_marker(self) -> bytes:
        """Read the zeros after a first block of them, and return the block that follows, if any."""
        if self._extensions:
            self._fail("a member's header is missing", back=BLOCK)
        start = self._offset - BLOCK
        block = self._stream.read(BLOCK)
        if any(block):
            self._fail("a header is blank", back=BLOCK + len(block))
        while block == _ZEROS and self._offset - start <= 2 * _OTHER_RECORDS[-1]:
            block = self._stream.read(BLOCK)
        end = self._offset - len(block)
        filling = end - start - 2 * BLOCK
        if filling > _USUAL_RECORD and all(
            filling >= size or end % size for size in _OTHER_RECORDS
        ):
            problem = "more zeros follow than end an archive, as in an unfinished download"
            self._fail(f"{problem}. Fetch it again", back=self._offset - start)
        return block if any(block) else b""

    def _pax_records(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Parse records of the form `LENGTH KEY=VALUE`, each ending in a newline."""
        start = 0
        while start < len(data) and data[start]:
            space = data.find(b" ", start, start + 20)
            end = start + _decimal(data[start:space])
            key, equals, value = data[space + 1 : end].partition(b"=")
            if not (start < space < end <= len(data) and equals and value.endswith(b"\n")):
                self._fail("a pax header is damaged")
            yield key, value[:-1]
            start = end

    def _gnu_sparse_map(self, header: bytes) -> tuple[list[int], int]:
        """Return the offsets and lengths of a sparse file's stored parts, and its real size."""
        fields, more = bytearray(header[386:482]), header[482]
        while more:
            self._check_size(len(fields), MEMORY_LIMIT)
            block = self._metadata(BLOCK)
            fields += block[:504]
            more = block[504]
        numbers = [_number(bytes(fields[at : at + 12])) for at in range(0, len(fields), 12)]
        return numbers, _number(header[483:495])

    def _pax_sparse_map(self, records: list[tuple[bytes, bytes]]) -> list[int]:
        """Return the offsets and lengths, from whichever of three places GNU tar put them in."""
        pax = dict(records)
        if b"GNU.sparse.map" in pax:
            fields = pax[b"GNU.sparse.map"].split(b",")
        elif b"GNU.sparse.major" not in pax:
            keys = b"GNU.sparse.offset", b"GNU.sparse.numbytes"
            fields = [value for key, value in records if key in keys]
        else:
            text = bytearray(self._metadata(BLOCK))
            count = 2 * _decimal(bytes(text.partition(b"\n")[0]))
            lines = text.count(b"\n")
            while lines <= count:
                self._check_size(len(text), MEMORY_LIMIT)
                text += self._metadata(BLOCK)
                lines += text.count(b"\n", -BLOCK)
            fields = bytes(text).split(b"\n")[1 : count + 1]
        return [_decimal(field) for field in fields]

    def _sparse(self, name: str, stored: int, numbers: list[int], size: int) -> IO[bytes]:
        self._check_size(size, MAX_SIZE)
        if len(numbers) % 2 or sum(numbers[1::2]) != stored:
            self._fail(f"the sparse map of {name} is damaged")
        file = Spool()
        for offset, length in zip(numbers[::2], numbers[1::2], strict=True):
            if not length:
                continue
            if not file.size <= offset < offset + length <= size:
                self._fail(f"the sparse map of {name} is damaged")
            file.write_zeros(offset - file.size)
            file.write(self._exactly(length))
        file.write_zeros(size - file.size)
        whole = range(size)
        return BytesIO(file.read(whole)) if size <= MEMORY_LIMIT else file.stream(name, whole)

    def _metadata(self, size: int) -> bytes:
        self._check_size(size, MEMORY_LIMIT)
        data = self._stream.read(size + -size % BLOCK)
        if len(data) < size:
            self._fail("it is cut short")
        return data[:size]

    def _exactly(self, size: int) -> Iterator[bytes]:
        for chunk in take(self._stream, size):
            size -= len(chunk)
            yield chunk
        if size:
            self._fail("it is cut short")

    def _check_size(self, size: int, limit: int) -> None:
        if size < 0:
            self._fail("a header's size is not a number")
        if size > limit:
            self._fail(f"a header claims {size:,} bytes, over the limit of {limit:,}")

    def _fail(self, problem: str, back: int = 0) -> NoReturn:
        offset = self._offset - back
        raise ReadError(f"Can't read {self._archive} at offset {offset}: {problem}")


@lru_cache(maxsize=4096)
def _adler_for(checksum: bytes) -> int:
    """Return the low half of the Adler-32 of a header that has this checksum field, if it is right.

    That half is one more than the sum of the bytes, and is far quicker to get than their `sum`.
    """
    stated = _number(checksum)
    return 1 + stated - _BLANK_CHECKSUM + sum(checksum) if stated >= _BLANK_CHECKSUM else -1


@lru_cache(maxsize=4096)
def _size_and_span(field: bytes) -> tuple[int, int]:
    """Return a member's size, and the room that it takes with its header and padding."""
    size = _number(field)
    return size, BLOCK + size + -size % BLOCK


def _number(field: bytes) -> int:
    """Parse an octal or base-256 field. The result is negative if it is neither."""
    try:
        return int(field.partition(b"\0")[0], 8)
    except ValueError:
        if field.startswith(b"\x80"):
            return int.from_bytes(field[1:])
        return -1 if field.strip(b" \0") else 0


def _decimal(field: bytes) -> int:
    return int(field) if field.isdigit() and len(field) < 30 else -1


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
