"""Lines to rows of cells."""

import csv
import functools
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from typedpipes.formats.text.blocks import Block, Blocks, Fault

if TYPE_CHECKING:
    from _csv import Reader

MAX_CELL = 1 << 26
"""The most characters in a cell: 64 Mi."""

type Row = list[str]
type Dialect = Mapping[str, Any]
"""Keyword arguments for `csv.reader`."""


def row_reader(lines: Iterable[str], dialect: Dialect) -> Reader:
    """Return a `csv.reader` that takes cells up to `MAX_CELL`, and is strict by default."""
    resolved = csv.reader([], **{"strict": True, **dialect}).dialect
    reader: Reader = _own_csv().reader(lines, resolved)
    return reader


@functools.cache
def _own_csv() -> Any:
    # `csv.field_size_limit` would change the limit for the whole process. A second instance of the
    # extension module has a limit of its own.
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL)
    return module


def split_rows(blocks: Iterator[Block[str]], dialect: Dialect) -> Blocks[Row]:
    """Yield the rows in these lines. An empty line is an empty row."""
    one_line_rows = True
    for block in blocks:
        if one_line_rows:
            try:
                rows = list(row_reader(block.records, {**dialect, "strict": True}))
            except _own_csv().Error, ValueError:
                rows = []
            # Where one block has a row of several lines others will, so don't parse them twice.
            one_line_rows = len(rows) == len(block.records)
            if one_line_rows:
                yield Block(block.positions, rows)
                continue
        yield from _split_row_by_row(block, blocks, dialect)


def _split_row_by_row(
    block: Block[str], later: Iterator[Block[str]], dialect: Dialect
) -> Blocks[Row]:
    """Yield rows until one ends where a block does, taking `later` blocks as needed."""
    first, lines = block.positions[0], list(block.records)
    start = reread_to = 0  # Indices into `lines`.
    joins_rows = _stray_quote_test(dialect)

    def feed() -> Iterator[str]:
        index = start
        while index < len(lines) or _extend(lines, later):
            yield lines[index]
            index += 1

    while start < len(lines):
        reader, offset, stop = row_reader(feed(), dialect), start, len(lines)
        positions, rows = [], []
        fault = None
        try:
            for row in reader:
                end = offset + reader.line_num
                if end > start + 1 and joins_rows(lines[start:end], row):
                    raise _StrayQuotes
                positions.append(first + start)
                rows.append(row)
                start = end
                if start >= stop:
                    break
        except (_own_csv().Error, ValueError, _StrayQuotes) as error:
            if isinstance(error, ValueError) and "convert string to float" not in str(error):
                raise  # It is the stream's, not that of a cell under `QUOTE_NONNUMERIC`.
            end = offset + reader.line_num
            fault = Fault(first + start, _bad_row(error, first + start, first + end - 1))
            # An unclosed quote swallows good lines, so read those again: once, to stay linear.
            start, reread_to = max(start + 1, min(reread_to, end)), max(reread_to, end)
        if rows:
            yield Block(positions, rows)
        if fault:
            yield fault
        if 2 * start > len(lines):
            del lines[:start]
            first, start, reread_to = first + start, 0, reread_to - start


class _StrayQuotes(Exception):
    """Quotes that are plain text have made one row of several."""


def _stray_quote_test(dialect: Dialect) -> Callable[[list[str], Row], bool]:
    """Return a test for whether each of the lines of one row would be a whole row by itself."""
    resolved = csv.reader([], **dialect).dialect
    delimiter, quote = resolved.delimiter, resolved.quotechar or '"'

    def joins_rows(lines: list[str], row: Row) -> bool:
        separators = lines[0].count(delimiter)
        if "quoting" in dialect or not separators:
            return False
        if any(line.count(delimiter) != separators for line in lines if line.strip()):
            return False
        if delimiter == "\t":  # Within text, tabs indent.
            return not all(line.startswith("\t") for line in lines[1:] if line.strip())
        # Within text a space follows a comma, and a writer that doubles quotes means them.
        text = "".join(lines)
        is_prose = f"{delimiter} " in text or text.count(quote) > 2
        return len(row) == separators + 1 and not is_prose

    return joins_rows


def _extend(lines: list[str], blocks: Iterator[Block[str]]) -> bool:
    block = next(blocks, None)
    if block is not None:
        lines += block.records
    return block is not None


def _bad_row(error: Exception, first: int, last: int) -> ValueError:
    where = f"on line {first}" if first == last else f"on lines {first} to {last}"
    if isinstance(error, _StrayQuotes):
        return ValueError(
            f"A quote that opens on line {first} closes on line {last}, yet each of those lines "
            "looks like a row. If quotes are plain text in this file, pass "
            "quoting=csv.QUOTE_NONE. If the lines are one row, pass quoting=csv.QUOTE_MINIMAL."
        )
    if "field limit" in str(error):
        cause = f"has a cell of over {MAX_CELL:,} characters, or a quote that is never closed"
    elif "end of data" in str(error):
        cause = "has a quote that is never closed"
    else:
        cause = f"is malformed ({error}), as when a quote is not closed"
    return ValueError(
        f"The row {where} {cause}. Repair it, or if quotes are plain text in this file, "
        "pass quoting=csv.QUOTE_NONE."
    )


def peek(blocks: Iterator[Block[str]], count: int) -> tuple[list[str], Iterator[Block[str]]]:
    """Return the first `count` lines, and blocks that still hold them."""
    taken: list[Block[str]] = []
    lines: list[str] = []
    while len(lines) < count and (block := next(blocks, None)):
        taken.append(block)
        lines += block.records
    return lines[:count], chain(taken, blocks)
