"""What a callable takes and returns."""

import functools
import inspect
import typing
from collections import abc
from typing import Any, Concatenate, NamedTuple, get_args

import numpy as np
import torch

from typedpipes.hints.model.ancestry import bindings_of, class_of, lineage, parameters_of
from typedpipes.hints.model.declared import annotations_of
from typedpipes.hints.model.forms import forms_of, tuple_layout
from typedpipes.hints.model.generics import Typed, type_of
from typedpipes.hints.model.records import record_kind
from typedpipes.hints.model.scopes import annotated_object, raw_annotations, written_signature
from typedpipes.hints.model.syntax import (
    Hint,
    origin_of,
    subscript,
    substitute,
    variables_in,
)
from typedpipes.hints.model.trust import heeded_annotations, own_part


class CallSignature(NamedTuple):
    """The hints of a callable's open positional parameters, and of its result."""

    parameters: tuple[Hint, ...] = ()
    returns: Hint = Any
    rest: tuple[Hint, ...] = (Any,)  # The hint of `*args`, if it has them.
    required: int = 0  # How many arguments have no default; keyword-only ones count.

    def taking(self, count: int) -> tuple[Hint, ...]:
        """The hints of the first `count` positional arguments, or of as many as it takes."""
        return (self.parameters + self.rest * count)[:count]


def signature_of(fn: object) -> CallSignature:
    """The signature of a function, method, partial, class, `nn.Module` or callable object.

    >>> def pad(text: str, width: int, fill: str = " ") -> bytes: ...
    >>> signature = signature_of(functools.partial(pad, "a"))
    >>> signature.parameters, signature.returns
    ((<class 'int'>, <class 'str'>), <class 'bytes'>)

    What is not annotated is `Any`. The callable's own type variables stay in place.
    """
    if isinstance(fn, Typed):
        forms = forms_of(fn.hint)
        return signature_of_hint(forms[0].bare) if len(forms) == 1 else CallSignature()
    fn, instance = _callee(fn)
    target = annotated_object(fn)
    if isinstance(cls := class_of(target), type):
        made = _constructor(fn, target, cls)
        return made._replace(returns=own_part(made.returns))
    hints = _as_seen_from(instance, target, heeded_annotations(fn))
    returns = hints.get("return", Any)
    if inspect.iscoroutinefunction(fn):
        returns = subscript(abc.Coroutine, [Any, Any, returns])
    return _read(fn, hints, returns)


def signature_of_hint(hint: Hint) -> CallSignature:
    """The signature of the values of `Callable[[A], R]`, `type[C]` or a class with `__call__`."""
    cls, args = class_of(hint), get_args(hint)
    if cls is type and args and isinstance(class_of(args[0]), type) and args[0] is not Any:
        return signature_of(args[0])
    if cls is not abc.Callable:
        return method_signature(hint, "forward" if _is_module(cls) else "__call__")
    parameters, returns = args or (..., Any)
    if isinstance(parameters, list):
        layout = tuple_layout(subscript(tuple, parameters))
        return CallSignature(layout.head, returns, layout.rest, len(layout.head))
    leading = get_args(parameters)[:-1] if origin_of(parameters) is Concatenate else ()
    return CallSignature(leading, returns, required=len(leading))


def method_signature(hint: Hint, name: str) -> CallSignature:
    """The signature of a method, as called on an instance of `hint`."""
    cls = class_of(hint)
    method = inspect.getattr_static(cls, name, None)
    if not (isinstance(cls, type) and inspect.isfunction(method)):
        return CallSignature()
    hints = _as_seen_from(hint, annotated_object(method), heeded_annotations(method))
    return _read(functools.partial(method, None), hints, hints.get("return", Any))


def _is_module(cls: object) -> bool:
    return getattr(cls, "__call__", None) is torch.nn.Module.__call__  # noqa: B004


def _callee(fn: Any) -> tuple[Any, Hint]:
    """`fn` with a callable object replaced by its method, and the hint of the method's `self`."""
    if isinstance(fn, functools.partial):
        inner, instance = _callee(fn.func)
        return functools.partial(inner, *fn.args, **fn.keywords), instance
    plain = isinstance(class_of(fn), type) or inspect.isroutine(fn) or hasattr(fn, "__wrapped__")
    if callable(fn) and not plain:
        fn = fn.forward if _is_module(type(fn)) else fn.__call__
    if not inspect.ismethod(fn):
        return fn, None
    return fn, fn.__self__ if isinstance(fn.__self__, type) else _instance_hint(fn.__self__)


def _instance_hint(instance: object) -> Hint:
    hint = type_of(instance)
    return hint if class_of(hint) is type(instance) else type(instance)


def _as_seen_from(instance: Hint, method: object, hints: dict[str, Hint]) -> dict[str, Hint]:
    """Fill in the variables that a method shares with its class, and `Self`."""
    if instance is None:
        return hints
    bindings: dict[Any, Hint] = {v: v for v in variables_in(list(hints.values()))}
    bindings[typing.Self] = instance
    for ancestor in lineage(instance):
        owner = class_of(ancestor)
        member = vars(owner).get(getattr(method, "__name__", ""))
        if member is not None and annotated_object(member) is method:
            bindings |= dict.fromkeys(parameters_of(owner), Any) | bindings_of(ancestor)
            break
    return {name: substitute(hint, bindings) for name, hint in hints.items()}


def _constructor(fn: Any, hint: Hint, cls: Any) -> CallSignature:
    if cls is type:
        return CallSignature(returns=type)
    if cls is reversed:  # It returns whatever `__reversed__` does.
        return CallSignature(returns=abc.Iterator[Any])
    if issubclass(cls, np.generic):  # `np.float32([1, 2])` is an array.
        return CallSignature()
    if hint is cls and (parameters := parameters_of(cls)) and hasattr(cls, "__class_getitem__"):
        hint = subscript(cls, parameters) if _all_plain(parameters) else cls
    if hints := _factory_hints(hint, cls):
        return _read(cls if fn is hint else fn, hints, hints["return"])
    if record_kind(cls) == "namedtuple":
        bindings = bindings_of(hint)
        hints = {name: substitute(h, bindings) for name, h in heeded_annotations(cls).items()}
    else:
        method = annotated_object(cls.__init__ if inspect.isfunction(cls.__init__) else cls.__new__)
        hints = _as_seen_from(hint, method, heeded_annotations(method))
    return _read(cls if fn is hint else fn, hints, hint)


def _factory_hints(hint: Hint, cls: Any) -> dict[str, Hint]:
    """The hints of a metaclass's `__call__` or a `__new__` that says it returns something else."""
    for method in map(annotated_object, (type(cls).__call__, cls.__new__)):
        if not inspect.isfunction(method) or "return" not in raw_annotations(method):
            continue
        hints = _as_seen_from(hint, method, annotations_of(method))
        first = next(iter(written_signature(method).parameters), "")
        own = (*cls.__mro__[:-1], typing.Self, *variables_in(hints.get(first)))
        if class_of(hints["return"]) not in own:
            return {"return": Any} | _as_seen_from(hint, method, heeded_annotations(method))
    return {}


def _all_plain(variables: tuple[object, ...]) -> bool:
    return all(isinstance(variable, typing.TypeVar) for variable in variables)


def _read(fn: Any, hints: dict[str, Hint], returns: Hint) -> CallSignature:
    try:
        parameters = written_signature(fn).parameters.values()
    except TypeError, ValueError:
        return CallSignature(returns=returns)
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return CallSignature(
        tuple(hints.get(p.name, Any) for p in positional),
        returns,
        tuple(hints.get(p.name, Any) for p in parameters if p.kind is p.VAR_POSITIONAL),
        sum(p.default is p.empty for p in named),
    )
