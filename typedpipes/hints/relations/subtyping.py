"""Whether the values of one hint are all values of another."""

import dataclasses
import enum
import inspect
import types
from collections import abc
from typing import IO, Any, Literal, is_protocol

import numpy as np

from typedpipes.hints.model.ancestry import (
    admitted_classes,
    is_subclass,
    is_typeddict,
    parameters_of,
)
from typedpipes.hints.model.arrays import DTypes, Shape
from typedpipes.hints.model.constraints import (
    Jaxtyping,
    constraints_of,
    holds,
    implies,
    is_left_to_checker,
)
from typedpipes.hints.model.forms import AnyHint, Form, forms_of, is_unchecked, require_hint
from typedpipes.hints.model.generics import layout_of, type_arguments
from typedpipes.hints.model.records import (
    Field,
    attribute_hints,
    extra_items,
    fields_of,
    protocol_members,
    record_kind,
)
from typedpipes.hints.model.signatures import CallSignature, method_signature, signature_of_hint
from typedpipes.hints.model.syntax import Hint, Keyed, subscript, substitute

# Only a generic that wraps its own argument at each level, without end, gets this deep.
MAX_HINT_DEPTH = 40


def issubtype(a: Hint, b: Hint) -> bool:
    """Whether every value of type `a` is a value of type `b`.

    >>> issubtype(list[bool], abc.Sequence[float]), issubtype(int | None, int)
    (True, False)

    `Any` fits in both directions, at any depth. Containers are compared by the values that they
    admit, so `list[bool]` fits `list[int]`.

    Args:
        a: The type that should be the narrower one.
        b: The type that should admit all its values.
    """
    return Subtyping(gradual=True).fits(require_hint(a), require_hint(b))


def guarantees(a: Hint, b: Hint) -> bool:
    """Whether a value that passed the check for `a` is sure to pass the check for `b`.

    >>> guarantees(list[bool], list[int]), guarantees(list[Any], list[int])
    (True, False)
    """
    return Subtyping(gradual=False).fits(require_hint(a), require_hint(b))


@dataclasses.dataclass
class _Names:
    """The size that each name in the wider hint's shapes stands for, within one record."""

    sizes: dict[str, object] = dataclasses.field(default_factory=dict)
    # The narrower hint's names mean the same only within one of its own records.
    record: object = dataclasses.field(default_factory=object)

    def copy(self) -> _Names:
        return _Names(dict(self.sizes), self.record)


class Subtyping:
    """One comparison. It is `gradual` if an unknown part of the narrower hint fits anything.

    It is `coarse` if constraints and the keys of a plain dict count as unknown too.
    """

    def __init__(self, gradual: bool, coarse: bool = False) -> None:
        self._gradual, self._coarse = gradual, coarse
        self._open: list[tuple[Keyed, Keyed]] = []

    def fits(self, a: Hint, b: Hint, names: _Names | None = None) -> bool:
        """Whether `a` fits `b`, as parts of the record that `names` belongs to, if any."""
        pair = Keyed(a), Keyed(b)
        if (names is None and pair[0] == pair[1]) or pair in self._open:
            return True
        if len(self._open) > MAX_HINT_DEPTH:
            return self._gradual
        self._open.append(pair)
        try:
            return self._all_fit(forms_of(a), forms_of(b), names or _Names())
        finally:
            self._open.pop()

    def _all_fit(self, forms: list[Form], targets: list[Form], names: _Names) -> bool:
        if any(target.origin is Literal for target in targets):
            forms = [_enumerated(form) for form in forms]
        before = names.copy()
        for form in (single for whole in forms for single in split_literal(whole)):
            for target in targets:
                if self._form_fits(form, target, trial := before.copy()):
                    break
            else:
                if not (self._gradual and form.origin is Any):
                    return False
                continue
            for name, size in trial.sizes.items():
                if names.sizes.setdefault(name, size) != size:
                    names.sizes[name] = object()
        return True

    def _form_fits(self, a: Form, b: Form, names: _Names) -> bool:
        if self._gradual and not set(b.new_types) <= set(a.new_types):
            return False
        if not self._gradual and is_unchecked(a) and b.origin not in (Any, object):
            return is_unchecked(b) and Keyed(a.bare) == Keyed(b.bare)
        if self._coarse and is_left_to_checker(constraints_of(b)):
            return True
        return self._bare_fits(a, b, names) and (
            self._coarse or self._constraints_follow(a, b, names)
        )

    def _bare_fits(self, a: Form, b: Form, names: _Names) -> bool:
        if b.origin in (Any, object):
            return True
        if b.origin is Literal:
            return any(literal_in(value, b) for value in literal_values(a))
        if a.origin is Any:
            return False
        if a.origin is Literal:
            cls = type(a.args[0])
            a = Form(cls, cls, ())
        if is_typeddict(b.origin):
            if is_typeddict(a.origin):
                return self._keys_fit(a.bare, b.bare)
            return self._coarse and issubclass(a.origin, abc.Mapping)
        if b.origin is AnyHint and a.origin is type:
            a = a._replace(origin=AnyHint)
        if is_protocol(b.origin) and not is_subclass(a.origin, b.origin):
            return self._gradual and self._implements(a, b)
        if not self._class_fits(a.origin, b.origin):
            return False
        if record_kind(b.bare) and not self._fields_fit(a, b):
            return False
        if b.origin is tuple:
            return self._items_fit(a, b, names)
        if b.origin is abc.Callable and b.args:
            if not self._gradual:
                return Keyed(a.bare) == Keyed(b.bare)
            return self.call_fits(signature_of_hint(a.bare), signature_of_hint(b.bare))
        return b.origin is np.ndarray or self._arguments_fit(a, b)

    def _class_fits(self, a: type, b: type) -> bool:
        if a is IO and b in (abc.Iterable, abc.Iterator):
            return self._gradual
        if b is abc.Hashable and (a is object or not self._gradual):
            return a is b  # A subclass may set `__hash__` to None.
        candidates = (a,) if self._gradual else admitted_classes(a)
        return all(any(is_subclass(c, base) for base in admitted_classes(b)) for c in candidates)

    def _arguments_fit(self, a: Form, b: Form) -> bool:
        if not b.args or b.origin is AnyHint:
            return all(map(self.fits, a.args, b.args, strict=False))
        if not self._gradual and is_typeddict(a.origin) and extra_items(a.bare) is object:
            a = Form(dict, dict, ())  # The check does not look at an open TypedDict's other keys.
        have = type_arguments(a.bare, b.origin) or ()
        for at, (ours, theirs) in enumerate(zip(have, b.args, strict=False)):
            if _is_contravariant(b.origin, at):
                ours, theirs = theirs, ours
            comparable = not any(x is ... or isinstance(x, list | tuple) for x in (ours, theirs))
            if comparable and not self.fits(ours, theirs):
                return False
        return True

    def _items_fit(self, a: Form, b: Form, names: _Names) -> bool:
        ours, theirs = layout_of(a.bare), layout_of(b.bare)
        if a.origin is not tuple:
            names = _Names(names.sizes)
        lengths = range(ours.least, ours.least + (theirs.least + 2 if ours.rest else 1))
        verdicts = []
        for length in lengths:
            have, want = ours.items(length) or (), theirs.items(length)
            pairs = zip(have, want or (), strict=False)
            shared = None if theirs.rest else names
            verdicts.append(want is not None and all(self.fits(x, y, shared) for x, y in pairs))
        # `tuple[Any, ...]` is unknown in length too.
        return any(verdicts) if self._gradual and ours.rest == (Any,) else all(verdicts)

    def _fields_fit(self, a: Form, b: Form) -> bool:
        """A subclass may redeclare a field, and then its check says nothing of the base's."""
        if self._gradual or Keyed(a.bare) == Keyed(b.bare):
            return True
        ours, names = fields_of(a.bare) or {}, _Names()
        return all(
            name in ours and self.fits(ours[name].hint, field.hint, names)
            for name, field in (fields_of(b.bare) or {}).items()
        )

    def _keys_fit(self, a: Hint, b: Hint) -> bool:
        if Keyed(a) == Keyed(b):
            return True
        names = _Names()
        return all(
            (ours.required or not theirs.required) and self.fits(ours.hint, theirs.hint, names)
            for ours, theirs in paired_keys(a, b)
        )

    def _implements(self, a: Form, protocol: Form) -> bool:
        data, _ = protocol_members(protocol.bare)
        attributes = attribute_hints(a.bare) if data else {}
        return self.methods_fit(a.bare, protocol.bare) and all(
            self.fits(attributes[name], hint) if name in attributes else hasattr(a.origin, name)
            for name, hint in data.items()
        )

    def methods_fit(self, hint: Hint, protocol: Hint) -> bool:
        """Whether a class has a protocol's methods, with signatures that fit."""
        cls = forms_of(hint)[0].origin
        for name in protocol_members(protocol)[1]:
            if not any(vars(base).get(name) is not None for base in inspect.getmro(cls)):
                return False
            have = signature_of_hint(hint) if name == "__call__" else method_signature(hint, name)
            if not self.call_fits(have, method_signature(protocol, name), by_position=False):
                return False
        return True

    def call_fits(self, have: CallSignature, want: CallSignature, by_position: bool = True) -> bool:
        """Whether a callable can stand in for another, called `by_position` alone or not."""
        offered = want.parameters
        taken = have.taking(len(offered))
        most = len(offered) if by_position else max(len(offered), want.required)
        if len(taken) < len(offered) or (have.required > most and not want.rest):
            return False
        pairs = [*zip(offered, taken, strict=True), (have.returns, want.returns)]
        return all(self.fits(substitute(x, {}), substitute(y, {})) for x, y in pairs)

    def _constraints_follow(self, a: Form, b: Form, names: _Names) -> bool:
        wanted = constraints_of(b)
        if a.origin is Literal:
            return all(holds(want, a.args[0]) for want in wanted)
        known = constraints_of(a) if wanted else []
        for want in wanted:
            if isinstance(want, Shape):
                shapes = [have for have in known if isinstance(have, Shape)] or [Shape("...")]
                met = any(_shape_fits(have, want, names) for have in reversed(shapes))
            elif isinstance(want, DTypes) and not any(isinstance(c, DTypes) for c in known):
                met = self._gradual and a.origin is np.ndarray  # It means `NDArray[Any]`.
            elif isinstance(want, Jaxtyping) and self._gradual:
                met = True  # Its shape and dtypes are among the other constraints.
            else:
                met = any(implies(have, want) for have in known)
            if not met:
                return False
        return True


def _shape_fits(have: Shape, want: Shape, names: _Names) -> bool:
    variadic = ... in have.dims
    if variadic and (... not in want.dims or have.least_rank < want.least_rank):
        return False
    sizes = dict(names.sizes)
    for rank in range(have.least_rank, have.least_rank + 1 + variadic * len(want.dims)):
        if (wanted := want.at_rank(rank)) is None:
            return False
        bound = dict(names.sizes)
        for ours, theirs in zip(have.at_rank(rank) or (), wanted, strict=True):
            size: object = ours
            if not isinstance(ours, int):
                size = object() if ours is None else (names.record, ours)
            expected = bound.setdefault(theirs, size) if isinstance(theirs, str) else theirs
            if expected is not None and expected != size:
                return False
        for name, size in bound.items():
            if sizes.setdefault(name, size) != size:
                sizes[name] = object()
    names.sizes.update(sizes)
    return True


def _is_contravariant(cls: type, position: int) -> bool:
    if cls in (abc.Generator, abc.AsyncGenerator, abc.Coroutine):
        return position == 1
    parameters = parameters_of(cls)[position:]
    return bool(parameters and getattr(parameters[0], "__contravariant__", False))


def paired_keys(a: Hint, b: Hint) -> list[tuple[Field, Field]]:
    """What two TypedDicts say about each key that either declares, and about all other keys."""
    ours, theirs = fields_of(a) or {}, fields_of(b) or {}
    our_extra, their_extra = Field(extra_items(a), False), Field(extra_items(b), False)
    declared = [(ours.get(key, our_extra), theirs.get(key, their_extra)) for key in theirs | ours]
    return [*declared, (our_extra, their_extra)]


def literal_values(form: Form) -> tuple[object, ...]:
    """The values of a `Literal` or of `None`; nothing for any other form."""
    if form.origin is types.NoneType:
        return (None,)
    return form.args if form.origin is Literal else ()


def literal_in(value: object, literal: Form) -> bool:
    """Whether `value` is one of a `Literal`'s, where `True` is not `1`."""
    return any(type(value) is type(other) and value == other for other in literal.args)


def split_literal(form: Form) -> list[Form]:
    """One form for each value of a `Literal`."""
    if form.origin is not Literal:
        return [form]
    return [form._replace(bare=subscript(Literal, [v]), args=(v,)) for v in form.args]


def _enumerated(form: Form) -> Form:
    """`bool` or an enum as the `Literal` of all its values."""
    cls = form.origin
    if cls is bool:
        return form._replace(origin=Literal, args=(True, False))
    if cls is not Literal and issubclass(cls, enum.Enum) and not issubclass(cls, enum.Flag):
        return form._replace(origin=Literal, args=tuple(cls)) if len(cls) else form
    return form
