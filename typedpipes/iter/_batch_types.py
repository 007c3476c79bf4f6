"""What a collated batch will be, worked out from the type of a sample."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Never

import numpy as np
import torch

from typedpipes.core.typecheck.edges import positional_types
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import (
    Hint,
    Shape,
    annotate,
    array_spec,
    extra_items,
    format_hint,
    guarantees,
    origin_of,
    overlaps,
    record_kind,
    subscript,
    type_arguments,
    union_members,
    union_of,
    unwrap,
)
from typedpipes.iter._declared_batches import parts_of
from typedpipes.iter._padding import widens
from typedpipes.iter._record_types import field_types, with_fields
from typedpipes.iter._stacking import is_registered

#: What the default collate makes one tensor of.
type Numeric = float | torch.Tensor | np.ndarray[Any, Any] | np.number[Any] | np.bool_

_DEEPEST = 8
_STACKABLE: Any = Numeric | list[Any] | tuple[Any, ...] | range


def collated_type(sample: Hint) -> Hint:
    """The type that the default collate makes of such samples."""
    taken = set(_size_names(sample))
    names = itertools.chain(["b", "batch"], (f"b{n}" for n in itertools.count(2)))
    return _collated(sample, next(name for name in names if name not in taken), _DEEPEST)


def _size_names(sample: Hint) -> Iterator[str]:
    """The named sizes that are bound together with the batch's."""
    for hint in (field_types(sample) or {}).values() or positional_types(sample) or [sample]:
        for spec in map(array_spec, union_members(hint)):
            yield from spec.shape.names if spec and spec.shape else ()


def _collated(sample: Hint, size: str, depth: int) -> Hint:
    def inner(hint: Hint) -> Hint:
        return _collated(hint, size, depth - 1)

    bare = unwrap(sample)[0]
    cls = origin_of(bare) or bare
    if not depth or bare in (Any, Never) or _has_own_way(cls):
        return Any
    if guarantees(sample, Numeric):
        return _stacked(sample, size)
    if guarantees(sample, str | bytes):
        return subscript(Sequence, [sample])
    if (fields := field_types(bare)) is not None:
        extra = extra_items(bare)
        hints = {name: inner(hint) for name, hint in fields.items()}
        return with_fields(
            bare, hints, "Collated", extra if extra in (object, Never) else inner(extra)
        )
    if cls in (tuple, list):
        items = positional_types(bare) or [item_type(bare)]
        return subscript(list, [union_of(map(inner, items))])
    if cls in (dict, frozendict) and (pair := type_arguments(bare, Mapping)):
        return subscript(cls, [pair[0], inner(pair[1])])
    return Any


def _has_own_way(cls: object) -> bool:
    try:
        return isinstance(cls, type) and is_registered(cls)
    except TypeError:  # A registered base that only instances can be tested against.
        return False


def _stacked(sample: Hint, size: str) -> Hint:
    bare = unwrap(sample)[0]
    dtype: Any = None
    if spec := array_spec(sample):
        words, dtype = spec.shape.words if spec.shape else ["..."], spec.dtype
    elif isinstance(bare, type) and bare in np.sctypeDict.values():
        words, dtype = [], np.dtype(bare)
    else:
        words = [] if guarantees(sample, float | np.generic) else ["..."]
        # A `float` may hold integers, and so says nothing about the dtype.
        dtype = torch.bool if bare is bool else torch.int64 if guarantees(sample, int) else None
    if isinstance(dtype, np.dtype):
        dtype = getattr(torch, dtype.name, None)
    return annotate(torch.Tensor, (Shape(" ".join([size, *words])), *filter(None, [dtype])))


def conflict(sample: Hint, batch: Hint, place: str = "", depth: int = _DEEPEST) -> str | None:
    """Why samples of this type can never make a `batch`, if they cannot."""
    if (spec := array_spec(batch)) and spec.kind is torch.Tensor:
        wanted = annotate(torch.Tensor, tuple(filter(None, [spec.shape, spec.dtype])))
        given = array_spec(sample)
        if overlaps(sample, _STACKABLE) and (not given or _may_stack_to(sample, wanted)):
            return None
        return (
            f"The samples have {format_hint(sample)}{place and f' at {place}'}, which does not "
            f"stack to {format_hint(batch)}; convert it before `batch`, or fix an annotation"
        )
    parts, have = parts_of(batch), field_types(sample)
    if parts is None or not depth:
        return None
    by_position = have is None or 0 in parts[0]
    items: dict[Any, Hint] = dict(enumerate(positional_types(sample) or ()))
    if by_position and not items:
        return None
    found: Mapping[Any, Hint] = items if have is None or by_position else have
    for position, (name, field) in enumerate(parts[0].items()):
        key = position if by_position else name
        if key in found:
            if problem := conflict(found[key], field.hint, f"{place}[{key!r}]", depth - 1):
                return problem
        elif field.required and _is_complete(sample, name):
            return (
                f"{format_hint(batch)} has the field {name!r}, but the samples are "
                f"{format_hint(sample)}, which has only {list(found)}; add it before `batch`"
            )
    return None


def _may_stack_to(sample: Hint, wanted: Hint) -> bool:
    stacked = array_spec(_stacked(sample, "_"))
    assert stacked is not None and stacked.shape is not None
    # Padding may change any size, so only the number of dimensions and the dtype are certain.
    words = [word if word == "..." else "_" for word in stacked.shape.words]
    declared = array_spec(wanted)
    dtype = None if declared and widens(stacked.dtype, declared.dtype) else stacked.dtype
    loose = (Shape(" ".join(words)), *filter(None, [dtype]))
    return overlaps(annotate(torch.Tensor, loose), wanted)


def _is_complete(sample: Hint, name: object) -> bool:
    """Whether a sample of this type has no value called `name` beside its declared fields."""
    bare = unwrap(sample)[0]
    if record_kind(bare) == "typeddict":
        return extra_items(bare) in (object, Never)
    is_exact = record_kind(bare) in (None, "namedtuple") and positional_types(bare) is not None
    return is_exact and not hasattr(bare, str(name))
