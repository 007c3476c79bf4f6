"""Finding a table's separator and header, and the column of each declared field."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from typedpipes.formats.tables.csv_rows import Dialect, Row, row_reader
from typedpipes.hints.display.redaction import redact

SEARCHED_LINES = 100
"""How far down a file its header may be."""

DELIMITERS = ",;\t|"
"""The separators that are tried where none is given."""

_SPACING = re.compile(r"[\s_-]+")
_SHORT = reprlib.Repr()
_SHORT.maxlist, _SHORT.maxstring = 30, 80


class Header(NamedTuple):
    """How many lines stand above the header, and how to split it and the rows below."""

    lines_above: int
    dialect: Dialect


def refuse_other_delimiter(lines: Sequence[str], dialect: Dialect) -> None:
    """Raise if no delimiter was chosen, and the first `lines` plainly don't use commas."""
    lines = list(islice(filter(str.strip, lines), 5))
    if not lines or _is_chosen(dialect):
        return
    if declared := re.fullmatch(r"sep=(.)\s*", lines[0]):
        raise ValueError(
            "The first line tells Excel the separator. "
            f"Pass delimiter={declared[1]!r} and skip_lines=1."
        )
    if len(_first_row(lines, dialect)) > 1 if '"' in lines[0] else "," in lines[0]:
        return
    # From an open quote on, a line may be only part of a row.
    rows = [lines[0], *takewhile(lambda line: line.count('"') % 2 == 0, lines[1:])]
    for delimiter in DELIMITERS[1:]:
        if all(len(_first_row([row], {**dialect, "delimiter": delimiter})) > 1 for row in rows):
            raise ValueError(
                f"The first row, {_SHORT.repr(redact(lines[0].strip()))}, is separated by "
                f"{delimiter!r}. Pass delimiter={delimiter!r}, "
                "or delimiter=',' if it is a single column."
            )


def find_header(
    lines: Sequence[str], names: Collection[str], required: Collection[str], dialect: Dialect
) -> Header:
    """Choose the line and the delimiter that show the most of `names`; of equals, the first."""
    wanted = set(map(loosely, names))
    dialects = [dialect]
    if not _is_chosen(dialect):
        dialects = [{**dialect, "delimiter": delimiter} for delimiter in DELIMITERS]
    best, most = Header(0, dialect), 0
    for index in range(len(lines)):
        for candidate in dialects:
            row = _first_row(lines[index:], candidate)
            found = len(wanted.intersection(map(loosely, row)))
            # A single name may as well be a value in the data, below a header that lacks it.
            if found > most and (found > 1 or not _has_full_row(lines[:index], candidate, row)):
                best, most = Header(index, _with_spacing(candidate, row)), found
        if most >= min(len(wanted), max(len(required), 2)):
            break
    return best


def refuse_table_above(
    lines: Sequence[str], header: Header, names: Collection[str], skipped: int
) -> None:
    """Raise if the lines above `header` may be a table, in which it is only a row of data."""
    at, dialect = header
    chosen = _first_row(lines[at:], dialect)
    above = [_first_row([line], dialect) for line in lines[:at]]
    alike = [row for row in above if len(row) == len(chosen) or _width(row) == _width(chosen)]
    # A title has one cell, though a spreadsheet pads it to the table's width.
    has_rows = any(sum(bool(cell.strip()) for cell in row) > 1 for row in alike)
    has_name = not set(map(loosely, names)).isdisjoint(map(loosely, chain.from_iterable(alike)))
    unbroken = at > 1 and all(_is_full(row, chosen) for row in above[-2:])
    if has_rows and (has_name or unbroken):
        raise ValueError(
            "This line names the most fields, but the lines above it look like a table too. "
            f"If it is the header, pass skip_lines={skipped + at}. If it is data, pass "
            "fieldnames=, and skip_lines= to pass over the real header."
        )


def find_columns(
    header: Sequence[str], names: Collection[str], required: Collection[str]
) -> dict[str, int]:
    """Return the index of each of `names` in `header`: spelled exactly, or else loosely."""
    exact, loose = defaultdict(list), defaultdict(list)
    for index, cell in enumerate(header):
        exact[cell].append(index)
        if cell not in names:
            loose[loosely(cell)].append(index)
    columns = {}
    for name in names:
        indices = exact.get(name) or loose.pop(loosely(name), [])
        if len(indices) > 1:
            raise repeated_name(name, indices)
        if indices:
            columns[name] = indices[0]
    missing = [name for name in (required if columns else names) if name not in columns]
    if missing:
        raise ValueError(
            f"The header has no column for {_SHORT.repr(missing)}; "
            f"it has {_SHORT.repr(list(map(redact, header)))}. "
            "Rename the fields or make them optional. For a CSV file with no header, pass "
            "fieldnames=; for one with an unusual separator, delimiter=."
        )
    return columns


def repeated_name(name: str, indices: Sequence[int]) -> ValueError:
    """Return the error for a header in which `name` stands for several columns."""
    return ValueError(
        f"The header repeats the name {_SHORT.repr(name)}, in columns {indices[0] + 1} and "
        f"{indices[1] + 1}. If this line is a title, pass skip_lines=; to name the columns "
        "yourself, pass fieldnames= too."
    )


def _is_chosen(dialect: Dialect) -> bool:
    return "delimiter" in dialect or "dialect" in dialect


def _first_row(lines: Sequence[str], dialect: Dialect) -> Row:
    try:
        return [str(cell) for cell in next(row_reader(lines, {**dialect, "strict": False}))]
    except Exception:
        return []  # If this line turns out to matter, reading it as a row gives the error.


def _has_full_row(lines: Sequence[str], dialect: Dialect, header: Row) -> bool:
    return any(_is_full(_first_row([line], dialect), header) for line in lines)


def _is_full(row: Row, header: Row) -> bool:
    return len(row) == len(header) and all(map(str.strip, row))


def _width(row: Row) -> int:
    """The number of cells, without those of trailing separators."""
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _with_spacing(dialect: Dialect, header: Row) -> Dialect:
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    return {"skipinitialspace": True, **dialect} if spaced else dialect


def loosely(name: str) -> str:
    """Return a column's name without its letter case, spaces, underscores and hyphens."""
    # Quotes that follow a space are still there, until `skipinitialspace` is settled.
    return _SPACING.sub("", unicodedata.normalize("NFKC", name)).strip('"').casefold()
