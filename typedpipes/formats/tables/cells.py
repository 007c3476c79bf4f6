"""The text of a table's cells to the type of their field."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from types import NoneType
from typing import Any, Literal

from typedpipes.formats.json.values import JsonReader, json_reader
from typedpipes.formats.tables.dates import read_date, read_dates, read_datetime
from typedpipes.formats.tables.numbers import Numbers, decimal_mark
from typedpipes.formats.tables.python_literals import as_json
from typedpipes.formats.tables.records import Schema
from typedpipes.hints import ValidationError, array_spec, compile_check, union_of
from typedpipes.hints.display.reprs import short_repr
from typedpipes.hints.model.forms import Form, forms_of

type Read = Callable[[str], object]
type ReadAll = Callable[[Sequence[str]], Sequence[object] | None]

_BOOLS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_TEXT = (str, Any, object)
# In a union the narrowest reading goes first. Anything not listed goes before these.
_BROAD = (int, float, Decimal, bool, date, datetime, *_TEXT)
_COMMON_NULLS = frozenset(("na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "?", "\\n"))


@dataclass(frozen=True)
class Spelling:
    """What is known about how values are written."""

    decimal: str | None = None
    date_format: str | None = None
    null_values: Collection[str] = ()
    doubts_points: bool = False
    """Whether the file may have decimal commas, so that `1.234` may well be a thousand and more."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',' but got {self.decimal!r}")
        if self.date_format is not None and "%" not in self.date_format:
            raise ValueError(
                f"`date_format` must be a format such as '%d/%m/%Y' but got {self.date_format!r}"
            )


class Cells:
    """Reads one column of one file, whose first cells are `sample`.

    It learns nothing from later cells, so a resumed run reads them as the first run did.
    """

    def __init__(
        self, schema: Schema, name: str, index: int, spelling: Spelling, sample: Iterable[str]
    ) -> None:
        self._record, self._name, self._index = schema.into, name, index
        field = schema.field(name)
        self._hint = field.hint
        if field.converts and schema.kind == "dataclass":  # Its `__init__` may parse the text.
            self._hint = union_of([field.hint, str])
        every_form = forms_of(self._hint)
        forms = [form for form in every_form if form.origin is not NoneType]
        forms.sort(key=lambda form: _BROAD.index(form.origin) if form.origin in _BROAD else -1)

        self._fits = compile_check(self._hint)
        self.allows_none = any(f.origin is NoneType or None in _literals(f) for f in every_form)
        #: Whether the values may name sizes that other fields of their record must share.
        self.binds_sizes = any(array_spec(form.hint) for form in forms)
        self._is_constrained = any(form.metadata for form in forms)
        self._nulls = frozenset(("", *spelling.null_values) if self.allows_none else ())
        has_numbers = any(form.origin in (int, float, Decimal) for form in forms)
        shown = decimal_mark(sample) if has_numbers else None
        numbers = Numbers(spelling.decimal, spelling.doubts_points, shown)
        readers = [_readers(form, numbers, spelling) for form in forms]
        self._members = [
            (read, form.origin in _TEXT) for form, (read, _) in zip(forms, readers, strict=True)
        ]
        self._at_once = readers[0][1] if len(readers) == 1 else None

    def read_all(self, texts: Sequence[str]) -> Sequence[object]:
        """Return the value of each cell, or raise `ValidationError` for the first bad one."""
        values = self._read_regular(texts)
        if values is None or (self._is_constrained and not all(map(self._fits, values))):
            return list(map(self._read, texts))
        return values

    def _read_regular(self, texts: Sequence[str]) -> Sequence[object] | None:
        if self._at_once is None:
            return None
        if not self._nulls or self._nulls.isdisjoint(texts):
            return self._at_once(texts)
        present = self._at_once([text for text in texts if text not in self._nulls])
        if present is None:
            return None
        take = iter(present).__next__
        return [None if text in self._nulls else take() for text in texts]

    def _read(self, text: str) -> object:
        if text in self._nulls:
            return None
        bare, reasons = text.strip(), []
        for read, is_text in self._members:
            if bare in self._nulls and not is_text:
                return None
            try:
                value = read(text if is_text else bare)
            except ValueError as error:
                reasons.append(str(error))
            else:
                if self._fits(value):
                    return value
                reasons.append("outside the field's constraints")
        raise self._error(text, reasons)

    def _error(self, text: str, reasons: list[str]) -> ValidationError:
        bare = text.strip()
        allow = "" if self.allows_none else "add `| None` to the field's type"
        if not bare:
            reasons = [f"an empty cell; to allow it, {allow}"]
        elif bare.casefold() in _COMMON_NULLS:
            fixes = filter(None, [allow, f"pass null_values={[bare]}"])
            reasons = [f"if it stands for a missing value, {' and '.join(fixes)}"]
        why = "; ".join(dict.fromkeys(reasons)) or "only an empty cell fits"
        found = f"{short_repr(text)} in column {self._index + 1} ({why})"
        return ValidationError.at(self._record, (self._name,), self._hint, found)


def _literals(form: Form) -> tuple[object, ...]:
    return form.args if form.origin is Literal else ()


def _readers(form: Form, numbers: Numbers, spelling: Spelling) -> tuple[Read, ReadAll | None]:
    """How to read one cell as `form`, and how to read many at once where they are regular."""
    cls = form.origin
    if cls in _TEXT:
        return str, lambda texts: texts
    if cls is int:
        return numbers.read_int, numbers.read_ints
    if cls is float:
        return numbers.read_float, numbers.read_floats
    if cls is Decimal:
        return numbers.read_decimal, None
    if cls is date or cls is datetime:
        read = partial(
            read_date if cls is date else read_datetime, date_format=spelling.date_format
        )
        return read, None if spelling.date_format else partial(read_dates, cls)
    if cls is bool:
        choices = _Choices(_BOOLS.items())
    elif cls is Literal:
        choices = _Choices(_spelled([arg for arg in form.args if arg is not None]))
    elif issubclass(cls, Enum):
        choices = _Choices(_spelled(list(cls.__members__.values())))
    else:
        return partial(_read_as_json, json_reader(form.hint)), None
    return choices.read, choices.read_all


def _spelled(values: Sequence[object]) -> list[tuple[str, object]]:
    """The texts that stand for `values`. An enum's values go before its names."""
    plain = [(str(each.value if isinstance(each, Enum) else each), each) for each in values]
    return plain + [(each.name, each) for each in values if isinstance(each, Enum)]


class _Choices:
    """Reads a fixed set of words, in any letter case where that leaves just one meaning."""

    def __init__(self, spelled: Iterable[tuple[str, object]]) -> None:
        self._exact: dict[str, object] = {}
        self._met: dict[str, object] = {}
        self._folded: dict[str, set[object]] = {}
        for text, value in spelled:
            self._exact.setdefault(text, value)
            self._folded.setdefault(text.strip().casefold(), set()).add(value)

    def read(self, text: str) -> object:
        if text in self._exact:
            return self._exact[text]
        if len(meanings := self._folded.get(text.casefold(), ())) != 1:
            raise ValueError(f"not one of {short_repr(list(self._exact))}")
        return next(iter(meanings))

    def read_all(self, texts: Sequence[str]) -> list[object] | None:
        with suppress(KeyError):
            return list(map(self._met.__getitem__, texts))
        try:
            self._met = {text: self.read(text) for text in {*self._exact, *texts}}
        except ValueError:
            return None
        return list(map(self._met.__getitem__, texts))


def _read_as_json(reader: JsonReader, text: str) -> object:
    """Read a cell such as `[1, 2]` or `['a']`, or else as a JSON string, such as a UUID."""
    try:
        if not text.startswith(("[", "{", "(")):
            return reader.from_plain(text)
        try:
            return reader.read(text)
        except json.JSONDecodeError:
            return reader.read(as_json(text))
    except ValidationError as error:
        raise ValueError(f"read as {error.found}") from None
