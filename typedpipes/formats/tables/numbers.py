"""Numbers as they are written in tables."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import msgspec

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
_DECIMAL_COMMA = re.compile(r'(?:^|;)[ "]*[+-]?[\d.]+,(?:\d\d?|\d{4,})[ "]*(?:;|\r?$)')


def has_decimal_commas(lines: Sequence[str]) -> bool:
    """Tell whether `lines` have, between semicolons, a number that can only be a decimal one.

    >>> has_decimal_commas(["1.234;2,5"]), has_decimal_commas(["1,234;2.5", "2,5"])
    (True, False)
    """
    return any(_DECIMAL_COMMA.search(line) for line in lines if ";" in line)


class Numbers:
    """Reads the numbers of one column of one file.

    Unless `decimal` is given, the column's own cells settle which mark it is: `12,5` can be read
    only one way, `1,234` can't, and a column that has it both ways is an error.

    >>> column = Numbers()
    >>> column.read_float("1.234,5"), column.read_float("1,234")
    (1234.5, 1.234)
    """

    def __init__(self, decimal: str | None = None, doubts_points: bool = False) -> None:
        self._doubts_points = doubts_points
        self._marks = decimal or ".,"
        self._seen = decimal

    def read_int(self, text: str) -> int:
        """Read a whole number, exactly: `12.0` is one, and `12.5` is an error."""
        number = Decimal(self._plain(text, point_is_usual=False))
        if not number.is_finite() or number != number.to_integral_value():
            raise ValueError("not a whole number")
        return int(format(number.to_integral_value(), "f"))

    def read_float(self, text: str) -> float:
        """Read a number, which may be `nan` or `inf`."""
        number = float(self._plain(text, point_is_usual=True))
        if math.isinf(number) and not _NOT_FINITE.fullmatch(text):
            raise ValueError("too large for a float")
        return number

    def read_decimal(self, text: str) -> Decimal:
        """Read a number with all its digits."""
        return Decimal(self._plain(text, point_is_usual=True))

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
        has_point = "." in array
        if has_point and (self._seen == "," or (self._doubts_points and not self._seen)):
            return None
        try:
            numbers = _FLOATS.decode(array)
        except msgspec.DecodeError:
            return None
        if len(numbers) != len(texts):
            return None
        if has_point:
            self._seen = "."
        return numbers

    def _plain(self, text: str, point_is_usual: bool) -> str:
        """Respell `text` as Python writes numbers."""
        if text.isdecimal() or _NOT_FINITE.fullmatch(text):
            return text
        text = text.translate(_TO_ASCII)
        readings = {
            mark: text.translate(_TO_PLAIN[mark])
            for mark in self._marks
            if _SPELLINGS[mark].fullmatch(text)
        }
        if not readings:
            raise ValueError(self._why_not(text))
        if self._seen in readings:
            return readings[self._seen]
        if readings.get(".") == readings.get(","):
            return readings["."]
        if self._seen:
            raise ValueError(
                f"other cells of this column have {self._seen!r} as their decimal mark; "
                "pass decimal=',' or decimal='.' to say which is meant"
            )
        if len(readings) == 1:
            [self._seen] = readings
        elif point_is_usual and not self._doubts_points and "." in text:
            self._seen = "."
        else:
            raise ValueError(
                f"ambiguous: pass decimal='.' to read it as {readings['.']}, "
                f"or decimal=',' to read it as {readings[',']}"
            )
        return readings[self._seen]

    def _why_not(self, text: str) -> str:
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text):
            return "not a number; if it is a negative one, write it with a leading minus sign"
        if re.fullmatch(r"\D*\d[\d.,]*\D*", text) and text.strip("+-0123456789.,"):
            return "a number with a unit or other text; remove that, or declare the field as str"
        return "not a number" + f" with decimal={self._marks!r}" * (len(self._marks) == 1)
