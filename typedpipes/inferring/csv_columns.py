"""The columns of CSV files, and the narrowest type that reads all the cells of each."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any, TypedDict

from typedpipes.formats.tables.csv_header import DELIMITERS, SEARCHED_LINES, loosely
from typedpipes.formats.tables.csv_rows import Row, peek, row_reader
from typedpipes.formats.tables.dates import read_date, read_datetime
from typedpipes.formats.tables.numbers import Numbers, decimal_mark, has_decimal_commas
from typedpipes.formats.text.lines import Text
from typedpipes.iter.tables import CSVDictParser

_WHOLE = re.compile(r"[+-]?[0-9]{1,4000}")
_CODE = re.compile(r"0\d+")  # Such as a postcode, whose zeros a number would lose.


class Columns:
    """Reads CSV files, and narrows down the type of each column."""

    def __init__(self) -> None:
        self._candidates: dict[str, list[type]] = {}

    def read(self, path: str, open_file: Callable[[], IO[bytes]]) -> Iterator[dict[str, Any]]:
        """Yield each row, with None for an empty cell. `type_of` knows what the text stands for."""
        with open_file() as stream:
            head, _ = peek(Text(stream, "utf-8", "strict").lines(0), SEARCHED_LINES)
        delimiter = max(DELIMITERS, key=lambda each: _table_size(_usual_rows(head, each)))
        first_cells = _columns(_usual_rows(head, delimiter))
        if not (names := list(first_cells)):
            return
        doubts_points = has_decimal_commas(head) or (
            delimiter == ";" and decimal_mark(chain(*first_cells.values())) != "."
        )
        # The reader that `into=` uses, so that the inferred type meets the same cells.
        make_type: Any = TypedDict
        as_text = make_type("Row", dict.fromkeys(names, str))
        readers = {
            name: _readers(Numbers(None, doubts_points, decimal_mark(cells)))
            for name, cells in first_cells.items()
        }
        rows: CSVDictParser[dict[str, str]] = CSVDictParser([(path, open_file())], into=as_text)
        for row in rows:
            cells = {name: text.strip() or None for name, text in row.items()}
            for name, text in cells.items():
                if text is not None:
                    candidates = self._candidates.get(name, readers[name])
                    self._candidates[name] = [
                        c for c in candidates if _reads(readers[name][c], text)
                    ]
            yield cells

    def type_of(self, name: str) -> type:
        """The first type that has read every cell of the column `name`."""
        return next(iter(self._candidates.get(name, ())), str)


def _readers(numbers: Numbers) -> dict[type, Callable[[str], object]]:
    return {
        int: _WHOLE.fullmatch,
        float: numbers.read_float,
        bool: lambda text: {"true": 1, "false": 0, "yes": 1, "no": 0}.get(text.lower()),
        datetime.date: read_date,
        datetime.datetime: read_datetime,
    }


def _reads(read: Callable[[str], object], text: str) -> bool:
    try:
        return not _CODE.fullmatch(text) and read(text) is not None
    except ValueError:
        return False


def _columns(rows: list[Row]) -> dict[str, list[str]]:
    """The cells below each name in the first row that is more than a title."""
    header = next(filter(_may_be_header, rows), rows[0] if rows else [])
    names = _names(header)
    are_distinct = len(set(map(loosely, names))) == len(names)
    below = rows[rows.index(header) + 1 :] if rows else []
    return {
        name.strip() if are_distinct else name: [row[at] for row in below]
        for at, name in enumerate(header)
        if name in names
    }


def _may_be_header(row: Row) -> bool:
    # pandas leaves its index column without a name.
    return 2 * len(_names(row)) > len(row) or _names(row) == row[1:]


def _usual_rows(lines: list[str], delimiter: str) -> list[Row]:
    dialect = {"delimiter": delimiter, "strict": False, "skipinitialspace": True}
    rows = [row for row in row_reader(lines, dialect) if _names(row)]
    widths = Counter(map(len, rows))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    return [row for row in rows if len(row) == usual]


def _table_size(rows: list[Row]) -> int:
    return len(rows) if rows and len(rows[0]) > 1 else 0


def _names(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]
