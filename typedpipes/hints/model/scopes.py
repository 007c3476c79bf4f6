"""Where the names in an annotation are looked up."""

import builtins
import contextlib
import functools
import inspect
import os
import re
import sys
from annotationlib import Format, get_annotations
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, ForwardRef

from typedpipes.hints.model.syntax import Hint, origin_of, walk

type Namespace = Mapping[str, Any]

# An attribute rather than a table, so that it travels to workers with a pickled local class.
_REMEMBERED = "__typedpipes_scope__"
_THIS_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(inspect.__file__) + os.sep
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def scope_of(owner: object, localns: Namespace | None = None) -> Namespace:
    """Every name that the annotations of a function, class or alias can see."""
    own = getattr(owner, "__dict__", {})
    outer_classes = list(_enclosing_classes(owner))
    generics = (*outer_classes, owner)
    name = getattr(owner, "__name__", "")
    layers: list[Any] = [
        {p.__name__: p for generic in generics for p in _type_params(generic)},
        localns or {},
        {} if inspect.isroutine(owner) else {name: owner},
        own.get(_REMEMBERED, {}),
        _closure(owner),
        _running_locals(owner),
        _globals(owner),
        vars(builtins),
        # Last, or the default in `date: date = None` would hide the type.
        *(vars(cls) for cls in reversed(generics) if isinstance(cls, type)),
    ]
    return ChainMap(*layers)


def caller_scope() -> Namespace:
    """The names visible to the nearest code on the stack that is not this library's."""
    for frame in _stack():
        if frame.f_globals.get("__name__", "").partition(".")[0] != "typedpipes":
            return {**vars(builtins), **frame.f_globals, **frame.f_locals}
    return vars(builtins)


def remember_scope(owner: object, localns: Namespace | None) -> None:
    """Keep the enclosing function's locals that `owner`'s annotations mention.

    Postponed annotations are only text, and the locals that they name are gone once the function
    returns. The local record classes that they mention remember theirs in turn.
    """
    pending, seen = [annotated_object(owner)], set()
    while localns and pending:
        current = pending.pop()
        if id(current) in seen:
            continue
        seen.add(id(current))
        kept: dict[str, Any] = {}
        for part in _mentions(list(raw_annotations(current).values()), localns, kept):
            if is_local_record(cls := origin_of(part) or part):
                pending.append(cls)
        if isinstance(current, type) and "<locals>" in current.__qualname__:
            pending += filter(is_local_record, current.__mro__)
            pending += filter(inspect.isfunction, vars(current).values())
        if kept:
            earlier = vars(current).get(_REMEMBERED, {})
            setattr(current, _REMEMBERED, kept | earlier)


def remember_running_scopes(hint: Hint) -> None:
    """Have the local records in `hint` remember their scopes, while those still exist."""
    for part in walk(hint):
        if is_local_record(cls := origin_of(part) or part):
            remember_scope(cls, _running_locals(cls))


def is_local_record(cls: object) -> bool:
    """Whether `cls` may be a record class defined inside a function."""
    return (
        isinstance(cls, type)
        and "<locals>" in cls.__qualname__
        and (issubclass(cls, dict | tuple) or hasattr(cls, "__replace__"))
    )


def annotated_object(fn: Any) -> Any:
    """The function or class behind any partials, bound methods and `functools.wraps`."""
    while not isinstance(fn, type):
        fn = inspect.unwrap(fn)
        if isinstance(fn, functools.partial | functools.partialmethod):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        else:
            break
    return fn


def is_installed(definition: object) -> bool:
    """Whether a function or class comes from Python or an installed package other than this one."""
    file = _file_of(definition)
    in_folder = not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep))
    return (in_folder or file.startswith(_STANDARD_LIBRARY)) and not file.startswith(_THIS_PACKAGE)


def is_users_own(definition: object) -> bool:
    """Whether a function or class comes from no library at all."""
    return not (is_installed(definition) or _file_of(definition).startswith(_THIS_PACKAGE))


def _file_of(definition: object) -> str:
    module = sys.modules.get(getattr(definition, "__module__", ""))
    # `functools.wraps` changes a function's `__module__`, but not its globals.
    names = getattr(definition, "__globals__", None) or getattr(module, "__dict__", {})
    return names.get("__file__") or ""


def raw_annotations(owner: Any) -> dict[str, Hint]:
    """The annotations written on `owner` itself, with none of their text evaluated."""
    try:
        return dict(get_annotations(owner, format=Format.FORWARDREF))
    except TypeError:
        return {}


def written_signature(fn: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """`inspect.signature`, with no need for the names in the annotations to exist."""
    return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def reference_text(hint: Hint) -> str | None:
    """The source text of a forward reference, or None for any other hint."""
    if isinstance(hint, ForwardRef):
        return hint.__forward_arg__
    return hint if isinstance(hint, str) else None


def _mentions(hint: Hint, localns: Namespace, kept: dict[str, Any]) -> Iterator[Hint]:
    """Walk `hint` and the locals that it names, collecting those in `kept`."""
    for part in walk(hint):
        yield part
        for name in re.findall(r"(?<![.\w])\w+", reference_text(part) or ""):
            if name in localns and name not in kept:
                kept[name] = value = localns[name]
                if isinstance(value, type) or origin_of(value):
                    yield from _mentions(value, localns, kept)


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _running_locals(owner: object) -> Namespace:
    """The locals of the functions that enclose `owner`, if they are still running."""
    qualname = getattr(owner, "__qualname__", "")
    found: dict[str, Any] = {}
    if "<locals>" in qualname:
        module = getattr(owner, "__module__", None)
        for frame in _stack():
            encloses = qualname.startswith(f"{frame.f_code.co_qualname}.<locals>.")
            if encloses and frame.f_globals.get("__name__") == module:
                found = {**frame.f_locals, **found}
    return found


def _globals(owner: object) -> Namespace:
    module = sys.modules.get(getattr(owner, "__module__", ""))
    # A function rebuilt by cloudpickle keeps only the globals that its code uses.
    return ChainMap(getattr(owner, "__globals__", {}), getattr(module, "__dict__", {}))


def _closure(owner: object) -> Namespace:
    found = {}
    if inspect.isfunction(owner):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not assigned yet.
                found[name] = cell.cell_contents
    return found


def _enclosing_classes(owner: object) -> Iterator[type]:
    path = getattr(owner, "__qualname__", "").rpartition("<locals>.")[2].split(".")[:-1]
    names: Namespace = {**_globals(owner), **_running_locals(owner)} if path else {}
    for name in path:
        if not isinstance(cls := names.get(name), type):
            return
        yield cls
        names = vars(cls)


def _type_params(owner: object) -> tuple[Any, ...]:
    params = getattr(owner, "__type_params__", ())
    return params if isinstance(params, tuple) else ()
