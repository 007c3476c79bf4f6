"""Building a batch as its declared type says: `collate(into=...)`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from operator import itemgetter
from types import NoneType
from typing import Any, Never

import numpy as np
import torch

from typedpipes.core.typecheck.edges import positional_types
from typedpipes.hints import (
    ArraySpec,
    Field,
    Hint,
    ValidationError,
    array_spec,
    compile_check,
    describe,
    extra_items,
    field_values,
    format_hint,
    input_fields,
    mismatch,
    origin_of,
    record_builder,
    type_arguments,
    union_members,
    union_of,
    unwrap,
)
from typedpipes.iter._padding import Rows
from typedpipes.iter._stacking import Path, collate, missing, require_alike

#: The value that short rows are padded with, or that of each field by name or position.
type Pad = float | Mapping[Any, Pad]
type _Build = Callable[[Sequence[Any]], Any]

_ABSENT = sentinel("_ABSENT")


class DeclaredBatch:
    """Collates samples to a declared type, and validates the result."""

    def __init__(self, hint: Hint, pad: Pad | None) -> None:
        self._hint, self._pad = hint, pad
        _check_pad(pad, hint)

    def __reduce__(self) -> tuple[type[DeclaredBatch], tuple[Hint, Pad | None]]:
        return DeclaredBatch, (self._hint, self._pad)

    @cached_property
    def _compiled(self) -> tuple[_Build, Callable[[object], bool]]:
        return _builder(self._hint, (), self._pad, named=True), compile_check(self._hint)

    def __call__(self, samples: Sequence[Any]) -> object:
        if len(samples) == 0:
            raise ValueError("Cannot collate an empty batch")
        build, passes = self._compiled
        if not passes(batch := build(samples)):
            raise _in_its_sample(mismatch(batch, self._hint))
        return batch


def _in_its_sample(error: ValidationError) -> ValidationError:
    """Restate an error about one value of a tensor for the sample whose row holds it."""
    if not error.position:
        return error
    row, *within = error.position
    path = (row, *error.path)
    return ValidationError.at(Sequence[Any], path, error.expected, error.found, tuple(within))


def parts_of(hint: Hint) -> tuple[dict[Any, Field], Hint | None] | None:
    """The fields of a record, tuple or mapping, and the type of any others that it keeps."""
    bare = unwrap(hint)[0]
    if (fields := input_fields(bare)) is not None:
        extra = extra_items(bare)
        return fields, None if extra in (object, Never) else extra
    if (items := positional_types(bare)) is not None:
        return {index: Field(item, True) for index, item in enumerate(items)}, None
    mapping = None if bare is Any else type_arguments(bare, Mapping)
    return None if mapping is None else ({}, mapping[1] if mapping else Any)


def _without_none(hint: Hint) -> Hint:
    members = union_members(hint)
    others = [member for member in members if member not in (None, NoneType)]
    return union_of(others) if 0 < len(others) < len(members) else hint


def _check_pad(pad: object, hint: Hint) -> None:
    if pad is None or isinstance(pad, int | float | np.number):
        return
    if not isinstance(pad, Mapping):
        raise TypeError(f"`pad` must be a number, or a dict by field, but got {describe(pad)}")
    fields, extra = parts_of(_without_none(hint)) or ({}, None)
    for name, value in pad.items():
        if name not in fields and extra is None:
            choice = f"its fields are {list(fields)}" if fields else "pass one number"
            raise ValueError(f"`pad` names {name!r}, which {format_hint(hint)} lacks; {choice}")
        _check_pad(value, fields[name].hint if name in fields else extra)


def _builder(hint: Hint, path: Path, pad: Pad | None, named: bool) -> _Build:
    """A function from the samples' values at `path` to a value of type `hint`."""
    if (present := _without_none(hint)) is not hint:
        build = _builder(present, path, pad, named)
        return lambda values: None if all(value is None for value in values) else build(values)
    bare = unwrap(hint)[0]
    cls = origin_of(bare) or bare
    if spec := array_spec(hint):
        assert not isinstance(pad, Mapping)
        return _array_builder(spec, cls, path, pad, named)
    if parts := parts_of(bare):
        return _record_builder(bare, *parts, path, pad)
    if cls in (list, Sequence, tuple):
        return tuple if cls is tuple else list
    return lambda values: collate(values, path)


def _array_builder(spec: ArraySpec, cls: Any, path: Path, pad: float | None, named: bool) -> _Build:
    dims = spec.shape.dims if spec.shape and ... not in spec.shape.dims else ()
    sizes = tuple(dim if isinstance(dim, int) else None for dim in dims[1:])
    # A fixed size is usually a promise, such as three channels, which padding must not cover up.
    fills_fixed = named and pad is not None and bool(sizes) and None not in sizes
    dtype: Any = spec.dtype
    if isinstance(dtype, np.dtype):
        dtype = getattr(torch, dtype.name, None)
    stack = Rows(path, dtype, sizes, pad, fills_fixed)
    if spec.kind is np.ndarray:
        return lambda values: np.array(values) if _is_text(values) else stack(values).numpy()
    if cls is torch.Tensor or not (isinstance(cls, type) and issubclass(cls, torch.Tensor)):
        return stack

    def stack_as_subclass(values: Sequence[Any]) -> torch.Tensor:
        batch = stack(values).as_subclass(cls)
        if all(isinstance(value, cls) for value in values):  # Such as the format of boxes.
            fix = f"a batch of {cls.__name__} needs equal attributes; declare a `list` of them"
            require_alike(values, path, lambda value: repr(vars(value)), fix)
            vars(batch).update(vars(values[0]))
        return batch

    return stack_as_subclass


def _is_text(values: Sequence[Any]) -> bool:
    return isinstance(values[0], str | bytes)


def _record_builder(
    record: Hint, fields: dict[Any, Field], extra: Hint | None, path: Path, pad: Pad | None
) -> _Build:
    make, positions = _maker(record), {name: index for index, name in enumerate(fields)}

    @cache  # On first use, since a type may hold itself.
    def builder_of(name: Any) -> _Build:
        hint = fields[name].hint if name in fields else extra
        if isinstance(pad, Mapping):
            return _builder(hint, (*path, name), pad.get(name), named=True)
        return _builder(hint, (*path, name), pad, named=False)

    def build(samples: Sequence[Any]) -> object:
        if extra is None:
            wanted = fields
        else:
            names = (name for sample in samples for name in field_values(sample) or ())
            wanted = dict.fromkeys(names, Field(extra, False)) | fields
        batch = {}
        for name, field in wanted.items():
            column = _column(samples, name, positions.get(name), field, path)
            if column is not None:
                batch[name] = builder_of(name)(column)
        return make(batch)

    return build


def _maker(record: Hint) -> Callable[[dict[Any, Any]], object]:
    if input_fields(record) is not None:
        return record_builder(record)
    cls = origin_of(record) or record
    if cls is tuple:
        return lambda batch: tuple(batch.values())
    if hasattr(cls, "auto_batch_size_"):  # A TensorDict, which is indexed by sample.
        return lambda batch: cls(batch).auto_batch_size_(1)
    return dict if issubclass(dict, cls) else cls


def _column(
    samples: Sequence[Any], name: Any, position: int | None, field: Field, path: Path
) -> list[Any] | None:
    """Each sample's value of a field, or None for an optional field that none of them has."""
    if type(samples[0]) is dict:
        try:
            return list(map(itemgetter(name), samples))
        except LookupError, TypeError:
            pass
    column = [_value(sample, name, position) for sample in samples]
    absent = [index for index, value in enumerate(column) if value is _ABSENT]
    if absent and (field.required or len(absent) < len(samples)):
        raise missing(absent[0], (*path, name), field.hint)
    return None if absent else column


def _value(sample: Any, name: Any, position: int | None) -> Any:
    if isinstance(sample, Mapping):
        return sample.get(name, _ABSENT)
    by_position = isinstance(name, int) or not hasattr(sample, "_fields")
    if by_position and isinstance(sample, tuple | list):
        return sample[position] if position is not None and position < len(sample) else _ABSENT
    return getattr(sample, str(name), _ABSENT)
