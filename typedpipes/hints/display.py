"""Short text for hints and values."""

import enum
import itertools
import reprlib
import types
from collections import abc
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, get_args, get_origin

import numpy as np
import torch

from typedpipes.hints.arrays import ARRAYS, DTypes, Shape, array_constraints, array_spec, dtype_name
from typedpipes.hints.forms import forms_of, is_jaxtyping
from typedpipes.hints.generics import type_of
from typedpipes.hints.records import fields_of
from typedpipes.hints.scopes import reference_text
from typedpipes.hints.syntax import LITERAL, UNION, Hint, unpacked

_MAX_TEXT = 160


def format_hint(hint: Hint) -> str:
    """A hint as a user would write it, without module prefixes.

    >>> from typing import List, Optional
    >>> format_hint(Optional[List[torch.Tensor]])
    'list[Tensor] | None'
    """
    origin, args = get_origin(hint), get_args(hint)
    if hint is None or hint is types.NoneType:
        return "None"
    if hint is ...:
        return "..."
    if isinstance(hint, list | tuple):
        return f"[{_listed(hint)}]"
    if (inner := unpacked(hint)) is not None:
        return f"*{format_hint(inner)}"
    if origin in UNION:
        return " | ".join(map(format_hint, args))
    if origin in LITERAL:
        return f"Literal[{', '.join(map(short_repr, args))}]"
    if origin is Annotated:
        return f"Annotated[{', '.join([format_hint(args[0]), *map(_metadata, args[1:])])}]"
    if origin is np.ndarray and len(args) == 2 and format_hint(args[0]) in _ANY_SHAPE:
        return f"NDArray[{_listed(get_args(args[1])) or 'Any'}]"
    if origin is not None and hasattr(hint, "__args__"):
        return f"{format_hint(origin)}[{_listed(args) or '()'}]"
    return reference_text(hint) or getattr(origin or hint, "__name__", None) or _clipped(repr(hint))


_ANY_SHAPE = ("Any", "tuple[Any, ...]", "tuple[int, ...]", "_AnyShape")


def _listed(hints: Iterable[Hint]) -> str:
    return ", ".join(map(format_hint, hints))


def _metadata(item: object) -> str:
    if isinstance(item, torch.dtype | np.dtype):
        return dtype_name(item)
    return item.__name__ if isinstance(item, type) else _clipped(repr(item))


def format_expected(hint: Hint) -> str:
    """Like `format_hint`, but an array reads as `describe` would put it."""
    if array_spec(hint) is None or is_jaxtyping(hint):
        return format_hint(hint)
    form = forms_of(hint)[0]
    text = form.origin.__name__
    constraints = list(array_constraints(form))
    for shape in (c for c in constraints if isinstance(c, Shape)):
        text += f" of shape ({', '.join(shape.words)}{',' * (len(shape.dims) == 1)})"
    facts = [" or ".join(sorted(c.names)) for c in constraints if isinstance(c, DTypes)]
    for item in form.metadata:
        if not any(True for _ in array_constraints(form._replace(args=(), metadata=(item,)))):
            facts.append(_metadata(item))
    return ", ".join([text, *facts])


def describe(value: object) -> str:
    """A value's type and a glimpse of it, in one short line.

    >>> describe(torch.zeros(3, 4)), describe("cat")
    ('Tensor of shape (3, 4), float32', "str 'cat'")

    An array's elements are never read, so this does not wait for a GPU.
    """
    name = type(value).__name__
    if value is None or isinstance(value, ARRAYS):
        return short_repr(value)
    if hasattr(type(value), "_own_hint"):
        return format_hint(type_of(value))
    text = short_repr(value)
    if type(value).__module__ == "numpy":
        return f"numpy.{name} {text.removeprefix(f'np.{name}(').removesuffix(')')}"
    if type(value) in (list, tuple, dict, set, str, bytes) and "..." in text:
        name += f" of length {len(value)}:"  # type: ignore[arg-type]
    return text if text.startswith((name, f"<{name}")) else f"{name} {text}"


def short_repr(value: object) -> str:
    """A repr of bounded length that never fails."""
    try:
        return _clipped(_Glimpse().repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 3]}..."


class _Glimpse(reprlib.Repr):
    """Calls `repr` only on values known to be small: any other might print a tensor."""

    _SMALL = ("builtins", "datetime", "decimal", "fractions", "numpy", "pathlib", "torch", "uuid")

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 60, 80

    def repr1(self, x: Any, level: int) -> str:
        name = type(x).__name__
        if isinstance(x, ARRAYS):
            return _array_text(x)
        if isinstance(x, enum.Enum):
            return f"{name}.{x.name}"
        if isinstance(x, type):
            return f"<class {x.__name__}>"
        if isinstance(x, str | bytes | bytearray) and not isinstance(x, np.generic):
            return repr(x[: self.maxstring]) + "..." * (len(x) > self.maxstring)
        if isinstance(x, int) and x.bit_length() > 128:
            return f"<int of {x.bit_length()} bits>"
        if isinstance(x, dict):
            pairs = (self._pair(self.repr1(k, level - 1), ": ", v, level) for k, v in x.items())
            return f"{{{self._some(pairs, level)}}}"
        if not isinstance(x, Mapping) and (fields := fields_of(type(x))):
            pairs = (self._pair(field, "=", getattr(x, field), level) for field in fields)
            return f"{name}({self._some(pairs, level)})"
        if isinstance(x, list | tuple | set | frozenset | abc.MappingView):
            items = self._some((self.repr1(item, level - 1) for item in x), level)
            if isinstance(x, tuple):
                return f"({items}{',' * (len(x) == 1)})"
            return f"[{items}]" if isinstance(x, list) else f"{{{items}}}"
        if isinstance(x, types.MethodType | types.FunctionType):
            return f"<function {x.__qualname__}>"
        small = type(x).__module__.partition(".")[0] in self._SMALL
        if small and not isinstance(x, BaseException | Mapping | torch.nn.Module):
            return self.repr_instance(x, level)
        return f"<{name} object>"

    def _pair(self, label: str, separator: str, value: object, level: int) -> str:
        return f"{label}{separator}{self.repr1(value, level - 1)}"

    def _some(self, texts: Iterable[str], level: int) -> str:
        if level <= 0:
            return "..."
        shown = list(itertools.islice(texts, self.maxlist + 1))
        return ", ".join(shown if len(shown) <= self.maxlist else [*shown[:-1], "..."])


def _array_text(array: Any) -> str:
    name = type(array).__name__
    if isinstance(array, np.ndarray):
        return f"{name} of shape {array.shape}, {array.dtype}"
    shape = "ragged" if array.is_nested else tuple(array.shape)
    device = "" if array.is_cpu else f", on {array.device}"
    return f"{name} of shape {shape}, {dtype_name(array.dtype)}{device}"
