"""Listing and opening files, on local disk or at any fsspec URL."""

import errno
import glob
import inspect
import io
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NoReturn, cast

lazy from fsspec import AbstractFileSystem, get_filesystem_class, url_to_fs
lazy from fsspec.caching import BaseCache, ReadAheadCache
lazy from fsspec.implementations.cached import SimpleCacheFileSystem
lazy from fsspec.spec import AbstractBufferedFile

from typedpipes.formats.io.caching import cached_copy
from typedpipes.formats.io.http import HttpClient, is_http
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.locations import hiding_credentials, is_macos_litter, is_url, split_query
from typedpipes.formats.io.ranges import RangeReader
from typedpipes.formats.io.streams import duplicate
from typedpipes.hints.display.redaction import redact, redact_path

type Options = Mapping[str, Any]

_NAMES_SHOWN = 8
_CACHE = "simplecache::"
_NEXT_LINK = re.compile(r"::(?=(?:\w+::)*[\w+]+://)")
_FIRST_FETCH = 1 << 20


def list_files(root: str, recursive: bool, options: Options) -> Iterator[str]:
    """Yield `root` if it is a file, and otherwise the files in it, or in what it matches.

    They are sorted by name, and those of a folder come before those of its subfolders.
    """
    if is_url(root):
        with hiding_credentials(root):
            return iter(_list_remote(root, recursive, options))
    if not is_glob(root):
        return _list_local(root, recursive)
    matches = sorted(path for path in glob.glob(root, recursive=True) if not is_macos_litter(path))
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches `root`", root)
    return iter(dict.fromkeys(path for each in matches for path in _list_local(each, recursive)))


def is_glob(path: str) -> bool:
    """Tell whether a local `path` is a pattern, and not a name that happens to look like one."""
    return glob.escape(path) != path and not os.path.exists(path)


def matcher(masks: Sequence[str]) -> Callable[[str], bool]:
    """Tests whether a file's name fits one of `masks`, if any. One with a `/` is for the path."""

    def any_of(patterns: list[str]) -> Callable[..., object]:
        return re.compile("|".join(map(translate, patterns)) or "(?!)").match

    by_path = any_of([mask for mask in masks if "/" in mask])
    by_name = any_of([mask for mask in masks if "/" not in mask] if masks else ["*"])

    def matches(path: str) -> bool:
        if is_url(path):
            path = split_query(_split_chain(redact_path(path))[1])[0]
        path = path.replace(os.sep, "/")
        return bool(by_name(path, path.rfind("/") + 1) or by_path(path))

    return matches


def describe_folder(root: str, options: Options) -> str:
    """Say what `root` holds, for an error about a file that is not among that."""
    try:
        paths = list(islice(list_files(root, True, options), _NAMES_SHOWN + 1))
    except OSError:
        return f"{redact(root)} holds none"
    if paths == [root]:
        return f"{redact(root)} is a file"
    names = [redact(path).removeprefix(redact(root)).lstrip("/\\") for path in paths]
    names[_NAMES_SHOWN:] = ["..."] if len(names) > _NAMES_SHOWN else []
    return f"{redact(root)} holds {', '.join(names) or 'no files'}"


def open_file(location: str, options: Options, open_options: Options) -> IO[bytes]:
    """Return a stream that opens `location` at its first read."""
    if is_http(location) and not (options or open_options):
        return HttpClient().stream(location)  # fsspec's client would need aiohttp.
    if is_url(location):
        return LazyStream(partial(_open_remote, location, options, open_options), redact(location))
    if not stat.S_ISREG(os.stat(location).st_mode):
        return open(location, "rb")  # A named pipe can't be opened twice.
    return LazyStream(partial(_open_local, location), location)


def _open_local(path: str) -> IO[bytes]:
    return open(path, "rb", buffering=0)


def _list_local(root: str, recursive: bool) -> Iterator[str]:
    if os.path.exists(root) and not os.path.isdir(root):
        yield root
        return
    trees = [Path(root).resolve()]

    def is_new(folder: str) -> bool:
        """A link that leads back among the listed folders would repeat their files."""
        if not os.path.islink(folder):
            return len(trees) == 1 or Path(folder).resolve() not in trees
        target = Path(folder).resolve()
        if trees[0].is_relative_to(target) or any(map(target.is_relative_to, trees)):
            return False
        trees.append(target)
        return True

    for folder, subfolders, names in os.walk(root, onerror=_reraise, followlinks=True):
        prefix = os.path.join(folder, "")
        yield from [prefix + name for name in sorted(names) if not is_macos_litter(name)]
        if not recursive:
            return
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not is_macos_litter(name) and is_new(prefix + name)
        ]


def _reraise(error: OSError) -> NoReturn:
    raise error


def _list_remote(root: str, recursive: bool, options: Options) -> list[str]:
    filesystem, folder = _filesystem(root, options)
    filesystem.invalidate_cache(folder)
    caches, url, containers = _split_chain(root)
    if (wildcard := re.search(r"[*[]", folder)) and not filesystem.exists(folder):
        fixed = folder[: wildcard.start()].rpartition("/")[0]
        url = url[: url.index(folder[len(fixed) :].lstrip("/"))]
        matches = sorted(filesystem.glob(folder))
        if not matches:
            raise FileNotFoundError(f"No file matches {redact(root)}")
        paths = [path for each in matches for path in _files_in(filesystem, each, recursive)]
        folder = fixed
    elif folder.strip("/") and filesystem.isfile(folder):
        return [root]
    else:
        paths = _files_in(filesystem, folder, recursive)
    names = {path.lstrip("/").removeprefix(folder.strip("/")).lstrip("/") for path in paths}
    url = url if url.endswith("/") else url + "/"
    return [
        caches + url + name + containers
        for name in sorted(names, key=lambda name: (name.split("/")[:-1], name))
        if name and not name.endswith("/") and not is_macos_litter(name)  # S3 marks folders so.
    ]


def _files_in(filesystem: AbstractFileSystem, path: str, recursive: bool) -> list[str]:
    # `find` gives nothing both for a missing folder and for one that it may not read.
    entries = filesystem.ls(path, detail=True)
    if recursive:
        return filesystem.find(path)
    return [entry["name"] for entry in entries if entry["type"] != "directory"]


def _split_chain(url: str) -> tuple[str, str, str]:
    """Split `simplecache::zip://a.txt::s3://b/c.zip` around the link that has the path."""
    start = url.rfind("::", 0, url.find("://") if "://" in url else None)
    start = 0 if start < 0 else start + 2
    if next_link := _NEXT_LINK.search(url, start):
        end = next_link.start()
    elif "::" in url[start:] and _reads_another_file(url[start:].partition("://")[0]):
        end = url.index("::", start)
    else:
        end = len(url)  # Any `::` is part of the file's name.
    return url[:start], url[start:end], url[end:]


def _reads_another_file(protocol: str) -> bool:
    return "fo" in inspect.signature(get_filesystem_class(protocol).__init__).parameters


def _open_remote(url: str, options: Options, open_options: Options) -> IO[bytes] | RangeReader:
    with hiding_credentials(url):
        filesystem, path = _filesystem(_from_cache(url, options), options)
        file = filesystem.open(path, "rb", **open_options)
    if isinstance(file, io.BytesIO):
        return duplicate(file)  # `memory://` hands every reader the same object.
    vars(file)["filesystem"] = filesystem  # `zip://` closes its archive when it is dropped.
    if isinstance(file, AbstractBufferedFile) and file.size is not None:
        if isinstance(file.cache, ReadAheadCache) and not open_options:
            # It would fetch a whole block after each seek, which is 50 MiB on S3.
            file.cache = BaseCache(file.blocksize, file.cache.fetcher, file.size)
        return RangeReader(_RemoteFile(file, file.size, url))
    return file


@dataclass(eq=False, repr=False)
class _RemoteFile:
    file: Any  # A dataclass reads its annotations, and fsspec's class would import fsspec.
    known_size: int
    url: str

    def size(self) -> int:
        return self.known_size

    def fetch(self, start: int, count: int | None) -> IO[bytes]:
        with hiding_credentials(self.url):
            self.file.seek(start)
            return io.BytesIO(
                self.file.read(count or (self.file.blocksize if start else _FIRST_FETCH))
            )


def _from_cache(url: str, options: Options) -> str:
    """Return `url` with its cached part, if it has one, replaced by the copy on disk."""
    outer, cached, inner = url.partition(_CACHE)
    if not cached:
        return url
    cache, path = _filesystem(cached + inner, options)
    # By its path alone, a member of one archive would pass for that of another.
    key = f"{redact_path(containers)}/{path}" if (containers := _split_chain(inner)[2]) else path
    copy = cached_copy(cast("SimpleCacheFileSystem", cache), path, key, redact_path(url))
    return f"{outer}file://{copy}"


def _filesystem(url: str, options: Options) -> tuple[AbstractFileSystem, str]:
    caches, link, containers = _split_chain(url)
    if _CACHE in containers:
        containers = _from_cache(containers, options)
    # fsspec edits the nested dicts of a chain's options.
    own = {key: dict(value) if isinstance(value, dict) else value for key, value in options.items()}
    # fsspec takes every `::` for the start of another link, and no path has a NUL.
    filesystem, path = url_to_fs(caches + link.replace("::", "\0") + containers, **own)
    return filesystem, path.replace("\0", "::")
