"""Keeping wrapped data as it is, when a function below edits its input in place.

The first elements are handed out as copies. Copying goes on only if one of those was edited.
"""

import copy
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import is_
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from typedpipes.core.model.node import Node, contract_of, has_functions, sources_of
from typedpipes.core.run.passes import Pass

#: On how many elements each function is tried.
_TRIED = 16
_DEPTH = 6
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})

#: The ops that have passed a trial, whose later trials need not outlast the buffers above them.
_harmless: WeakSet[Node] = WeakSet()


def _copied(value: Any, depth: int = _DEPTH) -> Any:
    """A copy of the data in `value`. An object that equals only itself is shared."""
    kind = type(value)
    if kind in _SCALARS or not depth:
        return value
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, item in value.items():
            if type(item) not in _SCALARS:
                twin[key] = _copied(item, depth - 1)
        return twin
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
        if _SCALARS.issuperset(map(type, value)):
            return value.copy() if kind is list else value
        return getattr(kind, "_make", kind)([_copied(item, depth - 1) for item in value])
    if kind in (set, bytearray) or (kind is np.ndarray and value.flags.writeable):
        return copy.copy(value)
    if isinstance(value, torch.Tensor):
        return value.clone() if value.layout is torch.strided and not value.requires_grad else value
    if fields := _fields(value):
        twin = copy.copy(value)
        for name in fields:
            object.__setattr__(twin, name, _copied(getattr(value, name), depth - 1))
        return twin
    return value


def _fields(value: object) -> list[str]:
    """The fields of a dataclass, an attrs class or a pydantic model."""
    kind = type(value)
    names = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", ())
    every = [*names, *(each.name for each in getattr(kind, "__attrs_attrs__", ()))]
    compares = getattr(kind, "__eq__", None) is not object.__eq__
    return [name for name in every if hasattr(value, name)] if compares else []


def _differs(value: Any, twin: Any) -> bool:
    """Whether a result of `_copied` has been edited. A NaN may count as an edit."""
    if value is twin or type(value) is not type(twin):
        return value is not twin
    if isinstance(value, dict):
        return list(value) != list(twin) or any(
            map(_differs, value.values(), twin.values(), strict=True)
        )
    if isinstance(value, list | tuple):
        if len(value) != len(twin):
            return True
        is_untouched = all(map(is_, value, twin, strict=True))  # Quick, for a list of tokens.
        return not is_untouched and any(map(_differs, value, twin, strict=True))
    if isinstance(value, np.ndarray):
        return bool(value.shape != twin.shape or value.tobytes() != twin.tobytes())
    if isinstance(value, torch.Tensor):
        return not torch.equal(value, twin)
    if fields := _fields(value):
        return any(_differs(getattr(value, name), getattr(twin, name, None)) for name in fields)
    return not isinstance(value, set | bytearray) or bool(value != twin)


class Trial:
    """Hands out copies of `length` elements, and of all later ones if any of those is edited."""

    def __init__(self, length: int = 0, edited: bool = False) -> None:
        self._left, self.edited = length, edited
        self._lent: list[tuple[object, object]] = []
        #: Whether elements have to go through `lend`.
        self.is_open = edited or length > 0

    def lend[T](self, element: T) -> T:
        """The element, or a copy of it."""
        if self._left <= 0 and not self.edited:
            self.edited = any(_differs(*pair) for pair in self._lent)
            self.is_open, self._lent = self.edited, []
        if not self.is_open:
            return element
        twin: T = _copied(element)
        if not self.edited:
            self._left -= 1
            self._lent.append((element, twin))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return Trial, (self._left + len(self._lent), self.edited)


def protected[T](elements: Iterator[T], run: Pass) -> Iterator[T]:
    """The elements of the stage, as copies if code below it edits them."""

    def parts() -> Iterator[Iterable[T]]:
        for first in elements:
            if type(first) in _SCALARS or not (code := _code_below(run)):
                yield [first]
                break
            length = max(_TRIED if op in _harmless else lead for op, lead in code.items())
            trial = Trial(length)
            for element in chain([first], elements):
                yield [trial.lend(element)]
                if not trial.is_open:
                    _harmless.update(code)
                    break
            break
        yield elements

    return chain.from_iterable(parts())


def _code_below(run: Pass) -> dict[Node, int]:
    """The ops below the stage that run users' code, with how many elements their trial takes."""
    # For each pipe: the elements that buffers hold before its first output, and in each output.
    below, code = {id(run.stage.pipe): (0, 1)}, {}
    for reference in run.stage.settings.pipes:
        if (pipe := reference()) is None:  # An op that still has code to run is alive.
            continue
        if above := [below[id(source)] for source in sources_of(pipe) if id(source) in below]:
            held, size = map(max, zip(*above, strict=True))
            terms = contract_of(pipe)
            if terms.passes_through or terms.kind == "map":
                held += size * terms.holds
            else:
                size *= max(1, terms.holds)
            below[id(pipe)] = held, size
            if has_functions(pipe):
                code[pipe] = held + size + _TRIED
    return code
