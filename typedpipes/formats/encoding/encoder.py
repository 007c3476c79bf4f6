"""What a writer needs of a file format, and the simplest one, JSON Lines."""

from collections.abc import Iterable
from typing import IO, Protocol

from typedpipes.formats.encoding.values import to_json


class Encoder[Encoded](Protocol):
    """Encodes the elements for one call of a writer, and puts them in files."""

    def encode(self, element: object) -> tuple[int, Encoded]:
        """Return the bytes that `element` will take, and its encoding. This may run in a worker."""

    def write(self, file: IO[bytes], records: Iterable[Encoded]) -> None:
        """Write a whole file."""


class JsonLinesEncoder:
    """A line of JSON for each element."""

    def encode(self, element: object) -> tuple[int, bytes]:
        line = to_json(element) + b"\n"
        return len(line), line

    def write(self, file: IO[bytes], records: Iterable[bytes]) -> None:
        for line in records:
            file.write(line)
