"""Plain values, as JSON and Parquet give them, to the types that those formats can't spell.

An object becomes a dataclass, a list becomes a tensor, and ISO text becomes a date. What has a
spelling of its own is never coerced: `"1"` and `1.0` are left as they are for an `int`, and the
check that follows every conversion refuses them.
"""

import base64
import json
import re
from collections import abc
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Any, Literal, Never
from uuid import UUID

import msgspec
import numpy as np

from typedpipes.formats.json.exact import exact_array, exact_float
from typedpipes.formats.json.fields import given_fields
from typedpipes.hints import (
    Field,
    Hint,
    ValidationError,
    array_spec,
    compile_check,
    describe,
    fields_of,
    record_builder,
    record_kind,
    type_arguments,
)
from typedpipes.hints.model.forms import Form, forms_of
from typedpipes.hints.model.generics import layout_of
from typedpipes.hints.model.records import extra_items
from typedpipes.hints.model.syntax import Keyed

type Convert = Callable[[Any], Any]

_ISO_8601 = (date, datetime, time, timedelta)
_ISO_START = re.compile(r"\d{4}-\d\d-|\d\d:")  # `fromisoformat` also takes bare digits.


class ConversionError(Exception):
    """A value can't be converted. Each container on the way out adds its step to `path`."""

    def __init__(self, expected: Hint, found: str, *path: object) -> None:
        self.expected, self.found, self.path = expected, found, path

    def for_whole(self, hint: Hint) -> ValidationError:
        """The error to show for the whole value, which is of type `hint`."""
        return ValidationError.at(hint, self.path, self.expected, self.found)


class WrittenFloat(float):
    """A JSON number that remembers its digits, for a field that is declared as `Decimal`."""

    def __init__(self, text: str) -> None:
        self.text = text


def unchanged(value: Any) -> Any:
    """The conversion for a hint that plain values already fit."""
    return value


class Planner:
    """Builds conversions, and notes in `forms` every form that they involve."""

    def __init__(self) -> None:
        self.forms: list[Form] = []
        self._plans: dict[Keyed, Convert] = {}

    def plan(self, hint: Hint) -> Convert:
        """Return the conversion to `hint`."""
        key = Keyed(hint)
        if key not in self._plans:
            self._plans[key] = lambda value: self._plans[key](value)  # For a recursive hint.
            self._plans[key] = self._union(hint)
        return self._plans[key]

    def _union(self, hint: Hint) -> Convert:
        forms = [form for form in forms_of(hint) if form.origin is not NoneType]
        self.forms += forms
        members = [self.member(form) for form in forms]
        if all(member is unchanged for member in members):
            return unchanged
        if len(members) == 1:
            return members[0]  # Every conversion lets None through.
        fits = compile_check(hint)
        ranked = list(zip(map(_affinity, forms), members, strict=True))

        def convert(value: Any) -> Any:
            if not isinstance(value, dict | list) and fits(value):
                return value
            scored = [(score, member) for rank, member in ranked if (score := rank(value))]
            for _, member in sorted(scored, key=lambda pair: -pair[0]):
                with suppress(ConversionError):
                    if fits(converted := member(value)):
                        return converted
            return value

        return convert

    def member(self, form: Form) -> Convert:
        """Return the conversion to one member of a union."""
        cls = form.origin
        if cls is Literal:
            enums = {arg.value: arg for arg in form.args if isinstance(arg, Enum)}
            return _parsing(form, (str, int), lambda v: enums.get(v, v)) if enums else unchanged
        if record_kind(form.bare) not in (None, "frozendict"):
            return self._record(form)
        if spec := array_spec(form.hint):
            return _parsing(form, (list, int, float, np.ndarray), lambda v: exact_array(v, spec))
        if cls is float:
            return _parsing(form, (int, WrittenFloat), exact_float)
        if cls is bytes:
            return _parsing(form, (str,), lambda text: base64.b64decode(text, validate=True))
        if cls is Decimal:
            return _parsing(form, (str, int, float), _decimal)
        if cls in _ISO_8601:
            return _parsing(form, (str,), lambda text: _from_iso(text, cls))
        if issubclass(cls, Enum | UUID | PurePath):
            return _parsing(form, (str, int, float) if issubclass(cls, Enum) else (str,), cls)
        if issubclass(cls, abc.Mapping):
            return self._mapping(form)
        if issubclass(cls, abc.Iterable) and not issubclass(cls, str | bytes | bytearray):
            return self._tuple(form) if issubclass(cls, tuple) else self._collection(form)
        return unchanged

    def _record(self, form: Form) -> Convert:
        kind, build = record_kind(form.bare), record_builder(form.bare)
        fields = given_fields(form.bare)
        plans = {name: self._field(form, name, field) for name, field in fields.items()}
        config = getattr(form.origin, "__struct_config__", None)
        if config and (config.tag is not None or config.array_like):  # A layout of msgspec's own.
            return _parsing(form, (dict, list), lambda value: msgspec.convert(value, form.bare))
        changing = {name: plan for name, plan in plans.items() if plan is not unchanged}
        names = {name: name for name in fields} | {f.alias: n for n, f in fields.items() if f.alias}
        # pydantic's own validators may make a field out of any other keys.
        required = {name for name, field in fields.items() if field.required and kind != "pydantic"}
        extra = Any if kind == "pydantic" else extra_items(form.bare)
        convert_extra = None if extra is object else self.plan(extra)

        def convert(value: Any) -> Any:
            if kind == "namedtuple" and type(value) is list and len(value) <= len(fields):
                value = dict(zip(fields, value, strict=False))  # As `json.dumps` writes one.
            if type(value) is not dict:
                return value
            given = {names[key]: item for key, item in value.items() if key in names}
            if len(given) < len(plans) and not required <= given.keys():
                name = next(name for name in fields if name in required and name not in given)
                found = f"no such key, only {describe(list(value)).removeprefix('list ')}"
                raise ConversionError(fields[name].hint, found, fields[name].alias or name)
            for name, plan in changing.items():
                if name in given:
                    given[name] = convert_at(name, plan, given[name])
            for key in (key for key in value if key not in names) if convert_extra else ():
                if extra is Never:
                    raise ConversionError(Never, describe(value[key]), key)
                given[key] = convert_at(key, convert_extra or unchanged, value[key])
            return given if kind == "typeddict" else build(given)

        return convert

    def _field(self, record: Form, name: str, field: Field) -> Convert:
        plan = self.plan(field.hint)
        stored = (fields_of(record.bare) or {}).get(name)

        def leniently(value: Any) -> Any:
            with suppress(ConversionError):
                return plan(value)
            return value  # The class may know what to make of it.

        if field.converts:
            return plan if plan is unchanged else leniently
        if stored and stored.hint == field.hint:
            return plan  # The record is checked once it is built.
        fits = compile_check(field.hint)

        def checked(value: Any) -> Any:
            if not fits(value := plan(value)):
                raise ConversionError(field.hint, describe(value))
            return value

        return checked

    def _mapping(self, form: Form) -> Convert:
        key_hint, item_hint = type_arguments(form.bare, abc.Mapping) or (Any, Any)
        key_plan, item_plan = self.plan(key_hint), self.plan(item_hint)
        key_fits = compile_check(key_hint)
        make = dict if issubclass(dict, form.origin) else form.origin
        if make is dict and item_plan is unchanged and key_hint in (str, Any):
            return unchanged

        def convert_key(text: Any) -> Any:
            with suppress(ConversionError):
                if key_fits(key := key_plan(text)):
                    return key
            with suppress(ValueError, TypeError):  # JSON's keys are text, also for numbers.
                if key_fits(key := key_plan(json.loads(text))):
                    return key
            return text

        def convert(value: Any) -> Any:
            if type(value) is not dict:
                return value
            items = {convert_key(k): convert_at(k, item_plan, v) for k, v in value.items()}
            if issubclass(make, frozendict):
                return make(items)
            mapping: Any = make()  # The first argument of a `defaultdict` is not its items.
            mapping.update(items)
            return mapping

        return convert

    def _tuple(self, form: Form) -> Convert:
        layout = layout_of(form.bare)
        head, rest, tail = ([self.plan(hint) for hint in part] for part in layout)

        def convert(value: Any) -> Any:
            if type(value) is not list:
                return value
            plans = head + rest * (len(value) - layout.least) + tail
            return tuple(_each(plans, value) if len(plans) == len(value) else value)

        return convert

    def _collection(self, form: Form) -> Convert:
        plan = self.plan((type_arguments(form.bare, abc.Iterable) or (Any,))[0])
        make = next((c for c in (list, set) if issubclass(c, form.origin)), form.origin)
        if make is list and plan is unchanged:
            return unchanged

        def convert(items: list[Any]) -> Any:
            if plan is not unchanged:
                items = _each([plan] * len(items), items)
            try:
                return make(items)
            except TypeError as error:
                raise ConversionError(form.hint, f"{describe(items)} ({error})") from None

        return lambda value: convert(value) if type(value) is list else value


def convert_at(step: object, convert: Convert, value: Any) -> Any:
    """Convert the item of a container that `step` leads to."""
    try:
        return convert(value)
    except ConversionError as error:
        error.path = (step, *error.path)
        raise


def _each(plans: Iterable[Convert], items: list[Any]) -> list[Any]:
    return list(map(convert_at, range(len(items)), plans, items, strict=False))


def _parsing(form: Form, written_as: tuple[type, ...], parse: Convert) -> Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, written_as) or value is True or value is False:
            return value
        try:
            return parse(value)
        except (ValueError, ArithmeticError) as error:
            raise ConversionError(form.hint, f"{describe(value)} ({str(error)[:200]})") from None

    return convert


def _affinity(form: Form) -> Callable[[Any], int]:
    """Score a union's member by how many of an object's keys it keeps; 0 rules it out."""
    fields, kind = given_fields(form.bare), record_kind(form.bare)
    fields = {field.alias or name: field for name, field in fields.items()}
    required = {name for name, field in fields.items() if field.required}
    tags: dict[str, list[object]] = {}
    for name, field in fields.items():
        members = forms_of(field.hint)
        if all(member.origin is Literal for member in members):
            args = (arg for member in members for arg in member.args)
            tags[name] = [arg.value if isinstance(arg, Enum) else arg for arg in args]

    def score(value: Any) -> int:
        if type(value) is not dict:
            return 1
        if kind in (None, "frozendict"):
            return 1 + len(value)
        if required - value.keys() or any(value[n] not in tags[n] for n in tags if n in value):
            return 0
        return 1 + len(fields.keys() & value.keys())

    return score


def _decimal(value: Any) -> Decimal:
    return msgspec.convert(getattr(value, "text", value), Decimal)


def _from_iso(text: str, cls: Any) -> Any:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(text, cls)
    if cls is not timedelta and _ISO_START.match(text):  # msgspec insists on the seconds.
        with suppress(ValueError):
            return cls.fromisoformat(text)
    raise ValueError("not ISO 8601; declare the field as str, and parse it in map")
