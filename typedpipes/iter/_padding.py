"""Stacking numbers, lists, arrays or tensors as the rows of one tensor, with padding."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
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
    torch.int64: "q",
    torch.int32: "i",
    torch.int16: "h",
    torch.int8: "b",
    torch.bool: "B",
    torch.uint64: "Q",
    torch.uint32: "I",
    torch.uint16: "H",
    torch.uint8: "B",
    torch.float64: "d",
    torch.float32: "f",
    torch.float16: "e",
}
_FILLERS_KEPT = 4096


class _Fillers(dict[int, Tensor]):
    """Padding by its length. Slicing a tensor takes longer than copying a row of tokens."""

    def __init__(self, kind: object, block: Tensor) -> None:
        self.kind, self.longest, self._block = kind, len(block), block

    def __missing__(self, length: int) -> Tensor:
        filler = self._block[:length]
        if len(self) < _FILLERS_KEPT:
            self[length] = filler
        return filler


@dataclass(slots=True)
class Rows:
    """How to stack the values of one field."""

    path: Path
    #: The dtype that Python's numbers take. An array keeps its own, unless this `widens` it.
    dtype: torch.dtype | None
    #: The size that each dimension of a row must have, or None where it is free.
    sizes: tuple[int | None, ...]
    pad: float | None
    #: Whether a row that is shorter than a fixed size is padded to it.
    fills_fixed: bool = False
    _fillers: _Fillers | None = None

    def __call__(self, values: Sequence[Any]) -> Tensor:
        first = values[0]
        if isinstance(first, _NUMBERS):
            return self._numbers(values)
        if countOf(map(type, values), type(first)) != len(values):
            require_alike(values, self.path, _family)
        if isinstance(first, _LISTS):
            return self._lists(values)
        if isinstance(first, Tensor | np.ndarray):
            return self._arrays(self._widened(values))
        fix = "convert it to numbers before `batch`, or declare the field as a `list`"
        raise sample_error(values, 0, self.path, Tensor | list[float] | float, fix)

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
        return self._widened([batch])[0]  # type: ignore[no-any-return]

    def _widened(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Convert integers that were stored in a narrow dtype, as tokens often are."""
        if self.dtype is None or not widens(rows[0].dtype, self.dtype):
            return rows
        require_alike(rows, self.path, dtype_of)
        if isinstance(rows[0], Tensor):
            return [row.to(self.dtype) for row in rows]
        return [row.astype(_name(self.dtype)) for row in rows]

    def _lists(self, rows: Sequence[Any]) -> Tensor:
        lengths = list(map(len, rows))
        width = self._size(0, rows, lengths)
        if min(lengths) < width and (batch := self._packed_in_place(rows, width)) is not None:
            return batch
        inner = Rows(self.path, self.dtype, self.sizes[1:], self.pad, self.fills_fixed)
        items: list[Any] = reduce(iadd, rows, [])
        if items:
            try:
                flat = inner(items)
            except ValidationError as error:
                raise _in_its_row(error, lengths, self.path) from None
        else:
            shape = [size or 0 for size in inner.sizes]
            flat = torch.empty([0, *shape], dtype=self.dtype or torch.int64)
        if len(items) == len(rows) * width:
            return flat.view(len(rows), width, *flat.shape[1:])
        return self._joined(flat.split_with_sizes(lengths), lengths, width)

    def _packed_in_place(self, rows: Sequence[Any], width: int) -> Tensor | None:
        """Write flat lists of Python's numbers, such as tokens, straight into the padded batch."""
        dtype, first = self.dtype, next(filter(None, rows), [None])[0]
        if dtype not in _CODES or dtype is torch.bool or type(first) not in (int, float):
            return None
        batch = torch.full((len(rows), width), self._filler(dtype), dtype=dtype, device="cpu")
        memory, code, stride = batch.numpy().data, _CODES[dtype], width * dtype.itemsize
        try:
            for index, row in enumerate(rows):
                struct.Struct(f"={len(row)}{code}").pack_into(memory, index * stride, *row)
        except struct.error, OverflowError:  # The general way finds the value and names it.
            return None
        return batch

    def _arrays(self, rows: Sequence[Any]) -> Tensor:
        shapes = list(map(shape_of, rows))
        if countOf(shapes, shapes[0]) == len(rows) and not self.fills_fixed:
            batch: Tensor = collate(rows, self.path)
            return batch
        if countOf(map(dtype_of, rows), rows[0].dtype) != len(rows):
            require_alike(rows, self.path, dtype_of)
        try:
            axes = list(zip(*shapes, strict=True))
        except ValueError:
            require_alike(rows, self.path, attrgetter("ndim"))
            raise
        shape = [self._size(axis, rows, sizes) for axis, sizes in enumerate(axes)]
        if isinstance(rows[0], np.ndarray):
            # torch takes no array that is read-only or runs backwards.
            rows = [torch.from_numpy(row.astype(row.dtype.newbyteorder("="), "C")) for row in rows]
        if axes and [*map(min, axes[1:])] == shape[1:]:
            return self._joined(rows, axes[0], shape[0])
        return self._copied(rows, shape)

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
        pad: object = 0
        for key in reversed(self.path):
            pad = {key: pad}
        return f"`pad={pad}`"

    def _filler(self, dtype: torch.dtype) -> float:
        assert self.pad is not None
        if not (dtype.is_floating_point or dtype.is_complex or _holds(dtype, self.pad)):
            raise ValueError(
                f"`pad` is {self.pad!r}, which a tensor of {dtype} cannot hold; give this field "
                f"its own value, as in {self._pad_example()}"
            )
        return self.pad

    def _joined(self, rows: Sequence[Tensor], lengths: Sequence[int], width: int) -> Tensor:
        """Pad rows that differ only in length, with one `cat` that writes each byte once."""
        first = rows[0]
        kind = first.dtype, first.device, first.shape[1:]
        fillers = self._fillers
        if fillers is None or fillers.kind != kind or fillers.longest < width:
            block = first.new_full((2 * width, *kind[2]), self._filler(first.dtype))
            fillers = self._fillers = _Fillers(kind, block)
        pieces = []
        for row, length in zip(rows, lengths, strict=True):
            # One empty piece would make `cat` five times slower.
            if length:
                pieces.append(row)
            if length < width:
                pieces.append(fillers[width - length])
        return torch.cat(pieces).view(len(rows), width, *kind[2])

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


def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def widens(given: object, declared: object) -> bool:
    """Whether both are integer dtypes, of torch or numpy, and `declared` is the wider."""
    names = _name(given), _name(declared)
    are_integers = all(name.startswith(("int", "uint")) for name in names)
    return are_integers and names[0] != names[1] and np.can_cast(*names)


def _family(value: object) -> object:
    return next((kind for kind in (Tensor, np.ndarray, _LISTS) if isinstance(value, kind)), None)


def _tensor_of(dtype: torch.dtype) -> Hint:
    return Annotated[Tensor, dtype]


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
