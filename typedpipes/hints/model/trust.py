"""Which annotations bind, and so may be grounds for an error, and which only advise.

Other people's annotations are often too narrow: torchvision says `Tensor` and takes a PIL image.
They still describe a pipeline, so types are worked out twice: from all annotations, and, inside
`binding_only()`, from those that bind.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Annotated, Any

from typedpipes.hints.model.ancestry import class_of
from typedpipes.hints.model.declared import annotations_of
from typedpipes.hints.model.forms import Unchecked, forms_of, union_of
from typedpipes.hints.model.records import fields_of, record_kind
from typedpipes.hints.model.scopes import annotated_object, is_installed
from typedpipes.hints.model.syntax import Hint, Keyed, children, map_children, origin_of

_binding_only = ContextVar("binding_only", default=False)

# The modules whose decorators, such as `cache` and `no_grad`, keep a function's types.
_TRANSPARENT = ("functools", "torch.utils._contextlib")
# Only a recursive hint goes deeper.
_MAX_DEPTH = 6


@contextlib.contextmanager
def binding_only(enabled: bool = True) -> Iterator[None]:
    """Within this, an annotation that only advises is read as `Any`."""
    with _binding_only.set(enabled):
        yield


def is_binding_only() -> bool:
    """Whether the caller is inside `binding_only()`."""
    return _binding_only.get()


def heeded_annotations(fn: Any, *, strict: bool = False) -> dict[str, Hint]:
    """`annotations_of`, less what only advises if the caller is inside `binding_only()`."""
    if not _binding_only.get():
        return annotations_of(fn, strict=strict)
    if not _binds(fn):
        return {}
    return {name: own_part(hint) for name, hint in annotations_of(fn, strict=strict).items()}


def _binds(fn: Any) -> bool:
    while isinstance(fn, functools.partial) or inspect.ismethod(fn):
        fn = fn.func if isinstance(fn, functools.partial) else fn.__func__
    if not isinstance(fn, type) and hasattr(fn, "__wrapped__"):
        if getattr(fn, "typedpipes_contract", False):
            return True
        # A decorator such as `np.vectorize` changes the types and keeps the annotations.
        is_function = inspect.isfunction(fn)
        module = fn.__globals__.get("__name__") if is_function else type(fn).__module__
        is_foreign = is_installed(fn if is_function else type(fn))
        return (module in _TRANSPARENT or not is_foreign) and _binds(fn.__wrapped__)
    return not is_installed(annotated_object(fn))


def own_part(hint: Hint) -> Hint:
    """To name an installed package's class is not to vouch for the annotations of its fields."""
    if not _binding_only.get():
        return hint
    cls = class_of(hint)
    is_class = isinstance(cls, type) and origin_of(hint) is not Annotated
    if is_class and record_kind(cls) not in (None, "typeddict", "frozendict") and is_installed(cls):
        return Annotated[hint, Unchecked]
    return map_children(hint, own_part)


def unconstrained(hint: Hint, depth: int = 0) -> Hint:
    """What a static checker sees of `hint`, which is all that a `T -> T` function must keep.

    >>> unconstrained(list[Annotated[int, "positive"]])
    list[int]
    """
    if not _has_constraints(hint):
        return hint
    if depth > _MAX_DEPTH:
        return Any
    inner = functools.partial(unconstrained, depth=depth + 1)
    return union_of(
        Annotated[form.bare, Unchecked] if fields_of(form.bare) else map_children(form.bare, inner)
        for form in forms_of(hint)
    )


def _has_constraints(hint: Hint) -> bool:
    pending, seen = [(hint, 0)], set()
    while pending:
        hint, depth = pending.pop()
        for form in forms_of(hint):
            if form.metadata:
                return True
            if depth <= _MAX_DEPTH and (key := Keyed(form.bare)) not in seen:
                seen.add(key)
                fields = [field.hint for field in (fields_of(form.bare) or {}).values()]
                pending += [(part, depth + 1) for part in (*fields, *children(form.bare))]
    return False
