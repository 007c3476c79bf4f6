"""Find the place where a value failed its check."""

import contextlib
from typing import Literal, NamedTuple

from typedpipes.hints.checking.codegen import MAX_DEPTH, REFUSALS, Trail
from typedpipes.hints.checking.planning import rule_for
from typedpipes.hints.checking.rules import (
    Absent,
    Constrained,
    Deferred,
    Either,
    Part,
    Rule,
    attempt,
)
from typedpipes.hints.display.errors import ValidationError
from typedpipes.hints.display.text import describe
from typedpipes.hints.model.arrays import ARRAYS, Finite, is_finite
from typedpipes.hints.model.constraints import Condition
from typedpipes.hints.model.forms import require_hint
from typedpipes.hints.model.syntax import Hint, origin_of


class _Fault(NamedTuple):
    path: tuple[object, ...]
    expected: Hint
    found: str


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
    return _Fault(path, expected, _found(part))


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
    return part.role + describe(part.value) + _remarks(part.rule, part)


def _remarks(rule: Rule, part: Part) -> str:
    """What `describe` does not show about an array, but is needed to see why it fails."""
    if not isinstance(rule, Constrained) or not isinstance(part.value, ARRAYS):
        return ""
    remarks = ""
    if bound := [f"{n}={size}" for n, size in part.sizes.items() if n in rule.names]:
        remarks += f", where earlier fields have {', '.join(bound)}"
    if Condition(Finite, is_finite) in rule.constraints:
        with contextlib.suppress(*REFUSALS):
            remarks += "" if is_finite(part.value) else ", with NaN or infinity"
    return remarks
