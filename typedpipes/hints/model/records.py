"""The fields that record classes and protocols declare."""

import dataclasses
import enum
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Never, get_args, get_protocol_members

lazy import attr
lazy import msgspec

from typedpipes.hints.model.ancestry import bindings_of, class_of, is_typeddict, lineage
from typedpipes.hints.model.declared import annotations_of, resolve_all
from typedpipes.hints.model.forms import Unchecked, layers, unwrap
from typedpipes.hints.model.resolution import resolve
from typedpipes.hints.model.scopes import raw_annotations
from typedpipes.hints.model.syntax import (
    Hint,
    annotate,
    children,
    map_children,
    memoized,
    origin_of,
    subscript,
    substitute,
)

type RecordKind = Literal[
    "typeddict", "namedtuple", "dataclass", "attrs", "pydantic", "struct", "frozendict"
]

_PRESENCE = {typing.Required: True, typing.NotRequired: False}
_QUALIFIERS = (*_PRESENCE, typing.ReadOnly, typing.Final)
_REPLACING_VALIDATORS = ("AfterValidator", "PlainValidator", "WrapValidator")


class Field(NamedTuple):
    """A record's field."""

    #: Its type, annotated with the constraints that the class keeps beside it.
    hint: Hint
    #: False if the key may be absent, or there is a default.
    required: bool
    #: Its name in a file, where the class gives it another one.
    alias: str | None = None
    #: The class converts what it is given, so it may accept a value that does not fit `hint`.
    converts: bool = False


def record_kind(hint: Hint) -> RecordKind | None:
    """Which kind of record `hint` is, or None if it is not one.

    Classes are known by their attributes, so that their libraries need not be imported.
    """
    cls = class_of(unwrap(hint)[0])
    if not isinstance(cls, type):
        return None
    if is_typeddict(cls):
        return "typeddict"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    if issubclass(cls, frozendict):
        return "frozendict"
    if hasattr(cls, "__pydantic_fields__"):
        return None if getattr(cls, "__pydantic_root_model__", False) else "pydantic"
    if hasattr(cls, "__attrs_attrs__"):
        return "attrs"
    if isinstance(getattr(cls, "__struct_fields__", None), tuple):
        return "struct"
    return "dataclass" if dataclasses.is_dataclass(cls) else None


def fields_of(hint: Hint) -> dict[str, Field] | None:
    """The fields that a record has, in order; None for any other hint.

    >>> class Point(NamedTuple):
    ...     x: float
    ...     label: "str" = ""
    >>> fields_of(Point)["label"]
    Field(hint=<class 'str'>, required=False, alias=None, converts=False)

    A `frozendict` declares none: all its items are `extra_items`.
    """
    if record_kind(hint) is None:
        return None
    bare, metadata = unwrap(hint)
    try:
        fields = _complete_fields(bare)
    except NameError:  # Not cached, because the name may yet be defined.
        fields = _fields(bare, strict=False)
    if any(item is Unchecked for item in metadata):
        return {name: field._replace(hint=Any) for name, field in fields.items()}
    return dict(fields)


@memoized
def _complete_fields(hint: Hint) -> dict[str, Field]:
    return _fields(hint, strict=True)


def _fields(hint: Hint, strict: bool) -> dict[str, Field]:
    cls, kind = class_of(hint), record_kind(hint)
    if kind == "pydantic":
        return _pydantic_fields(cls, strict)
    hints = attribute_hints(hint, strict)

    def field(name: str, required: bool, alias: str | None = None, untyped: Hint = Any) -> Field:
        hint = _unqualified(hints.get(name, untyped))
        return Field(hint, required, None if alias == name else alias)

    match kind:
        case "typeddict":
            return {k: field(k, _is_required(cls, k, hints[k])) for k in raw_annotations(cls)}
        case "namedtuple":
            return {name: field(name, name not in cls._field_defaults) for name in cls._fields}
        case "dataclass":
            return {
                each.name: field(
                    each.name, each.default is each.default_factory is dataclasses.MISSING
                )
                for each in dataclasses.fields(cls)
            }
        case "attrs":
            return {
                each.name: field(
                    each.name, each.default is attr.NOTHING, each.alias, each.type or Any
                )._replace(converts=each.converter is not None)
                for each in cls.__attrs_attrs__
            }
        case "struct":
            names = cls.__struct_fields__
            defaults = dict(zip(names[::-1], cls.__struct_defaults__[::-1], strict=False))
            return {
                name: field(name, defaults.get(name, msgspec.NODEFAULT) is msgspec.NODEFAULT, alias)
                for name, alias in zip(names, cls.__struct_encode_fields__, strict=True)
            }
    return {}


def _pydantic_fields(cls: Any, strict: bool) -> dict[str, Field]:
    if not cls.__pydantic_complete__ and hasattr(cls, "model_rebuild"):
        cls.model_rebuild(raise_errors=False)
    config = _pydantic_config(cls)

    def stored(hint: Hint) -> Hint:
        if not isinstance(hint, type):
            return map_children(hint, stored)
        if issubclass(hint, enum.Enum) and config.get("use_enum_values"):
            return hint | subscript(Literal, [member.value for member in hint])
        # `EmailStr`, `AwareDatetime` and their kin are validators in the place of a type.
        return Any if hint.__module__.startswith("pydantic.") else hint

    def lasting(metadata: list[object]) -> tuple[object, ...]:
        """A constraint that comes before one of these is about what the validator is given."""
        changes = [type(each).__name__ in _REPLACING_VALIDATORS for each in metadata]
        return tuple(each for at, each in enumerate(metadata) if not any(changes[at:]))

    def alias(info: Any) -> str | None:
        choices = getattr(info.validation_alias, "choices", [info.validation_alias])
        names = (choice for choice in choices if isinstance(choice, str))
        return next(names, None) if config.get("validate_by_alias", True) else None

    return {
        name: Field(
            annotate(stored(resolve(info.annotation, cls, strict=strict)), lasting(info.metadata)),
            info.is_required(),
            alias(info),
            converts=True,
        )
        for name, info in cls.__pydantic_fields__.items()
    }


def _pydantic_config(cls: type) -> dict[str, Any]:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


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
    """The hint for a record's undeclared keys: `object` if it ignores them, `Never` if closed.

    A record with any other answer keeps them.
    """
    hint = unwrap(hint)[0]
    match record_kind(hint):
        case "pydantic":
            extra = _pydantic_config(class_of(hint)).get("extra", "ignore")
            return {"allow": Any, "forbid": Never}.get(extra, object)
        case "struct":
            return Never if class_of(hint).__struct_config__.forbid_unknown_fields else object
        case "frozendict":
            args = get_args(next(each for each in lineage(hint) if class_of(each) is frozendict))
            return args[1] if args and args[1] is not object else Any
    for ancestor in lineage(hint):
        cls = class_of(ancestor)
        extra = getattr(cls, "__extra_items__", typing.NoExtraItems)
        if extra is not typing.NoExtraItems:
            extra = _unqualified(substitute(resolve(extra, cls), bindings_of(ancestor)))
            return Any if extra is object else extra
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
