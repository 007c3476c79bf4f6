"""Reduce the many spellings of a hint to a few forms."""

import dataclasses
import reprlib
import types
import typing
from annotationlib import Format, call_evaluate_function
from collections import abc
from collections.abc import Iterable, Iterator
from typing import (
    IO,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Never,
    NewType,
    TypeAliasType,
    TypeVar,
    Union,
    get_args,
)

import torch

from typedpipes.hints.extensions import registered
from typedpipes.hints.model.resolution import Resolver, resolve
from typedpipes.hints.model.scopes import caller_scope, reference_text, remember_running_scopes
from typedpipes.hints.model.syntax import (
    VARIABLES,
    Hint,
    Keyed,
    Recursion,
    annotate,
    bind,
    children,
    join,
    origin_of,
    spliced,
    subscript,
    substitute,
    unpacked,
    variables_in,
    walk,
)

GUARDS = (typing.TypeGuard, typing.TypeIs)
_TENSOR_TYPE: Any = type(torch.LongTensor)
_QUALIFIERS = (typing.Required, typing.NotRequired, typing.ReadOnly, typing.Final, typing.ClassVar)
_SYNONYMS: dict[Hint, Hint] = {
    None: types.NoneType,
    typing.BinaryIO: IO[bytes],
    typing.TextIO: IO[str],
    typing.LiteralString: str,
    **dict.fromkeys([Any, typing.Self, typing.Final, typing.ClassVar], Any),
    typing.TypeForm: typing.TypeForm[Any],
    **dict.fromkeys([Never, typing.NoReturn], Never),
}
# These accept any subscript at run time.
_ARITIES: dict[Hint, int] = {
    **dict.fromkeys([list, set, frozenset, abc.Iterable, abc.Iterator, abc.Sequence, abc.Set], 1),
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], 2),
}


class AnyHint:
    """The origin of the form of `TypeForm[T]`, whose values have no class in common."""


class Unchecked:
    """Metadata that leaves a record's class, and makes its fields `Any`."""


class Form(NamedTuple):
    """One member of a union, taken apart."""

    bare: Hint
    origin: Any  # A class, `Any`, `Never` or `Literal`.
    args: tuple[Hint, ...]
    metadata: tuple[object, ...] = ()
    new_types: tuple[Hint, ...] = ()

    @property
    def hint(self) -> Hint:
        """The form as a hint again."""
        return annotate(self.bare, self.metadata)


def is_unchecked(form: Form) -> bool:
    """Whether a record's fields are left out of account."""
    return any(item is Unchecked for item in form.metadata)


def forms_of(hint: Hint) -> list[Form]:
    """The alternatives that `hint` admits. A type variable stands for its bound."""
    return list(_forms(hint, (), (), ()))


def _forms(
    hint: Hint,
    metadata: tuple[object, ...],
    new_types: tuple[Hint, ...],
    within: tuple[Hint, ...],
) -> Iterator[Form]:
    *wrappers, bare = layers(hint)
    metadata = _metadata(wrappers) + metadata
    new_types += tuple(layer for layer in wrappers if isinstance(layer, NewType))
    origin = origin_of(bare) or bare
    if origin is Union or isinstance(bare, TypeVar):
        members = [upper_bound(bare)] if isinstance(bare, TypeVar) else get_args(bare)
        for member in members if bare not in within else ():
            yield from _forms(member, metadata, new_types, (*within, bare))
    elif origin is Literal:
        yield Form(bare, Literal, get_args(bare), metadata, new_types)
    elif origin is typing.TypeForm:
        yield Form(bare, AnyHint, get_args(bare), metadata, new_types)
    elif origin in GUARDS:
        yield Form(bool, bool, (), metadata, new_types)
    elif origin is types.NoneType:
        yield Form(origin, origin, (), (), new_types)  # Constraints on `X | None` are about X.
    elif isinstance(bare, sentinel):
        yield Form(subscript(Literal, [bare]), Literal, (bare,), (), new_types)
    elif isinstance(origin, type):
        yield Form(bare, origin, get_args(bare), metadata, new_types)
    elif origin is not Never:
        yield Form(bare if registered(bare) else Any, Any, (), metadata, new_types)


def upper_bound(variable: TypeVar) -> Hint:
    """The widest hint that a type variable may stand for."""
    limits = variable.__constraints__ or (variable.__bound__ or Any,)
    return join(resolve(list(limits), variable, {variable.__name__: variable}))


def at_bounds(hint: Hint) -> Hint:
    """`hint` with each type variable replaced by the widest hint that it may stand for."""
    variables = (each for each in variables_in(hint) if isinstance(each, TypeVar))
    return substitute(hint, {variable: upper_bound(variable) for variable in variables})


def layers(hint: Hint) -> list[Hint]:
    """`hint`, what it wraps, and so on down to a hint that wraps nothing."""
    found = [hint]
    while (inner := _inner(found[-1])) is not found[-1] or isinstance(inner, TypeAliasType):
        if any(inner is layer for layer in found):
            raise TypeError(f"The alias {hint!r} is defined as itself; give it a real type")
        found.append(inner)
    return found


def _inner(hint: Hint) -> Hint:
    origin = origin_of(hint)
    if origin is Annotated or origin in _QUALIFIERS:
        return children(hint)[0]
    if isinstance(alias := origin or hint, TypeAliasType):
        return substitute(_alias_value(alias), bind(alias.__type_params__, get_args(hint)))
    if isinstance(hint, NewType):
        return hint.__supertype__
    if isinstance(hint, Recursion):
        return hint.value
    if isinstance(hint, dataclasses.InitVar):
        return hint.type
    if reference_text(hint) is not None:
        return resolve(hint, None)
    if is_jaxtyping(hint):
        return hint.array_type
    if isinstance(hint, _TENSOR_TYPE):  # `LongTensor` and its kin don't derive from `Tensor`.
        return annotate(torch.Tensor, (hint.dtype,))
    return next((new for old, new in _SYNONYMS.items() if old is hint), hint)


def _alias_value(alias: Any) -> Hint:
    resolver = Resolver(alias)
    try:
        value = resolver.resolve(
            call_evaluate_function(alias.evaluate_value, Format.FORWARDREF, owner=alias)
        )
    except NameError as error:  # A `type` statement is evaluated on first use.
        resolver.missing.append(error.name or str(error))
        value = Any
    resolver.report()
    return value


def is_jaxtyping(hint: object) -> bool:
    """Whether `hint` is an array annotation of jaxtyping's, such as `Float[Tensor, "h w"]`."""
    return type(hint).__module__.startswith("jaxtyping") and hasattr(hint, "dim_str")


def _metadata(wrappers: list[Hint]) -> tuple[object, ...]:
    found: list[object] = []
    for layer in reversed(wrappers):
        if origin_of(layer) is Annotated:
            found += layer.__metadata__
        elif is_jaxtyping(layer):
            found.append(layer)
    return tuple(found)


def unwrap(hint: Hint) -> tuple[Hint, tuple[object, ...]]:
    """Strip aliases, `NewType`, `Annotated` and qualifiers; return the rest and the metadata.

    >>> unwrap(typing.Final[Annotated[int, "metres"]])
    (<class 'int'>, ('metres',))

    `None` comes back as `NoneType`, and `BinaryIO` as `IO[bytes]`.
    """
    *wrappers, bare = layers(hint)
    return bare, _metadata(wrappers)


def union_members(hint: Hint) -> tuple[Hint, ...]:
    """The members of a union, through aliases; any other hint is its own only member.

    >>> union_members(int | None)
    (<class 'int'>, <class 'NoneType'>)

    Metadata on the union moves to each member but `None`.
    """
    bare, metadata = unwrap(hint)
    if origin_of(bare) is not Union:
        return (hint,)
    members = (member for arg in get_args(bare) for member in union_members(arg))
    return tuple(m if m is types.NoneType else annotate(m, metadata) for m in members)


def union_of(hints: Iterable[Hint]) -> Hint:
    """The union of `hints`: `Any` if one of them is, and `Never` if there are none.

    >>> union_of([int, str, int])
    int | str
    """
    members = [keyed.hint for keyed in dict.fromkeys(map(Keyed, hints)) if keyed.hint is not Never]
    if any(member is Any for member in members):
        return Any
    return join(members) if members else Never


class TupleLayout(NamedTuple):
    """A tuple's items: `head`, then any number of `rest` (at most one hint), then `tail`."""

    head: tuple[Hint, ...]
    rest: tuple[Hint, ...] = ()
    tail: tuple[Hint, ...] = ()

    @property
    def least(self) -> int:
        """The shortest length."""
        return len(self.head) + len(self.tail)

    def items(self, length: int) -> tuple[Hint, ...] | None:
        """The hint at each position of a tuple of this length, if it can have that length."""
        spare = length - self.least
        if spare < 0 or (spare and not self.rest):
            return None
        return self.head + self.rest * spare + self.tail


def tuple_layout(hint: Hint) -> TupleLayout:
    """The layout of `tuple`, `tuple[A, B]`, `tuple[A, ...]` or `tuple[A, *tuple[B, ...]]`."""
    if origin_of(hint) is not tuple or not hasattr(hint, "__args__"):
        return TupleLayout((), (Any,))
    args = tuple(spliced(get_args(hint)))
    if args[-1:] == (...,):
        return TupleLayout((), args[:1])
    for at, arg in enumerate(args):
        if (inner := unpacked(arg)) is not None:
            head, rest, tail = tuple_layout(unwrap(inner)[0])
            return TupleLayout(args[:at] + head, rest, tail + args[at + 1 :])
    return TupleLayout(args)


def require_hint(hint: Hint) -> Hint:
    """Return `hint`, or raise `TypeError` if it is not a type.

    >>> require_hint(list[3])
    Traceback (most recent call last):
    TypeError: Expected a type, such as int or list[str], but got 3 in list[3]

    Strings inside it, as in `list["Json"]`, are resolved in the calling code's scope.
    """
    if type(hint) is type and hint.__module__ == "builtins":
        return hint
    if not is_type(hint):
        raise _not_a_type(hint, hint)
    if any(reference_text(part) is not None for part in walk(hint)):
        hint = resolve(hint, None, caller_scope())
    for part in walk(hint):
        if not may_be_argument(part):
            raise _not_a_type(part, hint)
        if arity := wanted_arity(part):
            raise TypeError(
                f"Expected a type, but {part!r} should have {arity} argument{'s' * (arity > 1)}; "
                "write a choice of types as `A | B`"
            )
    remember_running_scopes(hint)
    return hint


def wanted_arity(hint: Hint) -> int | None:
    """How many arguments a generic should have, if it has some other number."""
    arity = _ARITIES.get(origin_of(hint))
    return None if len(get_args(hint)) in (0, arity) else arity


def may_be_argument(part: object) -> bool:
    """Whether `part` may stand between a generic's brackets."""
    return is_type(part) or part is ... or isinstance(part, list | tuple)


def is_type(hint: object) -> bool:
    """Whether `hint` is a type, leaving its arguments aside."""
    if any(hint is special for special in (Annotated, Union)):
        return False
    kinds = (type, sentinel, Recursion, *VARIABLES, TypeAliasType, NewType)
    return (
        isinstance(hint, kinds)
        or origin_of(hint) is not None
        or any(hint is special for special in _SYNONYMS)
        or registered(hint) is not None
    )


def _not_a_type(part: object, hint: object) -> TypeError:
    inside = "" if part is hint else f" in {hint!r}"
    got = reprlib.repr(part)
    return TypeError(f"Expected a type, such as int or list[str], but got {got}{inside}")
