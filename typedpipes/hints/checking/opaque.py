"""Tests for values that can't be looked into: streams, callables, classes and lazy generics."""

import functools
import io
from collections.abc import Callable
from typing import Any

from typedpipes.hints.model.ancestry import STREAMS, class_of, is_subclass
from typedpipes.hints.model.forms import Form
from typedpipes.hints.model.generics import type_arguments, type_of
from typedpipes.hints.model.records import protocol_members
from typedpipes.hints.model.resolution import resolve
from typedpipes.hints.model.signatures import signature_of, signature_of_hint
from typedpipes.hints.model.syntax import subscript
from typedpipes.hints.model.trust import binding_only
from typedpipes.hints.relations.subtyping import Subtyping, issubtype


def stream_test(form: Form) -> Callable[[object], bool]:
    """The test for `IO[bytes]` or `IO[str]`, which no real file inherits from."""
    binary, text = (issubtype(cls, form.args[0]) if form.args else True for cls in (bytes, str))

    def is_stream(value: object) -> bool:
        if isinstance(value, io.BufferedIOBase | io.RawIOBase):
            return binary
        if isinstance(value, io.TextIOBase):
            return text
        if not isinstance(value, STREAMS):
            return False
        return text if isinstance(getattr(value, "encoding", None), str) else binary

    return is_stream


def callable_test(form: Form) -> Callable[[object], bool]:
    """The test for `Callable[[A], R]`: by the callable's annotations, since it can't be called."""
    wanted = signature_of_hint(form.bare)
    if wanted == signature_of_hint(form.origin):
        return callable

    @binding_only()
    def is_callable(value: object) -> bool:
        return callable(value) and Subtyping(gradual=True).call_fits(signature_of(value), wanted)

    return is_callable


def hint_test(form: Form) -> Callable[[object], bool]:
    """The test for `TypeForm[T]`."""

    def is_hint(value: object) -> bool:
        try:
            return issubtype(resolve(value, None, strict=True), form.args[0])
        except NameError:  # A forward reference, whose scope is not known here.
            return True
        except TypeError:
            return False

    return is_hint


def class_test(form: Form) -> Callable[[object], bool]:
    """The test for `type[C]`."""
    return lambda value: isinstance(class_of(value), type) and issubtype(value, form.args[0])


def methods_test(form: Form) -> Callable[[object], bool]:
    """The test for a protocol's methods."""
    names = tuple(protocol_members(form.bare)[1])

    @functools.lru_cache(maxsize=256)
    @binding_only()
    def signatures_fit(cls: type) -> bool:
        on_class = all(hasattr(cls, name) for name in names)
        return not on_class or Subtyping(gradual=True).methods_fit(cls, form.bare)

    def has_methods(value: Any) -> bool:
        cls: Any = type(value)
        return all(callable(getattr(value, name, None)) for name in names) and signatures_fit(cls)

    return has_methods


def generic_test(form: Form) -> Callable[[object], bool]:
    """The test for a generic class: by what the instance says of its arguments, if anything."""

    def is_instance(value: object) -> bool:
        if not isinstance(value, form.origin):
            return False
        own = type_of(value)
        cls = class_of(own)
        if own is cls or isinstance(value, type):
            return True
        if is_subclass(cls, form.origin):
            return issubtype(own, form.bare)
        args = type_arguments(form.bare, cls)
        return args is None or issubtype(own, subscript(cls, args))

    return is_instance
