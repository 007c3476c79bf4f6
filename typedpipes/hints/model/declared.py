"""The hints that a function or class declares, whatever else its annotations hold."""

import contextlib
import dataclasses
import inspect
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from typedpipes.hints.model.forms import is_type, may_be_argument, wanted_arity
from typedpipes.hints.model.resolution import Resolver, name_of, warn_unchecked
from typedpipes.hints.model.scopes import (
    Namespace,
    annotated_object,
    raw_annotations,
    reference_text,
)
from typedpipes.hints.model.syntax import Hint, map_children

_MARKERS = (dataclasses.KW_ONLY, TypeAlias)
_complete: WeakKeyDictionary[object, dict[str, Hint]] = WeakKeyDictionary()


def annotations_of(
    fn_or_class: object, localns: Namespace | None = None, *, strict: bool = False
) -> dict[str, Hint]:
    """The resolved annotations of a function, or of a class and its bases.

    >>> def repeat(text: "str", times: int) -> "list[str]": ...
    >>> annotations_of(repeat)
    {'text': <class 'str'>, 'times': <class 'int'>, 'return': list[str]}

    Partials and `functools.wraps` are followed. Unknown names are treated as in `resolve`. A part
    that is not a type, such as `np.array`, becomes `Any` with one warning, even if `strict`.
    """
    target = annotated_object(fn_or_class)
    if inspect.isfunction(target) and not localns:
        with contextlib.suppress(NameError):  # Not kept, because the name may yet be defined.
            if target not in _complete:
                _complete[target] = resolve_all(raw_annotations(target), target, strict=True)
            return dict(_complete[target])
    owners = reversed(target.__mro__) if isinstance(target, type) else [target]
    hints: dict[str, Hint] = {}
    for owner in owners:
        hints |= resolve_all(raw_annotations(owner), owner, localns, strict=strict)
    return hints


def resolve_all(
    written: dict[str, Hint],
    owner: object,
    localns: Namespace | None = None,
    *,
    strict: bool = False,
) -> dict[str, Hint]:
    """Resolve several of `owner`'s annotations, with one warning for them all."""
    resolver = Resolver(owner, localns)
    hints: dict[str, Hint] = {}
    flawed = []
    for name, annotation in written.items():
        try:
            resolved = resolver.resolve(annotation)
            hints[name] = resolved if _is_marker(resolved) else _types_only(resolved)
            if hints[name] is not resolved:
                flawed.append(f"`{name}: {_shown(annotation)}`")
        except (TypeError, SyntaxError, ArithmeticError) as error:  # Prose such as "int/float".
            hints[name] = Any
            flawed.append(f"`{name}: {_shown(annotation)}` ({error})")
    resolver.report(strict)
    if flawed:
        problem = f"Expected types in the annotations of {name_of(owner)}, but found "
        fix = "Write a type, such as np.ndarray, tuple[int, int] or list[str]."
        warn_unchecked(owner, problem + ", ".join(flawed), fix)
    return hints


def _is_marker(annotation: object) -> bool:
    """Whether `annotation` is no type, but has a meaning in the body of a class."""
    return isinstance(annotation, dataclasses.InitVar) or any(annotation is m for m in _MARKERS)


def _types_only(hint: Hint, nested: bool = False) -> Hint:
    """`hint` with `Any` for each part that `require_hint` would refuse."""
    if not (may_be_argument(hint) if nested else is_type(hint)) or wanted_arity(hint):
        return Any
    return map_children(hint, lambda child: _types_only(child, nested=True))


def _shown(annotation: object) -> str:
    name = getattr(annotation, "__name__", None) if not is_type(annotation) else None
    return reference_text(annotation) or name or repr(annotation)
