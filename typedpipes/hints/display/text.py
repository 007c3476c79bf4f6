"""Short text for hints and values."""

import types
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Union, get_args

import numpy as np
import torch

from typedpipes.hints.display.reprs import abridged, clipped, short_repr
from typedpipes.hints.model.arrays import DTypes, Shape, array_constraints, array_spec, dtype_name
from typedpipes.hints.model.forms import Unchecked, forms_of, is_jaxtyping
from typedpipes.hints.model.generics import type_of
from typedpipes.hints.model.scopes import reference_text
from typedpipes.hints.model.syntax import Hint, annotate, origin_of, unpacked

_ANY_SHAPE = ("Any", "tuple[Any, ...]", "tuple[int, ...]", "_AnyShape")


def format_hint(hint: Hint) -> str:
    """A hint as a user would write it, without module prefixes.

    >>> from typing import List, Optional
    >>> format_hint(Optional[List[torch.Tensor]])
    'list[Tensor] | None'
    """
    origin, args = origin_of(hint), get_args(hint)
    if hint is None or hint is types.NoneType:
        return "None"
    if hint is ...:
        return "..."
    if isinstance(hint, list | tuple):
        return f"[{_listed(hint)}]"
    if (inner := unpacked(hint)) is not None:
        return f"*{format_hint(inner)}"
    if origin is Union:
        return " | ".join(map(format_hint, args))
    if origin is Literal:
        return f"Literal[{abridged(map(short_repr, args), 12)}]"
    if origin is Annotated and args[-1] is Unchecked:
        return format_hint(annotate(args[0], args[1:-1]))
    if origin is Annotated:
        return f"Annotated[{', '.join([format_hint(args[0]), *map(_metadata, args[1:])])}]"
    if origin is np.ndarray and len(args) == 2 and format_hint(args[0]) in _ANY_SHAPE:
        return f"NDArray[{_listed(get_args(args[1])) or 'Any'}]"
    if origin is not None and hasattr(hint, "__args__"):
        return f"{format_hint(origin)}[{_listed(args) or '()'}]"
    return reference_text(hint) or getattr(origin or hint, "__name__", None) or clipped(repr(hint))


def _listed(hints: Iterable[Hint]) -> str:
    return ", ".join(map(format_hint, hints))


def _metadata(item: Any) -> str:
    if isinstance(item, torch.dtype | np.dtype):
        return dtype_name(item)
    if hasattr(item, "metadata") and type(item).__module__ == "pydantic.fields":
        return ", ".join(map(_metadata, item.metadata)) or "Field()"
    return item.__name__ if isinstance(item, type) else clipped(repr(item))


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
    """A value's type and the start of its contents, in one short line.

    >>> describe(torch.zeros(3, 4)), describe("cat")
    ('Tensor of shape (3, 4), float32', "str 'cat'")

    An array's elements are never read, so this does not wait for a GPU.
    """
    if hasattr(type(value), "_own_hint"):
        return format_hint(type_of(value))
    name, text = type(value).__name__, short_repr(value)
    if isinstance(value, np.generic):
        return f"numpy.{name} {text.removeprefix(f'np.{name}(').removesuffix(')')}"
    if value is None or text.startswith((name, "<")):
        return text
    if isinstance(value, list | tuple | dict | set | str | bytes) and "..." in text:
        return f"{name} of length {len(value)}: {text}"
    return f"{name} {text}"
