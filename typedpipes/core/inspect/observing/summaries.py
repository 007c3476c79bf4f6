"""What the values of a field have been, in memory that does not grow with their number."""

import datetime
import decimal
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from types import NoneType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from typedpipes.core.inspect.observing.images import channels_of, thumbnail
from typedpipes.core.inspect.observing.ranges import Range
from typedpipes.core.model.chunk import DataChunk
from typedpipes.hints import field_values
from typedpipes.hints.model.arrays import ARRAYS, dtype_name

MAX_DEPTH = 12
"""Below this many levels, a value is `Any`."""

MAX_KEYS = 100
"""An inner mapping with more different keys than this is not a record."""

SCALARS: tuple[type, ...] = (
    *(bool, int, float, str, bytes, decimal.Decimal, uuid.UUID),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta, NoneType),
)

_MAX_POSITIONS = 8
_MAX_CLASSES = 16
_THUMBNAILS = 3
_stamps = count()


@dataclass
class Size:
    """The size of an axis, or the length of a list or a string."""

    low: int
    high: int
    #: A hash of each size and of the record that had it, so equal for axes that always agree.
    history: int = 0

    @property
    def fixed(self) -> int | None:
        """The size, unless it has varied."""
        return self.low if self.low == self.high else None

    def merged(self, other: Size | None) -> Size:
        """This size together with an earlier one."""
        if other is None:
            return self
        history = hash((other.history, self.history))
        return Size(min(self.low, other.low), max(self.high, other.high), history)


@dataclass
class Arrays:
    """The tensors, the numpy arrays or the PIL images of a field."""

    #: The class of the first, which may be a subclass.
    cls: type
    dtypes: set[str]
    #: None once their number has varied.
    axes: list[Size] | None
    range: Range = field(default_factory=Range)
    thumbnails: list[bytes] = field(default_factory=list)

    @property
    def channels(self) -> str | None:
        """Where the channels are, if these are images."""
        return channels_of([axis.high for axis in self.axes or ()])

    def widen(self, dtypes: set[str], axes: list[Size] | None) -> None:
        """Take in more dtypes and sizes."""
        self.dtypes |= dtypes
        if self.axes is None or axes is None or len(self.axes) != len(axes):
            self.axes = None
        else:
            self.axes = list(map(Size.merged, axes, self.axes, strict=True))


@dataclass
class Summary:
    """The values of one field, or the elements of one stage, by kind."""

    depth: int = 0
    max_keys: float = MAX_KEYS
    count: int = 0

    #: The classes of the values that are not looked into. `object` stands for any.
    scalars: set[type] = field(default_factory=set)
    numbers: Range | None = None
    text_length: Size | None = None
    #: The hashes of up to two different scalars, which is enough to tell a constant.
    hashes: set[int] = field(default_factory=set)

    arrays: dict[type, Arrays] = field(default_factory=dict)

    #: `list`, and `tuple` for tuples too long to be records.
    sequences: set[type] = field(default_factory=set)
    length: Size | None = None
    items: Summary | None = None
    #: In place of `items` for short lists of arrays, which is what collating tuples gives.
    columns: list[Summary] | None = None
    #: For each length of tuple, its positions.
    tuples: dict[int, list[Summary]] = field(default_factory=dict)
    position_names: Sequence[str] = ()

    #: The classes of the mappings and records.
    records: set[type] = field(default_factory=set)
    record_count: int = 0
    #: Whether every field of every record could be read as an attribute.
    has_attributes: bool = True
    fields: dict[str, Summary] = field(default_factory=dict)
    #: The keys and values of the mappings, once they have turned out not to be records.
    entries: tuple[Summary, Summary] | None = None

    def add(self, value: Any, stamp: int | None = None) -> None:
        """Take in a value, without changing or keeping it. A record's fields share a `stamp`."""
        self.count += 1
        if isinstance(value, (*SCALARS, np.generic)):
            self._add_scalar(value)
        elif isinstance(value, (*ARRAYS, Image.Image)):
            self._add_array(value, next(_stamps) if stamp is None else stamp)
        elif self.depth >= MAX_DEPTH:
            self.scalars.add(object)
        elif isinstance(value, tuple) and len(value) <= _MAX_POSITIONS:
            self.position_names, stamp = getattr(value, "_fields", ()), next(_stamps)
            for position, item in zip(self._positions(len(value)), value, strict=True):
                position.add(item, stamp)
        elif isinstance(value, list | tuple):
            self._add_sequence(value)
        elif (fields := field_values(value)) is not None:
            self._add_record(value, fields.items())
        else:
            self._add_class(type(value))

    def _add_class(self, cls: type) -> None:
        self.scalars.add(cls if len(self.scalars) < _MAX_CLASSES else object)

    def _add_scalar(self, value: Any) -> None:
        cls = type(value)
        if cls not in self.scalars:
            self._add_class(next((each for each in SCALARS if isinstance(value, each)), cls))
        if len(self.hashes) < 2 and isinstance(value, str | bool | None):
            self.hashes.add(hash(value))
        if isinstance(value, np.integer | np.floating):
            value = int(value) if isinstance(value, np.integer) else float(value)
        if isinstance(value, str | bytes):
            self.text_length = Size(len(value), len(value)).merged(self.text_length)
        elif isinstance(value, int | float) and cls is not bool:
            self.numbers = self.numbers or Range()
            self.numbers.add_number(value)

    def _add_array(self, value: Any, stamp: int) -> None:
        kind = next(each for each in (*ARRAYS, Image.Image) if isinstance(value, each))
        numbers = _numbers_in(value)
        shape: Sequence[int] | None
        if kind is Image.Image:
            dtype, shape = value.mode, (value.height, value.width)
        else:
            dtype = dtype_name(value.dtype)
            shape = None if getattr(value, "is_nested", False) else value.shape
        axes = None if shape is None else [Size(n, n, hash((stamp, n))) for n in shape]
        if kind not in self.arrays:
            self.arrays[kind] = Arrays(kind if kind is Image.Image else type(value), set(), axes)
        arrays = self.arrays[kind]
        arrays.widen({dtype}, axes)
        arrays.range.unread |= numbers is None
        if numbers is not None:
            arrays.range.add_array(numbers)
            is_image = numbers.size and (kind is Image.Image or channels_of(numbers.shape))
            if is_image and len(arrays.thumbnails) < _THUMBNAILS:
                arrays.thumbnails.append(thumbnail(numbers))

    def _add_sequence(self, values: Sequence[Any]) -> None:
        self.sequences.add(list if isinstance(values, list) else tuple)
        is_first = self.length is None
        self.length = Size(len(values), len(values)).merged(self.length)
        could_be_columns = len(values) <= _MAX_POSITIONS and not isinstance(values, DataChunk)
        if is_first and could_be_columns and any(isinstance(each, ARRAYS) for each in values):
            self.columns = [self._inner() for _ in values]
        if self.columns and self.length.fixed:
            stamp = next(_stamps)
            for column, item in zip(self.columns, values, strict=True):
                column.add(item, stamp)
            return
        items, classes = self._as_items(), set(map(type, values))
        # Token ids are most of the values that a text pipeline has, so they go in together.
        if classes in ({int}, {float}) and (array := np.array(values)).dtype.kind in "if":
            items.count += len(values)
            items.scalars |= classes
            items.numbers = items.numbers or Range()
            items.numbers.add_array(array)
        else:
            for item in values:
                items.add(item)

    def _add_record(self, record: object, entries: Iterable[tuple[Any, object]]) -> None:
        self.record_count += 1
        if len(self.records) < _MAX_CLASSES:
            self.records.add(type(record))
        stamp = next(_stamps)
        for key, item in entries:
            if self.has_attributes:
                self.has_attributes = isinstance(key, str) and getattr(record, key, self) is item
            self._summary_of(key).add(item, None if self.entries else stamp)

    def merge(self, other: Summary) -> None:
        """Take in what `other` has seen."""
        self.count += other.count
        self.scalars |= other.scalars
        self.hashes = set(list(self.hashes | other.hashes)[:2])
        if other.numbers:
            self.numbers = self.numbers or Range()
            self.numbers.merge(other.numbers)
        if other.text_length:
            self.text_length = other.text_length.merged(self.text_length)
        for kind, arrays in other.arrays.items():
            if (mine := self.arrays.setdefault(kind, arrays)) is not arrays:
                mine.widen(arrays.dtypes, arrays.axes)
                mine.range.merge(arrays.range)
        if other.length:
            self.sequences |= other.sequences
            self.length = other.length.merged(self.length)
            self._as_items().merge(other._as_items())
        for length, positions in other.tuples.items():
            for position, theirs in zip(self._positions(length), positions, strict=True):
                position.merge(theirs)
        self.records |= other.records
        self.record_count += other.record_count
        self.has_attributes &= other.has_attributes
        if other.entries:
            for entry, theirs in zip(self._as_mapping(), other.entries, strict=True):
                entry.merge(theirs)
        for key, theirs in other.fields.items():
            self._summary_of(key).merge(theirs)

    def _summary_of(self, key: object) -> Summary:
        if not self.entries and isinstance(key, str):
            if key not in self.fields and len(self.fields) < self.max_keys:
                self.fields[key] = self._inner()
            if key in self.fields:
                return self.fields[key]
        keys, values = self._as_mapping()
        keys.add(key)
        return values

    def _as_mapping(self) -> tuple[Summary, Summary]:
        if not self.entries:
            self.entries = keys, values = self._inner(), self._inner()
            while self.fields:
                key, summary = self.fields.popitem()
                keys.add(key)
                values.merge(summary)
        return self.entries

    def _as_items(self) -> Summary:
        self.items = self.items or self._inner()
        while self.columns:
            self.items.merge(self.columns.pop())
        return self.items

    def _positions(self, length: int) -> list[Summary]:
        if length not in self.tuples:
            self.tuples[length] = [self._inner() for _ in range(length)]
        return self.tuples[length]

    def _inner(self) -> Summary:
        return Summary(self.depth + 1)


def _numbers_in(value: Any) -> NDArray[Any] | None:
    """The real numbers that an array or an image holds, if it holds any."""
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_meta or value.is_nested:
            return None
        value = value.dequantize() if value.is_quantized else value
        is_narrow = value.is_floating_point() and value.itemsize < 4  # numpy has no bfloat16.
        value = (value.float() if is_narrow else value).numpy(force=True)
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" and array.itemsize <= 8 else None
