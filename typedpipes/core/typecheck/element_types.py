"""Solving a pipe's element type, and what it asks of its sources, from its constructor call."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, TypeVar, get_args

from typedpipes.core.model.construction import Solved, arguments_of, constructor_of
from typedpipes.core.model.node import Need, Node, graph_of, pipes_in, sources_of
from typedpipes.core.typecheck.declarations import declared_type
from typedpipes.hints import (
    Hint,
    annotations_of,
    at_bounds,
    binding_only,
    guarantees,
    is_binding_only,
    issubtype,
    origin_of,
    signature_of,
    solve,
    substitute,
    type_arguments,
    union_members,
    union_of,
    unwrap,
)
from typedpipes.hints.model.syntax import variables_in

_revision = 0


def revise() -> None:
    """Say that a graph was edited, so that types are solved again."""
    global _revision
    _revision += 1


def revision() -> int:
    """A number that changes whenever a graph is edited."""
    return _revision


@dataclass(frozen=True, slots=True)
class Types(Solved):
    """A pipe's types by all annotations, and again by only those that may cause an error."""

    binding_type: Hint
    binding_needs: list[Need]


def element_type_of(pipe: Node) -> Hint:
    """The type of the pipe's elements, which is `Any` where nothing says more."""
    if pipe._reinforced:
        return pipe._reinforced[0]
    types = solved_types(pipe)
    return types.binding_type if is_binding_only() else types.element_type


def binding_type_of(pipe: Node) -> Hint:
    """The type that the pipe's elements are held to: installed packages have no say in it."""
    with binding_only():
        return element_type_of(pipe)


def item_type(container: Hint) -> Hint:
    """The type of what iterating a `container` gives."""
    return (type_arguments(container, Iterable) or (Any,))[0]


def item_types_for(pipe: Node, hint: Hint) -> list[Hint]:
    """What each member of `hint` that admits this kind of pipe asks of its elements."""

    def admits(member: Hint) -> bool:
        bare = unwrap(member)[0]
        cls = origin_of(bare) or bare
        if bare is not Any and isinstance(cls, type) and type_arguments(bare, Iterable) is not None:
            return cls in type(pipe).__mro__ or issubtype(type(pipe), cls)
        return issubtype(type(pipe), member)

    return [item_type(member) for member in union_members(hint) if admits(member)]


def needs_of(fn: object, *arguments: tuple[Node, Any]) -> list[Need]:
    """What `fn`, if any, asks of its arguments, each of which is a source and a column of it."""
    hints = () if fn is None else signature_of(fn).taking(len(arguments))
    pairs = zip(arguments, chain(hints, repeat(Any)), strict=False)
    return [Need(source, at_bounds(hint), column) for (source, column), hint in pairs]


def solved_types(pipe: Node) -> Types:
    """Solve the pipe's types, after those above it, so that no recursion is needed."""
    if (known := _cached(pipe)) is not None:
        return known
    for each, _ in graph_of(pipe, stop_at=_cached).values():
        if (solved := _cached(each)) is None:
            # A pipe that holds one of its own readers must not be solved for ever.
            _keep(each, Types(_revision, Any, [], Any, []))
            try:
                solved = Types(_revision, *_solve(each, False), *_solve(each, True))
            finally:
                _keep(each, solved)
    assert solved is not None
    return solved


def _cached(pipe: Node) -> Types | None:
    solved = pipe._construction.solved if pipe._construction else None
    return solved if isinstance(solved, Types) and solved.revision in (None, _revision) else None


def _keep(pipe: Node, solved: Types | None) -> None:
    if pipe._construction:
        pipe._construction.solved = solved


def _solve(pipe: Node, binding: bool) -> tuple[Hint, list[Need]]:
    with binding_only(binding):
        return _element_and_needs(pipe)


def _element_and_needs(pipe: Node) -> tuple[Hint, list[Need]]:
    cls = type(pipe)
    owner, constructor, _ = constructor_of(cls)
    hints = annotations_of(constructor)
    pairs = [(hints.get(parameter.name, Any), value) for parameter, value in arguments_of(pipe)]
    is_declared = cls._contract.kind is not None

    variables = getattr(cls, "__parameters__", ())
    chosen = dict(zip(variables, get_args(vars(pipe).get("__orig_class__")), strict=False))
    # What the subclass and its subscript say of the variables that the constructor uses.
    links = _links(cls, owner)
    known = {name: substitute(hint, chosen) for name, hint in links.items()}
    known = {name: hint for name, hint in known.items() if hint is not Any}
    solution = solve(pairs)
    given = {hint: solution.given.get(name, Any) for name, hint in links.items() if _is_var(hint)}
    element = _within_bounds(declared_type(cls), {**solution.given, **given, **chosen})

    if is_declared:  # The op knows best, unless a subclass or a subscript says more.
        own = pipe._element_type()
        if own is NotImplemented:
            is_pipe = issubclass(owner, Node) and hasattr(owner, "_is_iter_pipe")
            own = _within_bounds(declared_type(owner), solution.given) if is_pipe else Any
        said = substitute(declared_type(cls), chosen)
        if guarantees(own, said) or guarantees(_declared_beside_hook(cls), said):
            element = own

    needs = pipe._needs() if is_declared else None
    if needs is None:
        if is_declared and pairs and next(pipes_in(pairs[0][1]), None) is None:
            # The op has wrapped a plain iterable.
            pairs[:1] = [(pairs[0][0], source) for source in sources_of(pipe)[:1]]
        wanted = {**known, **solution.wanted}
        needs = [
            Need(value, substitute(union_of(item_types_for(value, hint) or [Any]), wanted))
            for hint, value in pairs
            if isinstance(value, Node)
        ]
    return element, needs


def _within_bounds(hint: Hint, given: dict[Any, Hint]) -> Hint:
    """Fill in the variables. One that is unknown, or outside its bound, becomes its bound."""
    bounds = {each: at_bounds(each) for each in variables_in(hint) if _is_var(each)}
    for variable, bound in bounds.items():
        found = given.get(variable, Any)
        if bound is not Any and (found is Any or not issubtype(found, bound)):
            given = {**given, variable: bound}
    return substitute(hint, given)


def _declared_beside_hook(cls: type[Node]) -> Hint:
    """The element type of the class whose `_element_type` this one has."""
    op: Any = next(base for base in cls.__mro__ if "_element_type" in vars(base))
    return substitute(declared_type(op), {}) if hasattr(op, "_is_iter_pipe") else Any


def _is_var(hint: Hint) -> bool:
    return isinstance(hint, TypeVar)


def _links(cls: Any, owner: type) -> dict[TypeVar, Hint]:
    """The type variables of the base class `owner`, in terms of those of `cls`."""
    own = getattr(cls, "__parameters__", ())
    arguments = own if cls is owner else type_arguments(cls[own] if own else cls, owner)
    return dict(zip(getattr(owner, "__parameters__", ()), arguments or (), strict=False))
