"""Checks that ops make of their arguments, so that a mistake fails at the call."""

import operator
from collections.abc import Callable
from typing import Literal, SupportsIndex

from typedpipes.hints import describe

#: Raise a record's error, log it and go on, or hand it to a function that may raise it again.
type OnError = Literal["raise", "skip"] | Callable[[Exception], object]


def at_least(name: str, value: SupportsIndex, minimum: int) -> int:
    """Return the argument `name`, which must be an integer of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an integer but got {describe(value)}")
    number = operator.index(value)
    if number < minimum:
        raise ValueError(f"`{name}` must be >= {minimum} but got {number}")
    return number


def none_or_at_least(name: str, value: SupportsIndex | None, minimum: int) -> int | None:
    """As `at_least`, for an argument that may be None."""
    return None if value is None else at_least(name, value, minimum)


def function[F](name: str, value: F) -> F:
    """Return the argument `name`, which must be callable."""
    if not callable(value):
        raise TypeError(f"`{name}` must be callable but got {describe(value)}")
    return value


def error_policy(on_error: OnError) -> OnError:
    """Return the argument `on_error`, which must be one of its three forms."""
    if not callable(on_error) and on_error not in ("raise", "skip"):
        raise ValueError(f'`on_error` must be "raise", "skip" or a function but got {on_error!r}')
    return on_error
