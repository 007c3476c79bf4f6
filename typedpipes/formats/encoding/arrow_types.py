"""The Arrow type of a column, from its declared type and, where that is silent, its values."""

from collections import abc
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from enum import Enum
from itertools import chain
from types import NoneType
from typing import Any, Literal, Never

import numpy as np
import torch

from typedpipes.formats.encoding.values import TEXTUAL, as_numpy
from typedpipes.formats.io.extras import import_extra
from typedpipes.hints import Hint, array_spec, fields_of, record_kind, type_arguments, unwrap
from typedpipes.hints.model.forms import Form, forms_of
from typedpipes.hints.model.records import extra_items

type ArrowType = Any
#: Gives the values at one place of a column. Few types need them, so they are not collected first.
type Values = Callable[[], Iterable[Any]]

#: The first class that fits decides, so a subclass comes before its base.
_SCALARS: dict[type, str] = {
    bool: "bool",
    int: "int64",
    float: "float64",
    **dict.fromkeys([str, *TEXTUAL], "string"),
    **dict.fromkeys([bytes, bytearray], "binary"),
    date: "date32",
    time: "time64[us]",
    timedelta: "duration[us]",
}


class NoArrowType(Exception):
    """Arrow has no type that would give the values back."""


def import_arrow() -> Any:
    """Return `pyarrow`, or raise an error that says how to install it."""
    return import_extra("pyarrow", "pyarrow")


def has_arrow_type(hint: Hint) -> bool:
    """Whether a column of this type can be stored as anything better than JSON text."""
    try:
        column_type(hint, [])
    except NoArrowType:
        return False
    return True


def column_type(hint: Hint, values: list[Any]) -> ArrowType:
    """Return the type for `values`, which are simplified values of type `hint`."""
    if unwrap(hint)[0] in (Any, object):
        return _inferred(lambda: values)
    return _type_of(hint, lambda: values, ())


def _inferred(values: Values) -> ArrowType:
    items = list(values())
    classes = set(map(type, items))
    # Arrow would turn one into the other without a word.
    if {str, bytes} <= classes or {date, datetime} <= classes:
        raise ValueError("it mixes text with bytes, or dates with datetimes")
    if datetime in classes:
        return _timestamp_type(item for item in items if type(item) is datetime)
    return import_arrow().infer_type(items)


def _timestamp_type(moments: Iterable[datetime]) -> ArrowType:
    pa, is_aware = import_arrow(), {moment.tzinfo is not None for moment in moments}
    if len(is_aware) > 1:
        raise ValueError("some of its datetimes have a time zone and some have none")
    return pa.timestamp("us", "UTC" if is_aware.pop() else None) if is_aware else pa.null()


def _type_of(hint: Hint, values: Values, within: tuple[type, ...]) -> ArrowType:
    def present() -> Iterable[Any]:
        return (value for value in values() if value is not None)

    forms = [form for form in forms_of(hint) if form.origin is not NoneType]
    if len(forms) > 1 and any(record_kind(form.bare) for form in forms):
        raise NoArrowType
    return _common(_type_of_form(form, present, within) for form in forms)


def _common(types: Iterable[ArrowType]) -> ArrowType:
    first, *others = [*types] or [import_arrow().null()]
    if any(other != first for other in others):
        raise NoArrowType
    return first


def _type_of_form(form: Form, values: Values, within: tuple[Hint, ...]) -> ArrowType:
    pa, cls = import_arrow(), form.origin
    if cls is Any or form.bare in within:
        raise NoArrowType
    within = (*within, form.bare)
    if cls is Literal or issubclass(cls, Enum):
        choices = [getattr(each, "value", each) for each in form.args or cls]
        return _common(_type_of(type(each), list, within) for each in choices if each is not None)
    if cls is datetime:
        return _timestamp_type(values())
    if cls is time and any(value.tzinfo for value in values()):
        raise ValueError("a time of day can't keep its time zone")
    if alias := next((alias for base, alias in _SCALARS.items() if issubclass(cls, base)), None):
        return pa.type_for_alias(alias)
    if array_spec(form.hint):
        return _array_type(form.hint, values)
    if hasattr(cls, "getbands"):  # An image, as Hugging Face stores one.
        return pa.struct({"bytes": pa.binary(), "path": pa.string()})
    if fields := fields_of(form.bare):
        may_lack = record_kind(form.bare) == "typeddict"
        lacks = may_lack and not all(field.required for field in fields.values())
        if lacks or extra_items(form.bare) not in (object, Never):
            raise NoArrowType
        hints = {field.alias or name: field.hint for name, field in fields.items()}
        return pa.struct(
            {name: _type_of(hint, _field(values, name), within) for name, hint in hints.items()}
        )
    if pair := type_arguments(form.bare, abc.Mapping):
        keys = _type_of(pair[0], lambda: chain.from_iterable(values()), within)
        if not (pa.types.is_string(keys) or pa.types.is_integer(keys)):
            raise NoArrowType
        items = _type_of(pair[1], lambda: chain.from_iterable(map(dict.values, values())), within)
        return pa.map_(keys, items)
    if issubclass(cls, abc.Collection) and (item := type_arguments(form.bare, abc.Iterable)):
        return pa.list_(_type_of(item[0], lambda: chain.from_iterable(values()), within))
    if issubclass(cls, np.generic):
        return _inferred(values)
    raise NoArrowType


def _field(values: Values, name: str) -> Values:
    return lambda: (record[name] for record in values())


def _array_type(hint: Hint, values: Values) -> ArrowType:
    """Lists, nested as deep as the array has dimensions."""
    pa, spec = import_arrow(), array_spec(hint)
    if spec is None or spec.dtype is None or spec.shape is None or ... in spec.shape.dims:
        return _inferred(values)
    dtype = spec.dtype
    if isinstance(dtype, torch.dtype):
        dtype = as_numpy(torch.empty(0, dtype=dtype)).dtype
    nested = pa.from_numpy_dtype(dtype)
    for _ in spec.shape.dims:
        nested = pa.list_(nested)
    return nested
