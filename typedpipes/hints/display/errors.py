"""`ValidationError`, and the layout of its text."""

import pickle
from collections.abc import Iterable, Mapping
from typing import Any, Self

from typedpipes.hints.display.reprs import short_repr
from typedpipes.hints.display.text import format_expected, format_hint
from typedpipes.hints.model.syntax import Hint

_LABEL_WIDTH = len("expected")
_MAX_STEPS = 16


class Attribute(str):
    """A step of a path that prints as `.name` rather than `['name']`."""


class ValidationError(RuntimeError, TypeError):
    """A value does not fit its declared type.

    >>> error = ValidationError.at(dict[str, int], ("age",), int, "str 'old'")
    >>> error.details["source"] = "people.csv, line 7"
    >>> print(error)
    Expected an instance as subtype of dict[str, int], but found a mismatch at ['age']
      expected  int
      found     str 'old'
      source    people.csv, line 7

    `path` holds the keys, indices and field names that lead to the mismatch, `expected` the hint
    there, and `found` a short description of the value there. If that is an array with an element
    out of bounds, `position` is the index of the first one. `stage` names the pipeline stage,
    and `details` holds any further rows to print. If `expected` can't be pickled, its text takes
    its place in a pickled copy.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.path: tuple[Any, ...] = ()
        self.expected: Hint = Any
        self.found = ""
        self.position: tuple[int, ...] = ()
        self.stage: str | None = None
        self.details: dict[str, str] = {}
        self._expected_text = ""

    @classmethod
    def at(
        cls,
        hint: Hint,
        path: Iterable[object],
        expected: Hint,
        found_text: str,
        position: tuple[int, ...] = (),
    ) -> Self:
        """The error for a value of type `hint` that has `found_text` at `path`."""
        path = tuple(path)
        what = f"a mismatch at {_format_path(path)}" if path else found_text
        headline = f"Expected an instance as subtype of {format_hint(hint)}, but found {what}"
        error = cls(printable(headline))
        error.path, error.expected, error.found = path, expected, found_text
        error.position = position
        error._expected_text = format_expected(expected)
        return error

    @property
    def found_and_where(self) -> str:
        """`found`, followed by the path if there is one."""
        return f"{self.found} at {_format_path(self.path)}" if self.path else self.found

    def __str__(self) -> str:
        own = {"expected": self._expected_text, "found": self.found} if self.found else {}
        rows = format_rows(own | self.details)
        return f"{super().__str__()}\n{rows}" if rows else super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self) | {
            "expected": _Portable(self.expected, format_hint(self.expected)),
            "path": tuple(_Portable(step, short_repr(step)) for step in self.path),
        }
        return type(self), self.args, state

    def __copy__(self) -> Self:
        clone = type(self)(*self.args)
        vars(clone).update(vars(self), details=dict(self.details))
        return clone


class _Portable:
    """Unpickles as `value`, or as `text` if either end can't handle the value."""

    def __init__(self, value: object, text: str) -> None:
        self._value, self._text = value, text

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _load, (pickle.dumps(self._value), self._text)
        except Exception:
            return str, (self._text,)


def _load(pickled: bytes, text: str) -> object:
    try:
        return pickle.loads(pickled)
    except Exception:
        return text


def _format_path(path: tuple[object, ...]) -> str:
    steps = [f".{s}" if isinstance(s, Attribute) else f"[{short_repr(s)}]" for s in path]
    if len(steps) > _MAX_STEPS:
        steps[_MAX_STEPS // 2 : -_MAX_STEPS // 2] = ["..."]
    return "".join(steps)


def format_rows(rows: Mapping[str, str]) -> str:
    """Indented lines of labels and their aligned texts.

    >>> format_rows({"stage": "map(parse)", "index": "7"})
    '  stage     map(parse)\\n  index     7'
    """
    cells = [(printable(label), printable(str(text))) for label, text in rows.items()]
    width = max([_LABEL_WIDTH, *(len(label) for label, _ in cells)])
    return "\n".join(f"  {label:<{width}}  {text}" for label, text in cells)


def printable(text: str) -> str:
    r"""Escape control characters and surrogates, so that a terminal shows `text` as text.

    >>> print(printable("caf\xe9\n\x1b[2J"))
    café\n\x1b[2J
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
