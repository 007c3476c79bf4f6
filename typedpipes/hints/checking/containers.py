"""The rules for hints whose values have parts: collections, tuples and records."""

import functools
from collections import abc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

lazy import msgspec

from typedpipes.hints.checking.codegen import Code, Mismatch
from typedpipes.hints.checking.rules import Absent, Anything, Instance, Part, Rule, Sizes
from typedpipes.hints.display.errors import Attribute
from typedpipes.hints.display.reprs import abridged, short_repr

# From this length on, one pass in C over a list of ints beats a loop.
_LONG = 24
_CONCRETE = (list, tuple, set, frozenset, dict)


class Items(Rule):
    """A collection of one kind of item. Anything that reading might use up is left unread."""

    def __init__(self, outer: Rule, cls: type, item: Rule) -> None:
        self._outer, self._cls, self._item = outer, cls, item
        self.outline = cls

    def emit(self, code: Code, value: str) -> None:
        self._outer.emit(code, value)
        if not issubclass(self._cls, _CONCRETE):
            value = code.variable(f"{code.constant(_readable)}({value})")
        cls = self._item.cls if isinstance(self._item, Instance) else None
        if cls is int:
            unproven = f"len({value}) < {_LONG} or not {code.constant(_ints_test())}({value})"
        elif cls is str:
            # In C, this refuses what is not a string. It stops early only at an empty one.
            unproven = f"''.startswith(tuple({value}))"
        else:
            return self._emit_loop(code, value)
        with code.block(f"if {unproven}"):
            self._emit_loop(code, value)

    def _emit_loop(self, code: Code, value: str) -> None:
        item = code.variable()
        with code.block(f"for {item} in {value}"):
            self._item.emit_alone(code, item)

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        unordered = isinstance(value, abc.Set | abc.Mapping)
        for index, item in enumerate(_readable(value)):
            if unordered:
                yield Part((), item, self._item, {}, "the item ")
            else:
                yield Part((index,), item, self._item, {})


def _readable(value: Any) -> abc.Collection[Any]:
    """`value` if it can be iterated with no effect, or else nothing."""
    if type(value) in _CONCRETE:
        return value  # type: ignore[no-any-return]
    lazy = isinstance(value, abc.Iterator) or hasattr(type(value), "_own_hint")
    return value if isinstance(value, abc.Collection) and not lazy else ()


@functools.cache
def _ints_test() -> Callable[[Any], bool]:
    """A test in C that passes no wrong collection of ints, but fails some right ones."""
    # msgspec analyses a bare hint on each call, and a Struct's field only once.
    holder = msgspec.defstruct("Ints", [("items", tuple[int, ...])], array_like=True, gc=False)
    convert = msgspec.convert

    def all_ints(items: Any) -> bool:
        try:
            convert((items,), holder)
        except msgspec.ValidationError:
            return type(items) is range  # Which may be too long to loop over.
        return True

    return all_ints


class Entries(Rule):
    """A mapping."""

    def __init__(self, outer: Rule, cls: type, key: Rule, item: Rule) -> None:
        self._outer, self._key, self._item = outer, key, item
        self.outline = cls

    def emit(self, code: Code, value: str) -> None:
        self._outer.emit(code, value)
        key, item = code.variable(), code.variable()
        # Reading the values of a lazy mapping may be costly, so read them only to test them.
        keys_only = isinstance(self._item, Anything)
        header = (
            f"for {key} in {value}.keys()" if keys_only else f"for {key}, {item} in {value}.items()"
        )
        with code.block(header):
            self._key.emit_alone(code, key)
            self._item.emit_alone(code, item)

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        for key, item in value.items():
            yield Part((key,), key, self._key, {}, "the key ")
            yield Part((key,), item, self._item, {})


class Positions(Rule):
    """A tuple: some leading items, perhaps any number of one kind, and some trailing ones."""

    def __init__(self, cls: type, head: list[Rule], rest: list[Rule], tail: list[Rule]) -> None:
        self._head, self._rest, self._tail = head, rest, tail
        self.outline = cls
        self.names = tuple(name for rule in head + tail for name in rule.names)

    def emit(self, code: Code, value: str) -> None:
        Instance(self.outline).emit(code, value)
        rules = self._head + self._rest + self._tail
        items = [code.variable() for _ in rules]
        starred = len(self._head) if self._rest else None
        targets = (f"*{item}" if at == starred else item for at, item in enumerate(items))
        code.line(f"[{', '.join(targets)}] = {value}")
        for at, (rule, item) in enumerate(zip(rules, items, strict=True)):
            (Items(Anything(), list, rule) if at == starred else rule).emit(code, item)

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        spare = len(value) - len(self._head) - len(self._tail)
        rules = self._head + self._rest * spare + self._tail
        if len(rules) == len(value):
            for index, (rule, item) in enumerate(zip(rules, value, strict=True)):
                yield Part((index,), item, rule, {} if rule in self._rest else sizes)


class Keys(Rule):
    """A TypedDict."""

    outline = dict

    def __init__(self, fields: dict[str, Rule], optional: set[str], extra: Rule) -> None:
        self._fields, self._optional, self._extra = fields, optional, extra

    def emit(self, code: Code, value: str) -> None:
        # Assigning to `value` itself would change what the loop yields.
        plain = code.constant(_plain_dict)
        record = code.variable(f"{value} if {value}.__class__ is dict else {plain}({value})")
        with code.scope(_names_in(self._fields.values())):
            for name, rule in self._fields.items():
                key = code.constant(name)
                if name in self._optional:
                    with code.block(f"if {key} in {record}"):
                        rule.emit_field(code, f"{record}[{key}]")
                else:
                    rule.emit_field(code, f"{record}[{key}]")
        if not isinstance(self._extra, Anything):
            key, declared = code.variable(), code.constant(frozenset(self._fields))
            with code.block(f"for {key} in {record}.keys() - {declared}"):
                code.require(f"isinstance({key}, str)")
                self._extra.emit_alone(code, code.variable(f"{record}[{key}]"))

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        sizes = {}
        for key, rule in self._fields.items():
            if key in value:
                yield Part((key,), value[key], rule, sizes)
            elif key not in self._optional:
                keys = abridged(map(short_repr, value), 12) or "none"
                yield Part((key,), Absent(f"no such key; the keys are {keys}"), rule, sizes)
        for key in value:
            if key not in self._fields:
                yield Part((key,), value[key], self._extra, {}, "an undeclared key, with ")


def _plain_dict(value: object) -> dict[Any, Any]:
    """A copy of a dict subclass, where looking up a missing key can't add it."""
    if isinstance(value, dict):
        return dict(value)
    raise Mismatch


class Attributes(Rule):
    """A dataclass, a NamedTuple or a protocol."""

    def __init__(self, outer: Rule, fields: dict[str, Rule]) -> None:
        self._outer, self._fields = outer, fields
        self.outline = outer.outline

    def emit(self, code: Code, value: str) -> None:
        self._outer.emit(code, value)
        with code.scope(_names_in(self._fields.values())):
            for name, rule in self._fields.items():
                rule.emit(code, code.variable(f"getattr({value}, {code.constant(name)})"))

    def parts(self, value: Any, sizes: Sizes) -> Iterator[Part]:
        sizes = {}
        for name, rule in self._fields.items():
            field = getattr(value, name, Absent("no such attribute"))
            yield Part((Attribute(name),), field, rule, sizes)


def _names_in(rules: Iterable[Rule]) -> tuple[str, ...]:
    return tuple(name for rule in rules for name in rule.names)
