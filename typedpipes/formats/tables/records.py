"""Columns of values to records of a declared type."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Never

from typedpipes.formats.json.conversion import given_fields
from typedpipes.hints import (
    Hint,
    compile_check,
    format_hint,
    mismatch,
    record_kind,
    written_signature,
)
from typedpipes.hints.display.reprs import short_repr
from typedpipes.hints.model.forms import forms_of
from typedpipes.hints.model.records import extra_items

type DictMaker = Callable[[Iterable[Sequence[object]]], list[dict[str, Any]]]
type RecordMaker = Callable[[Sequence[Sequence[object]]], list[Any]]


class Schema:
    """A record type, seen as the columns of a table."""

    def __init__(self, into: Hint) -> None:
        fields = given_fields(into)
        if not fields:
            raise TypeError(
                "`into` must be a TypedDict, NamedTuple or dataclass with a field for each column "
                f"to read, but got {format_hint(into)}"
            )
        self.into = into
        self.hints = {name: field.hint for name, field in fields.items()}
        self.required = [name for name, field in fields.items() if field.required]
        self._form = forms_of(into)[0]
        self._is_dict = record_kind(into) == "typeddict"

    def refuse_extra(self, columns: Iterable[str]) -> None:
        """Raise if there are such undeclared `columns`, and the type is a closed TypedDict."""
        if self._is_dict and extra_items(self._form.bare) is Never and (extra := list(columns)):
            raise ValueError(
                f"{format_hint(self.into)} is closed, but the table also has the columns "
                f"{short_repr(extra)}. Declare them, or remove `closed=True`."
            )

    def record_maker(self, names: Sequence[str], values_fit: bool = False) -> RecordMaker:
        """Return a function from the columns called `names` to validated records.

        If the caller knows that the `values_fit` their fields, only a dataclass is checked, as its
        constructor may change them.
        """
        build = self._builder(names)
        if (
            values_fit
            and not dataclasses.is_dataclass(self._form.origin)
            and not self._form.metadata
        ):
            return build
        fits = compile_check(self.into)

        def make(columns: Sequence[Sequence[object]]) -> list[Any]:
            records = build(columns)
            if not all(map(fits, records)):
                raise mismatch(next(each for each in records if not fits(each)), self.into)
            return records

        return make

    def _builder(self, names: Sequence[str]) -> RecordMaker:
        cls, make_dicts = self._form.origin, dict_maker(names)
        if self._is_dict:
            return lambda columns: make_dicts(zip(*columns, strict=True))
        parameters = written_signature(cls).parameters.values()
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        if positional[: len(names)] == list(names):
            return lambda columns: list(map(cls, *columns, strict=False))
        return lambda columns: [cls(**each) for each in make_dicts(zip(*columns, strict=True))]


def dict_maker(keys: Sequence[str]) -> DictMaker:
    """Return a function from rows to dicts, three times as fast as `dict(zip(keys, row))`.

    >>> dict_maker(["a", "b"])([(1, 2), (3, 4)])
    [{'a': 1, 'b': 2}, {'a': 3, 'b': 4}]
    """
    if not 0 < len(keys) <= 64:  # Python builds a wider display in pieces, and gains nothing.
        return lambda rows: [dict(zip(keys, row, strict=True)) for row in rows]
    return _dict_display(len(keys))(*keys)


@functools.cache
def _dict_display(width: int) -> Callable[..., DictMaker]:
    # Only the width reaches the source. The keys are arguments.
    keys = ", ".join(f"k{i}" for i in range(width))
    values = ", ".join(f"v{i}" for i in range(width))
    items = ", ".join(f"k{i}: v{i}" for i in range(width))
    bind: Callable[..., DictMaker] = eval(
        f"lambda {keys}: lambda rows: [{{{items}}} for [{values}] in rows]"
    )
    return bind
