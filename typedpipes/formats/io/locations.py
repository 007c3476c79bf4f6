"""Paths and URLs as text: what is safe to show, and what a name says about a file."""

import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager

from typedpipes.hints.display.redaction import USERINFO, redact, redact_queries

MAX_LINK_DEPTH = 40
"""The most links that are followed in a row, as in Linux."""

MAX_SHARDS = 10_000_000
"""The most names that one pattern may stand for."""

_RANGE = re.compile(r"\{([0-9]{1,30})\.\.([0-9]{1,30})\}")
_LAST_QUERY = re.compile(r"\.\w+(\?[^/.][^/]*)$")  # Any other `?` may be part of a member's name.


def path_text(location: str | os.PathLike[str]) -> str:
    """Return a path or URL as a `str`."""
    if not isinstance(location, str | os.PathLike):
        raise TypeError(f"Expected a path or URL, but found {type(location).__name__}")
    return os.fsdecode(location)


def is_url(location: str) -> bool:
    """Tell whether `location` is a URL, or a chain of them, and not a local path."""
    return "://" in location or location.startswith("simplecache::")


def split_query(location: str) -> tuple[str, str]:
    """Split a URL before the query that follows its extension, if it has one."""
    query = _LAST_QUERY.search(location) if is_url(location) else None
    return (location[: query.start(1)], query[1]) if query else (location, "")


def extension_of(name: str) -> str:
    """Return what follows the last dot of a file's name, in lower case.

    >>> extension_of("v1.2/a.seg.PNG"), extension_of("v1.2/README"), extension_of("s3://b/a.txt?v=1")
    ('png', '', 'txt')
    """
    if "?" in name:
        name = split_query(name)[0]
    _, dot, extension = name.rpartition(".")
    return extension.lower() if dot and "/" not in extension and "\\" not in extension else ""


def member_name(name: str) -> str:
    """Return the name of an archive's member as a plain path that stays inside the archive.

    >>> member_name("./a//b.txt"), member_name("/a.txt"), member_name("../a.txt")
    ('a/b.txt', 'a.txt', 'a.txt')
    """
    return posixpath.normpath("/" + name).lstrip("/")


def link_target(name: str, target: str) -> str:
    """Return the path in an archive that its member `name`, a symbolic link to `target`, means."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(member_name(name)), target))


def is_macos_litter(path: str) -> bool:
    """Tell whether `path` is one of the metadata files that macOS leaves among data files."""
    if "_" not in path:
        return False
    *folders, name = path.split("/")
    return name.startswith("._") or name == ".DS_Store" or "__MACOSX" in (*folders, name)


def expand_ranges(pattern: str) -> Iterator[str]:
    """Yield the names that `pattern` stands for. Its last range varies fastest.

    >>> list(expand_ranges("{9..10}-{00..01}"))
    ['9-00', '9-01', '10-00', '10-01']
    """
    bounds = _RANGE.findall(pattern)
    for low, high in bounds:
        if int(low) > int(high):
            raise ValueError(f"The range in {redact(pattern)} runs backwards: swap its ends")
        if len(low) != len(high) and any(end != str(int(end)) for end in (low, high)):
            raise ValueError(f"Pad both ends of the range in {redact(pattern)} to the same width")
    count = math.prod(int(high) - int(low) + 1 for low, high in bounds)
    if count > MAX_SHARDS:
        raise ValueError(
            f"{redact(pattern)} stands for more than the limit of {MAX_SHARDS:,} names"
        )
    return _expand(pattern)


def _expand(pattern: str) -> Iterator[str]:
    match = _RANGE.search(pattern)
    if match is None:
        yield pattern
        return
    low, high = match.groups()
    for number in range(int(low), int(high) + 1):
        start = pattern[: match.start()] + str(number).zfill(len(low))
        for rest in _expand(pattern[match.end() :]):
            yield start + rest


@contextmanager
def hiding_credentials(url: str) -> Iterator[None]:
    """Keep the credentials in `url` out of any exception that leaves the block."""
    try:
        yield
    except Exception as error:
        if redact(url) == url:
            raise
        # Libraries keep the URL in attributes and in chained errors, so none of them may travel.
        message = str(error)
        for userinfo in re.findall(USERINFO, url):
            message = message.replace(userinfo, "")
        builtin = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        kind = builtin if issubclass(builtin, (OSError, ImportError)) else OSError
        raise kind(redact_queries(redact(message))) from None
