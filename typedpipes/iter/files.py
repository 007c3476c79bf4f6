"""Finding, opening and reading files, on local disk or at any fsspec URL."""

import codecs
import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, AnyStr, Literal, TypeVar, overload

from typedpipes.core.model.arguments import at_least, none_or_at_least
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.formats.io.lazy_streams import TextStream
from typedpipes.formats.io.locations import expand_ranges, is_url, path_text
from typedpipes.formats.io.storage import describe_folder, is_glob, list_files, matcher, open_file
from typedpipes.formats.io.streams import StreamWrapper, consuming, named, read_all
from typedpipes.hints import Hint, describe
from typedpipes.hints.display.redaction import redact, redact_path

__all__ = [
    "FSSpecFileLister",
    "FSSpecFileOpener",
    "FileLister",
    "FileOpener",
    "ShardExpander",
    "StreamReader",
    "StreamWrapper",
]

StreamT = TypeVar("StreamT", bound=IO[Any])

type Location = str | os.PathLike[str]
type BinaryMode = Literal["b", "rb"]
type TextMode = Literal["r", "t", "rt"]

_ROOTS_SHOWN = 3


@functional_datapipe("list_files")
class FileLister(IterDataPipe[str], kind="whole", scope="split", draws=False):
    """List the files in a folder, or in each of several, sorted by name.

    >>> from pathlib import Path
    >>> Path("data").mkdir()
    >>> for name in ("b.tar", "a.tar", "notes.txt"):
    ...     Path("data", name).touch()
    >>> list(FileLister("data", "*.tar"))
    ['data/a.tar', 'data/b.tar']

    It is an error if `masks`, or a root that is a pattern, match no file at all. The metadata files
    of macOS are left out. Links to folders are followed, unless they would repeat files.

    Args:
        root: A folder, a file or a pattern such as `data/*.gz`, on disk or at an fsspec URL, or
            several of them.
        masks: Shell patterns, one of which a file's name must match. One with a `/` is matched
            against the whole path.
        recursive: Whether to list subfolders too.
        abspath: Whether to make local paths absolute.
        non_deterministic: Has no effect, since workers can divide a list only if they all see it in
            the same order.
        length: The number of elements, for `len()`. -1 means that it is not known.
        storage_options: Settings for the fsspec file system, such as an endpoint or a key.
    """

    def __init__(
        self,
        root: Location | Iterable[Location] = ".",
        masks: str | Sequence[str] = "",
        *,
        recursive: bool = False,
        abspath: bool = False,
        non_deterministic: bool = False,
        length: int = -1,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        roots = [root] if isinstance(root, str | os.PathLike) else root
        self.datapipe = as_pipe(roots)
        if isinstance(roots, list | tuple):
            for path in map(path_text, roots):
                if not (is_url(path) or os.path.exists(path) or is_glob(path)):
                    raise FileNotFoundError(errno.ENOENT, "`root` does not exist", path)
        self.masks = [mask for mask in ([masks] if isinstance(masks, str) else masks) if mask != ""]
        if not all(isinstance(mask, str) for mask in self.masks):
            raise TypeError(f'`masks` must be patterns such as "*.tar" but got {describe(masks)}')
        self.recursive = recursive
        self.abspath = abspath
        self.length = at_least("length", length, -1)
        self.storage_options = dict(storage_options or {})

    def __iter__(self) -> Iterator[str]:
        run, matches = running(self), matcher(self.masks)
        roots: list[str] = []
        found = False
        for location in self.datapipe:
            try:
                root = path_text(location)
                if self.abspath and not is_url(root):
                    root = os.path.abspath(root)
                if len(roots) < _ROOTS_SHOWN:
                    roots.append(root)
                for path in list_files(root, self.recursive, self.storage_options):
                    if matches(path):
                        found, run.source = True, path
                        yield path
            except Exception as error:
                run.fail(error)
        if self.masks and roots and not found:
            contents = "; ".join(describe_folder(root, self.storage_options) for root in roots)
            hint = "" if self.recursive else ". Subfolders are searched only with recursive=True"
            run.fail(FileNotFoundError(f"No file matches {self.masks}: {contents}{hint}"))

    def __len__(self) -> int:
        return self._stated_length(self.length)


@functional_datapipe("list_files_by_fsspec")
class FSSpecFileLister(FileLister):
    """`FileLister` under torchdata's name, with the storage options as keywords.

    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("/listed/a.txt", b"hello")
    >>> list(FSSpecFileLister("memory://listed"))
    ['memory://listed/a.txt']

    Args:
        root: A folder, a file or a pattern, or several of them.
        masks: Shell patterns, one of which a file's name must match. One with a `/` is matched
            against the whole path.
        kwargs: Settings for the fsspec file system, such as an endpoint or a key.
    """

    def __init__(
        self, root: Location | Iterable[Location], masks: str | Sequence[str] = "", **kwargs: Any
    ) -> None:
        super().__init__(root, masks, storage_options=kwargs)


@functional_datapipe("shard_expand")
class ShardExpander(IterDataPipe[str], kind="whole", scope="split", draws=False):
    """Expand each range of numbers in braces, including both of its ends.

    >>> list(IterableWrapper(["train-{08..10}.tar"]).shard_expand())
    ['train-08.tar', 'train-09.tar', 'train-10.tar']

    One pattern may stand for ten million names at most.
    """

    def __init__(self, source_datapipe: Iterable[Location]) -> None:
        self.source_datapipe = locations(source_datapipe)

    def __iter__(self) -> Iterator[str]:
        run = running(self)
        for pattern in self.source_datapipe:
            try:
                yield from expand_ranges(path_text(pattern))
            except Exception as error:
                run.fail(error)


@functional_datapipe("open_files")
class FileOpener(IterDataPipe[tuple[str, StreamT]], kind="map", draws=False):
    """Pair each path or fsspec URL with a stream of the file's content.

    >>> from pathlib import Path
    >>> _ = Path("a.txt").write_text("hello")
    >>> [(path, stream.read()) for path, stream in IterableWrapper(["a.txt"]).open_files()]
    [('a.txt', 'hello')]

    A stream opens its file at the first read, and closes it at the end or when it is dropped, so
    any number can be shuffled. A remote stream seeks by fetching byte ranges. A URL is yielded
    without its credentials, and with a digest in place of its query.

    Args:
        mode: `"b"` or `"rb"` for bytes, and `"r"`, `"t"` or `"rt"` for text.
        encoding: The encoding of text. With None, it is strict UTF-8.
        length: The number of elements, for `len()`. -1 means that it is not known.
        storage_options: Settings for the fsspec file system, such as an endpoint or a key.
    """

    @overload
    def __init__(
        self: FileOpener[IO[str]],
        datapipe: Iterable[Location],
        mode: TextMode = "r",
        encoding: str | None = None,
        length: int = -1,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: FileOpener[IO[bytes]],
        datapipe: Iterable[Location],
        mode: BinaryMode,
        encoding: None = None,
        length: int = -1,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Location],
        mode: str = "r",
        encoding: str | None = None,
        length: int = -1,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in ("b", "rb", "r", "t", "rt"):
            raise ValueError(f'`mode` must be "b", "rb", "r", "t" or "rt" but got {mode!r}')
        if encoding is not None:
            if "b" in mode:
                raise ValueError(f"`encoding` is for text, but `mode` is {mode!r}")
            codecs.lookup(encoding)
        self.datapipe = locations(datapipe)
        self.mode = mode
        self.encoding = encoding
        self.length = at_least("length", length, -1)
        self.storage_options = dict(storage_options or {})
        self.kwargs_for_open: dict[str, Any] = {}

    def _element_type(self) -> Hint:
        return tuple[str, IO[bytes]] if "b" in self.mode else tuple[str, IO[str]]

    def __iter__(self) -> Iterator[tuple[str, StreamT]]:
        run = running(self)
        for location in self.datapipe:
            try:
                path = path_text(location)
                stream: Any = open_file(path, self.storage_options, self.kwargs_for_open)
                if "b" not in self.mode:
                    stream = TextStream(stream, self.encoding)
            except Exception as error:
                run.fail(error)
            else:
                yield redact_path(path), stream

    def __len__(self) -> int:
        return len(self.datapipe) if self.length == -1 else self._stated_length(self.length)


@functional_datapipe("open_files_by_fsspec")
class FSSpecFileOpener(FileOpener[StreamT]):
    """`FileOpener` under torchdata's name, with the storage options as keywords.

    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("/opened/a.txt", b"hello")
    >>> list(FSSpecFileOpener(["memory://opened/a.txt"], "rb").read_from_stream())
    [('memory://opened/a.txt', b'hello')]

    Args:
        mode: `"b"` or `"rb"` for bytes, and `"r"`, `"t"` or `"rt"` for text.
        kwargs_for_open: Keywords for the file system's `open`.
        kwargs: Settings for the fsspec file system, such as an endpoint or a key.
    """

    @overload
    def __init__(
        self: FSSpecFileOpener[IO[str]],
        source_datapipe: Iterable[Location],
        mode: TextMode = "r",
        *,
        kwargs_for_open: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: FSSpecFileOpener[IO[bytes]],
        source_datapipe: Iterable[Location],
        mode: BinaryMode,
        *,
        kwargs_for_open: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None: ...
    def __init__(
        self: FSSpecFileOpener[Any],
        source_datapipe: Iterable[Location],
        mode: Any = "r",
        *,
        kwargs_for_open: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        for_open = dict(kwargs_for_open or {})
        encoding = for_open.pop("encoding", None)
        super().__init__(source_datapipe, mode, encoding, storage_options=kwargs)
        self.kwargs_for_open = for_open


@functional_datapipe("read_from_stream")
class StreamReader(IterDataPipe[tuple[str, AnyStr]], kind="map", draws=False):
    """Read each stream of `(path, stream)` pairs, whole or in pieces of size `chunk`.

    >>> from io import BytesIO
    >>> list(IterableWrapper([("a", BytesIO(b"abc"))]).read_from_stream(chunk=2))
    [('a', b'ab'), ('a', b'c')]

    Without `chunk`, every file gives one pair, even an empty file.

    Args:
        chunk: The most bytes or characters in one piece. With None, each file is read whole.
    """

    def __init__(
        self, datapipe: Iterable[tuple[str, IO[AnyStr]]], chunk: int | None = None
    ) -> None:
        self.datapipe: IterDataPipe[tuple[str, IO[AnyStr]]] = as_pipe(datapipe)
        self.chunk = none_or_at_least("chunk", None if chunk == -1 else chunk, 1)
        self.declare(kind="flat_map" if chunk else "map")

    def __iter__(self) -> Iterator[tuple[str, AnyStr]]:
        run, chunk = running(self), self.chunk
        for pair in self.datapipe:
            try:
                path, stream = named(pair)
                if chunk is None:
                    yield path, read_all(stream)
                    continue
                with consuming(stream) as file:
                    while piece := file.read(chunk):
                        yield path, piece
            except Exception as error:
                run.fail(error, pair)

    def __len__(self) -> int:
        return super().__len__() if self.chunk else len(self.datapipe)


def locations(source: Iterable[Location]) -> IterDataPipe[Location]:
    """The source of an op that takes paths, where a lone path would be read letter by letter."""
    if isinstance(source, str | os.PathLike):
        raise TypeError(f"Expected several paths but got one: pass [{redact(str(source))!r}]")
    return as_pipe(source)
