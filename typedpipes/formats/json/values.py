"""JSON text to values of a declared type."""

import dataclasses
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

import msgspec

from typedpipes.formats.json.conversion import Misfit, Planner, WrittenFloat, given_fields
from typedpipes.hints import Hint, compile_check, mismatch, record_kind
from typedpipes.hints.model.forms import Form
from typedpipes.hints.model.records import extra_items
from typedpipes.hints.model.syntax import memoized

_REFUSALS = (msgspec.DecodeError, UnicodeError, RecursionError)


class JsonReader:
    """Reads JSON as values of one type.

    msgspec goes first, straight to that type where it reads hints as we do. What it refuses is read
    again the slow way, which knows Python's `NaN` and `Infinity`, and explains what is wrong.
    """

    def __init__(self, hint: Hint) -> None:
        planner = Planner()
        self._hint = hint
        self._convert = planner.plan(hint)
        self._fits = compile_check(hint)
        self._is_constrained = any(form.metadata for form in planner.forms)
        self._float = WrittenFloat if any(f.origin is Decimal for f in planner.forms) else None
        self._plain = msgspec.json.Decoder(float_hook=self._float).decode
        self._typed = _typed_decoder(hint, planner.forms)

    def read(self, document: bytes | str) -> object:
        """Return the value in `document`."""
        if self._typed:
            try:
                value = self._typed(document)
            except _REFUSALS:
                pass
            else:
                if not self._is_constrained or self._fits(value):
                    return value
        try:
            try:
                value = self._plain(document)
            except _REFUSALS:
                text = document if isinstance(document, str) else document.decode()
                value = json.loads(text.removeprefix("\ufeff"), parse_float=self._float)
            return self.from_plain(value)
        except RecursionError:
            raise ValueError(
                "The JSON is nested too deeply for Python's recursion limit of "
                f"{sys.getrecursionlimit()}"
            ) from None

    def read_all(self, documents: Sequence[str]) -> list[object] | None:
        """Read many documents quickly. If this raises or returns None, `read` each of them."""
        if self._typed is None:
            return list(map(self.from_plain, map(self._plain, documents)))
        values = list(map(self._typed, documents))
        return None if self._is_constrained and not all(map(self._fits, values)) else values

    def from_plain(self, value: object) -> object:
        """Convert and check a value that is already parsed."""
        try:
            value = self._convert(value)
        except Misfit as misfit:
            raise misfit.error_for(self._hint) from None
        if not self._fits(value):
            raise mismatch(value, self._hint)
        return value


json_reader = memoized(JsonReader)
"""Return the shared `JsonReader` for a hint."""


def json_decoder(hint: Hint) -> Callable[[bytes | str], object]:
    """Return a function that reads one JSON document as a validated value of type `hint`.

    >>> json_decoder(tuple[date, float])(b'["2024-01-31", 2]')
    (datetime.date(2024, 1, 31), 2.0)

    Keys that a record does not declare are left out. A value of the wrong type raises
    `ValidationError`, and text that is not JSON raises `json.JSONDecodeError`.
    """
    return json_reader(hint).read


def _typed_decoder(hint: Hint, forms: list[Form]) -> Callable[[bytes | str], object] | None:
    """msgspec's decoder for a hint that involves these `forms`, if it reads them all as we do."""
    if not all(name.isascii() for form in forms for name in given_fields(form.bare)):
        return None  # msgspec does not find such a key, and so would drop an optional one.
    with suppress(TypeError, NameError):  # Such as a union of two kinds of object.
        if record_kind(hint) == "namedtuple" and all(map(_is_native, forms[1:])):
            return _named_tuple_decoder(forms[0])
        if all(map(_is_native, forms)):
            return msgspec.json.Decoder(hint).decode
    return None


def _named_tuple_decoder(form: Form) -> Callable[[bytes | str], object]:
    # msgspec reads a NamedTuple only from an array, so an object goes by way of a Struct.
    cls, as_tuple = form.origin, msgspec.structs.astuple
    fields = [
        (name, field.hint, cls._field_defaults.get(name, msgspec.NODEFAULT))
        for name, field in given_fields(form.bare).items()
    ]
    decode = msgspec.json.Decoder(msgspec.defstruct(cls.__name__, fields)).decode
    return lambda document: cls(*as_tuple(decode(document)))


def _is_native(form: Form) -> bool:
    """Whether msgspec gives what `Planner` does for this form, or else refuses."""
    cls = form.origin
    match record_kind(form.bare):
        case "typeddict":
            return extra_items(form.bare) is object
        case "dataclass":  # msgspec sets the attributes itself.
            takes_all = len(given_fields(form.bare)) == len(dataclasses.fields(cls))
            return takes_all and cls.__dataclass_params__.init
    simple = (Any, Literal, bool, int, float, str, date, datetime, list, tuple, dict)
    return cls in simple or issubclass(cls, Enum)
