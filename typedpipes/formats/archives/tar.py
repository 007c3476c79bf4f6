"""Tar archives to their files."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO
from zlib import crc32

from typedpipes.formats.archives.tar_scanner import BLOCK, Link, TarScanner, is_header
from typedpipes.formats.io.chunks import chunks_of, codec_of, skip, stream_of, take
from typedpipes.formats.io.compression import decompress, rejoined
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.locations import MAX_LINK_DEPTH, link_target, member_name
from typedpipes.formats.io.spooling import Spool
from typedpipes.formats.io.streams import is_seekable

type _Member = tuple[str, IO[bytes]]

_IDENTIFYING_BYTES = 1 << 15


class TarArchive:
    """The files in a tar stream, which may be compressed. A link has its target's content."""

    def __init__(self, stream: IO[bytes], path: str) -> None:
        self._stream, self._path = stream, path
        self._start = (
            stream.tell() if isinstance(stream, LazyStream) or is_seekable(stream) else None
        )
        self._head = b"".join(take(stream, BLOCK))

    def checksum(self) -> int:
        """Return a number that tells this archive from others. Call it before `members`."""
        self._head += b"".join(take(self._stream, _IDENTIFYING_BYTES - len(self._head)))
        return crc32(self._head)

    def members(self, offset: int = 0) -> Iterator[tuple[int, list[_Member]]]:
        """Yield the files from `offset` on, a few at a time, with the offset of those few."""
        links = None
        for start, found in self._scan(offset):
            if isinstance(found, list):
                yield start, found
                continue
            path, link = found
            if links is None:
                links = self._linked_content(path)
            if link.end in links:
                yield start, [(path, links[link.end]())]
            else:
                warnings.warn(
                    f"Left out {path}: it links to {link.target}, which is no file in the archive",
                    stacklevel=1,
                )

    def _scan(self, offset: int) -> TarScanner:
        head, stream = self._head, self._stream
        # A member's name comes first in a tar, and could look like a codec's signature.
        if (codec := codec_of(head)) and not is_header(head[:BLOCK]):
            content = stream_of(decompress(rejoined(head, stream), codec))
            skip(content, offset)
            return TarScanner(content, self._path)
        if offset > len(head):
            skip(stream, offset - len(head))
        return TarScanner(stream_of(rejoined(head[offset:], stream)), self._path, offset)

    def _linked_content(self, first_link: str) -> dict[int, Callable[[], IO[bytes]]]:
        """Return a function that opens each link's content, by the link's `end`.

        This takes two more passes, so that an archive without links pays nothing for them.
        """
        if self._start is None:
            raise ValueError(
                f"{first_link} is a link, and following it needs a stream that can be read "
                "twice. Use .open_files(), or `tar --dereference --hard-dereference`"
            )
        targets = _link_targets(self._every_entry(self._start))
        wanted, store = set(targets.values()), Spool()
        spans = {
            index: store.write(chunks_of(content))
            for index, (_, content) in enumerate(self._every_entry(self._start))
            if index in wanted and not isinstance(content, Link)
        }
        return {at: partial(store.stream, self._path, spans[file]) for at, file in targets.items()}

    def _every_entry(self, start: int) -> Iterator[tuple[str, IO[bytes] | Link]]:
        with _rewound(self._stream, start) as again:
            for _, found in TarArchive(again, self._path)._scan(0):
                for path, content in found if isinstance(found, list) else [found]:
                    yield path[len(self._path) + 1 :], content


def _link_targets(entries: Iterable[tuple[str, IO[bytes] | Link]]) -> dict[int, int]:
    """Map the `end` of each link to the index of the file where it ends."""
    indices: dict[str, int] = {}
    ends: dict[int, int] = {}
    hard: dict[int, int | None] = {}
    symbolic: dict[int, str] = {}
    for index, (name, content) in enumerate(entries):
        if isinstance(content, Link):
            ends[index] = content.end
            if content.symbolic:
                symbolic[index] = link_target(name, content.target)
            else:
                hard[index] = indices.get(
                    member_name(content.target)
                )  # Only an earlier one counts.
        indices[name] = index

    steps = hard | {index: indices.get(name) for index, name in symbolic.items()}
    targets = {}
    for link, target in steps.items():
        for _ in range(MAX_LINK_DEPTH):
            if target is None:
                break
            if target not in steps:
                targets[ends[link]] = target
                break
            target = steps[target]
    return targets


@contextmanager
def _rewound(stream: IO[bytes], start: int) -> Iterator[IO[bytes]]:
    if isinstance(stream, LazyStream):
        with stream.copy(start) as again:
            yield again
    else:
        position = stream.tell()
        stream.seek(start)
        yield stream
        stream.seek(position)
