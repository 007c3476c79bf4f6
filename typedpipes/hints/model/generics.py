"""The hint of a value, and a hint's arguments as seen from one of its generic bases."""

import collections
import io
from collections import abc
from typing import IO, Any, Literal, get_args

from typedpipes.hints.model.ancestry import (
    bindings_of,
    class_of,
    is_subclass,
    is_typeddict,
    lineage,
    parameters_of,
)
from typedpipes.hints.model.forms import Form, TupleLayout, forms_of, tuple_layout, union_of
from typedpipes.hints.model.records import extra_items, fields_of, record_kind
from typedpipes.hints.model.syntax import Hint, subscript, substitute
from typedpipes.hints.model.trust import heeded_annotations

_FIXED_ITEMS: dict[Any, Hint] = {
    str: str,
    collections.UserString: collections.UserString,
    bytes | bytearray | range: int,
    io.TextIOBase: str,
    io.RawIOBase | io.BufferedIOBase: bytes,
}
_ARITIES: dict[Any, int] = {
    collections.Counter: 1,
    abc.Generator | abc.Coroutine: 3,
    abc.Mapping | abc.ItemsView | abc.AsyncGenerator: 2,
}
_STANDARD_MODULES = ("builtins", "collections", "collections.abc", "typing")


class Typed:
    """A stand-in for any value of type `hint`, for `solve`.

    >>> type_of(Typed(list[int]))
    list[int]
    """

    def __init__(self, hint: Hint) -> None:
        self.hint = hint

    def _own_hint(self) -> Hint:
        return self.hint

    def __repr__(self) -> str:
        return f"Typed({self.hint!r})"


def type_of(value: object) -> Hint:
    """What is known of a value's type without looking at any of its elements.

    >>> type_of([1, 2]), type_of(int)
    (<class 'list'>, type[int])

    A class can speak for its instances by defining `_own_hint(self)`.
    """
    if isinstance(value, type):
        return subscript(type, [value])
    if type(value).__module__ == "builtins":
        return type(value)
    if own_hint := getattr(type(value), "_own_hint", None):
        return own_hint(value)
    try:
        # Not `getattr`: a wrapper may forward it, and a lazy object may load.
        return object.__getattribute__(value, "__orig_class__")
    except AttributeError:
        return type(value)


def type_arguments(hint: Hint, base: Hint) -> tuple[Hint, ...] | None:
    """The arguments of `hint` seen as the generic class `base`, or None if it is not one.

    >>> type_arguments(dict[str, int], abc.Iterable)
    (<class 'str'>,)
    >>> type_arguments(tuple[int, str], abc.Sequence)
    (int | str,)

    A union is taken member by member, and what is unknown is `Any`.
    """
    rows = []
    for form in forms_of(hint):
        for member in _without_literals(form):
            if (row := _arguments(member, class_of(base))) is None:
                return None
            rows.append(row)
    if len(rows) == 1:
        return rows[0]
    if len({len(row) for row in rows}) != 1:
        return _unknown(class_of(base))
    return tuple(map(union_of, zip(*rows, strict=True)))


def layout_of(hint: Hint) -> TupleLayout:
    """The items of a tuple hint, a NamedTuple or another subclass of tuple."""
    if record_kind(hint) == "namedtuple":
        return TupleLayout(tuple(field.hint for field in (fields_of(hint) or {}).values()))
    return tuple_layout(next(a for a in lineage(hint) if class_of(a) is tuple))


def _without_literals(form: Form) -> list[Hint]:
    return [type(value) for value in form.args] if form.origin is Literal else [form.bare]


def _arguments(hint: Hint, base: type) -> tuple[Hint, ...] | None:
    if hint is Any:
        return _unknown(base)
    cls = class_of(hint)
    if not is_subclass(cls, base) and not (cls is IO and issubclass(io.IOBase, base)):
        return None
    if base is tuple and cls is not tuple and not (layout := layout_of(hint)).rest:
        return layout.head
    ancestors = list(lineage(hint))
    for ancestor in ancestors:
        if class_of(ancestor) is base and get_args(ancestor):
            return get_args(ancestor)
    if base.__module__ in _STANDARD_MODULES:
        for ancestor in ancestors:
            if contents := _contents(ancestor):
                return _as_standard(class_of(ancestor), contents, base)
        if base in (abc.Iterable, abc.Iterator, abc.Collection, abc.Reversible):
            return (_iterated(ancestors),)
    return _unknown(base)


def _contents(hint: Hint) -> tuple[Hint, ...]:
    """What a record or a standard container holds: its items, or its keys and values."""
    cls, args = class_of(hint), get_args(hint)
    if is_typeddict(cls):
        fields = [field.hint for field in (fields_of(hint) or {}).values()]
        extra = extra_items(hint)
        return str, object if extra is object else union_of([*fields, extra])
    if cls is tuple or record_kind(hint) == "namedtuple":
        layout = layout_of(hint)
        return (union_of(layout.head + layout.rest + layout.tail),)
    for classes, item in _FIXED_ITEMS.items():
        if issubclass(cls, classes):
            return (item,)
    if cls is collections.Counter:
        return *(args or (Any,)), int
    if cls is abc.ItemsView and args:
        return (subscript(tuple, args),)
    return args if cls.__module__ in _STANDARD_MODULES else ()


def _as_standard(cls: type, contents: tuple[Hint, ...], base: type) -> tuple[Hint, ...]:
    """Standard generics pass their arguments up in order; a coroutine is the exception."""
    if issubclass(cls, abc.Coroutine) and base is abc.Awaitable:
        return contents[-1:]
    unknown = _unknown(base)
    return (contents + unknown)[: len(unknown)]


def _iterated(ancestors: list[Hint]) -> Hint:
    """What a class that is iterable only by virtue of its methods says that it yields."""
    for method in ("__next__", "__iter__"):
        for ancestor in ancestors:
            if function := vars(class_of(ancestor)).get(method):
                try:
                    returns = heeded_annotations(function, strict=True).get("return", Any)
                except NameError:
                    return Any  # No warning: the user asked about the class, not its methods.
                returns = substitute(returns, bindings_of(ancestor))
                if method == "__next__":
                    return returns
                if class_of(returns) is class_of(ancestor):
                    return Any
                return (type_arguments(returns, abc.Iterator) or (Any,))[0]
    return Any


def _unknown(base: type) -> tuple[Hint, ...]:
    if base is tuple:
        return Any, ...
    if base.__module__ not in _STANDARD_MODULES and (parameters := parameters_of(base)):
        return (Any,) * len(parameters)
    return (Any,) * next((n for classes, n in _ARITIES.items() if issubclass(base, classes)), 1)
