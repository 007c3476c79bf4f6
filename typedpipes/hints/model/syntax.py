"""A hint as a tree: its children, its identity, and the substitution of its variables."""

import functools
import operator
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import (
    Annotated,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    TypeVar,
    TypeVarTuple,
    Union,
    Unpack,
    get_args,
)

from typedpipes.hints.extensions import lookups

type Hint = Any

VARIABLES = (TypeVar, ParamSpec, TypeVarTuple)


def origin_of(hint: Hint) -> Any:
    """`typing.get_origin`, whose overloads mislead a type checker when the hint is `Any`."""
    return typing.get_origin(hint)


class Recursion:
    """The place where an alias such as `Json = int | list["Json"]` names itself."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.value: Hint = Any

    def __repr__(self) -> str:
        return self.name


def children(hint: Hint) -> tuple[Hint, ...]:
    """The hints directly inside `hint`. A `Callable`'s parameter list is one child."""
    if isinstance(hint, list | tuple):
        return tuple(hint)
    origin = origin_of(hint)
    if origin is Annotated:
        return (hint.__origin__,)
    return () if origin is Literal else get_args(hint)


def walk(hint: Hint) -> Iterator[Hint]:
    """`hint` and every hint written inside it."""
    yield hint
    for child in children(hint):
        yield from walk(child)


def map_children(hint: Hint, change: Callable[[Hint], Hint]) -> Hint:
    """`hint` with `change` applied to each child; the same object if none changes."""
    old = children(hint)
    new = [change(child) for child in old]
    if all(map(operator.is_, old, new, strict=False)):
        return hint
    if isinstance(hint, list | tuple):
        return type(hint)(spliced(new))
    origin = origin_of(hint)
    if origin is Annotated:
        return annotate(new[0], hint.__metadata__)
    if origin is Union:
        return join(new)
    rebuilt = subscript(origin, spliced(new))
    return subscript(Unpack, [rebuilt]) if _is_starred(hint) else rebuilt


def subscript(origin: Hint, args: Iterable[Hint]) -> Hint:
    """`origin[*args]`, spelled as a user would."""
    written = tuple(None if arg is types.NoneType else arg for arg in args)
    return origin[written[0] if len(written) == 1 else written]


def annotate(hint: Hint, metadata: tuple[object, ...]) -> Hint:
    """`Annotated[hint, *metadata]`, or just `hint` if there is no metadata."""
    return Annotated[hint, *metadata] if metadata else hint


def join(members: Iterable[Hint]) -> Hint:
    """The union of one or more hints, as written with `|` where they support it."""
    members = tuple(members)
    try:
        return functools.reduce(operator.or_, members)
    except TypeError:
        return subscript(Union, members)


def _is_starred(hint: Hint) -> bool:
    return isinstance(hint, types.GenericAlias) and hint.__unpacked__


def unpacked(hint: Hint) -> Hint | None:
    """The `X` of `*X` or `Unpack[X]`, or None for any other hint."""
    if _is_starred(hint):
        return subscript(tuple, get_args(hint))
    return get_args(hint)[0] if origin_of(hint) is Unpack else None


def spliced(args: Iterable[Hint]) -> list[Hint]:
    """`args` with each `*tuple[A, B]` replaced by `A, B`."""
    flat: list[Hint] = []
    for arg in args:
        inner = unpacked(arg)
        fixed = origin_of(inner) is tuple and ... not in get_args(inner)
        flat += spliced(get_args(inner)) if fixed else [arg]
    return flat


def variables_in(hint: Hint) -> tuple[Any, ...]:
    """The type variables in `hint`, in order of first appearance."""
    return tuple(dict.fromkeys(part for part in walk(hint) if isinstance(part, VARIABLES)))


def substitute(hint: Hint, bindings: Mapping[Any, Hint]) -> Hint:
    """Replace the type variables in `hint`; those with no binding become `Any`.

    >>> K, V = TypeVar("K"), TypeVar("V")
    >>> substitute(dict[K, list[V]], {K: str})
    dict[str, list[typing.Any]]

    A `TypeVarTuple` is bound to a tuple hint, such as `tuple[int, str]`.
    """
    if isinstance(hint, TypeVar):
        return bindings.get(hint, Any)
    if isinstance(hint, TypeVarTuple):
        return bindings.get(hint, tuple[Any, ...])
    if isinstance(hint, ParamSpec):
        return bindings.get(hint, ...)
    if origin_of(hint) is Concatenate:
        return ...
    if hint is typing.Self:
        return bindings.get(hint, hint)
    return map_children(hint, lambda child: substitute(child, bindings))


def bind(variables: tuple[Any, ...], args: tuple[Hint, ...]) -> dict[Any, Hint]:
    """Pair a generic's variables with the arguments that it was subscripted with."""
    for at, variable in enumerate(variables):
        if isinstance(variable, TypeVarTuple) and args:
            end = len(args) - (len(variables) - at - 1)
            args = (*args[:at], subscript(tuple, args[at:end]), *args[end:])
    bindings = dict(zip(variables, args, strict=False))
    for variable in variables[len(args) :]:
        if isinstance(variable, TypeVar) and variable.has_default():
            bindings[variable] = substitute(variable.__default__, bindings)
    return bindings


class Keyed:
    """A hint as a dictionary key.

    Hints make poor keys themselves: metadata may be unhashable, `1 == True`, and unions are equal
    in any order although the order decides which member binds a shape's names.
    """

    def __init__(self, hint: Hint) -> None:
        self.hint = hint
        self._key = _key(hint, ())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keyed) and self._key == other._key


def _key(hint: Hint, within: tuple[Recursion, ...]) -> object:
    if isinstance(hint, Recursion):
        if hint in within:
            return within.index(hint)
        return hint.name, _key(hint.value, (*within, hint))
    if isinstance(hint, list | tuple):
        return tuple(_key(item, within) for item in hint)
    if args := get_args(hint):
        return origin_of(hint), _is_starred(hint), _key(args, within)
    try:
        hash(hint)
    except TypeError:
        return type(hint), id(hint)
    return type(hint), hint


def memoized[R](function: Callable[[Hint], R]) -> Callable[[Hint], R]:
    """Cache a function of one hint, until another checker is registered with typeguard."""

    @functools.lru_cache(maxsize=2048)
    def cached(keyed: Keyed, *_: object) -> R:
        return function(keyed.hint)

    @functools.wraps(function)
    def lookup(hint: Hint) -> R:
        return cached(Keyed(hint), *lookups())

    return lookup
