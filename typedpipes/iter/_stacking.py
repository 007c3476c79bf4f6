"""Turning a list of samples into tensors, as torch's `default_collate` does, but never casting."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter, countOf, itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils import collate as torch_collate
lazy from annotated_types import Len

from typedpipes.hints import (
    Hint,
    Shape,
    ValidationError,
    annotate,
    describe,
    field_names,
    field_values,
    subscript,
)

#: The keys and positions that lead from a sample to one of its values.
type Path = tuple[object, ...]
type _Stack = Callable[[Sequence[Any], Path], Any]

_DTYPES: dict[type, type[np.generic]] = {bool: np.bool_, int: np.int64, float: np.float64}
_MAKE_ALIKE = "make the samples alike before `batch`, or pass a `collate_fn`"
_PAD = "the rows differ in size; to pad them, declare the batch with `into=` and pass `pad=`"
dtype_of, shape_of = attrgetter("dtype"), attrgetter("shape")


def collate(values: Sequence[Any], path: Path = ()) -> Any:
    """Collate the values that the samples have at `path`."""
    if len(values) == 0:
        raise ValueError("Cannot collate an empty batch")
    kind = type(first := values[0])
    handlers = torch_collate.default_collate_fn_map
    handler = handlers.get(kind) or next(
        (handler for base, handler in handlers.items() if isinstance(first, base)), None
    )
    stack = _by_structure(kind) if handler is None else _IN_PLACE_OF.get(handler)
    if handler is not None and stack is None:
        return handler(values, collate_fn_map=handlers)
    if countOf(map(type, values), kind) != len(values):
        if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            return _mixed_numbers(values, path)
        require_alike(values, path, _family)
    if stack is None:
        raise sample_error(values, 0, path, torch.Tensor | np.ndarray | float | str)
    return stack(values, path)


def is_registered(cls: type) -> bool:
    """Whether someone has given torch's `default_collate_fn_map` a function for this class."""
    handlers = torch_collate.default_collate_fn_map
    found = (handler for base, handler in handlers.items() if issubclass(cls, base))
    handler = handlers.get(cls) or next(found, None)
    return handler is not None and handler not in _IN_PLACE_OF


def _by_structure(kind: Any) -> _Stack | None:
    if kind is dict or issubclass(kind, Mapping):
        return _mappings
    if issubclass(kind, Sequence):
        return _sequences
    return _records if field_names(kind) is not None else None


def sample_error(
    values: Sequence[Any], index: int, path: Path, expected: Hint, fix: str = _MAKE_ALIKE
) -> ValidationError:
    """The error for the sample at `index`, which cannot join the others."""
    error = ValidationError.at(Sequence[Any], (index, *path), expected, describe(values[index]))
    error.details["fix"] = fix
    return error


def odd_one(traits: Sequence[Hashable]) -> tuple[int, int]:
    """The index of the first trait that differs from the most, and of one that does not."""
    usual = Counter(traits).most_common(1)[0][0]
    differing = (index for index, trait in enumerate(traits) if trait != usual)
    return next(differing, -1), traits.index(usual)


def require_alike(
    values: Sequence[Any], path: Path, trait: Callable[[Any], Hashable], fix: str = _MAKE_ALIKE
) -> None:
    """Raise for the first sample that differs from the most."""
    index, usual = odd_one(list(map(trait, values)))
    if index >= 0:
        raise sample_error(values, index, path, type_like(values[usual]), fix)


def _family(value: object) -> type:
    families = (torch.Tensor, np.ndarray, Mapping, str, bytes, Sequence)
    return next((family for family in families if isinstance(value, family)), type(value))


def type_like(value: Any) -> Hint:
    """The type of the values that could be stacked with this one."""
    if isinstance(value, torch.Tensor | np.ndarray):
        shape = Shape(" ".join(map(str, value.shape)))
        if isinstance(value, torch.Tensor):
            return annotate(torch.Tensor, (shape, value.dtype))
        return annotate(subscript(NDArray, [value.dtype.type]), (shape,))
    if isinstance(value, list | tuple):
        return annotate(type(value), (Len(len(value), len(value)),))
    return type(value)


def _numbers(values: Sequence[Any], path: Path, dtype: Any = None) -> torch.Tensor:
    dtype = dtype or _DTYPES.get(type(values[0])) or _DTYPES[_widest([type(values[0])])]
    try:
        return torch.from_numpy(np.fromiter(values, dtype, len(values)))
    except OverflowError:
        index = max(range(len(values)), key=lambda index: abs(values[index]))
        raise sample_error(values, index, path, dtype) from None


def _mixed_numbers(values: Sequence[Any], path: Path) -> torch.Tensor:
    """Python's numbers widen to one another, but a numpy scalar keeps its dtype."""
    kinds = set(map(type, values))
    python = [kind for kind in kinds if not issubclass(kind, np.generic)]
    dtypes = (kinds - set(python)) | ({_DTYPES[_widest(python)]} if python else set())
    if len(dtypes) > 1:
        require_alike(values, path, type)
    batch = _numbers(values, path, dtypes.pop())
    # torch goes by the first value: after an integer, floats get its default dtype.
    follows_integer = isinstance(values[0], int) and len(python) == len(kinds)
    is_narrowed = follows_integer and batch.is_floating_point()
    return batch.to(torch.get_default_dtype()) if is_narrowed else batch


def _widest(kinds: list[type]) -> type:
    numbers = [kind for kind in kinds if kind is not bool]
    return float if any(issubclass(kind, float) for kind in numbers) else int if numbers else bool


def _tensors(values: Sequence[Any], path: Path) -> torch.Tensor:
    if countOf(map(dtype_of, values), values[0].dtype) != len(values):
        require_alike(values, path, dtype_of)
    try:
        return torch.stack(values if isinstance(values, list | tuple) else list(values))
    except RuntimeError:
        require_alike(values, path, shape_of, _PAD)
        raise


def _arrays(values: Sequence[Any], path: Path) -> torch.Tensor:
    dtype = values[0].dtype
    if countOf(map(dtype_of, values), dtype) != len(values):
        require_alike(values, path, dtype_of)
    if dtype.kind not in "biufc":
        raise sample_error(values, 0, path, NDArray[np.number])
    try:
        return torch.from_numpy(np.array(values, dtype.newbyteorder("=")))
    except ValueError:
        require_alike(values, path, shape_of, _PAD)
        raise


def _mappings(values: Sequence[Any], path: Path) -> Any:
    first = values[0]
    try:
        columns = {key: list(map(itemgetter(key), values)) for key in first}
        is_even = sum(map(len, values)) == len(first) * len(values)
    except KeyError:
        is_even = False
    if not is_even:
        raise _uneven_keys(values, path)
    batch = {key: collate(column, (*path, key)) for key, column in columns.items()}
    if type(first) is dict:
        return batch
    try:
        if not hasattr(first, "update"):
            return type(first)(batch)
        twin = copy.copy(first)
        twin.update(batch)
    except TypeError:  # The class has no way to be made from a dict.
        return batch
    return twin


def _uneven_keys(values: Sequence[Any], path: Path) -> ValidationError:
    models = {key: field for value in values for key, field in value.items()}
    lacks = ((n, key) for n, value in enumerate(values) for key in models if key not in value)
    index, key = next(lacks)
    return missing(index, (*path, key), type_like(models[key]))


def missing(index: int, path: Path, expected: Hint) -> ValidationError:
    """The error for a sample that lacks a field."""
    return ValidationError.at(Sequence[Any], (index, *path), expected, "no such field")


def _sequences(values: Sequence[Any], path: Path) -> Any:
    first = values[0]
    if countOf(map(len, values), len(first)) != len(values):
        require_alike(values, path, len, _PAD)
    names = getattr(first, "_fields", range(len(first)))
    columns = zip(names, zip(*values, strict=True), strict=True)
    batch = [collate(column, (*path, name)) for name, column in columns]
    return first._make(batch) if hasattr(first, "_make") else batch


def _records(values: Sequence[Any], path: Path) -> Any:
    # The constructor is passed over, because its validators are about one sample.
    batch = copy.copy(values[0])
    for name, column in _mappings(list(map(field_values, values)), path).items():
        object.__setattr__(batch, name, column)
    return batch


#: What stands in for each of torch's own handlers. Any other handler is called as it is.
_IN_PLACE_OF: dict[object, _Stack] = {
    torch_collate.collate_tensor_fn: _tensors,
    torch_collate.collate_numpy_array_fn: _arrays,
    torch_collate.collate_numpy_scalar_fn: _arrays,
    torch_collate.collate_float_fn: _numbers,
    torch_collate.collate_int_fn: _numbers,
    torch_collate.collate_str_fn: lambda values, path: values,
}
