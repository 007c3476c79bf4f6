"""Numbered files that appear only when they are whole."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any
lazy from compression import bz2, gzip, lzma, zstd

lazy import fsspec

from typedpipes.formats.encoding.encoder import Encoder
from typedpipes.formats.io.locations import extension_of, hiding_credentials, is_url
from typedpipes.hints.display.redaction import redact

# A width must start with 0, so that the `%20d` of a URL's `my%20data` is no number.
_NUMBER = re.compile(r"%(?:0\d+)?d")
COMPRESSED = ("gz", "tgz", "bz2", "xz", "zst")


class Shards:
    """The files that a pattern such as `data/train-%05d.tar` names."""

    def __init__(
        self, pattern: str, overwrite: bool, storage_options: Mapping[str, Any] | None
    ) -> None:
        self._pattern, self._overwrite = pattern, overwrite
        #: The pattern with no credentials.
        self.label = redact(pattern)
        self._name = pattern.replace(os.sep, "/").rpartition("/")[2]
        numbers = _NUMBER.findall(self._name)
        if len(numbers) > 1 or not self._name:
            raise ValueError(
                "`pattern` must end in a file's name with at most one number, as in "
                f'"train-%05d.tar", but got {self.label!r}'
            )
        self.is_numbered = bool(numbers)
        self._filesystem: Any
        with hiding_credentials(pattern):
            if is_url(pattern):
                self._filesystem, path = fsspec.url_to_fs(pattern, **(storage_options or {}))
            else:
                self._filesystem, path = fsspec.url_to_fs("file://")[0], os.path.abspath(pattern)
        self._folder = path[: -len(self._name)]

    def write[Encoded](
        self, encoder: Encoder[Encoded], shards: Iterable[Iterable[Encoded]]
    ) -> list[str]:
        """Write a file for each of `shards`, and return their paths."""
        old = self._existing()
        if old and not self._overwrite:
            raise FileExistsError(
                f"{redact(self._location(min(old)))} exists already. Choose another pattern, or "
                "pass `overwrite=True` to replace all the files that fit this one"
            )
        names: list[str] = []
        waiting: list[str] = []
        try:
            for number, records in enumerate(shards):
                names.append(name := self._name_of(number))
                waiting.append(name)
                with self._open(name) as file:
                    encoder.write(file, records)
                # Old files are replaced last, since the pipe may be reading them, or may yet fail.
                if not old:
                    self._publish(waiting)
            self._publish(waiting)
        finally:
            for name in waiting:
                with suppress(OSError):
                    self._filesystem.rm_file(self._partial(name))
        with hiding_credentials(self._pattern):
            for name in old.difference(names):
                self._filesystem.rm_file(self._folder + name)
        return list(map(self._location, names))

    def _name_of(self, number: int) -> str:
        return _NUMBER.sub(lambda field: field[0] % number, self._name)

    def _location(self, name: str) -> str:
        return self._pattern.removesuffix(self._name) + name

    def _partial(self, name: str) -> str:
        return f"{self._folder}.{name}.partial"

    def _existing(self) -> set[str]:
        shape = re.compile(r"(\d+)".join(map(re.escape, _NUMBER.split(self._name))))
        with hiding_credentials(self._pattern):
            self._filesystem.invalidate_cache()
            try:
                paths = self._filesystem.ls(self._folder, detail=False)
            except FileNotFoundError:
                return set()
        found = filter(None, (shape.fullmatch(path.rpartition("/")[2]) for path in paths))
        return {m[0] for m in found if not self.is_numbered or m[0] == self._name_of(int(m[1]))}

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            with hiding_credentials(self._pattern):
                if "file" in self._filesystem.protocol:  # On S3, this would create the bucket.
                    self._filesystem.makedirs(self._folder, exist_ok=True)
                file = stack.enter_context(self._filesystem.open(self._partial(name), "wb"))
            if (extension := extension_of(name)) in COMPRESSED:
                file = stack.enter_context(_compressing(file, extension))
            yield file
            with hiding_credentials(self._pattern):
                stack.close()

    def _publish(self, waiting: list[str]) -> None:
        with hiding_credentials(self._pattern):
            while waiting:
                self._filesystem.mv(self._partial(waiting[0]), self._folder + waiting[0])
                del waiting[0]


def _compressing(file: IO[bytes], extension: str) -> Any:
    if extension in ("gz", "tgz"):
        return gzip.GzipFile("", "wb", 6, file, mtime=0)
    return {"bz2": bz2.BZ2File, "xz": lzma.LZMAFile, "zst": zstd.ZstdFile}[extension](file, "wb")


def cut_into_shards[T](
    sized: Iterable[tuple[int, T]], max_count: float, max_size: float
) -> Iterator[Iterator[T]]:
    """Group records into runs within both limits. One that is too large is a run by itself.

    >>> [list(run) for run in cut_into_shards(zip([1, 1, 1, 9, 1], "abcde"), 2, 5)]
    [['a', 'b'], ['c'], ['d'], ['e']]

    Each run must be read to its end before the next.
    """
    records = iter(sized)
    ahead = next(records, None)

    def run() -> Iterator[T]:
        nonlocal ahead
        count = size = 0
        while ahead and (not count or size + ahead[0] <= max_size):
            yield ahead[1]
            count, size = count + 1, size + ahead[0]
            if count == max_count:  # The shard is whole, whatever becomes of the next record.
                ahead = None
                return
            ahead = next(records, None)

    while ahead:
        yield run()
        ahead = ahead or next(records, None)
