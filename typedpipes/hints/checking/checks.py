"""Compile hints into functions that test values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from typedpipes.hints.checking.codegen import Code
from typedpipes.hints.checking.planning import rule_for
from typedpipes.hints.checking.rules import PREDICATE
from typedpipes.hints.extensions import lookups
from typedpipes.hints.model.forms import require_hint
from typedpipes.hints.model.syntax import Hint, memoized, subscript

# `reject` is called outside the handler, so that its error is not chained to ours.
_LOOP = """\
def loop(values, reject, *, CONSTANTS):
    for value in values:
        try:
            BODY
        except (*REFUSALS, RecursionError):
            pass
        else:
            yield value
            continue
        reject(value)
"""
_PLAIN_LOOP = """\
def loop(values, reject, *, CONSTANTS):
    for value in values:
        BODY
        yield value
"""

# Spares `issubinstance` a walk over the hint on each call. Holding the hint keeps its id unique.
_recent: dict[int, tuple[Hint, Callable[[object], bool], list[object]]] = {}
_MAX_RECENT = 512


class Loop(Protocol):
    """A generator function that yields the values that pass a check."""

    def __call__[T](
        self, values: Iterable[T], reject: Callable[[Any], object], /
    ) -> Iterator[T]: ...


def issubinstance(value: object, hint: Hint) -> bool:
    """Whether `value` is of type `hint`, down to every item of every container.

    >>> issubinstance({"a": [1, 2]}, dict[str, list[int]]), issubinstance([1, "2"], list[int])
    (True, False)

    Nothing is consumed: an iterator is judged by its class, and a pipe by its declared element
    type. A value nested more than 200 levels deep in a recursive hint raises `RecursionError`.

    Args:
        value: The value to check.
        hint: The type that it should have.
    """
    return compile_check(hint)(value)


def compile_check(hint: Hint) -> Callable[[object], bool]:
    """`issubinstance` for one hint, as a generated function.

    >>> compile_check(tuple[int, str])((1, "a"))
    True
    """
    if (known := _recent.get(id(hint))) is not None and known[2] == lookups():
        return known[1]
    resolved = require_hint(hint)
    check = _check(resolved)
    if resolved is hint:  # Otherwise its meaning depends on who asks.
        if len(_recent) >= _MAX_RECENT:
            _recent.clear()
        _recent[id(hint)] = hint, check, list(lookups())
    return check


def compile_joint_check(hints: Sequence[Hint]) -> Callable[[tuple[object, ...]], bool] | None:
    """The test for a tuple of values whose hints share named sizes, or None if they share none."""
    names = [name for hint in hints for name in set(size_names(hint))]
    return _check(subscript(tuple, hints)) if len(set(names)) < len(names) else None


def size_names(hint: Hint) -> tuple[str, ...]:
    """The names of sizes that a value of this type shares with the values beside it."""
    return rule_for(hint).names


def compile_loop(hint: Hint) -> Loop:
    """A generator function `loop(values, reject)` with the check for `hint` inlined.

    >>> list(compile_loop(int)([1, "two", 3], print))
    two
    [1, 3]

    `reject` receives each value that fails. If it returns, the value is dropped.
    """
    return _loop(require_hint(hint))


@memoized
def _check(hint: Hint) -> Callable[[object], bool]:
    check: Callable[[object], bool] = _generate(hint, PREDICATE, fail="return False")
    return check


@memoized
def _loop(hint: Hint) -> Loop:
    cannot_raise = rule_for(hint).expression(Code(""), "value") is not None
    template, fail = (
        (_PLAIN_LOOP, "reject(value); continue") if cannot_raise else (_LOOP, "raise Mismatch")
    )
    loop: Loop = _generate(hint, template, fail)
    return loop


def _generate(hint: Hint, template: str, fail: str) -> Any:
    code = Code(fail)
    rule_for(hint).emit_alone(code, "value")
    return code.build(template, own_trail=True)
