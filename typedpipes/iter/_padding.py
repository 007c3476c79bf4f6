"""Stacking numbers, lists, arrays or tensors as the rows of one tensor, with padding."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from operator import attrgetter, countOf, iadd
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from typedpipes.hints import Hint, ValidationError
from typedpipes.iter._stacking import (
    Path,
    collate,
    dtype_of,
    odd_one,
    require_alike,
    sample_error,
    shape_of,
    type_like,
)

_LISTS = (list, tuple, range)
_NUMBERS = (int, float, np.number, np.bool_)
#: The `struct` code of each dtype. Unlike numpy and torch, `struct` refuses to truncate or wrap.
_CODES = {
    torch.int64: "q", torch.int32: "i", torch.int16: "h", torch.int8: "b", torch.bool: "B",
    torch.uint64: "Q", torch.uint32: "I", torch.uint16: "H", torch.uint8: "B",
    torch.float64: "d", torch.float32: "f", torch.float16: "e",
}
#: Rows with more bytes than this cost more to copy twice than to visit one at a time.
_SMALL_ROW = 16_384


@dataclass(frozen=True, slots=True)
class Rows:
    """How to stack the values of one field."""

    path: Path
    #: The dtype that Python's numbers take. An array keeps its own.
    dtype: torch.dtype | None
    #: The size that each dimension of a row must have, or None where it is free.
    sizes: tuple[int | None, ...]
    pad: float | None
    #: Whether a row that is shorter than a fixed size is padded to it.
    fills_fixed: bool = False

    def __call__(self, values: Sequence[Any]) -> Tensor:
        first = values[0]
        if isinstance(first, _NUMBERS):
            return self._numbers(values)
        if countOf(map(type, values), type(first)) != len(values):
            require_alike(values, self.path, _family)
        if isinstance(first, _LISTS):
            return self._lists(values)
        if isinstance(first, Tensor | np.ndarray):
            return self._arrays(values)
        raise sample_error(values, 0, self.path, Tensor | list[float] | float, _NOT_NUMERIC)

    def _numbers(self, values: Sequence[Any]) -> Tensor:
        if self.dtype is None or isinstance(values[0], np.generic):
            return self._inferred(values)
        if (packed := _packed(values, self.dtype)) is not None:
            return packed
        index = next(n for n, value in enumerate(values) if _packed([value], self.dtype) is None)
        fix = f"correct the value, or declare a dtype that can hold it in place of {self.dtype}"
        raise sample_error(values, index, self.path, _tensor_of(self.dtype), fix)

    def _inferred(self, values: Sequence[Any]) -> Tensor:
        # With no dtype declared, `[1, 2.5]` must not come out narrower than `[2.5, 1]`.
        kinds = set(map(type, values))
        if kinds == {int, float}:
            return replace(self, dtype=torch.float64)._numbers(values)
        batch: Tensor = collate(values, self.path)
        return batch

    def _lists(self, rows: Sequence[Any]) -> Tensor:
        lengths = list(map(len, rows))
        width = self._size(0, rows, lengths)
        inner = Rows(self.path, self.dtype, self.sizes[1:], self.pad, self.fills_fixed)
        if items := reduce(iadd, rows, []):
            try:
                flat = inner(items)
            except ValidationError as error:
                raise _in_its_row(error, lengths, self.path) from None
        else:
            shape = [size or 0 for size in inner.sizes]
            flat = torch.empty([0, *shape], dtype=self.dtype or torch.int64)
        return self._spread(flat, lengths, width)

    def _arrays(self, rows: Sequence[Any]) -> Tensor:
        shapes = list(map(shape_of, rows))
        if countOf(shapes, shapes[0]) == len(rows) and not self.fills_fixed:
            batch: Tensor = collate(rows, self.path)
            return batch
        if countOf(map(dtype_of, rows), rows[0].dtype) != len(rows):
            require_alike(rows, self.path, dtype_of)
        if countOf(map(len, shapes), len(shapes[0])) != len(rows):
            require_alike(rows, self.path, attrgetter("ndim"))
        axes = list(zip(*shapes, strict=True))
        shape = [self._size(axis, rows, sizes) for axis, sizes in enumerate(axes)]
        is_numpy = isinstance(rows[0], np.ndarray)
        if axes and rows[0].nbytes < _SMALL_ROW and [*map(min, axes[1:])] == shape[1:]:
            flat = torch.from_numpy(np.concatenate(rows)) if is_numpy else torch.cat(list(rows))
            return self._spread(flat, axes[0], shape[0])
        return self._copied([collate([row])[0] for row in rows] if is_numpy else rows, shape)

    def _size(self, axis: int, rows: Sequence[Any], sizes: Sequence[int]) -> int:
        """The batch's size along one dimension of the rows, given the size of each."""
        fixed, longest = self.sizes[axis] if axis < len(self.sizes) else None, max(sizes)
        if fixed is None:
            if self.pad is None and min(sizes) != longest:
                index, usual = odd_one(sizes)
                fix = f"the rows differ in size; pass {self._pad_example()} to pad them"
                raise sample_error(rows, index, self.path, type_like(rows[usual]), fix)
            return longest
        if longest > fixed or (min(sizes) < fixed and not self.fills_fixed):
            index = sizes.index(longest if longest > fixed else min(sizes))
            fix = f"the type fixes this size at {fixed}, but the row has {sizes[index]}"
            if longest <= fixed and None not in self.sizes:
                fix += f"; to pad up to it, pass {self._pad_example()}"
            raise sample_error(rows, index, self.path, Tensor, fix)
        return fixed

    def _pad_example(self) -> str:
        return f"`pad={reduce(lambda pad, key: {key: pad}, reversed(self.path), _ZERO)}`"

    def _filler(self, dtype: torch.dtype) -> float:
        assert self.pad is not None
        if not (dtype.is_floating_point or dtype.is_complex or _holds(dtype, self.pad)):
            raise ValueError(
                f"`pad` is {self.pad!r}, which a tensor of {dtype} cannot hold; give this field "
                f"its own value, as in {self._pad_example()}"
            )
        return self.pad

    def _spread(self, flat: Tensor, lengths: Sequence[int], width: int) -> Tensor:
        """Cut `flat` into rows of these lengths, and pad each to `width`."""
        shape = (len(lengths), width, *flat.shape[1:])
        if len(flat) == len(lengths) * width:
            return flat.reshape(shape)
        if flat.requires_grad or not flat.is_cpu or not flat.numel():
            return self._copied(flat.split(list(lengths)), shape[1:])  # type: ignore[no-untyped-call]
        batch = torch.full(shape, self._filler(flat.dtype), dtype=flat.dtype, device="cpu")
        # A slice of a memoryview costs a tenth of a slice of a tensor.
        source, target = _bytes_of(flat.contiguous()), _bytes_of(batch)
        step = len(source) // len(flat)
        start = 0
        for row, length in zip(range(0, len(target), width * step), lengths, strict=True):
            size = length * step
            target[row : row + size] = source[start : start + size]
            start += size
        return batch

    def _copied(self, rows: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """Copy each row into the corner of its place, and fill only what is left."""
        batch = rows[0].new_empty((len(rows), *shape))
        for index, row in enumerate(rows):
            corner: tuple[int | slice, ...] = (index,)
            for size, full in zip(row.shape, shape, strict=True):
                if size < full:
                    batch[*corner, size:] = self._filler(batch.dtype)
                corner += (slice(size),)
            batch[corner] = row
        return batch


_ZERO: object = 0
_NOT_NUMERIC = "convert it to numbers before `batch`, or declare the field as a `list`"


def _family(value: object) -> object:
    return next((kind for kind in (Tensor, np.ndarray, _LISTS) if isinstance(value, kind)), None)


def _tensor_of(dtype: torch.dtype) -> Hint:
    return Annotated[Tensor, dtype]


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.view(torch.uint8).numpy().data.cast("B")


def _holds(dtype: torch.dtype, number: float) -> bool:
    low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= number <= high and number % 1 == 0


def _packed(numbers: Sequence[Any], dtype: torch.dtype) -> Tensor | None:
    """The numbers as a tensor of `dtype`, or None if it cannot hold one of them."""
    try:
        if dtype not in _CODES:
            return torch.tensor(numbers, dtype=dtype)
        data = bytearray(struct.Struct(f"={len(numbers)}{_CODES[dtype]}").pack(*numbers))
    except struct.error, OverflowError, TypeError, ValueError:
        return None
    if dtype is torch.bool and data.translate(None, b"\0\1"):
        return None
    return torch.frombuffer(data, dtype=dtype)


def _in_its_row(error: ValidationError, lengths: list[int], path: Path) -> ValidationError:
    """Restate an error about the rows' items, numbered end to end, for the row that has it."""
    starts = [0, *accumulate(lengths)]
    item, deeper = error.path[0], error.path[1 + len(path) :]
    row = bisect_right(starts, item) - 1
    place = (row, *path, item - starts[row], *deeper)
    moved = ValidationError.at(Sequence[Any], place, error.expected, error.found)
    moved.details.update(error.details)
    return moved
