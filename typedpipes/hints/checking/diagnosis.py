"""Find the place where a value failed its check."""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from typedpipes.hints.checking.codegen import MAX_DEPTH, REFUSALS, Trail
from typedpipes.hints.checking.planning import rule_for
from typedpipes.hints.checking.rules import (
    Absent,
    Constrained,
    Deferred,
    Either,
    Part,
    attempt,
)
from typedpipes.hints.display.errors import ValidationError
from typedpipes.hints.display.redaction import redact
from typedpipes.hints.display.reprs import clipped, short_repr
from typedpipes.hints.display.text import describe
from typedpipes.hints.extensions import Registered
from typedpipes.hints.model.arrays import ARRAYS
from typedpipes.hints.model.constraints import FINITE, Bound
from typedpipes.hints.model.forms import require_hint
from typedpipes.hints.model.syntax import Hint, origin_of, subscript


class _Fault(NamedTuple):
    path: tuple[object, ...]
    expected: Hint
    found: str
    position: tuple[int, ...] = ()


def mismatch(value: object, hint: Hint) -> ValidationError:
    """The error for a value that failed the check for `hint`. It is returned, not raised.

    >>> print(mismatch({"a": [1, "2"]}, dict[str, list[int]]))
    Expected an instance as subtype of dict[str, list[int]], but found a mismatch at ['a'][1]
      expected  int
      found     str '2'
    """
    hint = require_hint(hint)
    rule, trail = rule_for(hint), Trail()
    try:
        rule.test(value, {}, trail)  # To learn whether it failed by its depth.
        trail.assume(rule.test, value)
        fault = _locate(Part((), value, rule, {}), trail)
    except RecursionError:
        found = f"{type(value).__name__} nested more than {MAX_DEPTH} levels deep, the limit"
        fault = _Fault((), hint, found)
    return ValidationError.at(hint, *fault)


def joint_mismatch(values: Sequence[object], hints: Sequence[Hint]) -> tuple[int, ValidationError]:
    """Which of the values that failed `compile_joint_check(hints)` is at fault, and its error."""
    error = mismatch(tuple(values), subscript(tuple, hints))
    at, *path = error.path
    found = error.found.replace("earlier fields", "earlier arguments")
    return at, ValidationError.at(hints[at], path, error.expected, found, error.position)


def _locate(part: Part, trail: Trail) -> _Fault:
    """Follow the first failing part down from one that is known to fail."""
    path, expected = part.steps, part.rule.hint
    while not isinstance(part.value, Absent):
        rule = part.rule
        if isinstance(rule, Constrained) and not _passes(part._replace(rule=rule.base), trail):
            part = part._replace(rule=rule.base)
        elif isinstance(rule, Deferred):
            trail.assume(rule.target.test, part.value)
            part = part._replace(rule=rule.target, sizes={})
        elif isinstance(rule, Either):
            members = [m for m in rule.members if isinstance(part.value, m.outline)]
            if len(members) != 1:
                if fault := _closest([part._replace(steps=(), rule=m) for m in members], trail):
                    return fault._replace(path=path + fault.path)
                break
            part = part._replace(rule=members[0])
        elif inner := _failing_part(part, trail):
            part, path, expected = inner, path + inner.steps, inner.rule.hint
        else:
            break
    position, remark = _offender(part)
    return _Fault(path, expected, _found(part) + remark, position)


def _passes(part: Part, trail: Trail) -> bool:
    return part.rule.test(part.value, dict(part.sizes), trail)


def _failing_part(part: Part, trail: Trail) -> Part | None:
    if isinstance(part.value, part.rule.outline):
        with contextlib.suppress(*REFUSALS):
            for inner in part.rule.parts(part.value, dict(part.sizes)):
                if isinstance(inner.value, Absent):
                    return inner
                if not attempt(inner.rule.test, inner.value, inner.sizes, trail):
                    return inner
    return None


def _closest(members: list[Part], trail: Trail) -> _Fault | None:
    """The fault in the member of a union that the value was most likely meant as, if one is."""
    faults = [_locate(member, trail) for member in members]
    # A wrong `Literal` is usually the tag that tells the members apart.
    ranks = [(origin_of(f.expected) is not Literal, len(f.path)) for f in faults]
    if not ranks or ranks.count(max(ranks)) > 1:
        return None
    best = faults[ranks.index(max(ranks))]
    return best if best.path else None


def _found(part: Part) -> str:
    if isinstance(part.value, Absent):
        return part.value.text
    rule, text = part.rule, part.role + describe(part.value)
    for constraint in rule.constraints if isinstance(rule, Constrained) else ():
        with contextlib.suppress(*REFUSALS):
            if isinstance(constraint, Registered) and (said := constraint.objection(part.value)):
                return f"{text}: {clipped(redact(said))}"
    if isinstance(rule, Constrained) and isinstance(part.value, ARRAYS):
        sizes = {name: size for name, size in part.sizes.items() if name.lstrip("*") in rule.names}
        if bound := [f"{n}={tuple(s[1]) if n[0] == '*' else s}" for n, s in sizes.items()]:
            text += f", where earlier fields have {', '.join(bound)}"
    return text


def _offender(part: Part) -> tuple[tuple[int, ...], str]:
    """The position of an array's first element that is out of bounds, and what to say of it."""
    array: Any = part.value
    if not isinstance(part.rule, Constrained) or not isinstance(array, ARRAYS):
        return (), ""
    for constraint in part.rule.constraints:
        with contextlib.suppress(*REFUSALS, RuntimeError):
            is_bound = isinstance(constraint, Bound) and not constraint.of_length
            if not is_bound and constraint is not FINITE:
                continue
            if isinstance(array, np.ndarray) and array.dtype.kind in "UST":
                return (), f", such as {short_repr(array.item(0))}, and not numbers"
            if isinstance(array, torch.Tensor) and array.layout is not torch.strided:
                break
            library: Any = np if isinstance(array, np.ndarray) else torch
            within = constraint.compared if isinstance(constraint, Bound) else library.isfinite
            if len(outside := library.argwhere(~within(array))):
                position = tuple(outside[0].tolist())
                value = array[position].item()
                shown = (
                    "NaN" if value != value else f"{value:.7g}" if type(value) is float else value
                )
                more = f" and {len(outside) - 1:,} more" * (len(outside) > 1)
                return position, f", with {shown}{f' at {list(position)}' * bool(position)}{more}"
    return (), ""
