"""The names that some ops had in PyTorch's first DataPipes.

| Earlier name                        | Today's op                      |
|-------------------------------------|---------------------------------|
| `IterableAsDataPipe`                | `IterableWrapper`               |
| `FileLoader`                        | `FileOpener`, binary by default |
| `TarArchiveReader`, `read_from_tar` | `TarArchiveLoader`              |
| `ZipArchiveReader`, `read_from_zip` | `ZipArchiveLoader`              |
"""

from collections.abc import Iterable
from typing import IO, Any, overload

from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.iter.archives import TarArchiveLoader, ZipArchiveLoader
from typedpipes.iter.files import BinaryMode, FileOpener, Location, StreamT, TextMode

__all__ = ["FileLoader", "IterableAsDataPipe", "TarArchiveReader", "ZipArchiveReader"]

IterableAsDataPipe = IterableWrapper
TarArchiveReader = TarArchiveLoader
ZipArchiveReader = ZipArchiveLoader

functional_datapipe("read_from_tar")(TarArchiveReader)
functional_datapipe("read_from_zip")(ZipArchiveReader)


class FileLoader(FileOpener[StreamT]):
    """`FileOpener` under its earlier name, which opens files as binary by default.

    >>> from pathlib import Path
    >>> _ = Path("a.txt").write_text("hello")
    >>> list(FileLoader(["a.txt"]).read_from_stream())
    [('a.txt', b'hello')]

    Args:
        datapipe: The paths or URLs.
        mode: `"b"` or `"rb"` for bytes, and `"r"`, `"t"` or `"rt"` for text.
        length: The number of elements, for `len()`. -1 means that it is not known.
    """

    @overload
    def __init__(
        self: FileLoader[IO[bytes]],
        datapipe: Iterable[Location],
        mode: BinaryMode = "b",
        length: int = -1,
    ) -> None: ...
    @overload
    def __init__(
        self: FileLoader[IO[str]], datapipe: Iterable[Location], mode: TextMode, length: int = -1
    ) -> None: ...
    def __init__(
        self: FileLoader[Any], datapipe: Iterable[Location], mode: Any = "b", length: int = -1
    ) -> None:
        super().__init__(datapipe, mode, length=length)
