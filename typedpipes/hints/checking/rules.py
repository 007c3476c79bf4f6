"""Rules: each writes the test for one kind of hint, and can say where a value fails it."""

import functools
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import torch

from typedpipes.hints.checking.codegen import Code, Trail
from typedpipes.hints.model.ancestry import admitted_classes
from typedpipes.hints.model.arrays import DTypes, Shape
from typedpipes.hints.model.constraints import Bound, Constraint, Jaxtyping
from typedpipes.hints.model.syntax import Hint

type Sizes = dict[str, Any]  # A size by its name, or a part of a shape for jaxtyping's `*name`.
type Test = Callable[[object, Sizes | None, Trail | None], bool]

PREDICATE = """\
def check(value, sizes=None, trail=None):
    try:
        BODY
    except REFUSALS:
        return False
    return True
"""


class Absent(NamedTuple):
    """Stands for a part that a value lacks."""

    text: str


class Part(NamedTuple):
    """Something inside a value, the steps that lead to it, and the rule that it must pass."""

    steps: tuple[object, ...]
    value: object
    rule: Rule
    sizes: Sizes
    role: str = ""  # What to call a part that no step leads to, such as a key.


class Rule:
    """The test for a hint. Subclasses override `expression` if one is enough, or else `emit`."""

    hint: Hint
    outline: Any = object  # The class of the values that this rule has something to say about.
    names: tuple[str, ...] = ()  # The dimension names that it shares with the record around it.
    uses_trail = False  # Known once `test` is compiled.

    def expression(self, code: Code, value: str) -> str | None:
        """The test as one expression that can't raise, if it can be written so."""
        return None

    def emit(self, code: Code, value: str) -> None:
        """Add statements that reject the variable `value` unless it passes."""
        if (test := self.expression(code, value)) != "True":
            code.require(str(test))

    def emit_field(self, code: Code, lookup: str) -> None:
        """Like `emit`, for the result of a lookup, which must be made even if anything passes."""
        self.emit(code, code.variable(lookup))

    def emit_alone(self, code: Code, value: str) -> None:
        """Like `emit`, with dimension names bound afresh."""
        with code.scope(self.names):
            self.emit(code, value)

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        """The parts of a value of the right outline, in the order in which they are tested."""
        return iter(())

    @functools.cached_property
    def test(self) -> Test:
        """The rule as a function of its own."""
        code = Code("return False", sizes="sizes" if self.names else None)
        self.emit(code, "value")
        test: Test = code.build(PREDICATE, own_trail=False)
        self.uses_trail = code.uses_trail
        return test


class Anything(Rule):
    """`Any` and `object`."""

    def expression(self, code: Code, value: str) -> str:
        return "True"


class Instance(Rule):
    """A class."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.outline = admitted_classes(cls)

    def expression(self, code: Code, value: str) -> str:
        return _instance_test([self], code, value)

    def emit_field(self, code: Code, lookup: str) -> None:
        self.emit(code, lookup)  # Only a subclass is looked up twice.


def _instance_test(rules: list[Instance], code: Code, value: str) -> str:
    """Exact classes come first, because an `isinstance` that fails is slow."""
    classes = [rule for rule in rules if rule.cls is not NoneType]
    tests = [f"{value} is None"] * (len(classes) < len(rules))
    # Quicker than calling `type`, and `isinstance` would believe `__class__` too.
    tests += [f"{value}.__class__ is {code.constant(rule.cls)}" for rule in classes]
    if admitted := tuple(cls for rule in classes for cls in rule.outline):
        tests.append(f"isinstance({value}, {code.constant(admitted)})")
    return " or ".join(tests)


class OneOf(Rule):
    """A `Literal`. The class is compared first, so that `True` is not `1`."""

    def __init__(self, values: tuple[object, ...]) -> None:
        self.outline = tuple(dict.fromkeys(map(type, values)))
        self._groups = {cls: [v for v in values if type(v) is cls] for cls in self.outline}

    def expression(self, code: Code, value: str) -> str:
        return " or ".join(
            f"type({value}) is {code.constant(cls)} and {value} in "
            + code.constant(frozenset(group) if cls.__hash__ else group)
            for cls, group in self._groups.items()
        )


class Satisfies(Rule):
    """A hint that ordinary code tests."""

    def __init__(self, predicate: Callable[[Any], bool]) -> None:
        self._predicate = predicate

    def expression(self, code: Code, value: str) -> str:
        return f"{code.constant(self._predicate)}({value})"


class Either(Rule):
    """A union. With no members it is `Never`."""

    def __init__(self, members: list[Rule]) -> None:
        self.members = members
        self.outline = tuple(member.outline for member in members)
        self.names = tuple(name for member in members for name in member.names)

    def expression(self, code: Code, value: str) -> str | None:
        simple, compound = self._split(code, value)
        return None if compound else " or ".join(simple) or "False"

    def _split(self, code: Code, value: str) -> tuple[list[str], list[Rule]]:
        """The tests of the members that can be written as expressions, and the other members."""
        classes = [member for member in self.members if isinstance(member, Instance)]
        tests = {m: m.expression(code, value) for m in self.members if m not in classes}
        simple = [_instance_test(classes, code, value), *tests.values()]
        return list(filter(None, simple)), [m for m, test in tests.items() if test is None]

    def emit(self, code: Code, value: str) -> None:
        simple, compound = self._split(code, value)
        if len(compound) == 1:
            with code.block(f"if not ({' or '.join(simple)})"):
                compound[0].emit(code, value)
        else:
            calls = [self._call(member, code, value) for member in compound]
            code.require(" or ".join(simple + calls) or "False")

    @staticmethod
    def _call(member: Rule, code: Code, value: str) -> str:
        test = code.constant(member.test)
        trail = code.trail() if member.uses_trail else "None"
        if member.names:
            return f"{code.constant(attempt)}({test}, {value}, {code.sizes or '{}'}, {trail})"
        return f"{test}({value}, None, {trail})"


def attempt(test: Test, value: object, sizes: Sizes, trail: Trail | None) -> bool:
    """Run a test, and keep the sizes that it binds only if it passes."""
    trial = dict(sizes)
    if passed := test(value, trial, trail):
        sizes.update(trial)
    return passed


class Deferred(Rule):
    """A hint inside itself. Its rule is made when a value first gets this far."""

    def __init__(self, make: Callable[[], Rule], outline: type) -> None:
        self._make = make
        self.outline = outline

    @functools.cached_property
    def target(self) -> Rule:
        """The rule that this one stands for."""
        return self._make()

    def emit(self, code: Code, value: str) -> None:
        code.require(f"{code.trail()}.visit({code.constant(self)}.target.test, {value})")


class Constrained(Rule):
    """A rule, and the constraints of its `Annotated` metadata."""

    def __init__(self, base: Rule, constraints: list[Constraint]) -> None:
        self.base = base
        self.constraints = constraints
        self.outline = base.outline
        shapes = (c for c in constraints if isinstance(c, Shape | Jaxtyping))
        self.names = base.names + tuple(name for shape in shapes for name in shape.names)

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        return self.base.parts(value, sizes)

    def emit(self, code: Code, value: str) -> None:
        self.base.emit(code, value)
        cls = self.base.cls if isinstance(self.base, Instance) else object
        for constraint in self.constraints:
            match constraint:
                case Shape():
                    _emit_shape(constraint, code, f"{value}.shape")
                case Jaxtyping():
                    code.require(f"{code.constant(constraint.holds)}({value}, {code.sizes})")
                case DTypes() if issubclass(cls, torch.Tensor):
                    _emit_one_of(constraint.of_torch(), code, f"{value}.dtype")
                case DTypes() if issubclass(cls, np.ndarray):
                    _emit_one_of(constraint.of_numpy(), code, f"{value}.dtype.type")
                case Bound(symbol, limit, of_length) if of_length or cls in (int, float):
                    measure = f"len({value})" if of_length else value
                    code.require(f"{measure} {symbol} {code.constant(limit)}")
                case _:
                    code.require(f"{code.constant(constraint.holds)}({value})")


def _emit_one_of(choices: frozenset[object], code: Code, actual: str) -> None:
    if len(choices) == 1:
        code.require(f"{actual} is {code.constant(*choices)}")
    else:
        code.require(f"{actual} in {code.constant(choices)}")


def _emit_shape(shape: Shape, code: Code, actual: str) -> None:
    if all(isinstance(dim, int) for dim in shape.dims):
        code.require(f"{actual} == {code.constant(shape.dims)}")
        return
    sizes = code.variable(actual)
    variadic = ... in shape.dims
    code.require(f"len({sizes}) {'>=' if variadic else '=='} {shape.least_rank}")
    for at, dim in enumerate(shape.dims):
        from_end = ... in shape.dims[:at]
        size = f"{sizes}[{at - len(shape.dims) if from_end else at}]"
        if isinstance(dim, int):
            code.require(f"{size} == {code.constant(dim)}")
        elif isinstance(dim, str) and code.sizes:
            code.require(f"{code.sizes}.setdefault({code.constant(dim)}, {size}) == {size}")
