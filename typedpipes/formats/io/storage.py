"""Listing and opening files, on local disk or at any fsspec URL."""

import io
import os
import re
import stat
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import partial
from itertools import islice
from typing import IO, Any, NoReturn
lazy import tempfile

lazy from fsspec import AbstractFileSystem, url_to_fs
lazy from fsspec.caching import BaseCache, ReadAheadCache
lazy from fsspec.implementations.cached import SimpleCacheFileSystem
lazy from fsspec.spec import AbstractBufferedFile

from typedpipes.formats.io.http import HttpClient, is_http
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.locations import hiding_credentials, is_macos_litter, is_url
from typedpipes.formats.io.ranges import RangeReader
from typedpipes.formats.io.streams import duplicate
from typedpipes.hints.display.redaction import redact

type Options = Mapping[str, Any]

_NAMES_SHOWN = 8


def list_files(root: str, recursive: bool, options: Options) -> Iterator[str]:
    """Yield `root` if it is a file, and otherwise the files in it.

    They are sorted by name, and those of a folder come before those of its subfolders.
    """
    if is_url(root):
        with hiding_credentials(root):
            return iter(_list_remote(root, recursive, options))
    return _list_local(root, recursive)


def matcher(masks: Sequence[str]) -> Callable[[str], bool]:
    """Tests whether a file's name fits one of `masks`, if any. One with a `/` is for the path."""

    def any_of(patterns: list[str]) -> Callable[..., object]:
        return re.compile("|".join(map(translate, patterns)) or "(?!)").match

    by_path = any_of([mask for mask in masks if "/" in mask])
    by_name = any_of([mask for mask in masks if "/" not in mask] if masks else ["*"])

    def matches(path: str) -> bool:
        if is_url(path):
            path = _split_chain(redact(path))[1]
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
    for folder, subfolders, names in os.walk(root, onerror=_reraise):
        subfolders[:] = sorted(name for name in subfolders if not is_macos_litter(name))
        prefix = os.path.join(folder, "")
        yield from [prefix + name for name in sorted(names) if not is_macos_litter(name)]
        if not recursive:
            return
        for link in filter(os.path.islink, [prefix + name for name in subfolders]):
            warnings.warn(
                f"Left out {link}: it is a link to a folder. To list it, pass it as a root",
                stacklevel=1,
            )


def _reraise(error: OSError) -> NoReturn:
    raise error


def _list_remote(root: str, recursive: bool, options: Options) -> list[str]:
    filesystem, folder = _filesystem(root, options)
    filesystem.invalidate_cache(folder)
    if folder.strip("/") and filesystem.isfile(folder):
        return [root]
    # `find` gives nothing both for a missing folder and for one that it may not read.
    entries = filesystem.ls(folder, detail=True)
    if recursive:
        paths = filesystem.find(folder)
    else:
        paths = [entry["name"] for entry in entries if entry["type"] != "directory"]
    names = [path.lstrip("/").removeprefix(folder.strip("/")).lstrip("/") for path in paths]
    names = [name for name in names if name and not name.endswith("/")]  # S3's folder markers.
    names.sort(key=lambda name: (name.split("/")[:-1], name))
    caches, url, containers = _split_chain(root)
    url = url if url.endswith("/") else url + "/"
    return [caches + url + name + containers for name in names if not is_macos_litter(name)]


def _split_chain(url: str) -> tuple[str, str, str]:
    """Split `simplecache::zip://a.txt::s3://b/c.zip` around the link that has the path."""
    start = url.rfind("::", 0, url.find("://") if "://" in url else None)
    start = 0 if start < 0 else start + 2
    link, separator, rest = url[start:].partition("::")
    return url[:start], link, separator + rest


def _open_remote(url: str, options: Options, open_options: Options) -> IO[bytes] | RangeReader:
    with hiding_credentials(url):
        filesystem, path = _filesystem(url, options)
        if isinstance(filesystem, SimpleCacheFileSystem):
            _fill_cache(filesystem, path)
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
    file: AbstractBufferedFile
    known_size: int
    url: str

    def size(self) -> int:
        return self.known_size

    def fetch(self, start: int, count: int | None) -> IO[bytes]:
        with hiding_credentials(self.url):
            self.file.seek(start)
            return io.BytesIO(self.file.read(count or self.file.blocksize))


def _fill_cache(cache: SimpleCacheFileSystem, path: str) -> None:
    """Put the file at `path` in the cache whole, or not at all.

    fsspec downloads straight to the file's place, where another worker, or the run after an
    interrupted one, would take a part for the whole.
    """
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache.storage[-1]) as staging:
        # It looks in all of these folders, and downloads to the last.
        settings = {**cache.storage_options, "cache_storage": [*cache.storage, staging]}
        type(cache)(**settings, skip_instance_cache=True).open(path, "rb").close()
        for name in os.listdir(staging):
            os.replace(os.path.join(staging, name), os.path.join(cache.storage[-1], name))


def _filesystem(url: str, options: Options) -> tuple[AbstractFileSystem, str]:
    # fsspec edits the nested dicts of a chain's options.
    own = {key: dict(value) if isinstance(value, dict) else value for key, value in options.items()}
    return url_to_fs(url, **own)
