"""Choosing how worker processes start, and starting one.

By default the user's script runs once. On Linux workers are forked, which is the only way to do
that and keep all that the script has configured, and which costs nothing for a large dataset. Where
forking is unsafe or missing, they are spawned and get the script's definitions by value.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

_DEFAULT_METHOD = "fork" if sys.platform == "linux" else "spawn"


def start(context: BaseContext | None, target: Callable[..., None], *args: object) -> BaseProcess:
    """Start a process by the method that the user chose, here or globally, or else by ours."""
    chosen = context or _global_choice()
    used: Any = chosen or multiprocessing.get_context(_DEFAULT_METHOD)
    process: BaseProcess = used.Process(target=target, args=args, daemon=True)
    is_forked = used.get_start_method() == "fork"
    has_file = os.path.isfile(getattr(sys.modules["__main__"], "__file__", None) or "")
    with nullcontext() if is_forked or (chosen and has_file) else _script_hidden():
        process.start()
    return process


def _global_choice() -> BaseContext | None:
    """What `set_start_method` chose.

    Any use of multiprocessing, such as a progress bar's lock, also fixes the global method, to the
    platform's default. Only that implicit choice leaves the default cached.
    """
    if multiprocessing.get_start_method(allow_none=True) is None:
        return None
    context = multiprocessing.get_context()
    module = vars(multiprocessing.context)["_default_context"]
    return None if vars(module).get("_default_context") is context else context


@contextmanager
def _script_hidden() -> Iterator[None]:
    """Make the script look like a notebook, which a spawned process does not run again."""
    script, stand_in = sys.modules["__main__"], ModuleType("__main__")
    vars(stand_in).update(vars(script), __file__=None, __spec__=None)
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = script
