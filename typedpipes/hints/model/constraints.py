"""What `Annotated` metadata asks of a value, beyond its class."""

import datetime
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

lazy import annotated_types as at

from typedpipes.hints.model.arrays import (
    ARRAYS,
    DTypes,
    Finite,
    Shape,
    array_constraints,
    is_finite,
)
from typedpipes.hints.model.forms import Form, is_jaxtyping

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

    def _admits(self, measure: Any) -> bool:
        return _everywhere(_COMPARE[self.symbol](measure, self.limit))


class Condition(NamedTuple):
    """Any other test. Two are the same if they come from equal metadata."""

    metadata: object
    holds: Callable[[Any], object]


type Constraint = Shape | DTypes | Bound | Condition


def constraints_of(form: Form) -> list[Constraint]:
    """Everything that a form's metadata enforces. Metadata of other libraries is ignored."""
    return [*array_constraints(form), *_value_constraints(form.metadata)]


def _value_constraints(metadata: Iterable[Any]) -> Iterator[Bound | Condition]:
    for item in metadata:
        if item is Finite or isinstance(item, Finite):
            yield Condition(Finite, is_finite)
        elif is_jaxtyping(item):
            yield Condition(item, functools.partial(_passes_jaxtyping, item))
        elif "annotated_types" in sys.modules:  # Otherwise the metadata can't be theirs.
            yield from _from_annotated_types(item)


def _from_annotated_types(item: Any) -> Iterator[Bound | Condition]:
    match item:
        case at.Gt(gt=limit):
            yield Bound(">", limit)
        case at.Ge(ge=limit):
            yield Bound(">=", limit)
        case at.Lt(lt=limit):
            yield Bound("<", limit)
        case at.Le(le=limit):
            yield Bound("<=", limit)
        case at.MinLen(min_length=limit):
            yield Bound(">=", limit, of_length=True)
        case at.MaxLen(max_length=limit):
            yield Bound("<=", limit, of_length=True)
        case at.MultipleOf(multiple_of=step):
            yield Condition(item, lambda value: _everywhere(value % step == 0))
        case at.Predicate(func=predicate):
            yield Condition(item, lambda value: _everywhere(predicate(value)))
        case at.Timezone(tz=zone):
            yield Condition(item, functools.partial(_in_zone, zone))
        case at.GroupedMetadata() if not isinstance(item, type):
            yield from _value_constraints(item)


def _everywhere(result: Any) -> bool:
    return bool(result.all() if isinstance(result, ARRAYS) else result)


def _in_zone(zone: object, moment: datetime.datetime | datetime.time) -> bool:
    if zone is None or zone is ...:
        return (moment.tzinfo is None) == (zone is None)
    return zone == (str(moment.tzinfo) if isinstance(zone, str) else moment.tzinfo)


def _passes_jaxtyping(annotation: type, value: object) -> bool:
    try:
        return isinstance(value, annotation)
    except sys.modules["jaxtyping"].AnnotationError:
        return True  # A size such as "n+1" whose `n` is bound by another field.


def implies(have: Constraint, want: Constraint) -> bool:
    """Whether one constraint ensures another. Shapes are compared with their record's names."""
    match have, want:
        case DTypes(names), DTypes(allowed):
            return names <= allowed
        case Bound() as first, Bound() as second:
            return _if_comparable(first.implies, second)
        case Condition(metadata=first), Condition(metadata=second):
            return first is second or first == second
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
