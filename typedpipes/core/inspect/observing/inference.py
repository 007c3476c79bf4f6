"""The type of the values in a summary, whether they came from files or from a pipe."""

import io
import re
import types
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count
from types import NoneType
from typing import Any, Literal, NotRequired, Protocol, TypedDict

import numpy as np
import torch
from annotated_types import Len
from numpy.typing import NDArray

from typedpipes.core.inspect.observing.summaries import SCALARS, Arrays, Size, Summary
from typedpipes.hints import Hint, Shape, annotate, subscript, union_of

_NUMPY_SCALARS = {"str": "str_", "bytes": "bytes_", "bool": "bool_", "float128": "longdouble"}
_NUMBERS = (int, float, np.integer, np.floating)
_BATCH_AXIS = "b"


@dataclass
class Inference:
    """Makes one hint, and the classes that it needs."""

    #: Also hold later data to the same keys and ranges. A type to parse files into does not.
    strict: bool = False
    #: The summary is of all the data, and not just of its beginning.
    complete: bool = False
    #: The classes that were made, each after those that it uses.
    classes: list[type] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)
    #: By the axis's history. Each record and tuple binds names of its own.
    _axis_names: dict[int, str] = field(default_factory=dict)

    def hint(self, seen: Summary, name: str, batch_sizes: frozenset[int] = frozenset()) -> Hint:
        """The hint for `seen`. Any record in it gets a class whose name starts with `name`.

        A size in `batch_sizes` is not fixed, because a last batch may be shorter.
        """
        members = self._scalars(seen)
        members += [self._array(kind, each, batch_sizes) for kind, each in seen.arrays.items()]
        if seen.length:
            members += self._sequences(seen, seen.length, f"{name}Item", batch_sizes)
        for positions in seen.tuples.values():
            inner = replace(self, _axis_names={})
            items = [inner.hint(each, f"{name}Item", batch_sizes) for each in positions]
            members.append(subscript(tuple, tuple(items)))
        if seen.record_count:
            is_alias = not seen.depth and seen.record_count < seen.count
            members.append(self._record(seen, f"{name}Dict" if is_alias else name, batch_sizes))
        if not members:  # Nulls alone say nothing of the other values.
            return Any
        return union_of(members + [NoneType] * (NoneType in seen.scalars))

    def _scalars(self, seen: Summary) -> list[Hint]:
        classes, numbers = seen.scalars - {NoneType}, seen.numbers
        if float in classes and numbers and max(-numbers.low, numbers.high) <= 2**53:
            classes -= {int}
        ordered = [cls for cls in SCALARS if cls in classes]
        ordered += sorted(classes - {*SCALARS}, key=lambda cls: cls.__name__)
        limits = numbers.constraints(complete=self.complete) if numbers and self.strict else []
        return [
            annotate(cls, tuple(limits))
            if issubclass(cls, _NUMBERS) and cls is not bool
            else (Any if cls is object or _is_stream(cls) else cls)
            for cls in ordered
        ]

    def _sequences(
        self, seen: Summary, length: Size, name: str, batch_sizes: frozenset[int]
    ) -> list[Hint]:
        is_batch = not seen.columns and length.high in batch_sizes
        inner = batch_sizes - {length.high} if is_batch else batch_sizes
        items = filter(None, [*(seen.columns or ()), seen.items])
        item = union_of(self.hint(each, name, inner) for each in items)
        is_fixed = self.strict and length.fixed and not is_batch and seen.count > 1
        return [
            annotate(subscript(cls, arguments), (Len(length.low, length.low),) * bool(is_fixed))
            for cls, arguments in ((list, (item,)), (tuple, (item, ...)))
            if cls in seen.sequences
        ]

    def _array(self, kind: type, arrays: Arrays, batch_sizes: frozenset[int]) -> Hint:
        if kind not in (torch.Tensor, np.ndarray):
            return kind
        dtypes = sorted(arrays.dtypes)
        shape = [] if arrays.axes is None else [self._shape(arrays, arrays.axes, batch_sizes)]
        limits = []
        if self.strict and dtypes != ["bool"]:
            limits = arrays.range.constraints(
                complete=self.complete, is_image=bool(arrays.channels)
            )
        is_unsigned = all(name.startswith("uint") for name in dtypes)
        if is_unsigned and arrays.range.classes(self.complete) in (None, range(256)):
            limits = []  # The dtype says as much.
        if kind is torch.Tensor:
            dtype = [getattr(torch, dtypes[0])] if len(dtypes) == 1 else []
            return annotate(kind, (*shape, *dtype, *limits))
        scalars = (getattr(np, _NUMPY_SCALARS.get(name, name), np.generic) for name in dtypes)
        array: Any = NDArray
        return annotate(array[union_of(scalars)], (*shape, *limits))

    def _shape(self, arrays: Arrays, axes: list[Size], batch_sizes: frozenset[int]) -> Shape:
        usual = "hwc" if arrays.channels == "last" else "chw" if len(axes) in (3, 4) else ""
        if len(axes) == 2 and all(not axis.fixed and axis.high not in batch_sizes for axis in axes):
            usual = "hw"
        batch_axis = next((axis for axis in axes if axis.high in batch_sizes), None)
        words = [
            self._axis(axis, _BATCH_AXIS if axis is batch_axis else letter)
            for axis, letter in zip(axes, usual.rjust(len(axes), "n"), strict=True)
        ]
        return Shape(" ".join(words))

    def _axis(self, axis: Size, usual_name: str) -> str:
        if axis.fixed is not None and usual_name != _BATCH_AXIS:
            return str(axis.fixed)
        if axis.history not in self._axis_names:
            taken = set(self._axis_names.values())
            free = (name for name in usual_name + "nmkji" if name not in taken)
            self._axis_names[axis.history] = next(free, None) or _unused("n", taken)
        return self._axis_names[axis.history]

    def _record(self, seen: Summary, name: str, batch_sizes: frozenset[int]) -> Hint:
        are_dicts = all(issubclass(cls, dict) for cls in seen.records)
        are_mappings = all(issubclass(cls, Mapping) for cls in seen.records)
        mapping = dict if are_dicts else Mapping
        if seen.entries or not seen.fields:
            if not are_mappings:
                return Any
            entries = [self.hint(each, f"{name}Value") for each in seen.entries or ()]
            return subscript(mapping, tuple(entries) or (str, Any))

        name = _unused(name, self._names)
        self._names.add(name)
        inner = replace(self, _axis_names={})
        hints = {
            key: inner.hint(values, name + _capitalized(key), batch_sizes)
            for key, values in seen.fields.items()
        }
        optional = {key for key in hints if seen.fields[key].count < seen.record_count}
        if are_dicts:
            hints |= {key: NotRequired[hints[key]] for key in optional}
            make: Any = TypedDict
            self.classes.append(make(name, hints, closed=self.strict or None))
        elif seen.has_attributes and all(map(str.isidentifier, hints)):
            # The record's own class would not say what was seen in its fields.
            body = {"__annotations__": {k: v for k, v in hints.items() if k not in optional}}
            self.classes.append(types.new_class(name, (Protocol,), {}, lambda ns: ns.update(body)))
        elif are_mappings:
            return subscript(mapping, (Literal[*hints], union_of(hints.values())))
        else:
            return Any
        return self.classes[-1]


def _is_stream(cls: type) -> bool:
    """Its class depends on where the data is stored, which a type should not."""
    return issubclass(cls, io.IOBase) or hasattr(cls, "read")


def _capitalized(key: str) -> str:
    words = re.findall("[A-Za-z0-9]+", key[:40]) or ["field"]
    return "".join(word[0].upper() + word[1:] for word in words)


def _unused(name: str, taken: set[str]) -> str:
    names = chain([name], (f"{name}{number}" for number in count(len(taken) + 1)))
    return next(each for each in names if each not in taken)
