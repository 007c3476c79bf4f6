"""The rows of an observation: each stage's fields, and what the stage changed in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import NoneType

from typedpipes.core.inspect.observing.ranges import Range
from typedpipes.core.inspect.observing.summaries import Arrays, Size, Summary
from typedpipes.hints import printable
from typedpipes.hints.display.redaction import redact

EACH = "[*]"
#: Fewer values than this may be alike by chance.
ENOUGH = 20


@dataclass
class FieldObservation:
    """What one field held at one stage."""

    #: Such as `image`, `meta.id` or `[0]`. `[*]` is each item of a list, and "" the element.
    name: str
    type: str
    dtype: str | None = None
    #: The least and the greatest size of each axis. A list or a string has one axis.
    shape: list[tuple[int, int]] | None = None
    #: The least and the greatest finite number.
    range: tuple[float, float] | None = None
    #: It was missing from some elements.
    optional: bool = False
    #: Which of "type", "dtype", "shape" and "range" the stage changed, or "new".
    changed: list[str] = field(default_factory=list)

    numbers: Range | None = field(default=None, repr=False)
    arrays: Arrays | None = field(default=None, repr=False)
    is_constant: bool = field(default=False, repr=False)
    is_container: bool = field(default=False, repr=False)

    @property
    def key(self) -> tuple[str, bool]:
        """What stays the same when a field is batched or collated."""
        return self.name.replace(EACH, "").removeprefix("."), self.is_container

    @property
    def title(self) -> str:
        """The name to show."""
        return (self.name or "element") + "?" * self.optional

    @property
    def cells(self) -> dict[str, str]:
        """The type, dtype, shape and range as text."""
        sizes = (str(low) if low == high else f"{low}-{high}" for low, high in self.shape or ())
        shape = ", ".join(sizes)
        if self.shape is not None:
            shape = f"({shape}{',' * (len(self.shape) == 1)})" if self.arrays else f"len {shape}"
        numbers = " to ".join(dict.fromkeys(map(number_text, self.range or ())))
        if self.numbers and self.numbers.nonfinite:
            numbers = f"{numbers}, NaN/inf".removeprefix(", ")
        return {"type": self.type, "dtype": self.dtype or "", "shape": shape, "range": numbers}


@dataclass
class StageObservation:
    """What one stage yielded."""

    stage: str
    site: str
    #: The numbers of the stages that it reads. The first stage is 1.
    sources: list[int]
    #: None for a source.
    elements_in: int | None
    elements_out: int
    fields: list[FieldObservation]
    #: The names of the fields that came in and did not go out.
    removed: list[str] = field(default_factory=list)
    #: What looks like a mistake, as sentences.
    warnings: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> FieldObservation:
        return {each.name: each for each in self.fields}[name]

    @property
    def is_unchanged(self) -> bool:
        """Whether its elements look like its inputs."""
        return not (self.removed or any(each.changed for each in self.fields))

    def mark_changes(self, inputs: Sequence[FieldObservation]) -> None:
        """Compare each field with the input field of that name."""
        keys = {each.key for each in self.fields}
        if self.fields and keys & {each.key for each in inputs}:
            gone = (each for each in inputs if each.key not in keys and not each.is_container)
            self.removed = list(dict.fromkeys(each.title for each in gone))
        sees_all, is_many = self.elements_in == self.elements_out, self.elements_out >= ENOUGH
        for each in self.fields:
            changes = [
                _changes(old, each, sees_all, is_many) for old in inputs if old.key == each.key
            ]
            each.changed = min(changes, key=len, default=["new"])


def _changes(
    old: FieldObservation, new: FieldObservation, sees_all: bool, is_many: bool
) -> list[str]:
    def differ(before: Sequence[tuple[float, float]], after: Sequence[tuple[float, float]]) -> bool:
        if sees_all or len(before) != len(after):
            return before != after
        # A stage that drops or holds elements narrows a range without changing any value.
        return any(b[0] < a[0] or b[1] > a[1] for a, b in zip(before, after, strict=True))

    sizes = zip(old.shape or [], new.shape or [], strict=False)
    fixes_a_size = is_many and any(a[0] != a[1] and b[0] == b[1] for a, b in sizes)
    found = {
        "type": old.type != new.type,
        "dtype": old.dtype != new.dtype,
        "shape": fixes_a_size or differ(old.shape or [], new.shape or []),
        "range": differ([old.range] if old.range else [], [new.range] if new.range else []),
    }
    return [aspect for aspect, differs in found.items() if differs]


def number_text(number: float) -> str:
    """A number in a few characters."""
    is_short = abs(number) < 1e9 and (number == int(number) or abs(number) >= 1000)
    return str(round(number)) if is_short else f"{number:.3g}"


def fields_in(seen: Summary, name: str = "", optional: bool = False) -> Iterator[FieldObservation]:
    """A row for each kind of value in `seen`, and for the fields inside those."""
    if seen.scalars:
        yield _scalars(seen, name, optional)
    for arrays in seen.arrays.values():
        dtype, shape = "|".join(sorted(arrays.dtypes)), _shape(arrays.axes)
        row = FieldObservation(name, _named([arrays.cls]), dtype, shape, optional=optional)
        row.arrays = arrays
        yield _with_numbers(row, arrays.range)
    if seen.length and seen.items:
        kind, shape = _named(seen.sequences), _shape([seen.length])
        inner = list(fields_in(seen.items, name + EACH))
        if len(inner) == 1 and seen.items.scalars:
            row = inner.pop()
            row.name, row.type, row.shape, row.optional = (
                name,
                f"{kind}[{row.type}]",
                shape,
                optional,
            )
            yield row
        else:
            yield FieldObservation(name, kind, shape=shape, optional=optional, is_container=True)
        yield from inner
    for positions in (seen.columns or [], *seen.tuples.values()):
        names = seen.position_names if len(seen.position_names) == len(positions) else ()
        for at, each in enumerate(positions):
            yield from fields_in(each, _joined(name, names[at]) if names else f"{name}[{at}]")
    if seen.entries:
        yield FieldObservation(name, _named(seen.records), optional=optional, is_container=True)
        yield from fields_in(seen.entries[1], name + EACH)
    for key, each in seen.fields.items():
        yield from fields_in(each, _joined(name, key), each.count < seen.record_count)


def _scalars(seen: Summary, name: str, optional: bool) -> FieldObservation:
    row = FieldObservation(name, _named(seen.scalars), optional=optional)
    row.shape = _shape([seen.text_length]) if seen.text_length else None
    if seen.numbers:
        _with_numbers(row, seen.numbers)
    row.is_constant = len(seen.scalars) == 1 and (row.is_constant or len(seen.hashes) == 1)
    return row


def _with_numbers(row: FieldObservation, numbers: Range) -> FieldObservation:
    row.numbers = numbers
    row.range = (numbers.low, numbers.high) if numbers.size else None
    row.is_constant = numbers.low == numbers.high and not numbers.nonfinite
    return row


def _shape(axes: list[Size] | None) -> list[tuple[int, int]] | None:
    return None if axes is None else [(axis.low, axis.high) for axis in axes]


def _named(classes: set[type] | list[type]) -> str:
    names = sorted(cls.__name__ for cls in classes if cls is not NoneType)
    return printable("|".join(names + ["None"] * (NoneType in classes)))


def _joined(name: str, key: str) -> str:
    return f"{name}{'.' * bool(name)}{printable(redact(key)) or "''"}"
