"""Arrow's columns to the values of a field: one for each row, or one for each batch."""

import json
from collections import abc
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import torch
from numpy.typing import NDArray

from typedpipes.formats.decoding.crops import RandomResizedCrop, crop_in
from typedpipes.formats.decoding.sample_fields import Decode, media_decoder, without_none
from typedpipes.formats.json.conversion import ConversionError, Convert, Planner, unchanged
from typedpipes.formats.json.exact import exact_array
from typedpipes.hints import Hint, Shape, annotate, array_spec, format_hint, type_arguments
from typedpipes.hints.model.forms import Form, forms_of

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)
_PLAIN_TYPES = {
    int: pa.types.is_integer,
    float: pa.types.is_floating,
    bool: pa.types.is_boolean,
    str: lambda kind: pa.types.is_string(kind) or pa.types.is_large_string(kind),
}


class RowColumn:
    """Gives a value of type `hint` for each row."""

    def __init__(self, hint: Hint) -> None:
        self.item_hint = hint
        self._planner = _ArrowPlanner()
        self._convert = self._planner.plan(hint)
        self.draws = any(
            isinstance(crop_in(f.hint), RandomResizedCrop) for f in self._planner.forms
        )
        forms = forms_of(without_none(hint))
        self._wants_arrays = all(array_spec(form.hint) for form in forms)
        self._wants_lists = all(form.origin not in (Any, object) for form in forms)
        self._is_plain = _PLAIN_TYPES.get(hint) if isinstance(hint, type) else None

    def is_proven(self, column: pa.Array) -> bool:
        """Tell whether the type of `column` shows that each of its values fits as it is."""
        return bool(self._is_plain and not column.null_count and self._is_plain(column.type))

    def values(self, column: pa.Array, seeds: NDArray[np.int64]) -> list[Any]:
        """Convert `column`. If its rows differ too much, this may fail unless it has just one."""
        if self.is_proven(column):
            return list(column.to_pylist())
        is_shaped = isinstance(column.type, pa.FixedShapeTensorType)
        if is_shaped or (self._wants_arrays and _holds_numbers(column.type)):
            try:
                values = _arrays(column)
            except ValueError as error:
                raise ConversionError(self.item_hint, f"{column.type} ({error})") from None
            if not self._wants_arrays:
                values = [each if each is None else self._own(each) for each in values]
        elif isinstance(column.type, pa.JsonType):
            values = [text and json.loads(text) for text in column.to_pylist()]
        elif "map<" in str(column.type):
            values = column.to_pylist(maps_as_pydicts="strict")
        else:
            values = column.to_pylist()
        if self.draws:
            return list(map(self._with_seed, values, seeds.tolist(), strict=True))
        return values if self._convert is unchanged else list(map(self._convert, values))

    def _own(self, row: NDArray[Any]) -> object:
        """A view would keep the whole block alive, and be read-only."""
        return row.tolist() if self._wants_lists else row.copy()

    def _with_seed(self, value: object, seed: int) -> object:
        self._planner.seed = seed
        return self._convert(value)


class BatchColumn:
    """Gives a value of type `hint`, which is an array or a list, for each `size` rows."""

    def __init__(self, name: str, hint: Hint, size: int) -> None:
        self._hint, self._size = hint, size
        hint = without_none(hint)
        self._spec = array_spec(hint)
        form, *others = forms_of(hint)
        if self._spec:
            words = self._spec.shape.words if self._spec.shape else ["..."]
            shape = Shape(" ".join(words if words[:1] == ["..."] else words[1:]))
            rest = (item for item in form.metadata if not isinstance(item, Shape))
            self.item_hint = annotate(form.bare, (*rest, shape))
        elif not others and (form.origin is Any or issubclass(list, form.origin)):
            self.item_hint = (type_arguments(form.bare, abc.Iterable) or (Any,))[0]
        else:
            raise TypeError(
                f"With `batch_size`, each field holds a whole batch, but {name!r} is declared as "
                f"{format_hint(hint)}. Declare a tensor, an array or list[{format_hint(hint)}]."
            )
        self._rows = RowColumn(self.item_hint)
        self.draws = self._rows.draws

    def is_proven(self, column: pa.Array) -> bool:
        """Return False: a batch is always checked, which costs little for each row."""
        return False

    def values(self, column: pa.Array, seeds: NDArray[np.int64]) -> list[Any]:
        """Convert `column`, whose last batch may be short."""
        starts = range(0, len(column), self._size)
        if self._spec is None:
            rows = self._rows.values(column, seeds)
            return [rows[start : start + self._size] for start in starts]
        try:
            if _holds_numbers(column.type):
                whole = exact_array(_dense(column), self._spec)
            else:
                whole = _stacked(self._rows.values(column, seeds))
        except ValueError as error:
            raise ConversionError(self._hint, f"{column.type} ({error})") from None
        if isinstance(whole, torch.Tensor):
            return list(torch.split(whole, self._size))
        return [whole[start : start + self._size] for start in starts]


class _ArrowPlanner(Planner):
    """Also decodes the files that a column holds, as bytes or as Hugging Face's `{bytes, path}`."""

    #: The seed of the row that is being converted.
    seed = 0

    def member(self, form: Form) -> Convert:
        decode: Decode | None = bytes if form.origin is bytes else media_decoder(form.hint)
        if decode is None:
            return super().member(form)
        otherwise = unchanged if form.origin is bytes else super().member(form)
        is_cropped = crop_in(form.hint) is not None

        def convert(value: Any) -> Any:
            if type(value) is dict and value.keys() == {"bytes", "path"}:
                if value["bytes"] is None:
                    raise ConversionError(
                        form.hint,
                        "a path with no bytes (the file is not in the table; declare the field "
                        "as a dict, and open its path in `map`)",
                    )
                value = value["bytes"]
            if type(value) is not bytes:
                return otherwise(value)
            return decode(value, self.seed) if is_cropped else decode(value)

        return convert


def _holds_numbers(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _holds_numbers(kind.storage_type)
    if isinstance(kind, _LISTS):
        return _holds_numbers(kind.value_type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _dense(column: pa.Array) -> NDArray[Any]:
    """The numbers of `column` as one array, with a dimension for each level of lists."""
    if column.null_count:
        raise ValueError("it has a null, which an array can't hold")
    if isinstance(column.type, pa.FixedShapeTensorType):
        shape, order = column.type.shape, column.type.permutation
        stored = _dense(column.storage).reshape(len(column), *shape)
        return stored.transpose(0, *(1 + axis for axis in order)) if order else stored
    if isinstance(column.type, pa.BaseExtensionType):
        return _dense(column.storage)
    if not isinstance(column.type, _LISTS):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    lengths = column.value_lengths().to_numpy()
    width = lengths[0] if len(lengths) else 0
    if (lengths != width).any():
        raise ValueError(
            f"its lists have from {lengths.min()} to {lengths.max()} items; "
            "declare a list of arrays, or read rows and pad them in `collate`"
        )
    items = _dense(column.flatten())
    return items.reshape(len(column), width, *items.shape[1:])


def _arrays(column: pa.Array) -> list[Any]:
    """The numbers of each row as an array, or None for a null."""
    present = column.drop_null() if column.null_count else column
    if isinstance(column.type, _LISTS):
        items, ends = _dense(present.flatten()), accumulate(present.value_lengths().to_pylist())
        rows = [items[start:end] for start, end in pairwise([0, *ends])]
    else:
        whole = _dense(present)
        rows = [whole[index, ...] for index in range(len(whole))]
    if present is column:
        return rows
    take = iter(rows).__next__
    return [take() if is_valid else None for is_valid in column.is_valid().to_pylist()]


def _stacked(rows: list[Any]) -> Any:
    if not all(isinstance(row, torch.Tensor | np.ndarray) for row in rows):
        raise ValueError("not every row holds numbers, an image or a sound")
    if len(shapes := {(tuple(row.shape), row.dtype) for row in rows}) > 1:
        found = " and ".join(sorted(f"{shape} {dtype}" for shape, dtype in shapes)[:2])
        raise ValueError(f"its rows are {found}; declare a crop, or a list of arrays")
    return torch.stack(rows) if isinstance(rows[0], torch.Tensor) else np.stack(rows)
