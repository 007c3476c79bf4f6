"""Turning a list of samples into tensors, as torch's `default_collate` does, but never casting."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter, countOf, itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from typedpipes.hints import Hint, Shape, ValidationError, annotate, describe, subscript

type Path = tuple[object, ...]

_DTYPES: dict[type, type[np.generic]] = {bool: np.bool_, int: np.int64, float: np.float64}
_dtype_of, _shape_of = attrgetter("dtype"), attrgetter("shape")


def collate(values: Sequence[Any], path: Path = ()) -> Any:
    """Collate the values that the samples have at `path`."""
    if len(values) == 0:
        raise ValueError("Cannot collate an empty batch")
    first = values[0]
    kind = type(first)
    if countOf(map(type, values), kind) != len(values):
        if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            return _mixed_numbers(values, path)
        _require_alike(values, path, _family)
    elif kind in _DTYPES:
        return _numbers(values, _DTYPES[kind], path)
    if isinstance(first, torch.Tensor):
        return _tensors(values, path)
    if isinstance(first, str | bytes):
        return values
    if isinstance(first, np.ndarray | np.generic):
        return _arrays(values, path)
    if isinstance(first, Mapping):
        return _mappings(values, path)
    if isinstance(first, Sequence):
        return _sequences(values, path)
    if dataclasses.is_dataclass(first):
        batch = copy.copy(first)
        for field in dataclasses.fields(first):
            column = list(map(attrgetter(field.name), values))
            object.__setattr__(batch, field.name, collate(column, (*path, field.name)))
        return batch
    try:
        return default_collate(list(values))  # The user may have registered the type with torch.
    except TypeError:
        raise misfit(values, 0, path, torch.Tensor | np.ndarray | float | str) from None


def misfit(values: Sequence[Any], index: int, path: Path, expected: Hint) -> ValidationError:
    """The error for the sample at `index`, which cannot join the others."""
    error = ValidationError.at(Sequence[Any], (index, *path), expected, describe(values[index]))
    error.details["fix"] = "make the samples alike before `batch`, or pass a `collate_fn`"
    return error


def _require_alike(values: Sequence[Any], path: Path, trait: Callable[[Any], Hashable]) -> None:
    """Blame the first sample that differs from the most."""
    traits = list(map(trait, values))
    usual = Counter(traits).most_common(1)[0][0]
    for index, found in enumerate(traits):
        if found != usual:
            raise misfit(values, index, path, _type_like(values[traits.index(usual)]))


def _family(value: object) -> type:
    families = (torch.Tensor, np.ndarray, Mapping, str, bytes, Sequence)
    return next((family for family in families if isinstance(value, family)), type(value))


def _type_like(value: Any) -> Hint:
    if isinstance(value, torch.Tensor | np.ndarray):
        shape = Shape(" ".join(map(str, value.shape)))
        if isinstance(value, torch.Tensor):
            return annotate(torch.Tensor, (shape, value.dtype))
        return annotate(subscript(NDArray, [value.dtype.type]), (shape,))
    if isinstance(value, list | tuple):
        from annotated_types import Len

        return annotate(type(value), (Len(len(value), len(value)),))
    return type(value)


def _numbers(values: Sequence[Any], dtype: type[np.generic], path: Path) -> torch.Tensor:
    try:
        return torch.from_numpy(np.fromiter(values, dtype, len(values)))
    except OverflowError:
        index = max(range(len(values)), key=lambda index: abs(values[index]))
        raise misfit(values, index, path, dtype) from None


def _mixed_numbers(values: Sequence[Any], path: Path) -> torch.Tensor:
    """Python's numbers widen to one another, but a numpy scalar keeps its dtype."""
    kinds = set(map(type, values))
    python = [kind for kind in kinds if not issubclass(kind, np.generic)]
    widest = next((base for base in (float, int) if _has(python, base)), bool)
    dtypes = (kinds - set(python)) | ({_DTYPES[widest]} if python else set())
    if len(dtypes) > 1:
        _require_alike(values, path, type)
    return _numbers(values, dtypes.pop(), path)


def _has(kinds: list[type], base: type) -> bool:
    return any(issubclass(kind, base) and kind is not bool for kind in kinds)


def _tensors(values: Sequence[Any], path: Path) -> torch.Tensor:
    if countOf(map(_dtype_of, values), values[0].dtype) != len(values):
        _require_alike(values, path, _dtype_of)
    try:
        return torch.stack(values if isinstance(values, list | tuple) else list(values))
    except RuntimeError:
        _require_alike(values, path, _shape_of)
        raise


def _arrays(values: Sequence[Any], path: Path) -> torch.Tensor:
    dtype = values[0].dtype
    if countOf(map(_dtype_of, values), dtype) != len(values):
        _require_alike(values, path, _dtype_of)
    if dtype.kind not in "biufc":
        raise misfit(values, 0, path, NDArray[np.number])
    try:
        return torch.from_numpy(np.array(values, dtype.newbyteorder("=")))
    except ValueError:
        _require_alike(values, path, _shape_of)
        raise


def _mappings(values: Sequence[Any], path: Path) -> Any:
    first = values[0]
    try:
        columns = {key: list(map(itemgetter(key), values)) for key in first}
        is_even = countOf(map(len, values), len(first)) == len(values)
    except KeyError:
        is_even = False
    if not is_even:
        raise _uneven_keys(values, path)
    batch = {key: collate(column, (*path, key)) for key, column in columns.items()}
    if type(first) is dict or not hasattr(first, "update"):
        return batch
    twin = copy.copy(first)
    twin.update(batch)
    return twin


def _uneven_keys(values: Sequence[Any], path: Path) -> ValidationError:
    models = {key: field for value in values for key, field in value.items()}
    lacks = ((n, key) for n, value in enumerate(values) for key in models if key not in value)
    index, key = next(lacks)
    return missing(index, (*path, key), _type_like(models[key]))


def missing(index: int, path: Path, expected: Hint) -> ValidationError:
    """The error for a sample that lacks a field."""
    return ValidationError.at(Sequence[Any], (index, *path), expected, "no such field")


def _sequences(values: Sequence[Any], path: Path) -> Any:
    first = values[0]
    if countOf(map(len, values), len(first)) != len(values):
        _require_alike(values, path, len)
    names = getattr(first, "_fields", range(len(first)))
    columns = zip(names, zip(*values, strict=True), strict=True)
    batch = [collate(column, (*path, name)) for name, column in columns]
    return first._make(batch) if hasattr(first, "_make") else batch
