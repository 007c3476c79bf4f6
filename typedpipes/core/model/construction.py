"""The call that made a pipe: where it was, with what, and how to show it."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Sized
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from typedpipes.core.model.node import Need, Node, pipes_in
from typedpipes.hints import (
    Hint,
    format_hint,
    origin_of,
    printable,
    remember_scope,
    type_of,
    written_signature,
)
from typedpipes.hints.display.redaction import redact

#: The method name of each registered op.
method_names: dict[object, str] = {}

_PLUMBING = ("typedpipes", "typing", "abc", "contextlib")
_SCALARS = (type(None), bool, int, float)
_FEW = 32
_TEXT_WIDTH = 40
#: Any other parameter's text may be a password, and is not shown.
_PUBLIC_TEXT = re.compile(
    r"root|masks|mode|iterable|sequence|argument|on_error|delimiter|encoding|errors|positions|target"
    r"|\w+_(col|type|rule)|handlers"
)


@dataclass(frozen=True, slots=True)
class Summary:
    """Stands for an argument that is too large to keep alive, or is left out of a pickle."""

    hint: Hint
    text: str

    def _own_hint(self) -> Hint:
        return self.hint


@dataclass(frozen=True, slots=True)
class Solved:
    """A pipe's types, valid until the revision of the graphs changes (or for good, with None)."""

    revision: int | None
    element_type: Hint
    needs: list[Need]


@dataclass(slots=True)
class Construction:
    """A constructor call."""

    args: tuple[object, ...]
    kwargs: dict[str, object]
    file: str
    line: int
    solved: Solved | None = None
    #: Facts about the pipe in this process, such as how often a worker has read it.
    local: dict[str, int] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type[Construction], tuple[object, ...]]:
        # The pipe may have dropped an argument just because it cannot be pickled.
        def portable(value: object) -> object:
            keep = type(value) in (*_SCALARS, str, Summary)
            return value if keep else Summary(Any, show(value))

        solved = self.solved and replace(self.solved, revision=None)
        kwargs = {name: portable(value) for name, value in self.kwargs.items()}
        return Construction, (tuple(map(portable, self.args)), kwargs, self.file, self.line, solved)


def user_frame() -> FrameType:
    """The innermost frame that is not part of this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        frame = frame.f_back
    return frame


def record_call(args: tuple[object, ...], kwargs: dict[str, object]) -> Construction:
    """Note the constructor call that is under way."""
    frame = user_frame()

    def kept(value: object) -> object:
        if isinstance(value, (Node, str, *_SCALARS)):
            return value
        if callable(value):
            note_scope(value, frame)
            return value
        is_small = isinstance(value, list | tuple | dict) and len(value) <= _FEW
        if is_small or not isinstance(value, Sized):
            return value
        return Summary(type_of(value), show(value))

    return Construction(
        tuple(map(kept, args)),
        {name: kept(value) for name, value in kwargs.items()},
        frame.f_code.co_filename,
        frame.f_lineno,
    )


def note_scope(definition: object, frame: FrameType) -> None:
    """Let the annotations of a local function or class name other locals of `frame`."""
    if "<locals>" in getattr(definition, "__qualname__", "") and (
        inspect.isclass(definition) or (inspect.isfunction(definition) and _quotes(definition))
    ):
        remember_scope(definition, frame.f_locals)


def _quotes(fn: Any) -> bool:
    try:
        return "'" in str(list(fn.__annotations__.values()))
    except NameError:  # A lazy annotation, which sees its own scope.
        return False


def constructor_of(cls: Any) -> tuple[type, Any, inspect.Signature]:
    """The class that defines the constructor of `cls`, that function, and its signature."""
    return _constructor_of(cls)


@functools.lru_cache(maxsize=1024)
def _constructor_of(cls: type) -> tuple[type, Any, inspect.Signature]:
    owner, method = next(
        (base, getattr(base, name))
        for base in cls.__mro__
        for name in ("__init__", "__new__")
        if name in vars(base)
    )
    signature = written_signature(method)
    return owner, method, signature.replace(parameters=list(signature.parameters.values())[1:])


def arguments_of(pipe: Node) -> list[tuple[inspect.Parameter, object]]:
    """Each argument that the pipe was given, with its parameter."""
    if pipe._construction is None:
        return []
    return bind(constructor_of(type(pipe))[2], pipe._construction.args, pipe._construction.kwargs)


def bind(
    signature: inspect.Signature, args: tuple[object, ...], kwargs: dict[str, object]
) -> list[tuple[inspect.Parameter, object]]:
    """Pair each argument with its parameter; `*args` and `**kwargs` give a pair per item."""
    try:
        bound = signature.bind_partial(*args, **kwargs)
    except TypeError:  # The call itself will say so, in Python's words.
        return []
    pairs: list[tuple[inspect.Parameter, object]] = []
    for name, value in bound.arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            pairs += [(parameter, item) for item in value]
        elif parameter.kind is parameter.VAR_KEYWORD:
            pairs += [(parameter, item) for item in value.values()]
        else:
            pairs.append((parameter, value))
    return pairs


def show(value: Any) -> str:
    """An argument in a few characters. Containers stay shut, as they may hold credentials."""
    if isinstance(value, Summary):
        return value.text
    if isinstance(value, Node):
        return ""
    if isinstance(value, str | os.PathLike):
        text = redact(os.fsdecode(value))
        return repr(text if len(text) <= _TEXT_WIDTH else "..." + text[3 - _TEXT_WIDTH :])
    if isinstance(value, (*_SCALARS, range)):
        return repr(value)
    if isinstance(value, functools.partial):
        return f"partial({show(value.func)})"
    if origin_of(value) is not None:
        return format_hint(value)
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if isinstance(value, list | tuple | dict | set):
        return f"<{type(value).__name__} of {len(value)}>"
    return f"<{type(value).__name__}>"


def name_of(pipe: Node) -> str:
    """The op's method name, or else its class name."""
    cls = type(pipe)
    return method_names.get(cls, cls.__name__)


def label_of(pipe: Node) -> str:
    """The stage as its user wrote it: `decode(into=Sample)`."""
    keywords = pipe._construction.kwargs if pipe._construction else {}
    shown = []
    for parameter, value in arguments_of(pipe):
        if parameter.kind is parameter.VAR_KEYWORD or next(pipes_in(value), None) is not None:
            continue
        hidden = isinstance(value, str) and not _PUBLIC_TEXT.fullmatch(parameter.name)
        if text := "<str>" if hidden else show(value):
            shown.append(f"{parameter.name}={text}" if parameter.name in keywords else text)
    return printable(f"{name_of(pipe)}({', '.join(shown)})")


def site_of(pipe: Node) -> str:
    """The line of user code that added the stage: `train.py:21`."""
    origin = pipe._construction
    return f"{os.path.basename(origin.file)}:{origin.line}" if origin else "an unknown line"


def stage_text(pipe: Node) -> str:
    """The stage and its line, for messages."""
    return f"{label_of(pipe)}, added at {site_of(pipe)}"
