"""Dates as they are written in tables."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time
from operator import itemgetter

# `fromisoformat` alone would read the Unix time 1701011200000 as a day in the year 1701.
_ISO = re.compile(r"\d{4}-|\d{8}(T|$)")
_NUMERIC = re.compile(r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)")
_CLOCK = re.compile(r"[ T](\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([AP]M)?(Z|[-+][\d:]+)?$", re.I)
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def read_date(text: str, date_format: str | None = None) -> date:
    """Read a date as `read_datetime` does. It may carry a time only if that is midnight.

    >>> read_date("31.01.2024"), read_date("01/02/2024", "%d/%m/%Y")
    (datetime.date(2024, 1, 31), datetime.date(2024, 2, 1))
    """
    moment = read_datetime(text, date_format)
    if moment.time() != time.min:
        raise ValueError("it has a time of day; declare the field as a datetime")
    return moment.date()


def read_datetime(text: str, date_format: str | None = None) -> datetime:
    """Read ISO 8601, or `date_format`, or without one any spelling that has a single meaning."""
    if date_format:
        with suppress(ValueError):
            return datetime.strptime(text, date_format)
    if _ISO.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    clock = _CLOCK.search(text)
    day = _read_day(text[: clock.start()].rstrip(", ") if clock else text, date_format)
    return datetime.combine(day, _read_clock(clock) if clock else time.min)


def read_dates(cls: type[date], texts: Sequence[str]) -> list[date] | None:
    """Read a run of cells as `cls` in one call if they are all in ISO 8601, or return None."""
    try:
        is_iso = set(map(itemgetter(4), texts)) == {"-"}
        return list(map(cls.fromisoformat, texts)) if is_iso else None
    except ValueError, IndexError:
        return None


def _read_day(text: str, date_format: str | None) -> date:
    if date_format:
        try:
            return datetime.strptime(text, date_format)
        except ValueError:
            raise ValueError(f"not a date with date_format={date_format!r}") from None
    if numeric := _NUMERIC.fullmatch(text):
        first, mark, second, third = numeric.groups()
        if len(first) == 4:
            return date(int(first), int(second), int(third))
        year = "%Y" if len(third) == 4 else "%y"
        if year == "%y" or (int(first) != int(second) and max(int(first), int(second)) <= 12):
            raise ValueError(
                f"ambiguous: pass date_format='%d{mark}%m{mark}{year}' "
                f"or date_format='%m{mark}%d{mark}{year}'"
            )
        return date(int(third), *sorted((int(first), int(second))))
    words = " ".join(re.split(r"[-/.,\s]+", text))
    for spelling in _NAMED_MONTHS:
        with suppress(ValueError):
            return datetime.strptime(words, spelling)
    if text.isdecimal():
        raise ValueError("a number, such as a spreadsheet's serial date; declare the field as int")
    raise ValueError("not a date in a known spelling; pass date_format=, such as '%d/%m/%Y'")


def _read_clock(clock: re.Match[str]) -> time:
    digits, rest, half, zone = clock.groups("")
    hour = int(digits)
    if half and hour <= 12:
        hour = hour % 12 + (12 if half.upper() == "PM" else 0)
    return time.fromisoformat(f"{hour:02}{rest}{zone.upper()}")
