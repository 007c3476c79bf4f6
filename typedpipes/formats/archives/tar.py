"""Tar archives to their files."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from typedpipes.formats.archives.tar_scanner import BLOCK, Link, TarScanner, is_header
from typedpipes.formats.io.chunks import chunks_of, stream_of, take
from typedpipes.formats.io.compression import codec_of, decompress, rejoined
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.locations import MAX_LINK_DEPTH, link_target, member_name
from typedpipes.formats.io.spooling import Spool
from typedpipes.formats.io.streams import is_seekable


def tar_members(stream: IO[bytes], archive: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and content of each file in a tar stream, which may be compressed.

    A link to a file of the archive has that file's content.
    """
    start = stream.tell() if isinstance(stream, LazyStream) or is_seekable(stream) else None
    links = None
    for index, (name, content) in enumerate(_scan(stream, archive)):
        if not isinstance(content, Link):
            yield name, content
            continue
        if links is None:
            if start is None:
                raise ValueError(
                    f"{archive}/{name} is a link, and following it needs a stream that can be read "
                    "twice. Use .open_files(), or `tar --dereference --hard-dereference`"
                )
            links = _linked_content(stream, start, archive)
        if index in links:
            yield name, links[index]()
        else:
            warnings.warn(
                f"Left out {archive}/{name}: it links to {content.target}, "
                "which is not a file in the archive",
                stacklevel=1,
            )


def _scan(stream: IO[bytes], archive: str) -> TarScanner:
    head = b"".join(take(stream, BLOCK))
    content = rejoined(head, stream)
    # A member's name comes first in a tar, and could look like a codec's signature.
    if (codec := codec_of(head)) and not is_header(head):
        content = decompress(content, codec)
    return TarScanner(stream_of(content), archive)


def _linked_content(
    stream: IO[bytes], start: int, archive: str
) -> dict[int, Callable[[], IO[bytes]]]:
    """Return a function that opens each link's content, by the link's index in the archive.

    This takes two more passes, so that an archive without links pays nothing for them.
    """
    with _rewound(stream, start) as again:
        targets = _link_targets(_scan(again, archive))
    wanted = set(targets.values())
    store = Spool()
    with _rewound(stream, start) as again:
        spans = {
            index: store.write(chunks_of(content))
            for index, (_, content) in enumerate(_scan(again, archive))
            if index in wanted and not isinstance(content, Link)
        }
    return {link: partial(store.stream, archive, spans[file]) for link, file in targets.items()}


def _link_targets(members: TarScanner) -> dict[int, int]:
    """Map the index of each link to that of the file where it ends."""
    indices: dict[str, int] = {}
    hard: dict[int, int | None] = {}
    symbolic: dict[int, str] = {}
    for index, (name, content) in enumerate(members):
        if isinstance(content, Link) and content.symbolic:
            symbolic[index] = link_target(name, content.target)
        elif isinstance(content, Link):
            hard[index] = indices.get(member_name(content.target))  # Only an earlier one counts.
        indices[member_name(name)] = index

    steps = hard | {index: indices.get(name) for index, name in symbolic.items()}
    targets = {}
    for link, target in steps.items():
        for _ in range(MAX_LINK_DEPTH):
            if target is None:
                break
            if target not in steps:
                targets[link] = target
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
