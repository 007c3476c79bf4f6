"""`typedpipes stubs`: let type checkers see the methods that a project registers."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from typedpipes.core.pipes.registry import registered
from typedpipes.stubgen.text import stub_text

_STUB = Path("typedpipes_methods", "__init__.pyi")


def write_stubs(modules: Sequence[str], directory: Path, check: bool) -> int:
    """Import `modules`, and write the methods that they register under `directory`.

    With `check`, nothing is written. The exit code is 0, or 1 if `check` finds the stub stale, or
    2 if a module cannot be imported or the stub cannot be written.
    """
    built_in = dict(registered)
    if problem := _import_all(modules):
        print(f"error: {problem}", file=sys.stderr)
        return 2
    ops = {method: op for method, op in registered.items() if op is not built_in.get(method)}
    command = f"typedpipes stubs {' '.join(sorted(set(modules)))}"
    path, text = directory / _STUB, stub_text(ops, command)
    try:
        if not sync(path, text, command, check):
            return 1
    except OSError as error:
        print(f"error: cannot write {path}: {error.strerror}", file=sys.stderr)
        return 2
    if not check:
        names = ", ".join(sorted({method.name for method in ops}))
        print(f"Methods: {names or 'none; an op needs `@functional_datapipe` to be one'}")
        print("Each checker needs one line in pyproject.toml:")
        print(f'  [tool.mypy]     mypy_path = "{directory.as_posix()}"')
        print(f'  [tool.pyright]  stubPath = "{directory.as_posix()}"')
    return 0


def sync(path: Path, text: str, command: str, check: bool) -> bool:
    """Write a generated file or, with `check`, compare it. Return whether it is now current."""
    if path.is_file() and path.read_text("utf-8", errors="replace") == text:
        print(f"{path} is up to date")
    elif check:
        state = "out of date" if path.exists() else "missing"
        print(f"{path} is {state}; run `{command}`", file=sys.stderr)
        return False
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", newline="\n")
        print(f"Wrote {path}")
    return True


def _import_all(modules: Sequence[str]) -> str | None:
    """Import the modules as `python -m` would, and say what went wrong if anything did."""
    if not modules:
        return (
            "name at least one module that registers ops, as in `typedpipes stubs my_project.ops`"
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    for name in modules:
        if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
            return f"{name!r} is not a module name; write `my_project.ops` for my_project/ops.py"
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                return f"no module named {name!r}; run this from the folder that holds it"
            cause = f"{type(error).__name__}: {error}"
            return f"importing {name} raised {cause}; `python -c 'import {name}'` shows where"
    return None
