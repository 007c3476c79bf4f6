"""Carrying an exception out of a worker with its type, its arguments and its notes."""

import os
import pickle
import traceback
from typing import Any

lazy import cloudpickle

from typedpipes.loading.workers.packing import class_reference, referenced_class

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


class WorkerTraceback(Exception):
    """Shown as the cause of a worker's exception, since frames cannot leave their process."""


class RemoteError:
    """An exception, taken apart so that its class's own `__init__` is never called again."""

    def __init__(self, error: BaseException, worker: int) -> None:
        cls = type(error)
        self._text = _traceback_text(error, worker)
        self._summary = f"{cls.__name__}: {error}"
        self._class = class_reference(cls), _dumped(cls)
        reduces_itself = any(
            {"__reduce__", "__reduce_ex__"} & vars(base).keys() and base.__module__ != "builtins"
            for base in cls.__mro__
        )
        self._whole = _dumped(error) if reduces_itself else None
        # An OSError's file name is in what it reduces to, but not in its `args`.
        built_from: Any = _builtin_base(cls).__reduce__(error)
        self._built_from = list(map(_dumped_or_shown, built_from[1]))
        self._args = list(map(_dumped_or_shown, error.args))
        self._state = {name: _dumped_or_shown(value) for name, value in vars(error).items()}

    def rebuild(self) -> BaseException:
        """The exception, ready to be raised in this process."""
        error: BaseException
        try:
            error = self._from_parts() if self._whole is None else pickle.loads(self._whole)
            vars(error).update({name: pickle.loads(data) for name, data in self._state.items()})
        except Exception:  # Whatever went wrong, the worker's error is the one to report.
            error = RuntimeError(self._summary)
        error.__cause__ = WorkerTraceback(self._text) if self._text else None
        return error

    def _from_parts(self) -> BaseException:
        reference, by_value = self._class
        try:
            cls = referenced_class(*reference)
        except LookupError:
            cls = pickle.loads(by_value or b"")
        base, built_from = _builtin_base(cls), list(map(pickle.loads, self._built_from))
        error: BaseException = base.__new__(cls, *built_from)
        base.__init__(error, *built_from)
        error.args = tuple(map(pickle.loads, self._args))
        return error


def _traceback_text(error: BaseException, worker: int) -> str | None:
    report = traceback.TracebackException.from_exception(error)
    if hasattr(error, "typedpipes_facts"):  # It names its stage, so our own frames say nothing.
        report.stack[:] = [each for each in report.stack if not each.filename.startswith(_PACKAGE)]
    if not (report.stack or report.__cause__):
        return None
    return f"in worker {worker}\n" + "".join(report.format()).rstrip()


def _builtin_base(cls: type[BaseException]) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _dumped(value: object) -> bytes | None:
    for dumps in (pickle.dumps, cloudpickle.dumps):
        try:
            return dumps(value)
        except Exception:  # Pickling runs the object's own code, which may raise anything.
            continue
    return None


def _dumped_or_shown(value: object) -> bytes:
    return _dumped(value) or pickle.dumps(repr(value))
