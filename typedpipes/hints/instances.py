"""Build, read and copy records, of whichever kind."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from typedpipes.hints.model.ancestry import bindings_of, class_of
from typedpipes.hints.model.declared import annotations_of
from typedpipes.hints.model.forms import unwrap
from typedpipes.hints.model.records import Field, attribute_hints, fields_of, record_kind
from typedpipes.hints.model.scopes import written_signature
from typedpipes.hints.model.syntax import Hint, substitute

# What dataclasses and attrs call the code of the `__init__` that they write.
_GENERATED = ("__create_fn__.<locals>.__init__", "__init__")


def input_fields(hint: Hint) -> dict[str, Field] | None:
    """The fields that a record is built from, in order; None if `hint` is not a record.

    >>> @dataclasses.dataclass
    ... class Span:
    ...     seconds: float
    ...     def __init__(self, start: float, end: float): self.seconds = end - start
    >>> list(input_fields(Span))
    ['start', 'end']

    They differ from `fields_of` for `InitVar`, `init=False` and a class with its own `__init__`.
    """
    fields, hint = fields_of(hint), unwrap(hint)[0]
    if fields is None or record_kind(hint) not in ("dataclass", "attrs"):
        return fields
    cls = class_of(hint)
    if own_init := _has_own_init(cls):
        written = annotations_of(cls.__init__)
        hints = {name: substitute(each, bindings_of(hint)) for name, each in written.items()}
    else:
        initial = attribute_hints(hint).items()
        hints = {n: each.type for n, each in initial if isinstance(each, dataclasses.InitVar)}
    names = {} if own_init else {field.alias: name for name, field in fields.items()}
    inputs: dict[str, Field] = {}
    for parameter in written_signature(cls).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            inputs = fields | inputs
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            name = names.get(parameter.name, parameter.name)
            field = fields.get(name, Field(Any, True))
            inputs[name] = field._replace(
                hint=hints.get(name, field.hint),
                required=parameter.default is parameter.empty,
                converts=field.converts or (own_init and name not in hints),
            )
    return inputs


def _has_own_init(cls: Any) -> bool:
    code = getattr(cls.__init__, "__code__", None)
    return code is None or code.co_qualname not in _GENERATED


def record_builder(hint: Hint) -> Callable[[Mapping[str, Any]], Any]:
    """A function from the values of `input_fields`, by name, to a record.

    >>> record_builder(frozendict[str, int])({"a": 1})
    frozendict({'a': 1})

    The class's own constructor and validators run. The result is not checked against `hint`.
    """
    cls, kind = class_of(unwrap(hint)[0]), record_kind(hint)
    if kind is None:
        raise TypeError(
            "Expected a TypedDict, NamedTuple, dataclass, attrs class, pydantic model, "
            f"msgspec Struct or frozendict, but got {hint!r}"
        )
    if kind in ("typeddict", "frozendict"):
        return dict if kind == "typeddict" else cls

    def build(values: Mapping[str, Any]) -> Any:
        if kind == "pydantic":  # By name too, for a field whose alias is a path.
            return cls.__pydantic_validator__.validate_python(dict(values), by_name=True)
        return cls(**values)

    aliases = {name: f.alias for name, f in (input_fields(hint) or {}).items() if f.alias}
    if not aliases or kind == "struct":  # A Struct's constructor takes the fields' own names.
        return build
    return lambda values: build({aliases.get(name, name): value for name, value in values.items()})


@functools.lru_cache(maxsize=1024)
def field_names(cls: Any) -> tuple[str, ...] | None:
    """The attributes in which instances of `cls` hold their fields; None for any other class."""
    match record_kind(cls):
        case "namedtuple":
            return tuple(cls._fields)
        case "dataclass":
            return tuple(field.name for field in dataclasses.fields(cls))
        case "attrs":
            return tuple(field.name for field in cls.__attrs_attrs__)
        case "pydantic":
            return tuple(cls.__pydantic_fields__)
        case "struct":
            return tuple(cls.__struct_fields__)
    return None


def field_values(record: Any) -> Mapping[Any, Any] | None:
    """A record's values by name, or None if it is no record. A mapping is returned as it is."""
    if isinstance(record, Mapping):
        return record
    if (names := field_names(record.__class__)) is None:
        return None
    extra = getattr(record, "__pydantic_extra__", None) or {}
    return {name: getattr(record, name) for name in names} | extra


def get_field(record: Any, key: Any) -> Any:
    """`record[key]`, where a record's attributes count as its keys.

    >>> get_field(dataclasses.make_dataclass("Point", "xy")(1, 2), "y"), get_field([1, 2], 0)
    (2, 1)
    """
    names = field_names(record.__class__) if isinstance(key, str) else None
    if names is None:
        return record[key]
    return getattr(record, key) if key in names else (field_values(record) or {})[key]


def replace_fields[R](record: R, changes: Mapping[Any, Any]) -> R:
    """A copy of a record or mapping, of the same class, with new values for some fields.

    >>> replace_fields(frozendict(a=1, b=2), {"b": 3})
    frozendict({'a': 1, 'b': 3})

    As with `copy.replace`, the constructor runs again, unless it does not take the fields. A
    pydantic model validates the new values. An unknown field is a `KeyError`, but in a mapping.
    """
    original: Any = record
    return _replaced(original, changes)  # type: ignore[no-any-return]


def _replaced(record: Any, changes: Mapping[Any, Any]) -> Any:
    cls = record.__class__
    if (names := field_names(cls)) is None:
        if not hasattr(cls, "__setitem__"):
            return cls({**record, **changes})
        clone = record.copy() if hasattr(cls, "copy") else copy.copy(record)
        clone.update(changes)
        return clone
    for name in changes:
        if name not in names and getattr(record, "__pydantic_extra__", None) is None:
            raise KeyError(name)
    if hasattr(cls, "__pydantic_validator__"):
        return _revalidated(record, changes)
    inputs, build = _rebuilding(cls)
    if inputs and changes.keys() <= inputs:
        return build({name: getattr(record, name) for name in inputs} | dict(changes))
    clone = copy.copy(record)
    for name, value in changes.items():
        object.__setattr__(clone, name, value)  # It may be frozen.
    return clone


def _revalidated(record: Any, changes: Mapping[str, Any]) -> Any:
    cls = record.__class__
    config = getattr(cls, "model_config", None)
    frozen = config is None or config.get("frozen")
    if frozen or len(changes) > 1 or any(f.frozen for f in cls.__pydantic_fields__.values()):
        return _rebuilding(cls)[1]({**(field_values(record) or {}), **changes})
    # Where it is allowed, this keeps the other fields from being converted a second time.
    clone = copy.copy(record)
    for name, value in changes.items():
        cls.__pydantic_validator__.validate_assignment(clone, name, value)
    return clone


@functools.lru_cache(maxsize=1024)
def _rebuilding(cls: type) -> tuple[frozenset[str], Callable[[Mapping[str, Any]], Any]]:
    """The fields from which an instance can be built again, if it can, and the builder."""
    inputs, names = frozenset(input_fields(cls) or ()), field_names(cls) or ()
    own_init = record_kind(cls) in ("dataclass", "attrs") and _has_own_init(cls)
    return inputs if inputs <= set(names) and not own_init else frozenset(), record_builder(cls)
