"""Archives, compressed files and their checksums."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import IO
from zlib import crc32
lazy from tarfile import ReadError

from typedpipes.core.model.arguments import OnError, at_least, error_policy
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import Pass, running
from typedpipes.formats.archives.tar import TarArchive
from typedpipes.formats.archives.zip import Damage, ZipArchive
from typedpipes.formats.io.caching import discard_copy
from typedpipes.formats.io.chunks import Codec
from typedpipes.formats.io.compression import decompressed
from typedpipes.formats.io.faults import ChangedFileError, is_machine_fault
from typedpipes.formats.io.hashing import digest_of, require_hash_type
from typedpipes.formats.io.locations import extension_of, is_url
from typedpipes.formats.io.streams import binary, consuming, named, stored_size
from typedpipes.hints.display.redaction import redact_path

__all__ = ["Decompressor", "HashChecker", "TarArchiveLoader", "ZipArchiveLoader"]

type File = tuple[str, IO[bytes]]
type Archive = TarArchive | ZipArchive

_TAR_MODE = re.compile(r"r([:|](\*|tar|gz|bz2|xz|zst)?)?")
_CHECKED_BYTES = 1024
_ARCHIVES = ("tar", "zip")
_CODECS: dict[str, Codec] = {
    "gzip": "gzip",
    "bz2": "bz2",
    "lzma": "lzma",
    "xz": "lzma",
    "zstd": "zstd",
}


@functional_datapipe("load_from_tar")
class TarArchiveLoader(
    IterDataPipe[tuple[str, IO[bytes]]], kind="flat_map", reads_files=True, draws=False
):
    """Yield `(archive/member, stream)` for each file in each tar archive.

    >>> import pathlib, tarfile
    >>> _ = pathlib.Path("a.txt").write_text("hello")
    >>> with tarfile.open("one.tar.gz", "w:gz") as tar:
    ...     tar.add("a.txt")
    >>> list(IterableWrapper(["one.tar.gz"]).open_files("b").load_from_tar().read_from_stream())
    [('one.tar.gz/a.txt', b'hello')]

    The stream need not be seekable. Members don't depend on the archive, so they can be shuffled or
    forked. A link has the content of its target. Folders and the metadata files of macOS are left
    out. A cut or damaged archive is an error.

    Args:
        mode: A reading mode of `tarfile`. Compression is detected, whatever it says.
        length: The number of elements, for `len()`. -1 means that it is not known.
        on_error: What becomes of the rest of a damaged archive: `"raise"`, `"skip"`, or a function
            that is given the error.
    """

    def __init__(
        self,
        datapipe: Iterable[tuple[str, IO[bytes]]],
        mode: str = "r:*",
        length: int = -1,
        *,
        on_error: OnError = "raise",
    ) -> None:
        if not (isinstance(mode, str) and _TAR_MODE.fullmatch(mode)):
            raise ValueError(f'`mode` must be one for reading, such as "r:*", but got {mode!r}')
        self.datapipe = as_pipe(datapipe)
        self.mode = mode
        self.length = at_least("length", length, -1)
        self.on_error = error_policy(on_error)

    def __iter__(self) -> Iterator[tuple[str, IO[bytes]]]:
        return chain.from_iterable(_unpack(self.datapipe, TarArchive, running(self)))

    def __len__(self) -> int:
        return self._stated_length(self.length)


@functional_datapipe("load_from_zip")
class ZipArchiveLoader(
    IterDataPipe[tuple[str, IO[bytes]]], kind="flat_map", reads_files=True, draws=False
):
    """Yield `(archive/member, stream)` for each file in each zip archive.

    >>> import zipfile
    >>> with zipfile.ZipFile("one.zip", "w") as archive:
    ...     archive.writestr("a.txt", "hello")
    >>> list(IterableWrapper(["one.zip"]).open_files("b").load_from_zip().read_from_stream())
    [('one.zip/a.txt', b'hello')]

    Members are as in `load_from_tar`, and each one's CRC is checked. A stream that can't seek is
    first copied aside.

    Args:
        length: The number of elements, for `len()`. -1 means that it is not known.
        on_error: What becomes of a damaged member or archive: `"raise"`, `"skip"`, or a function
            that is given the error.
    """

    def __init__(
        self,
        datapipe: Iterable[tuple[str, IO[bytes]]],
        length: int = -1,
        *,
        on_error: OnError = "raise",
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.length = at_least("length", length, -1)
        self.on_error = error_policy(on_error)

    def __iter__(self) -> Iterator[tuple[str, IO[bytes]]]:
        return chain.from_iterable(_unpack(self.datapipe, ZipArchive, running(self)))

    def __len__(self) -> int:
        return self._stated_length(self.length)


def _unpack(archives: Iterable[File], kind: type[Archive], run: Pass) -> Iterator[list[File]]:
    """Yield the members of each archive, a few at a time."""
    resumed = run.resumed
    for pair in archives:
        for members in _read(pair, kind, run, resumed):
            if isinstance(members, list):
                yield members
            else:
                run.fail(members.error, pair, source=members.path or None)
        resumed = None


def _read(
    pair: File, kind: type[Archive], run: Pass, resumed: list[int] | None
) -> Iterator[list[File] | Damage]:
    path = ""
    try:
        path, stream = named(pair)
        path = redact_path(path) if is_url(path) else os.path.normpath(path)
        with consuming(stream) as file:
            archive = kind(binary(file), path)
            identity = (archive.checksum(), stored_size(file)) if run.saves or resumed else (0, 0)
            blocks = _resume(archive, path, resumed, *identity) if resumed else archive.members()
            for offset, members in blocks:
                if isinstance(members, Damage):
                    _distrust(path, members.error)
                elif run.saves:
                    run.save_point((offset, _checksum(members[0], path), *identity), reread=True)
                yield members
    except Exception as error:
        _distrust(path, error)
        yield Damage(error, path)


def _distrust(archive: str, error: Exception) -> None:
    if not is_machine_fault(error):
        discard_copy(archive)


def _resume(
    archive: Archive, path: str, saved: list[int], checksum: int, size: int | None
) -> Iterator[tuple[int, list[File] | Damage]]:
    """Return the archive's members from a save point on, if it is the archive that was saved."""
    offset, member, saved_checksum, saved_size = saved
    if checksum == saved_checksum and (size == saved_size or None in (size, saved_size)):
        blocks = archive.members(offset)
        with suppress(ReadError, EOFError):
            first = next(blocks, None)
            if first and isinstance(first[1], list) and _checksum(first[1][0], path) == member:
                return chain([first], blocks)
    raise ChangedFileError.of(path)


def _checksum(member: File, archive: str) -> int:
    path, content = member
    start = content.getvalue()[:_CHECKED_BYTES] if isinstance(content, io.BytesIO) else b""
    return crc32(start, crc32(path[len(archive) :].encode(errors="surrogateescape")))


@functional_datapipe("decompress")
class Decompressor(IterDataPipe[tuple[str, IO[bytes]]], kind="map", draws=False):
    """Decompress each stream as it is read, from gzip, bz2, xz (`"lzma"`) or zstd.

    >>> import gzip, io
    >>> files = IterableWrapper([("a.txt.gz", io.BytesIO(gzip.compress(b"hello")))])
    >>> list(files.decompress().read_from_stream())
    [('a.txt.gz', b'hello')]

    A `.tar` or `.zip` file is passed on as it is, for `load_from_tar` or `load_from_zip`.

    Args:
        file_type: `"gzip"`, `"bz2"`, `"xz"`, `"lzma"`, `"zstd"`, `"tar"` or `"zip"`. With None, the
            content tells the format.
    """

    def __init__(
        self, source_datapipe: Iterable[tuple[str, IO[bytes]]], file_type: str | None = None
    ) -> None:
        choices = (*_CODECS, *_ARCHIVES)
        if file_type is not None and str(file_type).lower() not in choices:
            raise ValueError(f"`file_type` must be one of {choices} but got {file_type!r}")
        self.source_datapipe = as_pipe(source_datapipe)
        self.file_type = file_type and file_type.lower()

    def __iter__(self) -> Iterator[tuple[str, IO[bytes]]]:
        run = running(self)
        for pair in self.source_datapipe:
            try:
                path, stream = named(pair)
                if (self.file_type or extension_of(path)) not in _ARCHIVES:
                    stream = decompressed(
                        stream, redact_path(path), _CODECS.get(self.file_type or "")
                    )
            except Exception as error:
                run.fail(error, pair)
            else:
                yield path, stream

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("check_hash")
class HashChecker[DataT: (IO[bytes], bytes, str)](
    IterDataPipe[tuple[str, DataT]], kind="map", draws=False
):
    """Pass on each `(path, data)` pair once its hash is the one in `hash_dict`, or else raise.

    >>> files = IterableWrapper([("a.txt", b"hello")])
    >>> list(files.check_hash({"a.txt": "5d41402abc4b2a76b9719d911017c592"}, "md5"))
    [('a.txt', b'hello')]

    `data` is bytes, text (hashed as UTF-8) or a binary stream. A remote stream is fetched only
    once. A `simplecache::` copy that fails the check is deleted.

    Args:
        hash_dict: The expected hex digest for each path.
        hash_type: The name of a `hashlib` algorithm.
        rewind: Whether to put a stream back at its start. If not, it is left at its end.
    """

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, DataT]],
        hash_dict: Mapping[str, str] | Mapping[os.PathLike[str], str],
        hash_type: str = "sha256",
        rewind: bool = True,
    ) -> None:
        self.source_datapipe: IterDataPipe[tuple[str, DataT]] = as_pipe(source_datapipe)
        self.hash_dict = {redact_path(os.fspath(path)): each for path, each in hash_dict.items()}
        self.hash_type = require_hash_type(hash_type)
        self.rewind = rewind

    def __iter__(self) -> Iterator[tuple[str, DataT]]:
        run = running(self)
        for pair in self.source_datapipe:
            try:
                path, data = named(pair)
                checked = self._checked(redact_path(path), data)
            except Exception as error:
                run.fail(error, pair)
            else:
                yield path, checked

    def _checked(self, path: str, data: DataT) -> DataT:
        if path not in self.hash_dict:
            like = next((f", only for paths like {key}" for key in self.hash_dict), "")
            raise RuntimeError(f"`hash_dict` has no hash for {path}{like}")
        found, data = digest_of(data, path, self.hash_type, self.rewind)
        if found != self.hash_dict[path].lower():
            discard_copy(path)
            raise RuntimeError(
                f"The {self.hash_type} hash of {path} is {found}, which does not match the "
                f"expected {self.hash_dict[path]}. Fetch the file again"
            )
        return data

    def __len__(self) -> int:
        return len(self.source_datapipe)
