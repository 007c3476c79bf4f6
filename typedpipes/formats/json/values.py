"""JSON text to values of a declared type."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec

from typedpipes.formats.json.conversion import ConversionError, Planner, WrittenFloat
from typedpipes.formats.json.exact import EXACT_FLOATS
from typedpipes.formats.json.fields import given_fields
from typedpipes.hints import (
    Hint,
    compile_check,
    fields_of,
    mismatch,
    record_builder,
    record_kind,
    subscript,
    union_of,
)
from typedpipes.hints.model.forms import Form, forms_of
from typedpipes.hints.model.records import extra_items
from typedpipes.hints.model.syntax import memoized

type _Decode = Callable[[bytes | str], object]

_REFUSALS = (msgspec.DecodeError, ValueError, RecursionError)
# msgspec would round a long whole number without a word, so the slow way must see those.
_SMALL_FLOAT = Annotated[float, msgspec.Meta(gt=-EXACT_FLOATS, lt=EXACT_FLOATS)]
_SCALARS = (Any, Literal, NoneType, bool, int, str, date, datetime)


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
        is_class = record_kind(hint) not in (None, "typeddict", "namedtuple")
        self._must_check = is_class or any(form.metadata for form in planner.forms)
        self._float = WrittenFloat if any(f.origin is Decimal for f in planner.forms) else None
        self._plain = msgspec.json.Decoder(float_hook=self._float).decode
        self._typed = _typed_decoder(hint)

    def read(self, document: bytes | str) -> object:
        """Return the value in `document`."""
        if self._typed:
            try:
                value = self._typed(document)
            except _REFUSALS:
                pass
            else:
                if not self._must_check or self._fits(value):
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
        return None if self._must_check and not all(map(self._fits, values)) else values

    def from_plain(self, value: object) -> object:
        """Convert and check a value that is already parsed."""
        try:
            value = self._convert(value)
        except ConversionError as error:
            raise error.for_whole(self._hint) from None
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


def _typed_decoder(hint: Hint) -> _Decode | None:
    """A decoder straight to `hint`, if there is one that gives what `Planner` does or refuses."""
    kind, forms = record_kind(hint), forms_of(hint)
    with suppress(TypeError, NameError):  # Such as a union of two kinds of object.
        if kind == "pydantic":
            return lambda document: forms[0].origin.__pydantic_validator__.validate_json(document)
        if kind == "struct":
            return msgspec.json.Decoder(forms[0].bare).decode
        if kind in (None, "typeddict", "frozendict"):
            return msgspec.json.Decoder(_native(hint, ())).decode
        # msgspec would skip a class's constructor, so its fields go by way of a dict.
        decode, build = msgspec.json.Decoder(_as_dict(forms[0], ())).decode, record_builder(hint)
        return lambda document: build(decode(document))
    return None


def _native(hint: Hint, within: tuple[Hint, ...]) -> Any:
    """Respell `hint` for msgspec, or raise `TypeError`."""
    if hint in within:
        raise TypeError("recursive")
    return union_of([_native_member(form, (*within, hint)) for form in forms_of(hint)])


def _native_member(form: Form, within: tuple[Hint, ...]) -> Any:
    cls = form.origin
    if cls is float:
        return _SMALL_FLOAT
    if cls in _SCALARS or issubclass(cls, Enum):
        return form.bare
    if record_kind(form.bare) == "typeddict":
        return _as_dict(form, within)
    if cls in (list, tuple, dict):
        args = [arg if arg is ... else _native(arg, within) for arg in form.args]
        return subscript(cls, args) if args else form.bare
    raise TypeError("not plain data")


def _as_dict(form: Form, within: tuple[Hint, ...]) -> Any:
    if extra_items(form.bare) is not object:
        raise TypeError("its other keys matter")
    hints, stored = {}, fields_of(form.bare) or {}
    for name, field in given_fields(form.bare).items():
        # msgspec does not find a key that is not ASCII, and so would drop an optional one.
        if field.alias or field != stored.get(name) or not name.isascii():
            raise TypeError("not a plain field")
        hint = _native(field.hint, within)
        hints[name] = hint if field.required else subscript(NotRequired, [hint])
    make: Any = TypedDict
    return make(form.origin.__name__, hints)
