"""Laying out text for a terminal."""

from collections.abc import Container, Sequence
from itertools import count

lazy from rich.cells import cell_len, set_cell_size

from typedpipes.hints import printable


def columns(rows: Sequence[Sequence[str]], right: Container[int] = (), gap: int = 2) -> list[str]:
    """A line for each row, with the columns in `right` aligned to the right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, number: int) -> str:
        padding = " " * (widths[number] - cell_len(cell))
        return padding + cell if number in right else cell + padding

    return [(" " * gap).join(map(padded, row, count(), strict=False)).rstrip() for row in rows]


def clipped(text: str, width: int) -> str:
    """`text`, cut to `width` columns."""
    return text if cell_len(text) <= width else set_cell_size(text, max(width - 3, 1)) + "..."


def many(number: int, thing: str) -> str:
    """A count and its noun: `1,000 records`."""
    return f"{number:,} {thing}{'s' * (number != 1)}"


def error_text(error: BaseException, *, named: bool = True) -> str:
    """An error with its notes, safe for a terminal."""
    text = f"{type(error).__name__}: " * named + str(error)
    lines = "\n".join([text, *getattr(error, "__notes__", ())]).split("\n")
    return "\n".join(map(printable, lines))
