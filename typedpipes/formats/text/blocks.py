"""What the readers of text and tables yield: blocks of good records, and faults between them.

Working a block at a time keeps the loop over records inside C. A fault is yielded, not raised, so
that the reader outlives it and the caller can choose to skip that one record.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple


class File(NamedTuple):
    """A file to read, and what the run asks of its reader."""

    path: str
    stream: IO[Any]
    saves: bool = False
    """Whether to yield save points."""
    resumed: Any = None
    """The state of the save point to start from."""


class Block[T](NamedTuple):
    """Consecutive records, and the line or row where each one starts, counted from 1."""

    positions: Sequence[int]
    records: Sequence[T]


class Fault(NamedTuple):
    """Why the record that starts at this line or row could not be read; 0 is the file."""

    position: int
    error: Exception


class SavePoint(NamedTuple):
    """Given this `state`, the reader would start with the block that follows."""

    state: object


type Blocks[T] = Iterator[Block[T] | Fault]
type Reading[T] = Iterator[Block[T] | Fault | SavePoint]


def convert_each[T, U](block: Block[T], convert: Callable[[T], Iterable[U]]) -> Blocks[U]:
    """Replace each record with the one, or none, that `convert` gives, or with its error."""
    positions: list[int] = []
    records: list[U] = []
    for position, record in zip(*block, strict=True):
        try:
            for converted in convert(record):
                positions.append(position)
                records.append(converted)
        except Exception as error:
            if records:
                yield Block(positions, records)
                positions, records = [], []
            yield Fault(position, error)
    if records:
        yield Block(positions, records)


def convert_blocks[T, U](
    blocks: Blocks[T],
    at_once: Callable[[Sequence[T]], Sequence[U] | None],
    singly: Callable[[T], Iterable[U]],
) -> Blocks[U]:
    """Convert each block `at_once`; where that raises or gives None, take its records `singly`."""
    for block in blocks:
        if isinstance(block, Fault):
            yield block
            continue
        try:
            records = at_once(block.records)
        except Exception:
            records = None  # `singly` meets the same error, and knows whose it is.
        if records is None:
            yield from convert_each(block, singly)
        else:
            yield Block(block.positions, records)
