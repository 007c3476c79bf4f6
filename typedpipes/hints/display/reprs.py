"""A repr of bounded size and cost.

`reprlib` calls `repr` on objects that it does not know, which may print a million items or copy
a tensor from a GPU. Here `repr` is called only on classes whose text is known to be cheap.
"""

import dataclasses
import datetime
import enum
import itertools
import numbers
import os
import types
import uuid
from collections import abc, deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from typedpipes.hints.display.redaction import redact
from typedpipes.hints.model.arrays import ARRAYS, dtype_name

_MAX_TEXT = 160
_MAX_STRING = 60
_MAX_ITEMS = 6
_MAX_URL = 8192
_CHEAP = (
    *(types.NoneType, types.GenericAlias, sentinel, numbers.Number, range, os.PathLike, uuid.UUID),
    *(datetime.date, datetime.time, datetime.timedelta),
    *(np.generic, np.dtype, torch.dtype, torch.device),
)


def short_repr(value: object) -> str:
    """A short repr that never fails, and leaves out the credentials in URLs."""
    try:
        return clipped(_summary(value, depth=2))
    except Exception:
        return f"<{type(value).__name__} object>"


def clipped(text: str) -> str:
    """`text`, cut to a line or two."""
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 3]}..."


def abridged(texts: Iterable[str], most: int) -> str:
    """The first few of `texts`, separated by commas."""
    shown = list(itertools.islice(texts, most + 1))
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def _summary(value: Any, depth: int) -> str:
    name = type(value).__name__
    if isinstance(value, ARRAYS):
        return f"{name} of {_array_facts(value)}"
    if isinstance(value, enum.Enum):
        return f"{name}.{value.name}"
    if isinstance(value, type):
        return f"<class {value.__name__}>"
    if isinstance(value, types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return f"<function {value.__qualname__}>"
    if isinstance(value, str | bytes | bytearray):
        return _opening(value)
    if isinstance(value, int) and value.bit_length() > 128:
        return f"<int of {value.bit_length()} bits>"
    if isinstance(value, _CHEAP):
        return redact(repr(value))
    return _contents(value, depth)


def _opening(value: str | bytes | bytearray) -> str:
    # Redacted before it is cut, because a password is known by the `@` that follows it.
    head = value[:_MAX_URL]
    if isinstance(head, str):
        head = redact(head)
    else:
        head = type(head)(redact(head.decode("latin-1")), "latin-1")
    return repr(head[:_MAX_STRING]) + "..." * (len(head) > _MAX_STRING or len(value) > _MAX_URL)


def _contents(value: Any, depth: int) -> str:
    def inner(item: object) -> str:
        return _summary(item, depth - 1)

    def some(texts: Iterable[str]) -> str:
        return abridged(texts, _MAX_ITEMS) if depth else "..."

    name = type(value).__name__
    if isinstance(value, dict | frozendict):
        return "{" + some(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, set | frozenset):
        return "{" + some(map(inner, value)) + "}"
    if isinstance(value, list | deque | abc.KeysView):
        return f"[{some(map(inner, value))}]"
    if isinstance(value, BaseException):
        return f"{name}({some(map(inner, value.args))})"
    if fields := _field_names(value):
        return f"{name}({some(f'{field}={inner(getattr(value, field))}' for field in fields)})"
    if isinstance(value, tuple):
        return f"({some(map(inner, value))}{',' * (len(value) == 1)})"
    return f"<{name} object>"


def _field_names(value: Any) -> list[str]:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value) if field.repr]
    return list(getattr(type(value), "_fields", ())) if isinstance(value, tuple) else []


def _array_facts(array: Any) -> str:
    if isinstance(array, np.ndarray):
        kind = {"U": "strings", "T": "strings", "S": "bytes"}.get(array.dtype.kind, array.dtype)
        return f"shape {array.shape}, {kind}"
    shape = "ragged shape" if array.is_nested else f"shape {tuple(array.shape)}"
    device = "" if array.is_cpu else f", on {array.device}"
    return f"{shape}, {dtype_name(array.dtype)}{device}"
