"""Zip archives to their files."""

import io
import stat
import warnings
from collections.abc import Iterator
from typing import IO, NamedTuple
from zlib import crc32
lazy from zipfile import BadZipFile, ZipFile, ZipInfo

from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.locations import (
    MAX_LINK_DEPTH,
    is_macos_litter,
    link_target,
    member_name,
)
from typedpipes.formats.io.spooling import MAX_SIZE, MEMORY_LIMIT, spool
from typedpipes.formats.io.streams import is_seekable

_END_RECORD_SIZE = 22
_MAX_PATH = 4096


class Damage(NamedTuple):
    """Why the file at `path` can't be read."""

    error: Exception
    path: str


class ZipArchive:
    """The files in a zip stream."""

    def __init__(self, stream: IO[bytes], path: str) -> None:
        if not is_seekable(stream):  # The table of contents comes last.
            stream = spool(chunks_of(stream), path)
        self._path = path
        self._file = ZipFile(stream)
        self._entries = self._file.infolist()
        if _stated_count(stream, len(self._file.comment)) not in (
            None,
            len(self._entries) & 0xFFFF,
        ):
            raise BadZipFile(f"The table of contents of {path} is damaged")

    def checksum(self) -> int:
        """Return a number that depends on the name and the content of every file."""
        return crc32(ascii([(entry.filename, entry.CRC) for entry in self._entries]).encode())

    def members(
        self, offset: int = 0
    ) -> Iterator[tuple[int, list[tuple[str, IO[bytes]]] | Damage]]:
        """Yield each file from the entry numbered `offset` on, with its number."""
        for number, listed in enumerate(self._entries[offset:], offset):
            name = member_name(listed.filename)
            if (listed.filename.endswith("/") and not listed.file_size) or is_macos_litter(name):
                continue
            path = f"{self._path}/{name}"
            try:
                entry = _followed(self._file, listed)
                content = None if entry is None else self._content(entry, path)
            except Exception as error:
                yield number, Damage(error, path)
                continue
            if content is None:
                warnings.warn(
                    f"Left out {path}: it is a link to no file in the archive", stacklevel=1
                )
            else:
                yield number, [(path, content)]

    def _content(self, entry: ZipInfo, path: str) -> IO[bytes]:
        if entry.file_size > MAX_SIZE:
            raise BadZipFile(
                f"{path} claims {entry.file_size:,} bytes, over the limit of {MAX_SIZE:,}"
            )
        with self._file.open(entry) as member:
            if entry.file_size > MEMORY_LIMIT:
                return spool(chunks_of(member), path)
            # With no size, a read inflates all that there is, whatever the entry claims.
            return io.BytesIO(member.read(entry.file_size + 1))


def _followed(file: ZipFile, entry: ZipInfo) -> ZipInfo | None:
    """Return the entry that has the content of `entry`. A symbolic link holds only a path."""
    for _ in range(MAX_LINK_DEPTH):
        if not stat.S_ISLNK((entry.external_attr >> 16) & 0xFFFF):
            return entry
        with file.open(entry) as link:
            target = link.read(_MAX_PATH).decode("utf-8", "surrogateescape")
        try:
            entry = file.getinfo(link_target(entry.filename, target))
        except KeyError:
            break
    return None


def _stated_count(stream: IO[bytes], comment_size: int) -> int | None:
    """Return how many entries the archive says it has, which `zipfile` does not check."""
    stream.seek(-_END_RECORD_SIZE - comment_size, io.SEEK_END)
    record = stream.read(_END_RECORD_SIZE)
    count = int.from_bytes(record[10:12], "little")
    return count if record.startswith(b"PK\5\6") and count != 0xFFFF else None
