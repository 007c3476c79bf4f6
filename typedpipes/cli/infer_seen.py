"""What the values at one place in the records have been, in memory that does not grow with them."""

import datetime
import decimal
import uuid
from dataclasses import dataclass, field
from itertools import count
from types import NoneType
from typing import Any

import numpy as np
import torch

from typedpipes.hints.model.arrays import dtype_name

MAX_DEPTH = 12
"""Below this many levels, a value is `Any`."""

MAX_KEYS = 100
"""An inner object with more different keys than this is a mapping, not a record."""

SCALARS: tuple[type, ...] = (
    *(bool, int, float, str, bytes, decimal.Decimal, uuid.UUID),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta, NoneType),
)

_MAX_POSITIONS = 8
_stamps = count()


@dataclass
class Axis:
    """One axis of an array."""

    size: int | None
    """None once it has varied."""
    history: int = 0
    """A hash of each size and of the record that had it, so equal for axes that always agree."""


@dataclass
class Arrays:
    """The tensors, or the numpy arrays, at one place."""

    dtypes: set[str]
    axes: list[Axis] | None
    """None once their number has varied."""

    def merge(self, other: Arrays) -> None:
        """Take in what `other` has seen."""
        self.dtypes |= other.dtypes
        if self.axes is None or other.axes is None or len(self.axes) != len(other.axes):
            self.axes = None
            return
        for axis, theirs in zip(self.axes, other.axes, strict=True):
            axis.size = axis.size if axis.size == theirs.size else None
            axis.history = hash((axis.history, theirs.history))


@dataclass
class Seen:
    """The values at one place, by kind."""

    depth: int = 0
    max_keys: float = MAX_KEYS
    count: int = 0
    #: `object` stands for a value that no better type describes.
    scalars: set[type] = field(default_factory=set)
    #: Whether an `int` was too large for a `float` to hold exactly.
    has_large_int: bool = False
    arrays: dict[type, Arrays] = field(default_factory=dict)
    items: Seen | None = None
    #: For each length of tuple, its positions.
    tuples: dict[int, list[Seen]] = field(default_factory=dict)
    dict_count: int = 0
    fields: dict[str, Seen] = field(default_factory=dict)
    #: The keys and values of the dicts, once they have turned out not to be records.
    entries: tuple[Seen, Seen] | None = None

    def add(self, value: Any, stamp: int | None = None) -> None:
        """Take in a value. The fields of one record share a `stamp`."""
        self.count += 1
        if isinstance(value, SCALARS):
            self.scalars.add(next(cls for cls in SCALARS if isinstance(value, cls)))
            self.has_large_int |= type(value) is int and abs(value) > 2**53
        elif isinstance(value, torch.Tensor | np.ndarray):
            stamp = next(_stamps) if stamp is None else stamp
            axes = [Axis(size, hash((stamp, size))) for size in value.shape]
            kind = torch.Tensor if isinstance(value, torch.Tensor) else np.ndarray
            self._merge_arrays(kind, Arrays({dtype_name(value.dtype)}, axes))
        elif self.depth >= MAX_DEPTH:
            self.scalars.add(object)
        elif isinstance(value, dict):
            self._add_dict(value)
        elif isinstance(value, list):
            self.items = self.items or self._inner()
            for item in value:
                self.items.add(item)
        elif isinstance(value, tuple) and len(value) <= _MAX_POSITIONS:
            for position, item in zip(self._positions(len(value)), value, strict=True):
                position.add(item)
        else:
            self.scalars.add(object)

    def merge(self, other: Seen) -> None:
        """Take in what `other` has seen."""
        self.count += other.count
        self.scalars |= other.scalars
        self.has_large_int |= other.has_large_int
        for kind, arrays in other.arrays.items():
            self._merge_arrays(kind, arrays)
        if other.items:
            self.items = self.items or self._inner()
            self.items.merge(other.items)
        for length, positions in other.tuples.items():
            for position, theirs in zip(self._positions(length), positions, strict=True):
                position.merge(theirs)
        self.dict_count += other.dict_count
        if other.entries:
            for entry, theirs in zip(self._as_mapping(), other.entries, strict=True):
                entry.merge(theirs)
        for key, theirs in other.fields.items():
            self._place_for(key).merge(theirs)

    def _add_dict(self, value: dict[Any, Any]) -> None:
        self.dict_count += 1
        stamp = next(_stamps)
        for key, item in value.items():
            self._place_for(key).add(item, None if self.entries else stamp)

    def _place_for(self, key: object) -> Seen:
        if not self.entries and isinstance(key, str):
            if key not in self.fields and len(self.fields) < self.max_keys:
                self.fields[key] = self._inner()
            if key in self.fields:
                return self.fields[key]
        keys, values = self._as_mapping()
        keys.add(key)
        return values

    def _as_mapping(self) -> tuple[Seen, Seen]:
        if not self.entries:
            self.entries = keys, values = self._inner(), self._inner()
            while self.fields:
                key, seen = self.fields.popitem()
                keys.add(key)
                values.merge(seen)
        return self.entries

    def _positions(self, length: int) -> list[Seen]:
        if length not in self.tuples:
            self.tuples[length] = [self._inner() for _ in range(length)]
        return self.tuples[length]

    def _merge_arrays(self, kind: type, arrays: Arrays) -> None:
        if kind in self.arrays:
            self.arrays[kind].merge(arrays)
        else:
            self.arrays[kind] = arrays

    def _inner(self) -> Seen:
        return Seen(self.depth + 1)
