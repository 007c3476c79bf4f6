"""The copies on disk that `simplecache::` asks for.

fsspec downloads straight to a copy's place and trusts it for good, so another worker, or the run
after an interrupted one, would take a part for the whole.
"""

import os
from collections import OrderedDict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
lazy import shutil
lazy import tempfile

lazy from filelock import FileLock
lazy from fsspec.implementations.cached import SimpleCacheFileSystem

_STAGING = ".partial-"
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")
_RECENT = 4096

_recent_copies: OrderedDict[str, Path] = OrderedDict()
_swept: set[tuple[int, Path]] = set()
_unreachable: set[object] = set()


def cached_copy(cache: SimpleCacheFileSystem, path: str, key: str, name: str) -> str:
    """Return the path of a whole and current copy of `path`, whose URL is shown as `name`."""
    copies = [Path(folder, cache.hash_name(key)).absolute() for folder in cache.storage]
    _sweep(copies[-1].parent)
    copy = next((each for each in copies if each.exists() and _is_current(each, cache, path)), None)
    if copy is None:
        _download(cache, path, copy := copies[-1], name)
    if copy == copies[-1]:  # The other folders are only to be read.
        _recent_copies[name] = copy
        if len(_recent_copies) > _RECENT:
            _recent_copies.popitem(last=False)
    return str(copy)


def discard_copy(name: str) -> None:
    """Delete the copy of a file that proved to be damaged, so that the next read fetches it."""
    if copy := _recent_copies.pop(name, None):
        with suppress(OSError):
            copy.unlink()


def _is_current(copy: Path, cache: SimpleCacheFileSystem, path: str) -> bool:
    if not cache.storage_options.get("check_files", True) or cache.fs in _unreachable:
        return True
    try:
        cache.fs.invalidate_cache(path)
        info = cache.fs.info(path)
    except FileNotFoundError:
        return True
    except Exception:  # A cache must work offline, without waiting for each request to fail.
        _unreachable.add(cache.fs)
        return True
    return _has_size(copy, info, cache) and _modified(info) <= copy.stat().st_mtime


def _has_size(copy: Path, info: dict[str, Any], cache: SimpleCacheFileSystem) -> bool:
    return bool(cache.compression) or info.get("size") in (None, copy.stat().st_size)


def _modified(info: dict[str, Any]) -> float:
    time = next((info[key] for key in _TIME_KEYS if key in info), 0)
    return time.timestamp() if isinstance(time, datetime) else time if type(time) is float else 0


def _download(cache: SimpleCacheFileSystem, path: str, copy: Path, name: str) -> None:
    info = cache.fs.info(path)
    with (
        tempfile.TemporaryDirectory(prefix=_STAGING, dir=copy.parent) as staging,
        FileLock(Path(staging, "lock")),
    ):
        folder = Path(staging, "files")
        settings = {**cache.storage_options, "cache_storage": str(folder)}
        type(cache)(**settings, skip_instance_cache=True).open(path, "rb").close()
        file = folder / cache.hash_name(path)
        if not _has_size(file, info, cache):
            found = file.stat().st_size
            raise OSError(f"The download of {name} has {found:,} bytes, not {info['size']:,}")
        if (modified := _modified(info)) > file.stat().st_mtime:  # The server's clock is ahead.
            os.utime(file, (modified + 1, modified + 1))
        file.replace(copy)


def _sweep(folder: Path) -> None:
    """Delete what killed processes left half downloaded. Their locks died with them."""
    if (os.getpid(), folder) in _swept:
        return
    _swept.add((os.getpid(), folder))
    for files in folder.glob(f"{_STAGING}*/files"):
        with suppress(OSError):
            with FileLock(files.with_name("lock"), blocking=False):
                pass
            shutil.rmtree(files.parent)
