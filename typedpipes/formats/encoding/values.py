"""Records and other values to the lists, dicts and scalars that a format can store."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import torch
lazy import msgspec

from typedpipes.hints import (
    Field,
    Hint,
    describe,
    field_values,
    fields_of,
    type_arguments,
    union_members,
    union_of,
)

#: Classes that are stored as their text.
TEXTUAL = (Decimal, UUID, PurePath)

_AS_THEY_ARE = frozenset([NoneType, bool, int, str, bytes])


def stored_fields(record: Any) -> Mapping[str, Any]:
    """Return a record's values, under the names that they have in a file."""
    if type(record) is dict:
        return record
    if (values := field_values(record)) is None:
        raise TypeError(
            f"Expected a record, such as a dict or a dataclass, but found {describe(record)}. "
            'Name its fields first, as in `.map(lambda ids: {"ids": ids})`'
        )
    aliases = _aliases(record.__class__)
    return {aliases.get(name, name): value for name, value in values.items()} if aliases else values


@functools.lru_cache(maxsize=1024)
def _aliases(cls: Any) -> dict[str, str]:
    return {name: field.alias for name, field in (fields_of(cls) or {}).items() if field.alias}


class DeclaredFields(dict[str, Field]):
    """What an element type says of each stored field. It has an answer for any name."""

    def __init__(self, hint: Hint) -> None:
        records = [
            {field.alias or name: field for name, field in (fields_of(member) or {}).items()}
            for member in union_members(hint)
        ]
        for name in dict.fromkeys(name for record in records for name in record):
            fields = [record[name] for record in records if name in record]
            required = len(fields) == len(records) and all(field.required for field in fields)
            self[name] = Field(union_of(field.hint for field in fields), required)
        other = (type_arguments(hint, Mapping) or (Any, Any))[1]
        self._other = Field(Any if other is object else other, False)

    def __missing__(self, name: str) -> Field:
        return self._other


def as_numpy(array: torch.Tensor | np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return the values of an array or tensor, in a wider dtype if numpy lacks its own."""
    if isinstance(array, np.ndarray):
        return array
    return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)


def simplified(value: Any, special: Callable[[Any], object]) -> Any:
    """Copy `value` as lists, dicts and scalars.

    `special` converts what formats disagree on: arrays, floats that are not finite, and any class
    that is unknown here.
    """
    cls = type(value)
    if cls in _AS_THEY_ARE:
        return value
    if cls is list:
        classes = set(map(type, value))
        if classes <= _AS_THEY_ARE or (classes == {float} and math.isfinite(sum(value))):
            return value.copy()
        return [simplified(item, special) for item in value]
    if cls is dict:
        return {
            key if type(key) is str else simplified(key, special): simplified(item, special)
            for key, item in value.items()
        }
    match value:
        case Enum():
            return simplified(value.value, special)
        case float():
            return float(value) if math.isfinite(value) else special(value)
        case torch.Tensor() | np.ndarray() | np.generic():
            return special(value)
        case date() | time() | timedelta():
            return value
        case bytes() | bytearray():
            return bytes(value)
        case int():
            return int(value)
    if isinstance(value, (str, *TEXTUAL)):
        return str(value)
    if field_values(value) is not None:
        return simplified(dict(stored_fields(value)), special)
    return simplified(list(value), special) if isinstance(value, Collection) else special(value)


def to_json(value: object) -> bytes:
    """Return `value` as one line of JSON.

    >>> to_json({"day": date(2024, 1, 31), "loss": torch.tensor([0.5, math.inf])})
    b'{"day":"2024-01-31","loss":[0.5,Infinity]}'
    """
    return msgspec.json.encode(simplified(value, _for_json))


def _for_json(value: object) -> object:
    if isinstance(value, float):  # msgspec would write null, and so lose the value.
        word = b"NaN" if math.isnan(value) else b"Infinity" if value > 0 else b"-Infinity"
        return msgspec.Raw(word)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return simplified(value.tolist(), _for_json)
    raise TypeError(
        f"JSON has no form for {describe(value)}. Convert it with `map` first, to a record, a "
        "list, an array, bytes, text or a number"
    )
