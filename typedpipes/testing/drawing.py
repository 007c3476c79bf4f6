"""Drawing one value for a hint."""

import datetime
import decimal
import enum
import inspect
import io
import math
import string
import uuid
from collections import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from types import NoneType, SimpleNamespace
from typing import IO, Any, Literal, is_protocol

import numpy as np
import torch
from PIL import Image

from typedpipes.hints import (
    Hint,
    Shape,
    format_hint,
    input_fields,
    issubinstance,
    mismatch,
    record_builder,
    record_kind,
    type_arguments,
)
from typedpipes.hints.model.arrays import ARRAYS, DTypes, dtype_name
from typedpipes.hints.model.constraints import Constraint, Jaxtyping, constraints_of
from typedpipes.hints.model.forms import Form, forms_of
from typedpipes.hints.model.generics import layout_of
from typedpipes.hints.model.records import protocol_members
from typedpipes.testing.numbers import Limits, Unsatisfiable, array, integer, reals

_ATTEMPTS = 100
_SIZES = (1, 8)
_LENGTHS = (0, math.inf)
#: From this depth on, choices favour what ends soonest, so that a recursive hint ends.
_SHALLOW = 4
_DEEPEST = 50
_USUAL_DTYPES = ("float32", "int64", "float64", "int32", "uint8", "bool", "float16", "bfloat16")
_CONTAINERS: tuple[Any, ...] = (list, set, dict)
_YEAR = datetime.timedelta(days=365)


class _Endless(Unsatisfiable):
    """No other choice is tried after this, because each might take as long."""


def field_hints(form: Form) -> dict[str, Hint] | None:
    """What a record is built from, or the attributes of a protocol that has no methods."""
    if is_protocol(form.origin):
        attributes, methods = protocol_members(form.bare)
        return None if methods else attributes
    fields = None if record_kind(form.bare) == "frozendict" else input_fields(form.bare)
    return None if fields is None else {name: each.hint for name, each in fields.items()}


@dataclass(frozen=True)
class Drawing:
    """Draws the value for one place in an element."""

    rng: np.random.Generator
    given: dict[str, int]
    #: The named sizes of the record or tuple that the place is in.
    bound: dict[str, int] = field(default_factory=dict)
    path: str = ""
    depth: int = 0

    def element(self, hint: Hint) -> Any:
        """A value that has passed the check for `hint`."""
        return self._checked(hint, lambda: self.value(hint))

    def value(self, hint: Hint) -> Any:
        """A value for one of the hint's alternatives."""
        if self.depth > _DEEPEST:
            raise _Endless("it contains itself, with no way to end")
        forms = forms_of(hint)
        forms = [forms[at] for at in self.rng.permutation(len(forms))]
        if self.depth >= _SHALLOW:
            forms.sort(key=lambda form: (bool(record_kind(form.bare)), bool(form.args)))
        failure = Unsatisfiable("it has no values")
        for form in forms:
            try:
                return self._of_form(form)
            except _Endless:
                raise
            except Unsatisfiable as error:
                failure = error
        if self.path and not failure.place:
            failure.place = f"at {self.path} ({format_hint(hint)}), "
        raise failure

    def _of_form(self, form: Form) -> Any:
        constraints = constraints_of(form)
        if constraints or record_kind(form.bare) not in (None, "typeddict"):
            return self._checked(form.hint, lambda: self._draw(form, constraints))
        return self._draw(form, constraints)

    def _checked(self, hint: Hint, draw: Callable[[], Any]) -> Any:
        bound = dict(self.bound)
        for _ in range(_ATTEMPTS):
            try:
                if issubinstance(value := draw(), hint):
                    return value
                error: Exception | None = None
            except (TypeError, ValueError, AssertionError) as raised:  # A class's own validator.
                error = raised
            self.bound.clear()
            self.bound.update(bound)
        raise Unsatisfiable(
            f"none of {_ATTEMPTS} random values fit it. Give it bounds or a `Literal` that they "
            "can be drawn from"
        ) from error or mismatch(value, hint)

    def _inner(self, step: str, bound: dict[str, int] | None = None) -> Drawing:
        bound = {} if bound is None else bound
        return replace(self, bound=bound, path=self.path + step, depth=self.depth + 1)

    def _choice[T](self, choices: Sequence[T]) -> T:
        if not choices:
            raise Unsatisfiable("it has no values")
        return choices[int(self.rng.integers(len(choices)))]

    def _length(self, constraints: list[Constraint], shortest: bool = False) -> int:
        limits = Limits.of(constraints, length=True)
        lengths = limits.whole((0, 0) if shortest else _SIZES, _LENGTHS)
        return lengths[0] if shortest else integer(self.rng, lengths[:64])

    def _draw(self, form: Form, constraints: list[Constraint]) -> Any:
        cls = form.origin
        if cls is Literal:
            return self._choice(form.args)
        if cls is Any or cls is object:
            cls = int
        if (hints := field_hints(form)) is not None:
            return self._record(form, hints)
        if issubclass(cls, enum.Enum):
            return self._choice(list(cls))
        if issubclass(cls, (*ARRAYS, np.generic)):
            return self._array(cls, constraints)
        if cls is Image.Image:
            return Image.fromarray(self.rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        if cls is IO:
            text = self._scalar(str, [])
            return io.StringIO(text) if form.args == (str,) else io.BytesIO(text.encode())
        if issubclass(cls, tuple):
            return self._tuple(form, constraints)
        if issubclass(cls, abc.Iterable) and not issubclass(cls, str | bytes | bytearray):
            return self._collection(form, constraints)
        return self._scalar(cls, constraints)

    def _scalar(self, cls: Any, constraints: list[Constraint]) -> Any:
        limits = Limits.of(constraints)
        if cls is NoneType:
            return None
        if issubclass(cls, int):
            within = (0, 1) if cls is bool else (-math.inf, math.inf)
            return cls(integer(self.rng, limits.whole((0, 99), within)))
        if issubclass(cls, float | complex | decimal.Decimal):
            number = reals(self.rng, limits, ()).item()
            return cls(f"{number:.6g}" if issubclass(cls, decimal.Decimal) else number)
        if issubclass(cls, str | bytes | bytearray | PurePath):
            letters = self.rng.choice(list(string.ascii_lowercase), self._length(constraints))
            text = "".join(letters)
            return cls(text.encode() if issubclass(cls, bytes | bytearray) else text)
        if cls is uuid.UUID:
            return uuid.UUID(bytes=self.rng.bytes(16), version=4)
        if cls in (datetime.datetime, datetime.date, datetime.time, datetime.timedelta):
            return self._moment(cls, limits)
        raise Unsatisfiable(
            f"there is no way to make a {cls.__name__}. Fake a simpler type, and `map` it"
        )

    def _moment(self, cls: Any, limits: Limits) -> Any:
        zone = self._choice([None, datetime.UTC])  # A `Timezone` is met on a later attempt.
        if cls is datetime.time:
            hour, minute, second = self.rng.integers((24, 60, 60)).tolist()
            return datetime.time(hour, minute, second, tzinfo=zone)
        low, high = limits.ends
        if low is None and high is not None:
            low = high - _YEAR
        elif low is None:
            start = datetime.datetime(2020, 1, 1, tzinfo=zone)
            low = {datetime.datetime: start, datetime.date: start.date()}.get(cls, 0 * _YEAR)
        return low + (_YEAR if high is None else high - low) * self.rng.random()

    def _record(self, form: Form, hints: dict[str, Hint]) -> Any:
        fields, bound, values = input_fields(form.bare) or {}, dict[str, int](), {}
        is_dict = record_kind(form.bare) == "typeddict"
        for name, hint in hints.items():
            optional = name in fields and not fields[name].required
            if optional and (self.depth >= _SHALLOW or (is_dict and self.rng.random() < 0.25)):
                continue
            try:
                values[name] = self._inner(f"[{name!r}]" if is_dict else f".{name}", bound).value(
                    hint
                )
            except Unsatisfiable as error:
                if not optional or isinstance(error, _Endless):
                    raise
        if is_protocol(form.origin):
            return SimpleNamespace(**values)
        return record_builder(form.bare)(values)

    def _tuple(self, form: Form, constraints: list[Constraint]) -> Any:
        layout, bound = layout_of(form.bare), dict[str, int]()
        length = layout.least
        if layout.rest:
            length = max(length, self._length(constraints, self.depth >= _SHALLOW))
        return form.origin(
            self._inner(f"[{at}]", None if layout.rest else bound).value(hint)
            for at, hint in enumerate(layout.items(length) or ())
        )

    def _collection(self, form: Form, constraints: list[Constraint]) -> Any:
        cls, length = form.origin, self._length(constraints, self.depth >= _SHALLOW)
        if inspect.isabstract(cls):
            cls = next((each for each in _CONTAINERS if issubclass(each, cls)), iter)
        if entry := type_arguments(form.bare, abc.Mapping):
            keys = [self._inner("[*]").value(entry[0]) for _ in range(length)]
            entries = {key: self._inner("[*]").value(entry[1]) for key in keys}
            return cls(None, entries) if hasattr(cls, "default_factory") else cls(entries)
        (item,) = type_arguments(form.bare, abc.Iterable) or (Any,)
        return cls([self._inner("[*]").value(item) for _ in range(length)])

    def _array(self, cls: Any, constraints: list[Constraint]) -> Any:
        limits = Limits.of(constraints)
        if issubclass(cls, np.generic):
            names = frozenset(dtype_name(t) for t in np.sctypeDict.values() if issubclass(t, cls))
            return array(self.rng, limits, (), self._dtype(False, [DTypes(names)]))[()]
        is_tensor = issubclass(cls, torch.Tensor)
        dtype = self._dtype(is_tensor, [c for c in constraints if isinstance(c, DTypes)])
        values = array(self.rng, limits, self._shape(cls, constraints), dtype)
        if cls in ARRAYS:
            return values
        return cls(values) if is_tensor else values.view(cls)

    def _dtype(self, is_tensor: bool, families: list[DTypes]) -> Any:
        names = frozenset.intersection(*(each.names for each in families)) if families else None
        for name in (*_USUAL_DTYPES, *sorted(names or ())):
            only = DTypes(frozenset([name]))
            if (names is None or name in names) and (
                only.of_torch() if is_tensor else only.of_numpy()
            ):
                return getattr(torch, name) if is_tensor else np.dtype(name)
        raise Unsatisfiable("no dtype is all that it asks for")

    def _shape(self, cls: type, constraints: list[Constraint]) -> list[int]:
        for each in constraints:
            if isinstance(each, Jaxtyping):
                words = each.annotation.dim_str.split()
                return [size for word in words for size in self._jaxtyping_sizes(word)]
        # A subclass, such as torchvision's `Image`, may refuse some ranks.
        unstated = Shape("_ " * (1 if cls in ARRAYS else self._choice((1, 2, 3, 4))))
        shapes = [each for each in constraints if isinstance(each, Shape)] or [unstated]
        rank = max(shape.least_rank for shape in shapes)
        if all(... in shape.dims for shape in shapes):
            rank += int(self.rng.integers(2))
        layouts = [dims for shape in shapes if (dims := shape.at_rank(rank)) is not None]
        return [
            self._size(dims, [] if axis else constraints)
            for axis, dims in enumerate(zip(*layouts, strict=True))
        ]

    def _jaxtyping_sizes(self, word: str) -> list[int]:
        """The axes for one word, which may be `*batch` or `n+1`, unlike those of a `Shape`."""
        word = word.rpartition("=")[2].lstrip("#?")
        if word == "..." or word.lstrip("*")[:1] in ("_", ""):
            return [self._size([], [])]
        code = compile(word.lstrip("*#?"), "<shape>", "eval")
        names = [name for name in code.co_names if name not in ("min", "max")]
        return [int(eval(code, {name: self._size([name], []) for name in names}))]

    def _size(self, dims: Sequence[object], constraints: list[Constraint]) -> int:
        """The size of one axis, which each of an array's shapes has a word for."""
        names, known = [dim for dim in dims if isinstance(dim, str)], self.bound | self.given
        sizes = [dim for dim in dims if isinstance(dim, int)]
        sizes += [known[name] for name in names if name in known]
        size = sizes[0] if sizes else self._length(constraints)
        self.bound.update(dict.fromkeys(names, size))
        return size
