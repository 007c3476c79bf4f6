"""The fields of a record that a file supplies."""

from collections.abc import Iterator
from typing import Any, get_args

from typedpipes.hints import Field, Hint, array_spec, input_fields, record_kind
from typedpipes.hints.model.forms import forms_of

_EARLY_VALIDATORS = ("before", "wrap", "plain")


def given_fields(hint: Hint) -> dict[str, Field]:
    """The `input_fields` of a record, with `Any` for those that its class parses by itself.

    A converter of attrs, or an early validator of pydantic, expects the value as it is written.
    """
    fields = input_fields(hint) or {}
    for name in _parsed_by_class(hint, fields):
        if not _has_arrays(fields[name].hint):
            forms = forms_of(fields[name].hint)
            is_optional = any(form.origin is type(None) for form in forms)
            fields[name] = fields[name]._replace(hint=Any | None if is_optional else Any)
    return fields


def _parsed_by_class(hint: Hint, fields: dict[str, Field]) -> Iterator[str]:
    match record_kind(hint):
        case "attrs":
            yield from (name for name, field in fields.items() if field.converts)
        case "pydantic":
            cls = forms_of(hint)[0].origin
            validators = cls.__pydantic_decorators__.field_validators.values()
            early = {
                n for v in validators if v.info.mode in _EARLY_VALIDATORS for n in v.info.fields
            }
            for name, info in cls.__pydantic_fields__.items():
                kinds = (type(item).__name__.lower() for item in info.metadata)
                if early & {name, "*"} or any(kind.startswith(_EARLY_VALIDATORS) for kind in kinds):
                    yield name


def _has_arrays(hint: Hint) -> bool:
    return array_spec(hint) is not None or any(map(_has_arrays, get_args(hint)))
