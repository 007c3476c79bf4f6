"""Columns of values to records of a declared type."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat
from typing import Any, Never

from typedpipes.formats.json.fields import given_fields
from typedpipes.formats.tables.csv_header import find_columns, loosely
from typedpipes.hints import (
    Field,
    Hint,
    compile_check,
    format_hint,
    mismatch,
    record_builder,
    record_kind,
    written_signature,
)
from typedpipes.hints.display.reprs import short_repr
from typedpipes.hints.model.forms import forms_of
from typedpipes.hints.model.records import extra_items

type Columns = Sequence[Sequence[object]]
type RecordMaker = Callable[[Columns], list[Any]]


class Schema:
    """A record type, seen as the columns of a table."""

    def __init__(self, into: Hint) -> None:
        self.into = into
        self.kind = record_kind(into)
        self.fields = given_fields(into)
        self._extra = extra_items(into) if self.kind else object
        if not self.fields and self._extra in (object, Never):
            raise TypeError(
                "`into` must be a record with a field for each column to read, such as a "
                f"TypedDict, NamedTuple or dataclass, but got {format_hint(into)}"
            )
        #: What a header may call each field.
        self.titles = {field.alias or name: name for name, field in self.fields.items()}
        self.required = [title for title, name in self.titles.items() if self.fields[name].required]

    def field(self, name: str) -> Field:
        """The field called `name`, which may be one of the type's extra items."""
        return self.fields.get(name) or Field(self._extra, required=False)

    def find(self, header: Sequence[str], optional: Collection[str] = ()) -> dict[str, int]:
        """Return the index in `header` of each field, and of each extra item that is kept.

        A type that forbids extra items does not mind the `optional` columns.
        """
        present = set(map(loosely, header))
        titles = {
            name if loosely(title) not in present and loosely(name) in present else title: name
            for title, name in self.titles.items()
        }
        required = [title for title, name in titles.items() if self.fields[name].required]
        indices = {titles[t]: i for t, i in find_columns(header, titles, required).items()}
        if self._extra is object:
            return indices
        taken = set(indices.values())
        extra = [name for index, name in enumerate(header) if name and index not in taken]
        if self._extra is not Never:
            return indices | find_columns(header, dict.fromkeys(extra), ())
        if extra := [name for name in extra if name not in optional]:
            raise ValueError(
                f"{format_hint(self.into)} is closed, but the table also has the columns "
                f"{short_repr(extra)}. Declare them, or let the type ignore other keys."
            )
        return indices

    def record_maker(
        self, names: Sequence[str], values_fit: bool = False, absent_if_none: Collection[str] = ()
    ) -> RecordMaker:
        """Return a function from the columns called `names` to validated records.

        If the caller knows that the `values_fit` their fields, only a class with a constructor of
        its own is checked, as that may change them.
        """
        build = self._builder(names, absent_if_none)
        is_plain = self.kind in ("typeddict", "namedtuple", "frozendict")
        if values_fit and is_plain and not forms_of(self.into)[0].metadata:
            return build
        fits = compile_check(self.into)

        def make(columns: Columns) -> list[Any]:
            records = build(columns)
            if not all(map(fits, records)):
                raise mismatch(next(each for each in records if not fits(each)), self.into)
            return records

        return make

    def _builder(self, names: Sequence[str], absent_if_none: Collection[str]) -> RecordMaker:
        cls, build = forms_of(self.into)[0].origin, record_builder(self.into)
        if absent_if_none:
            return lambda columns: [
                build({k: v for k, v in row.items() if v is not None or k not in absent_if_none})
                for row in as_dicts(names, zip(*columns, strict=True))
            ]
        if self.kind == "typeddict":
            return lambda columns: as_dicts(names, zip(*columns, strict=True))
        if self.kind not in ("pydantic", "frozendict"):
            parameters = written_signature(cls).parameters.values()
            positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
            if positional[: len(names)] == list(names):
                return lambda columns: list(map(cls, *columns, strict=False))
        return lambda columns: list(map(build, as_dicts(names, zip(*columns, strict=True))))


def as_dicts(keys: Sequence[str], rows: Iterable[Sequence[object]]) -> list[dict[str, Any]]:
    """Return each row as a dict.

    >>> as_dicts(["a", "b"], [(1, 2), (3, 4)])
    [{'a': 1, 'b': 2}, {'a': 3, 'b': 4}]
    """
    return list(map(dict, map(zip, repeat(keys), rows)))
