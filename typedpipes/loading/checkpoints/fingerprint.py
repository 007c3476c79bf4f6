"""A description of a pipeline that tells whether a checkpoint belongs to it.

Checkpoints store it, so its form must not change. It names no line, folder or module, and leaves
out arguments that have their default value, so that an op can gain parameters.
"""

import dis
import functools
import os
import re
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any, Protocol

from typedpipes.core.model.construction import Summary, arguments_of, name_of
from typedpipes.core.model.digests import Contents
from typedpipes.core.model.node import Node, graph_of, pipes_in
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.core.run.rng import derive_seed
from typedpipes.iter.files import FileLister
from typedpipes.map.sources import SequenceWrapper

SAMPLES = 1000
NUMBERS = (type(None), bool, int, float)
#: In a line, this matches any digest.
ANY_DIGEST = "#????????"

_CONNECTION = ("storage_options", "headers", "timeout")
_SETTINGS = ("seed", "_seed", "instance_id", "side", "weights")


class Describe(Protocol):
    """How one format puts a stage's arguments into words."""

    def text(self, value: Any) -> str:
        """A value in a few characters."""

    def adjust(self, pipe: Node, facts: dict[str, str], lists_folders: bool) -> None:
        """Change the facts about a stage that lists files, or that feeds one that does."""


def fingerprint(dataset: Any, describe: Describe) -> list[str]:
    """A line for each stage, sources first."""
    if not isinstance(dataset, Node):
        size = f" of {len(dataset)}" if hasattr(dataset, "__len__") else ""
        return [f"{type(dataset).__name__}{size}"]
    graph = graph_of(dataset)
    folders = {id(pipe.datapipe) for pipe, _ in graph.values() if isinstance(pipe, FileLister)}
    lines: list[str] = []
    numbers: dict[int, int] = {}
    for key, (pipe, sources) in graph.items():
        above = [numbers[id(source)] for source in sources]
        if name_of(pipe) == "argument_validation":  # It is there at some levels only.
            numbers[key] = above[0]
            continue
        reads = f" of stages {above}" if above and above != [len(lines) - 1] else ""
        numbers[key] = len(lines)
        facts = _facts(pipe, describe)
        describe.adjust(pipe, facts, key in folders)
        shown = ", ".join(f"{name}={text}" for name, text in sorted(facts.items()))
        lines.append(f"{name_of(pipe)}({shown}){reads}")
    return lines


def _facts(pipe: Any, describe: Describe) -> dict[str, str]:
    text, facts = describe.text, dict[str, str]()
    for parameter, value in arguments_of(pipe):
        is_default = type(value) is type(parameter.default) and text(value) == text(
            parameter.default
        )
        is_secret = parameter.kind is parameter.VAR_KEYWORD or parameter.name in _CONNECTION
        if not (is_default or is_secret or next(pipes_in(value), None) is not None):
            facts[parameter.name] = facts.get(parameter.name, "") + text(value)
    if type(pipe)._contract.kind is not None:  # Settings that are made after the call.
        state = vars(pipe)
        names = [name for name in _SETTINGS if state.get(name) is not None]
        facts |= {
            name: text(state[name]) for name in names if name != "instance_id" or pipe._siblings
        }
        if state.get("enabled") is False:
            facts["enabled"] = "False"
    if isinstance(pipe, IterableWrapper):
        facts["iterable"] = text(pipe.iterable)
    elif isinstance(pipe, SequenceWrapper):
        facts["sequence"] = text(pipe.sequence)
    return facts


class Format2:
    """The files are compared apart from these lines, so that a changed one can be named."""

    def text(self, value: Any) -> str:
        if isinstance(value, Summary):
            return value.text
        if type(value) in (*NUMBERS, range):
            return repr(value)
        if isinstance(value, functools.partial):
            return self.text(value.func) + self._digest([value.args, value.keywords])
        if isinstance(value, FunctionType):
            code = f"code{digest(_tokens(value.__code__))}" if value.__name__ == "<lambda>" else ""
            captured = _captured(value)
            return (code or value.__name__) + (self._digest(captured) if captured else "")
        if isinstance(value, str | os.PathLike):
            return self._digest(value)
        if isinstance(name := getattr(value, "__name__", None), str):
            return name
        if isinstance(value, list | tuple | Mapping):
            return f"<{len(value)} items {self._digest(value)}>"
        if isinstance(shape := getattr(value, "shape", None), tuple):
            return f"<{type(value).__name__} {tuple(shape)} {self._digest(value)}>"
        return f"<{type(value).__name__}>"

    def _digest(self, value: object) -> str:
        return digest([Contents().of(value, SAMPLES).hex()])

    def adjust(self, pipe: Node, facts: dict[str, str], lists_folders: bool) -> None:
        facts.pop("root" if isinstance(pipe, FileLister) else "", None)
        facts.pop("iterable" if lists_folders else "", None)


def _tokens(code: CodeType) -> list[str]:
    """What a function does, whatever its variables are called and wherever they live."""
    tokens = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            tokens += _tokens(step.argval)
        elif isinstance(step.argval, frozenset):
            tokens += sorted(map(repr, step.argval))
        elif re.search("CONST|SMALL_INT|ATTR|_OP$|UNARY|JUMP_IF", step.opname):
            tokens.append(
                step.opname
                if "JUMP" in step.opname
                else f"{step.opname} {step.argrepr or step.argval}"
            )
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            tokens.append(step.argval)
    return tokens


def _captured(fn: FunctionType) -> list[object]:
    """The plain values that a function takes from outside its arguments, and does not assign."""
    steps = list(dis.get_instructions(fn))
    assigned = {step.argval for step in steps if step.opname == "STORE_DEREF"}
    values = {}
    if fn.__name__ == "<lambda>":
        names = (step.argval for step in steps if step.opname == "LOAD_GLOBAL")
        values = {name: fn.__globals__[name] for name in names if name in fn.__globals__}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            values[name] = None if name in assigned else cell.cell_contents
        except ValueError:  # It has no value yet.
            continue
    every = [*(value for _, value in sorted(values.items())), *(fn.__defaults__ or ())]
    return [value for value in every if type(value) in (bool, int, float, str, bytes, tuple)]


def digest(parts: Iterable[str]) -> str:
    """A few characters that stand for the parts."""
    return f"#{derive_seed(*map(ascii, parts)) % 2**32:08x}"


def matches(saved: str, current: str) -> bool:
    """Whether two lines agree, where either may leave digests open."""
    one, other = (re.split(r"(#[\da-f?]{8})", line) for line in (saved, current))
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(a == b or ANY_DIGEST in (a, b) for a, b in pairs)


def with_open_digests(line: str, after: str = "") -> str:
    """The line, in a form that matches whatever its digests, or those that follow `after`, are."""
    return re.sub(rf"{after}#[\da-f]{{8}}", after + ANY_DIGEST, line)
