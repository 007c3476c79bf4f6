"""The element type that a pipe class declares, and the checks of its annotations."""

from collections.abc import Iterator
from types import FrameType, NoneType
from typing import Any, Self, get_args, get_overloads
from weakref import WeakKeyDictionary

from typedpipes.core.model.node import Node
from typedpipes.hints import (
    Hint,
    annotations_of,
    format_hint,
    issubtype,
    may_fit,
    origin_of,
    remember_scope,
    resolve,
    substitute,
    type_arguments,
)

_declared: WeakKeyDictionary[type, Hint] = WeakKeyDictionary()
#: For a class whose annotations name something that did not exist yet: where it may turn up.
_waiting: WeakKeyDictionary[type, FrameType] = WeakKeyDictionary()

_METHODS = ("__init__", "__iter__", "__next__", "__getitem__")


def check_definition(cls: type[Node], frame: FrameType) -> None:
    """Check a class that was just defined in `frame`, or put that off until its first use."""
    try:
        _read(cls, frame, strict=True)
    except NameError:
        _waiting[cls] = frame


def declared_type(cls: type[Node]) -> Hint:
    """The class's element type, in terms of its own type variables."""
    if cls not in _declared:
        _declared[cls] = _read(cls, _waiting.get(cls), strict=False)
        _waiting.pop(cls, None)
    return _declared[cls]


def _read(cls: type[Node], frame: FrameType | None, *, strict: bool) -> Hint:
    if "_is_iter_pipe" in vars(cls):  # One of the two base classes.
        return vars(cls)["__parameters__"][0]
    scope: dict[str, object] = {cls.__name__: cls}
    methods = {name: vars(cls)[name] for name in _METHODS if callable(vars(cls).get(name))}
    if frame is not None and frame.f_code.co_name != "<module>":
        scope = {**frame.f_locals, **scope}
        for method in methods.values():
            remember_scope(method, scope)

    def returns(name: str) -> Hint:
        if name not in methods or get_overloads(methods[name]):
            return Any
        return annotations_of(methods[name], scope, strict=strict).get("return", Any)

    subscripted, inherited = _from_bases(cls, scope, strict=strict)
    element = next((hint for hint in (*subscripted, *inherited) if hint is not Any), Any)
    for parent in (*subscripted, *inherited):
        if not issubtype(element, parent):
            raise TypeError(
                f"{cls.__name__} widens the element type {format_hint(parent)} of its parent to "
                f"{format_hint(element)}; a subclass may only narrow it"
            )

    method = "__iter__" if cls._is_iter_pipe else "__getitem__"
    made = returns(method)
    if cls._is_iter_pipe:
        made = returns("__next__") if _is_own_iterator(cls, made) else _yielded(cls, made)
    if not may_fit(made, element):
        raise TypeError(
            f"Expected the return type of `{cls.__name__}.{method}` to give a subtype of "
            f"{format_hint(element)}, the class's element type, but found {format_hint(made)}"
        )
    if (result := returns("__init__")) not in (Any, None, NoneType):
        raise TypeError(
            f"Expected `{cls.__name__}.__init__` to return None, but it is annotated "
            f"`-> {format_hint(result)}`"
        )
    is_stated = subscripted and element is not Any
    return element if made is Any or is_stated or not issubtype(made, element) else made


def _from_bases(
    cls: type[Node], scope: dict[str, object], *, strict: bool
) -> tuple[list[Hint], list[Hint]]:
    """The element types of the parents that are written with a subscript, and of the others."""
    subscripted: list[Hint] = []
    inherited: list[Hint] = []
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        parent = origin_of(base) or base
        if (
            isinstance(parent, type)
            and issubclass(parent, Node)
            and hasattr(parent, "_is_iter_pipe")
        ):
            arguments = [resolve(each, cls, scope, strict=strict) for each in get_args(base)]
            bindings = dict(zip(getattr(parent, "__parameters__", ()), arguments, strict=False))
            if strict and parent in _waiting:
                raise NameError(parent.__name__)
            hint = substitute(declared_type(parent), bindings)
            (subscripted if arguments else inherited).append(hint)
    return subscripted, inherited


def _is_own_iterator(cls: type, hint: Hint) -> bool:
    owner = origin_of(hint) or hint
    return hasattr(cls, "__next__") and (hint is Self or hint is Any or owner in cls.__mro__)


def _yielded(cls: type, hint: Hint) -> Hint:
    if hint is Any:
        return Any
    if hint is Self or not issubtype(hint, Iterator[Any]):
        raise TypeError(
            f"Expected 'Iterator' as the return annotation for `{cls.__name__}.__iter__`, "
            f"but found {format_hint(hint)}; write `-> Iterator[...]`"
        )
    return (type_arguments(hint, Iterator) or (Any,))[0]
