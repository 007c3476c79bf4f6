"""What a pipe class's bases say about its type arguments."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.stubgen.scopes import Scope, definitions_of, statements, type_parameters, unaliased
from typedpipes.stubgen.syntax import (
    ANY,
    Bindings,
    Symbol,
    Variable,
    is_form,
    rewritten,
    split,
    substituted,
    symbol_for,
    variables_in,
)

_KINDS: tuple[type, ...] = (IterDataPipe, MapDataPipe)


class ClassSource(NamedTuple):
    """A class statement, resolved. A class with no source has nothing in it."""

    scope: Scope
    body: list[ast.stmt]
    bases: list[ast.expr]
    parameters: list[Variable]


def source_of(cls: type) -> ClassSource:
    """Read the statement that defined `cls`."""
    found, scope = definitions_of(cls)
    if not found or not isinstance(node := found[-1], ast.ClassDef):
        return ClassSource(scope, [], [], [])
    scope = scope.within(node)
    bases = list(map(scope.hint, node.bases))
    listed = [scope.inner[each.name] for each in type_parameters(node)] or [
        base for base in bases if is_form(split(base)[0], "Generic", "Protocol")
    ]
    return ClassSource(scope, list(statements(node.body)), bases, variables_in(listed or bases))


def inherited_bindings(cls: type) -> Bindings:
    """The parameters of each ancestor, in terms of those of `cls`. A bare base binds none."""
    bindings: Bindings = {}
    for base in source_of(cls).bases:
        head, arguments = split(unaliased(base))
        if parent := pipe_class(head):
            bindings |= _applied(parent, arguments)
    return bindings


def _applied(cls: type, arguments: Sequence[ast.expr]) -> Bindings:
    parameters = source_of(cls).parameters
    own = dict(zip(parameters, arguments, strict=False))
    for parameter in parameters[len(arguments) :] if arguments else ():
        if parameter.default:
            own[parameter] = substituted(parameter.default, own)
    above = {} if cls in _KINDS else inherited_bindings(cls)
    return own | {variable: substituted(hint, own) for variable, hint in above.items()}


def pipe_class(hint: ast.expr) -> type | None:
    """The pipe class that `hint` names, if it names one."""
    value = hint.value() if isinstance(hint, Symbol) else None
    return value if isinstance(value, type) and issubclass(value, _KINDS) else None


def as_base_class(cls: type, arguments: Sequence[ast.expr] = ()) -> ast.Subscript:
    """Write `Batcher[int]` as `IterDataPipe[DataChunk[int]]`."""
    kind = next(kind for kind in _KINDS if issubclass(cls, kind))
    [element] = source_of(kind).parameters
    stated = _applied(cls, arguments).get(element)
    return ast.Subscript(symbol_for(kind), stated or _element_of_loop(cls))


def _element_of_loop(cls: type) -> ast.expr:
    """The element type of a class that has no subscript, but annotates its one method."""
    streams = issubclass(cls, IterDataPipe)
    source, loop = source_of(cls), "__iter__" if streams else "__getitem__"
    for node in source.body:
        if isinstance(node, ast.FunctionDef) and node.name == loop:
            returns = source.scope.hint(node.returns)
            return [*split(returns)[1], ANY][0] if streams else returns
    return ANY


def with_base_classes(hint: ast.expr) -> ast.expr:
    """Replace each op class, so that one variable can hold any link of a chain."""

    def rule(part: ast.expr) -> ast.expr | None:
        head, arguments = split(part)
        return as_base_class(cls, arguments) if (cls := pipe_class(head)) else None

    return rewritten(hint, rule)
