"""CSV files as rows, as dicts of text, and as typed records."""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, tee
from operator import iconcat, itemgetter
from typing import Any, NamedTuple

from typedpipes.formats.tables import csv_header
from typedpipes.formats.tables.cells import Cells, Spelling
from typedpipes.formats.tables.csv_rows import Dialect, Row, peek, split_rows
from typedpipes.formats.tables.numbers import decimal_mark, has_decimal_commas
from typedpipes.formats.tables.records import Schema, as_dicts
from typedpipes.formats.text.blocks import Block, Blocks, Fault, File, Reading, convert_blocks
from typedpipes.formats.text.lines import Text, from_line
from typedpipes.hints.display.reprs import short_repr


@dataclass(frozen=True)
class CsvFormat:
    """How a CSV file is written."""

    skip_lines: int = 0
    encoding: str = "utf-8"
    errors: str = "strict"
    dialect: Dialect = field(default_factory=dict)
    fieldnames: Sequence[str] | None = None

    def __post_init__(self) -> None:
        csv.reader([], **self.dialect)  # Refuse a wrong argument now, not at the first row.

    @property
    def gives_only_text(self) -> bool:
        """Whether every cell is a `str`, which some kinds of `quoting` change."""
        quoting = csv.reader([], **self.dialect).dialect.quoting
        return quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE)


class _Table(NamedTuple):
    header: Row
    header_line: int
    """0 if the names were given, not read."""
    rows: Blocks[Row]
    dialect: Dialect


def read_rows(file: File, csv_format: CsvFormat, as_tuple: bool) -> Reading[object]:
    """Yield every row as it is written, whatever its length."""
    text = Text.of(file, csv_format.encoding, csv_format.errors)
    lines = text.from_bookmark(_plain_lines(text, csv_format))
    rows: Blocks[Any] = text.checked(split_rows(lines, csv_format.dialect))
    if as_tuple:
        rows = convert_blocks(rows, lambda each: list(map(tuple, each)), lambda row: [tuple(row)])
    return text.with_save_points(rows)


def _plain_lines(text: Text, csv_format: CsvFormat) -> Iterator[Block[str]]:
    head, lines = peek(text.lines(csv_format.skip_lines), csv_header.SEARCHED_LINES)
    if not text.damaged:  # Otherwise the encoding is the first thing to put right.
        csv_header.refuse_other_delimiter(head, csv_format.dialect)
    return lines


def read_dicts(file: File, csv_format: CsvFormat, rest: Mapping[str, Any]) -> Reading[object]:
    """Yield the rows as dicts of text.

    A row of the wrong length is a fault, unless `rest` has `csv.DictReader`'s `restkey` for a
    long one or its `restval` for a short one.
    """
    text = Text.of(file, csv_format.encoding, csv_format.errors)
    table = _table(text, _plain_lines(text, csv_format), csv_format.dialect, csv_format.fieldnames)
    if not isinstance(table, _Table):
        yield from table
        return
    header, width = table.header, len(table.header)
    if len(set(header)) < width:
        name = Counter(header).most_common(1)[0][0]
        indices = [index for index, cell in enumerate(header) if cell == name]
        yield Fault(table.header_line, csv_header.repeated_name(name, indices))
        return

    def at_once(rows: Sequence[Row]) -> Sequence[object] | None:
        return as_dicts(header, rows) if _all_fit(rows, table) else None

    def singly(row: Row) -> Sequence[object]:
        if len(row) > width and "restkey" in rest:
            return [as_dicts(header, [row[:width]])[0] | {rest["restkey"]: row[width:]}]
        if 0 < len(row) < width and "restval" in rest:
            row = row + [rest["restval"]] * (width - len(row))
        return as_dicts(header, _fitted(row, table, keep_empty=True))

    yield from text.with_save_points(convert_blocks(table.rows, at_once, singly))


def read_records(
    file: File, csv_format: CsvFormat, schema: Schema, spelling: Spelling
) -> Reading[object]:
    """Yield the rows as validated records, wherever the header is and however it is separated."""
    text = Text.of(file, csv_format.encoding, csv_format.errors)
    head, lines = peek(text.lines(csv_format.skip_lines), csv_header.SEARCHED_LINES)
    table = _find_table(text, head, lines, csv_format, schema)
    if not isinstance(table, _Table):
        yield from table
        return
    try:
        indices = schema.find(table.header)
    except ValueError as error:
        yield Fault(table.header_line, error)
        return
    width = len(table.header)
    below = head[max(table.header_line - csv_format.skip_lines, 0) :]
    sample = _sample(below, table.dialect, width)
    # Semicolons are how spreadsheets separate cells where the comma is the decimal mark.
    if has_decimal_commas(head) or (
        table.dialect.get("delimiter") == ";" and decimal_mark(chain(*sample)) != "."
    ):
        spelling = replace(spelling, doubts_points=True)
    columns = [
        (i, Cells(schema, name, i, spelling, map(itemgetter(i), sample)))
        for name, i in indices.items()
    ]
    values_fit = not any(cells.binds_sizes for _, cells in columns)
    make_records = schema.record_maker(list(indices), values_fit)
    # A row of bare separators is a spreadsheet's blank row, unless it is a valid record of Nones.
    keep_empty = width == 1 or all(cells.allows_none for _, cells in columns)

    def at_once(rows: Sequence[Row]) -> Sequence[Row] | None:
        if not _all_fit(rows, table):
            return None
        return rows if keep_empty or all(map(str.strip, map(itemgetter(0), rows))) else None

    def convert(rows: Sequence[Row]) -> Sequence[object]:
        texts: Row = reduce(iconcat, rows, [])
        return make_records([cells.read_all(texts[index::width]) for index, cells in columns])

    fitted = convert_blocks(table.rows, at_once, lambda row: _fitted(row, table, keep_empty))
    yield from text.with_save_points(convert_blocks(fitted, convert, lambda row: convert([row])))


def _sample(lines: list[str], dialect: Dialect, width: int) -> list[Row]:
    """The rows among the first `lines` of a table that have all of its columns."""
    blocks = split_rows(iter([Block(range(len(lines)), lines)]), dialect)
    rows = (row for block in blocks if isinstance(block, Block) for row in block.records)
    return [row for row in rows if len(row) >= width]


def _find_table(
    text: Text, head: list[str], lines: Iterator[Block[str]], csv_format: CsvFormat, schema: Schema
) -> _Table | list[Fault]:
    dialect = csv_format.dialect
    if not csv_format.gives_only_text:
        dialect = {**dialect, "quoting": csv.QUOTE_MINIMAL}  # Fields, not quotes, give the types.
    if csv_format.fieldnames is None and schema.fields:
        header = csv_header.find_header(head, schema.titles, schema.required, dialect)
        first = csv_format.skip_lines + header.lines_above + 1
        try:
            csv_header.refuse_table_above(head, header, schema.titles, csv_format.skip_lines)
        except ValueError as error:
            return [Fault(first, error)]
        lines, dialect = from_line(lines, first), header.dialect
    else:
        csv_header.refuse_other_delimiter(head, dialect)
    return _table(text, lines, dialect, csv_format.fieldnames)


def _table(
    text: Text, lines: Iterator[Block[str]], dialect: Dialect, given: Sequence[str] | None
) -> _Table | list[Fault]:
    """Return the table, or else all that the file yields: nothing, or the fault in its header."""

    def rows_of(lines: Iterator[Block[str]]) -> Blocks[Row]:
        return text.checked(split_rows(lines, dialect))

    if given is not None:
        return _Table(list(given), 0, rows_of(text.from_bookmark(lines)), dialect)
    top, lines = tee(lines) if text.saved else (lines, lines)
    for block in (blocks := rows_of(top)):
        if isinstance(block, Fault):
            return [block]
        for index, row in enumerate(block.records):
            if not _is_blank(row):
                below = Block(block.positions[index + 1 :], block.records[index + 1 :])
                rows = rows_of(text.from_bookmark(lines)) if text.saved else chain([below], blocks)
                return _Table(row, block.positions[index], rows, dialect)
    return []


def _is_blank(row: Row) -> bool:
    return not "".join(map(str, row)).strip()


def _repeats_header(rows: Sequence[Row], table: _Table) -> bool:
    # In a single column, the header's word may as well be a value.
    if not table.header_line or len(table.header) < 2:
        return False
    first, *others = table.header
    # A joined file brings its byte-order mark along, which also keeps quotes from being parsed.
    firsts = (first, f"\ufeff{first}", f'\ufeff"{first}"')
    return others[-1] in map(itemgetter(-1), rows) and any([c, *others] in rows for c in firsts)


def _all_fit(rows: Sequence[Row], table: _Table) -> bool:
    return set(map(len, rows)) == {len(table.header)} and not _repeats_header(rows, table)


def _fitted(row: Row, table: _Table, keep_empty: bool) -> list[Row]:
    """Return `row` with one cell for each column, or no row if it is blank."""
    width = len(table.header)
    if _is_blank(row) and not (keep_empty and len(row) == width):
        return []
    if _repeats_header([row], table):
        raise ValueError(
            f"This row repeats the header on line {table.header_line}, as when files are joined. "
            "Remove it, or pass on_error='skip'."
        )
    if _is_blank(row[width:]) and _is_blank(table.header[len(row) :]):  # Trailing separators.
        return [row[:width] + [""] * (width - len(row))]
    names = f"the header on line {table.header_line}" if table.header_line else "fieldnames="
    if len(row) < width:
        fix = "If it is cut short or is not data, remove it or pass on_error='skip'"
    else:
        fix = "Quote any cell that holds the separator; if the header is a title, pass skip_lines="
    raise ValueError(
        f"The row {short_repr(row)} has {len(row)} cell{'s' * (len(row) != 1)}, "
        f"but {names} has {width}. {fix}."
    )
