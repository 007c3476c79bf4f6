"""What `Annotated` metadata asks of a value, beyond its class."""

import datetime
import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
lazy import annotated_types as at
lazy from jaxtyping import _storage as jaxtyping_scopes

from typedpipes.hints.extensions import Registered, registered
from typedpipes.hints.model.arrays import (
    ARRAYS,
    DTypes,
    Finite,
    Shape,
    array_constraints,
    comparable,
    is_finite,
)
from typedpipes.hints.model.forms import Form, is_jaxtyping
from typedpipes.hints.model.syntax import unpacked

_COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Bound(NamedTuple):
    """A limit on a value, on every element of an array, or on a length."""

    symbol: str
    limit: Any
    of_length: bool = False

    def holds(self, value: Any) -> bool:
        """Whether `value` is within the limit."""
        return self._admits(len(value) if self.of_length else value)

    def implies(self, other: Bound) -> bool:
        """Whether everything within this limit is within the other."""
        if (self.symbol[0], self.of_length) != (other.symbol[0], other.of_length):
            return False
        return other._admits(self.limit) or (self.limit == other.limit and "=" not in self.symbol)

    def excludes(self, other: Bound) -> bool:
        """Whether nothing is within both limits."""
        if self.symbol[0] == other.symbol[0] or self.of_length != other.of_length:
            return False
        return not (self._admits(other.limit) and other._admits(self.limit))

    def compared(self, measure: Any) -> Any:
        """Whether a number is within the limit, or which elements of an array are."""
        limit = self.limit
        if isinstance(measure, torch.Tensor):
            measure = comparable(measure, limit)
            limit = float(limit) if measure.is_floating_point() and type(limit) is int else limit
        return _COMPARE[self.symbol](measure, limit)

    def _admits(self, measure: Any) -> bool:
        return _everywhere(self.compared(measure))


class Condition(NamedTuple):
    """Any other test. Two are the same if they come from equal metadata."""

    metadata: object
    holds: Callable[[Any], object]


class Jaxtyping(NamedTuple):
    """An annotation of jaxtyping's, which is left to judge a value itself."""

    annotation: Any

    @property
    def names(self) -> tuple[str, ...]:
        """The names in its shape."""
        return tuple(re.findall(r"[^\W\d_]\w*", self.annotation.dim_str))

    def holds(self, value: object, sizes: dict[str, Any] | None = None) -> bool:
        """Whether `value` passes, given the `sizes` of its record, which this adds to."""
        sizes = {} if sizes is None else sizes
        # A scope of its own, or the sizes would mix with those of a `@jaxtyped` caller.
        single, variadic, _, _ = jaxtyping_scopes.push_shape_memo({})
        try:
            for name, size in sizes.items():
                (variadic if name[0] == "*" else single)[name.lstrip("*")] = size
            if not isinstance(value, self.annotation):
                return False
        except sys.modules["jaxtyping"].AnnotationError:
            return True  # A size such as "n+1", where nothing has bound `n`.
        finally:
            jaxtyping_scopes.pop_shape_memo()
        sizes.update(single | {f"*{name}": shape for name, shape in variadic.items()})
        return True


type Constraint = Shape | DTypes | Bound | Condition | Jaxtyping | Registered

_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "min_length": ">=", "max_length": "<="}
FINITE = Condition(Finite, is_finite)


def constraints_of(form: Form) -> list[Constraint]:
    """Everything that a form's metadata enforces. Metadata of other libraries is ignored."""
    found = [*array_constraints(form), *_value_constraints(form.metadata)]
    return [checker, *found] if (checker := registered(form.bare, form.metadata)) else found


def is_left_to_checker(constraints: Iterable[Constraint]) -> bool:
    """Whether a checker that is registered with typeguard takes the place of the class's check."""
    return any(isinstance(each, Registered) and each.decides for each in constraints)


def _value_constraints(metadata: Iterable[Any]) -> Iterator[Constraint]:
    for item in metadata:
        library = type(item).__module__.partition(".")[0]
        if item is Finite or isinstance(item, Finite):
            yield FINITE
        elif is_jaxtyping(item):
            yield Jaxtyping(item)
        elif (grouped := unpacked(item)) is not None:
            yield from _value_constraints([grouped])
        elif library == "pydantic" and isinstance(getattr(item, "metadata", None), list):
            yield from _value_constraints(item.metadata)
        elif library in ("msgspec", "pydantic"):
            yield from _from_attributes(item)
        elif "annotated_types" in sys.modules:  # Otherwise the metadata can't be theirs.
            yield from _from_annotated_types(item)


def _from_attributes(item: object) -> Iterator[Bound | Condition]:
    """The three libraries give their constraints the same names."""
    for name, symbol in _BOUNDS.items():
        if (limit := getattr(item, name, None)) is not None:
            yield Bound(symbol, limit, of_length=name.endswith("length"))
    if (step := getattr(item, "multiple_of", None)) is not None:
        yield Condition(at.MultipleOf(step), functools.partial(_is_multiple, step))
    if (pattern := getattr(item, "pattern", None)) is not None:
        yield Condition(("pattern", pattern), functools.partial(re.search, pattern))
    if getattr(item, "allow_inf_nan", None) is False:
        yield FINITE
    if isinstance(aware := getattr(item, "tz", None), bool):
        yield Condition(("tz", aware), functools.partial(_in_zone, ... if aware else None))


def _from_annotated_types(item: Any) -> Iterator[Constraint]:
    match item:
        case at.Predicate(func=predicate):
            yield Condition(item, lambda value: _everywhere(predicate(value)))
        case at.Timezone(tz=zone):
            yield Condition(item, functools.partial(_in_zone, zone))
        case at.GroupedMetadata() if not isinstance(item, type):
            yield from _value_constraints(item)
        case at.BaseMetadata():
            yield from _from_attributes(item)


def _everywhere(result: Any) -> bool:
    return bool(result.all() if isinstance(result, ARRAYS) else result)


def _in_zone(zone: object, moment: datetime.datetime | datetime.time) -> bool:
    if zone is None or zone is ...:
        return (moment.tzinfo is None) == (zone is None)
    return zone == (str(moment.tzinfo) if isinstance(zone, str) else moment.tzinfo)


def _is_multiple(step: Any, value: Any) -> bool:
    if isinstance(value, float):  # 0.3 is a multiple of 0.1, though not in binary.
        return math.isclose(round(value / step) * step, value)
    number = comparable(value, step) if isinstance(value, torch.Tensor) else value
    return _everywhere(number % step == 0)


def implies(have: Constraint, want: Constraint) -> bool:
    """Whether one constraint ensures another. Shapes are compared with their record's names."""
    match have, want:
        case DTypes(names), DTypes(allowed):
            return names <= allowed
        case Bound() as first, Bound() as second:
            return _if_comparable(first.implies, second)
        case (Condition(first), Condition(second)) | (Jaxtyping(first), Jaxtyping(second)):
            return first is second or first == second
        case Registered(), Registered():
            return have == want
    return False


def excludes(a: Constraint, b: Constraint) -> bool:
    """Whether no value can meet both constraints."""
    match a, b:
        case DTypes(names), DTypes(others):
            return names.isdisjoint(others)
        case Bound() as first, Bound() as second:
            return _if_comparable(first.excludes, second)
        case Shape() as first, Shape() as second:
            return _shapes_clash(first, second)
    return False


def holds(constraint: Constraint, value: object) -> bool:
    """Whether the value of a `Literal` meets a constraint."""
    if isinstance(constraint, Shape | DTypes):
        return False
    return _if_comparable(constraint.holds, value)


def _if_comparable(test: Callable[[Any], object], argument: object) -> bool:
    try:
        return bool(test(argument))
    except TypeError, ValueError:
        return False


def _shapes_clash(a: Shape, b: Shape) -> bool:
    for rank in range(len(a.dims) + len(b.dims) + 1):
        first, second = a.at_rank(rank), b.at_rank(rank)
        if first is not None and second is not None and _can_unify(first, second):
            return False
    return True


def _can_unify(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    sizes: dict[object, int] = {}
    for pair in zip(first, second, strict=True):
        for side in (0, 1):
            dim, size = pair[side], pair[1 - side]
            if isinstance(size, int) and dim is not None:
                known = dim if isinstance(dim, int) else sizes.setdefault((side, dim), size)
                if known != size:
                    return False
    return True
