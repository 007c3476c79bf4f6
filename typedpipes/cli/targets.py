"""Finding the pipe that a command is about."""

import importlib
import importlib.util
import re
import sys
from contextlib import redirect_stdout
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.hints import describe, written_signature
from typedpipes.iter.indexing import MapToIterConverter
from typedpipes.loading import DataLoader2


class WrongCall(Exception):
    """The command line is at fault, and not the data."""


def is_target(text: str) -> bool:
    """Whether an argument names a pipe, and not a file or a URL."""
    looks_so = re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d][\w.]*", text)
    return bool(looks_so) and not Path(text).exists()


def load_target(target: str) -> IterDataPipe[object]:
    """The pipe that `module:name` or `file.py:name` names, or that the named function returns.

    A loader stands for the pipe that ends with its batching and collating.
    """
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise WrongCall(f"TARGET must be module:name or file.py:name but got {target!r}")
    with redirect_stdout(sys.stderr):  # Standard output is for the report.
        module = _imported(place)
        try:
            found = attrgetter(name)(module)
        except AttributeError:
            pipes = [key for key, each in vars(module).items() if _is_pipe(each)]
            others = f"; its pipes are {', '.join(pipes)}" if pipes else ""
            raise WrongCall(f"{place} has no {name!r}{others}") from None
        if callable(found) and not _is_pipe(found):
            try:
                written_signature(found).bind()
            except (TypeError, ValueError) as error:
                raise WrongCall(f"{target} must take no arguments: {error}") from None
            found = found()
    if not _is_pipe(found):
        raise WrongCall(f"{target} must be a pipe or a DataLoader2 but gave {describe(found)}")
    if isinstance(found, DataLoader2):
        found = found.as_pipe()
    return MapToIterConverter(found) if isinstance(found, MapDataPipe) else found


def _is_pipe(value: object) -> bool:
    return isinstance(value, IterDataPipe | MapDataPipe | DataLoader2)


def _imported(place: str) -> ModuleType:
    try:
        if not place.endswith(".py"):
            return importlib.import_module(place)
        path = Path(place)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        if not (path.is_file() and spec and spec.loader):
            raise WrongCall(f"There is no file {place}")
        sys.path.insert(0, str(path.parent))  # As for a script, so that it finds its neighbours.
        if path.stem in sys.modules:
            spec.name = spec.loader.name = f"_target_{path.stem}"  # type: ignore[attr-defined]
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, SyntaxError) as error:
        raise WrongCall(f"Cannot import {place}: {error}") from None
    return module
