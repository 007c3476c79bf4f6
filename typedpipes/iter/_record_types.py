"""The type of a record after an op has changed the types of its fields."""

import types
from collections.abc import Mapping
from typing import Any, Never, NotRequired, Protocol, TypedDict, is_protocol

from typedpipes.hints import (
    Hint,
    annotations_of,
    extra_items,
    fields_of,
    guarantees,
    origin_of,
    record_kind,
    subscript,
    unwrap,
)


def field_types(record: Hint) -> dict[str, Hint] | None:
    """The type of each field of a record, or of a protocol that `with_fields` made."""
    bare = unwrap(record)[0]
    if isinstance(bare, type) and is_protocol(bare) and bare.__module__ == __name__:
        return dict(annotations_of(bare))
    fields = None if record_kind(bare) == "frozendict" else fields_of(bare)
    return None if fields is None else {name: field.hint for name, field in fields.items()}


def edited_type(record: Hint, hints: Mapping[str, Hint]) -> Hint:
    """The type of a `record` after its fields were given values of these types."""
    before, kind = field_types(record) or {}, record_kind(record)
    if hints == before or kind == "pydantic":  # A model validates what it is given.
        return record
    if kind != "typeddict" and hints.keys() != before.keys():
        return Any
    fits = kind not in (None, "typeddict") and all(
        guarantees(hint, before[name]) for name, hint in hints.items()
    )
    return record if fits else with_fields(record, hints, "Edited", extra_items(record))


def with_fields(record: Hint, hints: Mapping[str, Hint], prefix: str, extra: Hint) -> Hint:
    """A type like `record`, with these fields and `extra` items, and a prefix to its name."""
    bare, kind = unwrap(record)[0], record_kind(record)
    name = prefix + (origin_of(bare) or bare).__name__.removeprefix(prefix)
    if kind == "typeddict":
        optional = {key for key, field in (fields_of(bare) or {}).items() if not field.required}
        items = {key: NotRequired[hint] if key in optional else hint for key, hint in hints.items()}
        options = {} if extra in (object, Never) else {"extra_items": extra}
        return TypedDict(name, items, **options)  # type: ignore[operator]
    if kind == "namedtuple":
        return subscript(tuple, list(hints.values()))
    # The value keeps its class, but the class no longer tells the truth about it.
    body: dict[str, Any] = {"__annotations__": dict(hints), "__module__": __name__}
    return types.new_class(name, (Protocol,), exec_body=lambda namespace: namespace.update(body))
