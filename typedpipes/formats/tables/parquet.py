"""Parquet files as rows or batches of a declared type."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.faults import ChangedFileError
from typedpipes.formats.io.spooling import spool
from typedpipes.formats.io.streams import is_seekable
from typedpipes.formats.json.conversion import ConversionError, convert_at
from typedpipes.formats.json.values import json_reader
from typedpipes.formats.tables.arrow_columns import BatchColumn, RowColumn
from typedpipes.formats.tables.csv_header import find_columns
from typedpipes.formats.tables.parquet_file import ParquetFile, Span, partition_values
from typedpipes.formats.tables.records import Schema, as_dicts
from typedpipes.formats.text.blocks import (
    Block,
    Blocks,
    Fault,
    File,
    Reading,
    SavePoint,
    convert_each,
)
from typedpipes.formats.text.lines import is_text
from typedpipes.hints import Hint, ValidationError, issubinstance
from typedpipes.hints.display.redaction import redact

type Permute = Callable[[int, Sequence[int]], NDArray[np.intp]]
"""Draws an order for so many things. The same key gives the same order."""
type _Convert = Callable[[pa.RecordBatch, NDArray[np.int64]], Sequence[object]]

# Checkpoints rely on the blocks that these sizes cut, so they must stay as they are.
_BLOCK_ROWS = 1024
_BLOCK_BYTES = 1 << 20
_SHUFFLED_BYTES = 64 << 20


class Part(NamedTuple):
    """What one pass reads of each file, and its draws."""

    share: tuple[int, int]
    """Which of how many runs of rows."""
    permute: Permute | None
    seed: int
    """The seed of the random crops."""


@dataclass(frozen=True)
class ParquetReader:
    """Reads records of `schema`, or without one dicts of `columns` or of all.

    It converts a block of about a megabyte at a time, a column in one call. To shuffle, it takes
    the row groups in a drawn order, and permutes each `buffer_size` rows of them.
    """

    schema: Schema | None
    columns: Sequence[str] | None = None
    batch_size: int | None = None
    buffer_size: int | None = None

    def __post_init__(self) -> None:
        for name in self.schema.fields if self.schema else ():
            self._column(name)  # Refuse now, not at the first file, a field that holds no batch.

    @property
    def crops_at_random(self) -> bool:
        """Whether a field asks for a random crop."""
        return any(self._column(name).draws for name in (self.schema.fields if self.schema else ()))

    def read(self, file: File, part: Part) -> Reading[object]:
        """Yield the records in `part` of `file`."""
        if is_text(file.stream):
            raise TypeError(
                "Parquet is a binary format, but the file is open as text; open it with 'b'"
            )
        with ExitStack() as stack:
            stream = file.stream
            if not is_seekable(stream):  # The index is at the end of the file.
                stream = stack.enter_context(spool(chunks_of(stream), "a Parquet file"))
            yield from self._read(ParquetFile(stream), file, part)

    def _read(self, table: ParquetFile, file: File, part: Part) -> Reading[object]:
        share, permute, seed = part
        checksum = table.checksum() if file.saves or file.resumed or seed else 0
        done, saved_checksum = file.resumed or (0, checksum)
        if saved_checksum != checksum:
            raise ChangedFileError.of(redact(file.path))
        folders = partition_values(file.path)
        names, convert = self._converter(table.schema.names, folders, seed ^ checksum << 31)
        unit, row_size = self.batch_size or 1, table.row_size(names)
        fitting = _BLOCK_BYTES // row_size
        block = window = _round_up(fitting if self.batch_size else min(fitting, _BLOCK_ROWS), unit)
        spans = table.spans(_share_of(table.num_rows, unit, *share))
        if permute:
            window = _round_up(self.buffer_size or _SHUFFLED_BYTES // row_size, unit)
            spans = [spans[index] for index in permute(len(spans), [checksum])]
        start = done - done % window
        later = _after(spans, start)
        for rows, numbers in _windows(table.read(later, names, block), later, window):
            if permute:
                order = permute(len(numbers), [checksum, start])
                rows, numbers = rows.take(order) if names else rows, numbers[order]
            for first in range(max(done - start, 0), len(numbers), block):
                if file.saves:
                    yield SavePoint((start + first, checksum))
                positions = numbers[first : first + block]
                yield from self._converted(rows.slice(first, len(positions)), positions, convert)
            start += len(numbers)

    def _column(self, name: str) -> RowColumn | BatchColumn:
        hint = self.schema.field(name).hint if self.schema else Any
        return BatchColumn(name, hint, self.batch_size) if self.batch_size else RowColumn(hint)

    def _converter(
        self, stored: list[str], folders: dict[str, str | None], seed: int
    ) -> tuple[list[str], _Convert]:
        """Return the columns to read, and the function from their rows to records."""
        header, schema = [*stored, *(key for key in folders if key not in stored)], self.schema
        if schema:
            indices = schema.find(header, optional=folders)
        else:
            wanted = dict.fromkeys(self.columns or header)
            indices = find_columns(header, wanted, wanted)
        titles = {name: header[index] for name, index in indices.items()}
        columns = {name: self._column(name) for name in titles}
        constants = {
            title: pa.scalar(_folder_value(folders[title], columns[name].item_hint))
            for name, title in titles.items()
            if title not in stored
        }
        fields = {name: schema.field(name) for name in titles} if schema else {}
        # A table can only say by a null that a row lacks a key.
        absent = {n for n, f in fields.items() if not (f.required or issubinstance(None, f.hint))}
        record_maker = cache(partial(schema.record_maker, list(titles))) if schema else None

        def convert(rows: pa.RecordBatch, positions: NDArray[np.int64]) -> Sequence[object]:
            seeds = positions + (seed >> 1)  # The images of a row share one, to stay aligned.
            arrays = {
                name: pa.repeat(constants[title], len(rows)) if title in constants else rows[title]
                for name, title in titles.items()
            }
            try:
                values = [
                    convert_at(name, partial(columns[name].values, seeds=seeds), array)
                    for name, array in arrays.items()
                ]
            except ConversionError as error:
                raise error.for_whole(schema.into if schema else dict) from None
            if record_maker is None:
                return as_dicts(list(titles), zip(*values, strict=True))
            are_proven = all(columns[name].is_proven(array) for name, array in arrays.items())
            with_gaps = frozenset(name for name in absent if arrays[name].null_count)
            return record_maker(are_proven, with_gaps)(values)

        return [title for title in titles.values() if title in stored], convert

    def _converted(
        self, rows: pa.RecordBatch, positions: NDArray[np.int64], convert: _Convert
    ) -> Blocks[object]:
        """Convert `rows` at once; failing that, a batch at a time, and then row by row."""
        unit = self.batch_size or 1
        try:
            records = convert(rows, positions)
        except Exception as error:
            failure = error
        else:
            yield Block(positions[::unit].tolist(), records)
            return
        if len(rows) > unit:
            for first in range(0, len(rows), unit):
                part = slice(first, first + unit)
                yield from self._converted(rows[part], positions[part], convert)
            return
        singly = Block(positions.tolist(), [slice(i, i + 1) for i in range(len(rows))])
        outcomes = convert_each(singly, lambda row: convert(rows[row], positions[row]))
        faults = [each for each in outcomes if isinstance(each, Fault)] if len(rows) > 1 else []
        if len(faults) in (0, len(rows)):  # No row is more to blame than another.
            yield Fault(singly.positions[0], failure)
            return
        yield from faults
        good = np.isin(positions, [fault.position for fault in faults], invert=True)
        yield from self._converted(rows.filter(good), positions[good], convert)


def _round_up(rows: int, unit: int) -> int:
    return max(-(-rows // unit), 1) * unit


def _share_of(rows: int, unit: int, number: int, total: int) -> range:
    """One of `total` runs of rows that are as even as whole batches allow.

    Only the row groups at the two ends of a run are also read by another.
    """
    batches = -(-rows // unit)
    return range(batches * number // total * unit, batches * (number + 1) // total * unit)


def _after(spans: list[Span], count: int) -> list[Span]:
    """Leave out the first `count` rows of `spans`."""
    later = []
    for group, rows in spans:
        if count < len(rows):
            later.append(Span(group, rows[max(count, 0) :]))
        count -= len(rows)
    return later


def _windows(
    batches: Iterator[pa.RecordBatch], spans: list[Span], size: int
) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
    """Cut the rows of `spans` into runs of `size`, each with the numbers of its rows."""
    held: list[pa.RecordBatch] = []
    count = 0
    for numbers in _row_numbers(spans, size):
        while count < len(numbers):
            held.append(next(batches))
            count += len(held[-1])
        rows = held[0] if len(held) == 1 else pa.concat_batches(held)
        count -= len(numbers)
        held = [rows.slice(len(numbers))] if count else []
        yield rows.slice(0, len(numbers)), numbers


def _row_numbers(spans: list[Span], size: int) -> Iterator[NDArray[np.int64]]:
    parts: list[NDArray[np.int64]] = []
    room = size
    for _, rows in spans:
        while rows:
            taken, rows = rows[:room], rows[room:]
            parts.append(np.arange(taken.start + 1, taken.stop + 1))
            if not (room := room - len(taken)):
                yield np.concatenate(parts)
                parts, room = [], size
    if parts:
        yield np.concatenate(parts)


def _folder_value(text: str | None, hint: Hint) -> object:
    """Read a folder's value as text if its field takes that, and otherwise as a number or bool."""
    if text is None:
        return None
    if hint is Any:  # The zeros of a code such as 007 are part of it.
        return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
    with suppress(ValidationError):
        json_reader(hint).from_plain(text)
        return text
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)
