"""Zip archives to their files."""

import io
import stat
import warnings
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.locations import MAX_LINK_DEPTH, link_target
from typedpipes.formats.io.spooling import MAX_SIZE, MEMORY_LIMIT, spool
from typedpipes.formats.io.streams import is_seekable

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_END_RECORD_SIZE = 22
_MAX_PATH = 4096


def zip_members(stream: IO[bytes], archive: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and content of each file in a zip stream, having checked its CRC."""
    from zipfile import BadZipFile, ZipFile

    if not is_seekable(stream):  # The table of contents comes last.
        stream = spool(chunks_of(stream), archive)
    with ZipFile(stream) as file:
        entries = file.infolist()
        if _stated_count(stream, len(file.comment)) not in (None, len(entries) & 0xFFFF):
            raise BadZipFile(f"The table of contents of {archive} is damaged")
        for listed in entries:
            name = listed.filename
            if name.endswith("/") and not listed.file_size:
                continue
            entry = _followed(file, listed)
            if entry is None:
                warnings.warn(
                    f"Left out {archive}/{name}: it is a link to no file in the archive",
                    stacklevel=1,
                )
                continue
            if entry.file_size > MAX_SIZE:
                raise BadZipFile(
                    f"{archive}/{name} claims {entry.file_size:,} bytes, "
                    f"over the limit of {MAX_SIZE:,}"
                )
            with file.open(entry) as member:
                if entry.file_size <= MEMORY_LIMIT:
                    # With no size, a read inflates all that there is, whatever the entry claims.
                    content: IO[bytes] = io.BytesIO(member.read(entry.file_size + 1))
                else:
                    content = spool(chunks_of(member), name)
            yield name, content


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
