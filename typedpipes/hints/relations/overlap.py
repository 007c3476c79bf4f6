"""Whether two hints have any value in common."""

from collections import abc
from typing import Any, Literal, Never, is_protocol

import numpy as np

from typedpipes.hints.model.ancestry import admitted_classes, is_subclass, is_typeddict
from typedpipes.hints.model.constraints import constraints_of, excludes, holds, is_left_to_checker
from typedpipes.hints.model.forms import AnyHint, Form, forms_of, require_hint
from typedpipes.hints.model.generics import layout_of, type_arguments
from typedpipes.hints.model.syntax import Hint, Keyed
from typedpipes.hints.relations.subtyping import (
    MAX_HINT_DEPTH,
    Subtyping,
    issubtype,
    literal_in,
    paired_keys,
    split_literal,
)


def overlaps(a: Hint, b: Hint) -> bool:
    """False if a value of type `a` can never be a value of type `b`.

    >>> overlaps(int | None, int), overlaps(list[int], list[str])
    (True, False)

    Empty containers, and classes that might inherit from two unrelated ones, are left out of
    account.
    """
    return _Overlap().of(require_hint(a), require_hint(b))


def may_fit(a: Hint, b: Hint) -> bool:
    """Whether `a` is a subtype of `b`, but for shapes, limits and keys on which `a` is silent.

    >>> from typing import Annotated
    >>> from annotated_types import Ge
    >>> may_fit(int, Annotated[int, Ge(0)]), may_fit(int | None, int)
    (True, False)
    """
    coarse = Subtyping(gradual=True, coarse=True)
    return issubtype(a, b) or (coarse.fits(require_hint(a), require_hint(b)) and overlaps(a, b))


class _Overlap:
    def __init__(self) -> None:
        self._open: list[tuple[Keyed, Keyed]] = []

    def of(self, a: Hint, b: Hint) -> bool:
        pair = Keyed(a), Keyed(b)
        if pair[0] == pair[1] or pair in self._open or len(self._open) > MAX_HINT_DEPTH:
            return True
        ours, theirs = ([s for f in forms_of(h) for s in split_literal(f)] for h in (a, b))
        if not ours or not theirs:
            return True  # `Never` has no value that could fail to fit.
        self._open.append(pair)
        try:
            return any(self._forms(x, y) for x in ours for y in theirs)
        finally:
            self._open.pop()

    def _forms(self, a: Form, b: Form) -> bool:
        if is_left_to_checker(constraints_of(a) + constraints_of(b)):
            return True
        if a.origin is Literal or b.origin is Literal:
            return self._literal(a, b) if a.origin is Literal else self._literal(b, a)
        if any(excludes(x, y) for x in constraints_of(a) for y in constraints_of(b)):
            return False
        if {a.origin, b.origin} & {Any, object, AnyHint}:
            return True
        if is_typeddict(a.origin) and is_typeddict(b.origin):
            return self._typeddicts(a.bare, b.bare)
        if issubclass(a.origin, tuple) and issubclass(b.origin, tuple):
            related = issubclass(a.origin, b.origin) or issubclass(b.origin, a.origin)
            return related and self._tuples(a.bare, b.bare)
        return self._within(a, b) or self._within(b, a)

    def _literal(self, literal: Form, other: Form) -> bool:
        value = literal.args[0]
        if other.origin is Literal:
            return literal_in(value, other)
        met = all(holds(constraint, value) for constraint in constraints_of(other))
        return met and issubtype(type(value), other.bare)

    def _within(self, a: Form, b: Form) -> bool:
        """Whether some values of `a` fit `b`, whose class is the more general."""
        if is_typeddict(b.origin):
            return False
        if is_protocol(b.origin) and not is_subclass(a.origin, b.origin):
            # An attribute may be set on the instance, and a subclass may add a method.
            return a.origin.__module__ != "builtins" or issubtype(a.bare, b.bare)
        if _is_interface(a.origin) and _is_interface(b.origin) and not _related(a, b):
            return True
        if not any(is_subclass(a.origin, base) for base in admitted_classes(b.origin)):
            return issubtype(a.bare, b.bare)
        if b.origin in (np.ndarray, abc.Callable):
            return True
        if is_typeddict(a.origin) and len(b.args) == 2:
            return self.of(str, b.args[0]) and self._values(a.bare, b.args[1])
        if issubclass(a.origin, tuple) and b.args:
            layout = layout_of(a.bare)
            items = layout.head + layout.tail or layout.rest
            return all(self.of(item, b.args[0]) for item in items)
        pairs = zip(type_arguments(a.bare, b.origin) or (), b.args, strict=False)
        return all(self.of(x, y) for x, y in pairs if not isinstance(y, list | tuple))

    def _values(self, typeddict: Hint, value: Hint) -> bool:
        fields = (field for field, _ in paired_keys(typeddict, typeddict))
        return all(self.of(field.hint, value) for field in fields if field.required)

    def _typeddicts(self, a: Hint, b: Hint) -> bool:
        return all(
            Never not in (ours.hint, theirs.hint) and self.of(ours.hint, theirs.hint)
            for ours, theirs in paired_keys(a, b)
            if ours.required or theirs.required
        )

    def _tuples(self, a: Hint, b: Hint) -> bool:
        ours, theirs = layout_of(a), layout_of(b)
        shortest = 1 if ours.rest and theirs.rest else 0
        for length in range(shortest, ours.least + theirs.least + 2):
            have, want = ours.items(length), theirs.items(length)
            if (
                have is not None
                and want is not None
                and all(map(self.of, have, want, strict=False))
            ):
                return True
        return False


def _is_interface(cls: type) -> bool:
    """Whether `cls` asks only for a method or two, as `Sized` and `Iterable` do."""
    return cls.__module__ == "collections.abc" and "__subclasshook__" in vars(cls)


def _related(a: Form, b: Form) -> bool:
    return is_subclass(a.origin, b.origin) or is_subclass(b.origin, a.origin)
