"""The fields of TypedDicts, NamedTuples, dataclasses and protocols."""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Never, get_protocol_members

from typing_extensions import is_typeddict

from typedpipes.hints.model.ancestry import bindings_of, class_of, lineage
from typedpipes.hints.model.declared import annotations_of, resolve_all
from typedpipes.hints.model.forms import layers, unwrap
from typedpipes.hints.model.resolution import resolve
from typedpipes.hints.model.scopes import raw_annotations
from typedpipes.hints.model.syntax import (
    Hint,
    annotate,
    children,
    memoized,
    origin_of,
    spellings,
    substitute,
)

_PRESENCE = {
    **dict.fromkeys(spellings("Required"), True),
    **dict.fromkeys(spellings("NotRequired"), False),
}
_QUALIFIERS = (*_PRESENCE, *spellings("ReadOnly", "Final"))
_NO_EXTRA_ITEMS = spellings("NoExtraItems")


class Field(NamedTuple):
    """A record's field. It is `required` unless the key may be absent or it has a default."""

    hint: Hint
    required: bool


def record_kind(hint: Hint) -> Literal["typeddict", "namedtuple", "dataclass"] | None:
    """Which kind of record `hint` is, or None if it is not one."""
    cls = class_of(unwrap(hint)[0])
    if not isinstance(cls, type):
        return None
    if is_typeddict(cls):
        return "typeddict"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    return "dataclass" if dataclasses.is_dataclass(cls) else None


def fields_of(hint: Hint) -> dict[str, Field] | None:
    """The fields of a TypedDict, NamedTuple or dataclass, in order; None for any other hint.

    >>> class Point(NamedTuple):
    ...     x: float
    ...     label: "str" = ""
    >>> fields_of(Point)["label"]
    Field(hint=<class 'str'>, required=False)
    """
    if record_kind(hint) is None:
        return None
    bare = unwrap(hint)[0]
    try:
        return dict(_complete_fields(bare))
    except NameError:  # Not cached, because the name may yet be defined.
        return _fields(bare, strict=False)


@memoized
def _complete_fields(hint: Hint) -> dict[str, Field]:
    return _fields(hint, strict=True)


def _fields(hint: Hint, strict: bool) -> dict[str, Field]:
    cls = class_of(hint)
    hints = attribute_hints(hint, strict)
    match record_kind(hint):
        case "typeddict":
            required = {key: _is_required(cls, key, hints[key]) for key in raw_annotations(cls)}
        case "namedtuple":
            required = {name: name not in cls._field_defaults for name in cls._fields}
        case _:
            required = {
                field.name: field.default is field.default_factory is dataclasses.MISSING
                for field in dataclasses.fields(cls)
            }
    return {name: Field(_unqualified(hints.get(name, Any)), required[name]) for name in required}


def attribute_hints(hint: Hint, strict: bool = False) -> dict[str, Hint]:
    """The annotated attributes of a class and its bases, with type arguments filled in."""
    ancestors = {class_of(ancestor): ancestor for ancestor in reversed(list(lineage(hint)))}
    cls = class_of(hint)
    order = list(ancestors) if is_typeddict(cls) else reversed(cls.__mro__)
    hints: dict[str, Hint] = {}
    for owner in order:
        bindings = bindings_of(ancestors.get(owner, owner)) | {typing.Self: hint}
        for name, written in _declared(owner, strict).items():
            hints[name] = substitute(written, bindings)
    return hints


def _declared(cls: type, strict: bool) -> dict[str, Hint]:
    """The annotations in the body of `cls`. A TypedDict lists its bases' as its own."""
    written = raw_annotations(cls)
    for base in map(class_of, vars(cls).get("__orig_bases__", ())):
        if is_typeddict(base):
            inherited = raw_annotations(base)
            written = {k: v for k, v in written.items() if not _same(v, inherited.get(k, ...))}
    return resolve_all(written, cls, strict=strict)


def _same(a: Hint, b: Hint) -> bool:
    return a is b or repr(a) == repr(b)  # Lazy annotations are built anew each time.


def _is_required(cls: Any, key: str, hint: Hint) -> bool:
    # `__required_keys__` can't see a qualifier inside a postponed annotation.
    marks = (_PRESENCE.get(origin_of(layer)) for layer in layers(hint))
    return next((mark for mark in marks if mark is not None), key in cls.__required_keys__)


def _unqualified(hint: Hint) -> Hint:
    origin = origin_of(hint)
    if origin is typing.Annotated:
        return annotate(_unqualified(hint.__origin__), hint.__metadata__)
    return _unqualified(children(hint)[0]) if origin in _QUALIFIERS else hint


def extra_items(hint: Hint) -> Hint:
    """The hint for a TypedDict's undeclared keys: `object` if open, `Never` if closed."""
    for ancestor in lineage(hint):
        cls = class_of(ancestor)
        extra = getattr(cls, "__extra_items__", _NO_EXTRA_ITEMS[0])
        if extra not in _NO_EXTRA_ITEMS:
            return _unqualified(substitute(resolve(extra, cls), bindings_of(ancestor)))
        if getattr(cls, "__closed__", None):
            return Never
    return object


def protocol_members(hint: Hint) -> tuple[dict[str, Hint], dict[str, Callable[..., object]]]:
    """A protocol's data attributes with their hints, and its methods."""
    cls = class_of(hint)
    annotated = attribute_hints(hint)
    data, methods = {}, {}
    for name in sorted(get_protocol_members(cls)):
        member = getattr(cls, name, None)
        if isinstance(member, property):
            returns = annotations_of(member.fget).get("return", Any)
            data[name] = substitute(returns, bindings_of(hint))
        elif callable(member) and name not in annotated:
            methods[name] = member
        else:
            data[name] = annotated.get(name, Any)
    return data, methods
