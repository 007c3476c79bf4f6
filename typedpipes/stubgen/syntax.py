"""Type expressions that mean the same in any file: syntax trees whose names are resolved."""

import ast
import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Symbol(ast.expr):
    """A name that a stub can import."""

    module: str
    name: str

    def value(self) -> object:
        """What it is at run time, or None if its module was imported only for the checkers."""
        return getattr(sys.modules.get(self.module), self.name, None)


@dataclass(frozen=True)
class Variable(ast.expr):
    """A type variable, which a stub declares again."""

    #: The module, class or function that it belongs to; two scopes may each have a `T`.
    scope: str
    name: str
    kind: str = field(compare=False)
    constraints: tuple[ast.expr, ...] = field(compare=False)
    #: Its `bound` and `default`. Variance has no meaning in a method.
    options: Mapping[str, ast.expr] = field(compare=False)
    #: Its default as written, which may name the variables before it.
    default: ast.expr | None = field(default=None, compare=False)

    def can_be_union(self) -> bool:
        """Whether a union of its solutions is a solution too."""
        return self.kind == "TypeVar" and not self.constraints


ANY = Symbol("typing", "Any")
FORM_HOMES = ("collections.abc", "typing_extensions", "typing", "dataclasses")

type Bindings = dict[Variable, ast.expr]


def rewritten(hint: ast.expr, rule: Callable[[ast.expr], ast.expr | None]) -> ast.expr:
    """Copy a tree, replacing each outermost part for which `rule` gives a replacement."""

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(visit, part))
        return rewritten(part, rule) if isinstance(part, ast.expr) else part

    if (replacement := rule(hint)) is not None:
        return replacement
    if isinstance(hint, Symbol | Variable):
        return hint
    return type(hint)(**{name: visit(part) for name, part in ast.iter_fields(hint)})


def substituted(hint: ast.expr, bindings: Bindings) -> ast.expr:
    """Replace the type variables that `bindings` has."""
    return rewritten(hint, lambda part: bindings.get(part) if isinstance(part, Variable) else None)


def variables_in(hints: Iterable[ast.expr]) -> list[Variable]:
    """The type variables in order of first appearance, as Python orders a class's parameters."""
    found = (
        each
        for hint in hints
        for each in ([hint] if isinstance(hint, Variable) else variables_in(_parts(hint)))
    )
    return list(dict.fromkeys(found))


def _parts(hint: ast.expr) -> list[ast.expr]:
    return [part for part in ast.iter_child_nodes(hint) if isinstance(part, ast.expr)]


def split(hint: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """Take `Head[A, B]` apart; a type with no subscript has no arguments."""
    if not isinstance(hint, ast.Subscript):
        return hint, []
    return hint.value, hint.slice.elts if isinstance(hint.slice, ast.Tuple) else [hint.slice]


def union(members: Iterable[ast.expr]) -> ast.expr:
    """Join one or more types with `|`."""
    return functools.reduce(lambda left, right: ast.BinOp(left, ast.BitOr(), right), members)


def is_form(hint: ast.expr, *names: str) -> bool:
    """Whether this is one of the named things from `typing` or its relatives."""
    return isinstance(hint, Symbol) and hint.module in FORM_HOMES and hint.name in names


def symbol_for(cls: type) -> Symbol:
    """The name of a top-level class."""
    return Symbol(cls.__module__, cls.__name__)
