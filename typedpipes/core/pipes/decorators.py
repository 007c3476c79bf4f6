"""The decorators with which a library author holds a pipe and its callers to their hints."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from typedpipes.core.model.construction import note_scope, user_frame
from typedpipes.core.model.levels import Level, current_level
from typedpipes.core.model.node import Node
from typedpipes.core.pipes.validators import (
    CheckedArgument,
    CheckedMapArgument,
    checked_elements,
    checked_item,
)
from typedpipes.core.typecheck.declarations import declared_type
from typedpipes.core.typecheck.edges import check_argument, shares_sizes
from typedpipes.core.typecheck.element_types import (
    binding_type_of,
    element_type_of,
    item_type,
    item_types_for,
)
from typedpipes.hints import (
    Hint,
    annotations_of,
    at_bounds,
    binding_only,
    compile_joint_check,
    format_hint,
    guarantees,
    issubtype,
    joint_mismatch,
    may_fit,
    size_names,
    subscript,
    type_of,
    union_of,
    written_signature,
)

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def runtime_validation[F: Callable[..., Any]](method: F) -> F:
    """Check each element that `__iter__` or `__getitem__` gives against the pipe's element type.

    >>> class Labels(IterDataPipe[int]):
    ...     @runtime_validation
    ...     def __iter__(self):
    ...         yield from [1, "2"]
    >>> list(Labels())
    Traceback (most recent call last):
    typedpipes...ValidationError: Expected an instance as subtype of int...

    Args:
        method: The pipe's `__iter__` or `__getitem__`.
    """

    def promised_by(pipe: Node) -> Hint:
        cls: Any = type(pipe)
        owner = _overridden_in(cls, name, method)
        return binding_type_of(pipe) if owner is None else at_bounds(declared_type(owner))

    # A debug run checks every stage anyway, and knows more about each element.
    def __iter__(self: Node) -> object:
        if current_level() is Level.DECORATED:
            return checked_elements(self, promised_by(self), method(self))
        return method(self)

    def __getitem__(self: Node, index: object) -> object:
        if current_level() is Level.DECORATED and not isinstance(index, slice):
            return checked_item(self, promised_by(self), index, method(self, index))
        return method(self, index)

    name = getattr(method, "__name__", repr(method))
    if name not in ("__iter__", "__getitem__"):
        raise TypeError(
            f"`runtime_validation` decorates `__iter__` or `__getitem__`, but got {name}; "
            "for other functions, use `argument_validation`"
        )
    wrapper: Any = __iter__ if name == "__iter__" else __getitem__
    return cast(F, functools.wraps(method)(wrapper))


@functools.lru_cache(maxsize=256)
def _overridden_in(cls: Any, name: str, method: Any) -> type[Node] | None:
    """The parent that defines `method`, if `cls` reaches it only through `super()`."""
    written = inspect.unwrap(method)
    if inspect.unwrap(getattr(cls, name)) is written:
        return None
    parents = (base for base in cls.__mro__ if issubclass(base, Node) and name in vars(base))
    return next((base for base in parents if inspect.unwrap(vars(base)[name]) is written), None)


def argument_validation[F: Callable[..., Any]](fn: F) -> F:
    """Check the annotated arguments of each call.

    >>> @argument_validation
    ... def total(numbers: IterDataPipe[int]) -> int:
    ...     return sum(numbers)
    >>> total(IterableWrapper("abc"))
    Traceback (most recent call last):
    TypeError: Expected type of argument 'numbers' of total as a subtype of IterDataPipe[int]...

    A pipe whose type is not fully known is accepted, and its elements are checked as they are
    read: the function receives a checking pipe in its place. A size that is named in a `Shape` must
    be the same in all the arguments and in the result.

    Args:
        fn: The function, method or `__init__` whose calls are checked.
    """
    signature, is_plain = written_signature(fn), not inspect.iscoroutinefunction(fn)
    frame = user_frame()
    in_class_body = not frame.f_code.co_flags & inspect.CO_OPTIMIZED
    note_scope(fn, frame.f_back if in_class_body and frame.f_back else frame)

    @functools.wraps(fn)
    def checked(*args: object, **kwargs: object) -> object:
        if current_level() is Level.OFF:
            return fn(*args, **kwargs)
        call, hints = signature.bind(*args, **kwargs), annotations_of(fn)
        _admit_all(fn.__qualname__, hints, call)
        sized = {
            f"`{name}`": (call.arguments[name], hint)
            for name, hint in hints.items()
            if name in call.arguments
            and signature.parameters[name].kind not in _VARIADIC
            and size_names(hint)
        }
        _compare_sizes(fn.__qualname__, sized)
        result = fn(*call.args, **call.kwargs)
        if shares_sizes(returns := hints.get("return", Any)) and is_plain:
            _compare_sizes(fn.__qualname__, {**sized, "the result": (result, returns)})
        return result

    vars(checked)["typedpipes_contract"] = True
    return cast(F, checked)


def _compare_sizes(callee: str, named: dict[str, tuple[object, Hint]]) -> None:
    values = tuple(value for value, _ in named.values())
    hints = [hint for _, hint in named.values()]
    if (agree := compile_joint_check(hints)) and not agree(values):
        at, error = joint_mismatch(values, hints)
        error.details["argument"] = f"{list(named)[at]} of {callee}"
        raise error


def _admit_all(callee: str, hints: dict[str, Hint], call: inspect.BoundArguments) -> None:
    for name, value in call.arguments.items():
        if name not in hints:
            continue
        admit = functools.partial(_admitted, callee, name, at_bounds(hints[name]))
        kind = call.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            call.arguments[name] = tuple(map(admit, value))
        elif kind is inspect.Parameter.VAR_KEYWORD:
            call.arguments[name] = {key: admit(item) for key, item in value.items()}
        else:
            call.arguments[name] = admit(value)


@binding_only()
def _admitted(callee: str, name: str, hint: Hint, value: Any) -> object:
    if type(value) in (list, tuple) and value and all(isinstance(v, Node) for v in value):
        if not issubtype(subscript(type(value), [Any] + [...] * (type(value) is tuple)), hint):
            check_argument(callee, name, value, hint)
        return type(value)(_admitted(callee, name, item_type(hint), pipe) for pipe in value)
    if not isinstance(value, Node):
        check_argument(callee, name, value, hint)
        return value
    given = element_type_of(value)
    wanted = [each for each in item_types_for(value, hint) if may_fit(given, each)]
    if not wanted:
        raise TypeError(
            f"Expected type of argument {name!r} of {callee} as a subtype of {format_hint(hint)}, "
            f"but found {format_hint(type_of(value))}"
        )
    element = union_of(wanted)
    if guarantees(given, element):
        return value
    checker: Any = CheckedArgument if value._is_iter_pipe else CheckedMapArgument
    return checker(value, element, f"{name} of {callee}")
