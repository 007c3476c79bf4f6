"""Solve type variables against the arguments of a call."""

import types
from collections import abc, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeForm, TypeVar, TypeVarTuple, get_args

from typedpipes.hints.model.ancestry import class_of, is_subclass
from typedpipes.hints.model.forms import (
    GUARDS,
    at_bounds,
    forms_of,
    union_members,
    union_of,
    unwrap,
    upper_bound,
)
from typedpipes.hints.model.generics import Typed, layout_of, type_arguments, type_of
from typedpipes.hints.model.signatures import CallSignature, signature_of, signature_of_hint
from typedpipes.hints.model.syntax import (
    Hint,
    origin_of,
    subscript,
    substitute,
    unpacked,
    variables_in,
)
from typedpipes.hints.model.trust import is_binding_only, unconstrained
from typedpipes.hints.relations.subtyping import issubtype


class Solution(NamedTuple):
    """What a call's arguments say about its type variables. One not mentioned is left out."""

    given: dict[Any, Hint]  # What the arguments supply.
    wanted: dict[Any, Hint]  # What callable arguments, bounds and constraints ask for.


def solve(
    pairs: Iterable[tuple[Hint, object]], known: Mapping[Any, Hint] = types.MappingProxyType({})
) -> Solution:
    """Solve the variables in `(parameter hint, argument)` pairs, reading no elements.

    >>> T, U = TypeVar("T"), TypeVar("U")
    >>> def encode(text: str) -> bytes: ...
    >>> solve([(Iterable[T], range(3)), (abc.Callable[[T], U], encode)])
    Solution(given={~T: <class 'int'>, ~U: <class 'bytes'>}, wanted={~T: <class 'str'>})

    `known` stands in for variables that the arguments leave unknown.
    """
    solver = _Solver(known)
    calls = []
    for hint, value in pairs:
        if not variables_in(hint):
            continue
        for variable in variables_in(hint):
            if isinstance(variable, TypeVar):
                solver.ask(variable, upper_bound(variable))
        pattern = _member_for(hint, value)
        if class_of(pattern) is abc.Callable:
            calls.append((pattern, signature_of(value)))
        elif _takes_as_hint(pattern, value):
            solver.supply(get_args(pattern)[0], value)
        else:
            solver.supply(pattern, type_of(value))
    # Last, because what a generic function returns depends on what it is given.
    for pattern, signature in calls:
        solver.call(pattern, signature)
    return Solution(solver.given(), solver.wanted)


def _member_for(hint: Hint, value: object) -> Hint:
    """The member of a union parameter that an argument is meant for."""
    members = [unwrap(member)[0] for member in union_members(hint)]
    if len(members) == 1:
        return members[0]
    if isinstance(value, Typed):
        return hint
    if value is None and types.NoneType in members:
        return None
    forms = (member for member in members if _takes_as_hint(member, value))
    return _choose(members, type_of(value)) or next(forms, hint)


def _takes_as_hint(pattern: Hint, value: object) -> bool:
    """Whether the argument is itself the hint; `list[int]` is as good as a class for `type[T]`."""
    origin = origin_of(pattern)
    return origin is TypeForm or (origin is type and origin_of(value) is not None)


def _choose(members: list[Hint], actual: Hint) -> Hint | None:
    """The first member that `actual` belongs to: a plain type, a generic, or else a variable."""
    bare = [member for member in members if isinstance(member, TypeVar)]
    generic = [member for member in members if variables_in(member) and member not in bare]
    for member in members:
        if not variables_in(member) and issubtype(actual, member):
            return member
    for member in generic:
        cls = class_of(member)
        if isinstance(cls, type) and all(_is_a(form.origin, cls) for form in forms_of(actual)):
            return member
    return bare[0] if bare else None


def _is_a(origin: Hint, cls: type) -> bool:
    return isinstance(origin, type) and is_subclass(origin, cls)


class _Solver:
    def __init__(self, known: Mapping[Any, Hint]) -> None:
        self.wanted: dict[Any, Hint] = {}
        self._known = known
        self._supplied: defaultdict[Any, list[Hint]] = defaultdict(list)

    def given(self) -> dict[Any, Hint]:
        given = dict(self._known)
        for variable, hints in self._supplied.items():
            if (union := union_of(hints)) is not Any or variable not in given:
                given[variable] = union
        return given

    def supply(self, pattern: Hint, actual: Hint) -> None:
        """Note that a value of type `actual` goes where `pattern` is declared."""
        if not variables_in(pattern):
            return
        pattern = unwrap(pattern)[0]
        if isinstance(pattern, TypeVar | TypeVarTuple):
            self._supplied[pattern].append(bool if origin_of(actual) in GUARDS else actual)
            return
        patterns = [unwrap(member)[0] for member in union_members(pattern)]
        for member in union_members(actual):
            if unwrap(member)[0] is Any:
                self._give_up(pattern)
            elif len(patterns) == 1:
                self._supply_parts(pattern, member)
            elif origin_of(member) in GUARDS and (guards := _guards_in(patterns)):
                self._supply_parts(guards[0], member)
            else:
                self.supply(_choose(patterns, member), member)

    def _supply_parts(self, pattern: Hint, actual: Hint) -> None:
        if origin_of(pattern) in GUARDS:
            if origin_of(actual) in GUARDS:
                self.supply(get_args(pattern)[0], get_args(actual)[0])
        elif class_of(pattern) is abc.Callable:
            self.call(pattern, signature_of(Typed(actual)))
        elif (pairs := _aligned(actual, pattern)) is None:
            self._give_up(pattern)
        else:
            for part, slot in pairs:
                self.supply(slot, part)

    def _give_up(self, pattern: Hint) -> None:
        for variable in variables_in(pattern):
            if isinstance(variable, TypeVar):
                self._supplied[variable].append(Any)

    def ask(self, pattern: Hint, wanted: Hint) -> None:
        """Note that a value of type `pattern` goes where `wanted` is declared."""
        if wanted is Any or not variables_in(pattern):
            return
        pattern = unwrap(pattern)[0]
        if isinstance(pattern, TypeVar):
            # There is no intersection type, so keep the narrower of two wishes.
            earlier = self.wanted.get(pattern)
            if earlier is None or issubtype(wanted, earlier) or not issubtype(earlier, wanted):
                self.wanted[pattern] = wanted
            return
        options = [_aligned(pattern, unwrap(member)[0]) for member in union_members(wanted)]
        possible = [pairs for pairs in options if pairs is not None]
        for slot, part in possible[0] if len(possible) == 1 else ():
            self.ask(slot, part)

    def call(self, pattern: Hint, signature: CallSignature) -> None:
        """Match a callable argument against a `Callable` parameter."""
        declared = signature_of_hint(pattern)
        taken = signature.taking(len(declared.parameters))
        given, own = self.given(), _Solver({})
        for slot, parameter in zip(declared.parameters, taken, strict=False):
            self.ask(slot, at_bounds(parameter))
            own.supply(parameter, substitute(slot, given))
        for parameter in signature.parameters[len(taken) : signature.required]:
            own._give_up(parameter)
        # A function that keeps an array's type need not keep its shape or its dtype.
        kept = {
            variable: unconstrained(hint) if is_binding_only() or _is_bounded(variable) else hint
            for variable, hint in own.given().items()
        }
        self.supply(declared.returns, substitute(signature.returns, kept))


def _is_bounded(variable: object) -> bool:
    return isinstance(variable, TypeVar) and upper_bound(variable) is not Any


def _guards_in(patterns: list[Hint]) -> list[Hint]:
    return [pattern for pattern in patterns if origin_of(pattern) in GUARDS]


def _aligned(narrow: Hint, wide: Hint) -> list[tuple[Hint, Hint]] | None:
    """Pair the arguments of `wide` with what `narrow` has in their places, if it is one."""
    base = class_of(wide)
    if not isinstance(base, type) or (args := type_arguments(narrow, base)) is None:
        return None
    if base is not tuple:
        return list(zip(args, get_args(wide), strict=False))
    ours, theirs = layout_of(subscript(tuple, args)), layout_of(wide)
    length = max(ours.least + len(ours.rest), theirs.least) if theirs.rest else theirs.least
    have, want = ours.items(length), theirs.items(length)
    if have is None or want is None:
        return None
    pairs = list(zip(have, want, strict=True))
    for arg in get_args(wide):
        if isinstance(variadic := unpacked(arg), TypeVarTuple) and not ours.rest:
            middle = have[len(theirs.head) : length - len(theirs.tail)]
            pairs.append((subscript(tuple, middle), variadic))
    return pairs
