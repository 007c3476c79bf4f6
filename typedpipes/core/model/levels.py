"""The three validation levels, and the switches that choose among them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from enum import Enum


class Level(Enum):
    """How much is checked."""

    OFF = "0"
    DECORATED = ""
    ALL = "1"


chosen_level: ContextVar[Level | None] = ContextVar("chosen_level", default=None)

#: Run once, when the first debug run is asked for. Until then its hooks are not even installed.
before_first_debug_run: list[Callable[[], None]] = []

_FROM_ENVIRONMENT = {level.value: level for level in Level}


def current_level() -> Level:
    """The level of the innermost switch, or else of the environment."""
    level = chosen_level.get()
    if level is None:
        text = os.environ.get("TYPEDPIPES_VALIDATE", "")
        level = _FROM_ENVIRONMENT.get(text)
        if level is None:
            raise ValueError(f"TYPEDPIPES_VALIDATE must be 0, 1 or unset but is {text!r}")
    while level is Level.ALL and before_first_debug_run:
        before_first_debug_run.pop()()
    return level


def context_at(level: Level) -> Context:
    """A copy of this thread's context, in which `level` is chosen."""
    context = copy_context()
    context.run(chosen_level.set, level)
    return context


@contextmanager
def at_level(level: Level) -> Iterator[None]:
    """Choose `level` for this thread until the block ends."""
    outer = chosen_level.get()
    chosen_level.set(level)
    try:
        current_level()
        yield
    finally:
        # Not `reset`: a generator that is dropped inside the block is closed in another context.
        if chosen_level.get() is level:
            chosen_level.set(outer)


@contextmanager
def runtime_validation_enabled() -> Iterator[None]:
    """Make a debug run of every iterator that is created inside the block or function.

    >>> def shout(text: str) -> str:
    ...     return text.upper()
    >>> with runtime_validation_enabled():
    ...     list(IterableWrapper(["a", None]).map(shout))
    Traceback (most recent call last):
    typedpipes...ValidationError: Expected an instance as subtype of str...
    """
    with at_level(Level.ALL):
        yield


@contextmanager
def runtime_validation_disabled() -> Iterator[None]:
    """Switch `@runtime_validation` and `@argument_validation` off inside the block or function.

    `.validate()` and `into=` still check.
    """
    with at_level(Level.OFF):
        yield
