"""The static signatures of an op, called as itself and as a method."""

import ast
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from typedpipes.core.model.construction import constructor_of
from typedpipes.hints import written_signature
from typedpipes.stubgen.classes import (
    as_base_class,
    inherited_bindings,
    source_of,
    with_base_classes,
)
from typedpipes.stubgen.scopes import Scope, definitions_of, is_literal, unaliased
from typedpipes.stubgen.syntax import (
    ANY,
    Bindings,
    Variable,
    is_form,
    rewritten,
    split,
    substituted,
    symbol_for,
    union,
    variables_in,
)

Kind = inspect.Parameter

#: The generic classes that a pipe is an instance of.
_HOLDERS = ("IterDataPipe", "MapDataPipe", "Iterable", "IterableDataset", "Dataset")


@dataclass(frozen=True)
class Parameter:
    """One parameter. A default that is not a plain constant is `...`."""

    name: str
    kind: inspect._ParameterKind
    hint: ast.expr
    default: str | None = None


@dataclass(frozen=True)
class Signature:
    """One way to call an op."""

    parameters: tuple[Parameter, ...]
    returns: ast.expr

    def map_hints(self, change: Callable[[ast.expr], ast.expr]) -> Signature:
        """Apply `change` to each annotation."""
        parameters = (replace(each, hint=change(each.hint)) for each in self.parameters)
        return Signature(tuple(parameters), change(self.returns))


def signatures_of(op: Callable[..., object]) -> list[Signature]:
    """The overloads of a pipe class or a function, or else its one signature."""
    *overloads, implementation = _all_signatures(op)
    return overloads or [implementation]


def _all_signatures(op: Callable[..., object]) -> list[Signature]:
    if not isinstance(op, type):
        return list(map(_finished, _written(op) or [_inspected(op, {})]))
    owner, constructor, _ = constructor_of(op)
    written = _written(constructor) or [_inspected(constructor, _fields_of(owner))]
    return [_finished(_constructing(op, owner, signature)) for signature in written]


def method_signatures(op: Callable[..., object], owner: type) -> list[Signature]:
    """The signatures of `op` as a method of `owner`: the first argument becomes `self`."""
    return [
        _as_method(signature, owner)
        for signature in signatures_of(op)
        if signature.parameters and signature.parameters[0].kind <= Kind.VAR_POSITIONAL
    ]


def _as_method(call: Signature, owner: type) -> Signature:
    source = call.parameters[0]
    element = element_of(source.hint) or ANY
    others: tuple[Parameter, ...] = ()
    if source.kind is Kind.VAR_POSITIONAL:
        # Checkers solve `self` first, and would then hold the other pipes to its element type.
        shared = [each for each in variables_in([element]) if each.can_be_union()]
        own: Bindings = {each: replace(each, scope="self") for each in shared}
        either: Bindings = {each: union([own[each], each]) for each in shared}
        element, others = substituted(element, own), (source,)
        call = call.map_hints(lambda hint: substituted(hint, either))
    self = Parameter("self", Kind.POSITIONAL_ONLY, ast.Subscript(symbol_for(owner), element))
    return _finished(Signature((self, *others, *call.parameters[1:]), call.returns))


def element_of(source: ast.expr, depth: int = 8) -> ast.expr | None:
    """The elements that a pipe must have to fit `source`, if `source` says."""
    head, arguments = split(with_base_classes(source))
    if isinstance(source, ast.BinOp):
        arguments = [source.left, source.right]
    elif not is_form(head, "Union", "Optional"):
        if getattr(head, "name", None) in _HOLDERS:
            return arguments[0] if arguments else None
        if isinstance(source, Variable):
            return element_of(source.options.get("bound", ANY))
        meaning = unaliased(source)
        return element_of(meaning, depth - 1) if depth and meaning is not source else None
    elements = [element for member in arguments if (element := element_of(member, depth))]
    return union(elements) if elements else None


def _written(function: Callable[..., object]) -> list[Signature]:
    """Read a function's overloads and then its own `def`, if it has one."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return []
    found, scope = definitions_of(function)
    overloads: list[ast.FunctionDef] = []
    for node in found:
        if not isinstance(node, ast.FunctionDef):
            continue
        if any(is_form(scope.hint(each), "overload") for each in node.decorator_list):
            overloads.append(node)
        elif _first_line(node) == function.__code__.co_firstlineno:
            return [_read(each, scope.within(each)) for each in [*overloads, node]]
        else:
            overloads = []
    return []


def _first_line(function: ast.FunctionDef) -> int:
    return min([function.lineno, *(each.lineno for each in function.decorator_list)])


def _read(function: ast.FunctionDef, scope: Scope) -> Signature:
    parameters = (
        Parameter(name.arg, kind, scope.hint(name.annotation), default and _shown(default))
        for name, kind, default in _arguments(function.args)
    )
    return Signature(tuple(parameters), scope.hint(function.returns))


def _arguments(args: ast.arguments) -> Iterator[tuple[ast.arg, Any, Any]]:
    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    for name, default in zip(positional, defaults, strict=True):
        is_named = name in args.args
        yield name, Kind.POSITIONAL_OR_KEYWORD if is_named else Kind.POSITIONAL_ONLY, default
    if args.vararg:
        yield args.vararg, Kind.VAR_POSITIONAL, None
    for name, default in zip(args.kwonlyargs, args.kw_defaults, strict=True):
        yield name, Kind.KEYWORD_ONLY, default
    if args.kwarg:
        yield args.kwarg, Kind.VAR_KEYWORD, None


def _shown(default: ast.expr) -> str:
    return ast.unparse(default) if is_literal(default) else "..."


def _inspected(function: Callable[..., object], hints: dict[str, ast.expr]) -> Signature:
    """The signature of something with no `def` to read: a partial, or a dataclass's `__init__`."""
    parameters = (
        Parameter(
            name, each.kind, hints.get(name, ANY), None if each.default is each.empty else "..."
        )
        for name, each in written_signature(function).parameters.items()
    )
    return Signature(tuple(parameters), ANY)


def _fields_of(cls: type) -> dict[str, ast.expr]:
    return {
        node.target.id: source.scope.hint(node.annotation)
        for source in map(source_of, reversed(cls.__mro__))
        for node in source.body
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
    }


def _constructing(op: type, owner: type, constructor: Signature) -> Signature:
    """Turn `__init__` or `__new__`, as `owner` wrote it, into a call of its subclass `op`."""
    first, *parameters = constructor.parameters
    if first.kind is Kind.VAR_POSITIONAL:
        parameters.insert(0, first)
    inherited = inherited_bindings(op)
    made: ast.expr = as_base_class(op)
    stated = first.hint if "__init__" in vars(owner) else constructor.returns
    head, arguments = split(stated)
    solved: Bindings = {}
    if getattr(head, "name", None) == owner.__name__:
        for parameter, argument in zip(source_of(owner).parameters, arguments, strict=False):
            if isinstance(given := inherited.get(parameter, parameter), Variable):
                solved[given] = argument
            elif isinstance(argument, Variable):
                solved[argument] = given
    elif "__init__" not in vars(owner) and stated != ANY:
        itself = made
        made = rewritten(stated, lambda part: itself if is_form(part, "Self") else None)
    call = Signature(tuple(parameters), made)
    return call.map_hints(lambda hint: substituted(substituted(hint, inherited), solved))


def _finished(signature: Signature) -> Signature:
    """Return base classes, and no type variable that the arguments could not solve."""
    returns = with_base_classes(signature.returns)
    solvable = variables_in(each.hint for each in signature.parameters)
    unsolvable = (each for each in variables_in([returns]) if each not in solvable)
    fallbacks = {each: each.options.get("default", ANY) for each in unsolvable}
    return replace(signature, returns=substituted(returns, fallbacks))
