"""A description of a pipeline that tells whether a checkpoint belongs to it.

Checkpoints store it, so its form must not change. It names no line, file or module, and leaves out
arguments that have their default value, so that an op can gain parameters.
"""

import dis
import functools
import os
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any

from typedpipes.core.model.construction import Summary, arguments_of, name_of
from typedpipes.core.model.node import Node, graph_of, pipes_in
from typedpipes.core.pipes.validators import CheckedArgument, CheckedMapArgument
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import run_with
from typedpipes.hints.display.redaction import redact
from typedpipes.iter.files import FileLister
from typedpipes.map.sources import SequenceWrapper

_SAMPLES = 1000
_NUMBERS = (type(None), bool, int, float)
_NAMING = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "LOAD_SMALL_INT", "COMPARE_OP")


def fingerprint(dataset: Any) -> list[str]:
    """A line for each stage, sources first."""
    if not isinstance(dataset, Node):
        size = f" of {len(dataset)}" if hasattr(dataset, "__len__") else ""
        return [f"{type(dataset).__name__}{size}"]
    lines: list[str] = []
    numbers: dict[int, int] = {}
    for key, (pipe, sources) in graph_of(dataset).items():
        above = [numbers[id(source)] for source in sources]
        if isinstance(pipe, CheckedArgument | CheckedMapArgument):  # There at some levels only.
            numbers[key] = above[0]
            continue
        reads = f" of stages {above}" if above and above != [len(lines) - 1] else ""
        numbers[key] = len(lines)
        lines.append(f"{name_of(pipe)}({', '.join(_facts(pipe))}){reads}")
    return lines


def _facts(pipe: Any) -> list[str]:
    facts: dict[str, str] = {}
    for parameter, value in arguments_of(pipe):
        is_default = type(value) is type(parameter.default) and _text(value) == _text(
            parameter.default
        )
        is_secret = parameter.kind is parameter.VAR_KEYWORD or parameter.name in _CONNECTION
        if not (is_default or is_secret or next(pipes_in(value), None) is not None):
            facts[parameter.name] = facts.get(parameter.name, "") + _text(value)
    if pipe._built_in:  # Settings that are made after the call.
        state = vars(pipe)
        facts |= {name: _text(state[name]) for name in _SETTINGS if state.get(name) is not None}
        if state.get("enabled") is False:
            facts["enabled"] = "False"
    if isinstance(pipe, IterableWrapper):
        facts["iterable"] = _text(pipe.iterable)
    elif isinstance(pipe, SequenceWrapper):
        facts["sequence"] = _text(pipe.sequence)
    elif isinstance(pipe, FileLister) and _is_repeatable(pipe):
        names = list(map(os.path.basename, run_with(pipe, Settings(nested=True, seed=0))))
        facts["files"] = _text(sorted(names))
    return [f"{name}={text}" for name, text in sorted(facts.items())]


_CONNECTION = ("storage_options", "headers", "timeout")
_SETTINGS = ("seed", "_seed", "instance_id", "side", "weights")


def _is_repeatable(pipe: Node) -> bool:
    return all(each._built_in and not each._traits.foreign for each, _ in graph_of(pipe).values())


def _text(value: Any, depth: int = 2) -> str:
    if isinstance(value, Summary):
        return value.text
    if type(value) in (*_NUMBERS, range):
        return repr(value)
    if isinstance(value, str | os.PathLike):
        return _digest([redact(os.fsdecode(value))])
    if isinstance(value, functools.partial):
        return f"{_text(value.func)}{_text([*value.args, *value.keywords.items()])}"
    if getattr(value, "__name__", None) == "<lambda>" and hasattr(value, "__code__"):
        return "lambda" + _digest(_tokens(value.__code__))
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if isinstance(value, list | tuple | dict) and depth:
        items: Sequence[Any] = list(value.items()) if isinstance(value, dict) else value
        sample = items[:: len(items) // _SAMPLES + 1]
        return f"<{len(items)} items {_digest(_text(item, depth - 1) for item in sample)}>"
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"<{type(value).__name__} {tuple(shape)}>"
    return f"<{type(value).__name__}>"


def _tokens(code: CodeType) -> list[str]:
    """The names, constants and operators of a function, which Python's versions agree on."""
    tokens = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            tokens += _tokens(step.argval)
        elif step.opname in _NAMING and isinstance(step.argval, (str, *_NUMBERS)):
            tokens.append(str(step.argval))
        elif step.opname == "LOAD_CONST" and isinstance(step.argval, tuple | frozenset):
            tokens += map(str, step.argval)
        elif step.opname in ("CONTAINS_OP", "IS_OP"):
            tokens.append(f"{step.opname}{step.arg}")
        elif step.opname == "BINARY_OP" and step.argrepr != "[]":
            tokens.append(step.argrepr)
    return sorted(set(tokens))


def _digest(parts: Iterable[str]) -> str:
    return f"#{derive_seed(*map(ascii, parts)) % 2**32:08x}"
