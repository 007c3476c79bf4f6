"""Numbers as they are written in tables."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import msgspec

from typedpipes.formats.json.exact import EXACT_FLOATS, exact_float

_SPACES = " \u00a0\u202f'\u2019"  # The Swiss group digits with an apostrophe.
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}([{grouping}{_SPACES}])\d{{3}}(?:\1\d{{3}})*)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}
_TO_ASCII = str.maketrans(
    "\u2212\uff0d\uff0b\uff0e\uff0c", "--+.,"
)  # Typeset and full-width signs.
_INTS = msgspec.json.Decoder(list[int])
_FLOATS = msgspec.json.Decoder(list[float])
_COMMA_NUMBER = r"[+-]?[\d.]++,(?:\d\d?|\d{4,})"
_DECIMAL_COMMA = re.compile(
    rf'"{_COMMA_NUMBER}"|[;\t|] *{_COMMA_NUMBER} *(?:[;\t|]|\r?$)|^ *{_COMMA_NUMBER} *[;\t|]'
)


def has_decimal_commas(lines: Sequence[str]) -> bool:
    """Tell whether `lines` have, as a whole cell, a number that can only have a decimal comma.

    >>> has_decimal_commas(["1.234;2,5"]), has_decimal_commas(["1,234;2.5", "2,5"])
    (True, False)
    """
    return any(map(_DECIMAL_COMMA.search, lines))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first of `cells` that can be read only one way.

    >>> decimal_mark(["7", "1.500", "12,5"]), decimal_mark(["1.500"])
    (',', None)
    """
    readings = (_readings(cell.strip(), ".,") for cell in cells if not cell.isdecimal())
    return next((mark for each in readings if len(each) == 1 for mark in each), None)


def _readings(text: str, marks: str) -> dict[str, str]:
    """`text` as Python writes numbers, for each of the decimal `marks` that it can have."""
    text = text.translate(_TO_ASCII)
    return {m: text.translate(_TO_PLAIN[m]) for m in marks if _SPELLINGS[m].fullmatch(text)}


class Numbers:
    """Reads the numbers of one column of one file, whose first rows have `shown` a decimal mark.

    `12,5` can be read only one way, and `1.500` in two. Only `decimal` makes the latter 1500, so
    that no two files of a pipe read one text differently.

    >>> column = Numbers(shown=",")
    >>> column.read_float("1.234,5"), column.read_float("1,234")
    (1234.5, 1.234)
    """

    def __init__(
        self, decimal: str | None = None, doubts_points: bool = False, shown: str | None = None
    ) -> None:
        self._marks = decimal or ".,"
        self._shown = decimal or shown
        self._float_mark = self._shown or (None if doubts_points else ".")

    def read_int(self, text: str) -> int:
        """Read a whole number, exactly: `12.0` is one, and `12.5` is an error."""
        number = Decimal(self._plain(text, self._shown))
        if not number.is_finite() or number != number.to_integral_value():
            raise ValueError("not a whole number")
        return int(format(number.to_integral_value(), "f"))

    def read_float(self, text: str) -> float:
        """Read a number, which may be `nan` or `inf`."""
        number = float(plain := self._plain(text, self._float_mark))
        if math.isinf(number) and not _NOT_FINITE.fullmatch(text):
            raise ValueError("too large for a float")
        return exact_float(int(plain)) if plain.lstrip("+-").isdecimal() and number else number

    def read_decimal(self, text: str) -> Decimal:
        """Read a number with all its digits."""
        return Decimal(self._plain(text, self._float_mark))

    def read_ints(self, texts: Sequence[str]) -> list[int] | None:
        """Read a run of cells in one call if they are all spelled as in JSON, or return None."""
        try:
            numbers = _INTS.decode(f"[{','.join(texts)}]")
        except msgspec.DecodeError:
            return None
        return numbers if len(numbers) == len(texts) else None

    def read_floats(self, texts: Sequence[str]) -> list[float] | None:
        """As `read_ints`, for floats."""
        array = f"[{','.join(texts)}]"
        if self._float_mark != "." and "." in array:
            return None
        try:
            numbers = _FLOATS.decode(array)
        except msgspec.DecodeError:
            return None
        are_exact = math.hypot(*numbers) < EXACT_FLOATS
        return numbers if are_exact and len(numbers) == len(texts) else None

    def _plain(self, text: str, mark: str | None) -> str:
        """Respell `text` as Python writes numbers, in a column whose decimal mark is `mark`."""
        if text.isdecimal() or _NOT_FINITE.fullmatch(text):
            return text
        readings = _readings(text, self._marks)
        if not readings:
            raise ValueError(self._why_not(text.translate(_TO_ASCII)))
        if len(set(readings.values())) == 1:
            if mark and mark not in readings:
                raise ValueError(
                    f"the first rows have no {next(iter(readings))!r} as this column's decimal "
                    "mark; pass decimal=',' or decimal='.' to say which is meant"
                )
            return next(iter(readings.values()))
        if mark and "." in readings[mark]:
            return readings[mark]
        raise ValueError(
            f"ambiguous: pass decimal='.' to read it as {readings['.']}, "
            f"or decimal=',' to read it as {readings[',']}"
        )

    def _why_not(self, text: str) -> str:
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text):
            return "not a number; if it is a negative one, write it with a leading minus sign"
        if re.fullmatch(r"\D*\d[\d.,]*\D*", text) and text.strip("+-0123456789.,"):
            return "a number with a unit or other text; remove that, or declare the field as str"
        return "not a number" + f" with decimal={self._marks!r}" * (len(self._marks) == 1)
