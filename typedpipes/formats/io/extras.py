"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that says to install the distribution `extra`.

    >>> import_extra("no_such_module", "no-such-module")
    Traceback (most recent call last):
    ModuleNotFoundError: This feature needs no_such_module: run `pip install no-such-module`
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # It is installed, and something that it imports is not.
        message = f"This feature needs {module}: run `pip install {extra}`"
        raise ModuleNotFoundError(message, name=module) from None
