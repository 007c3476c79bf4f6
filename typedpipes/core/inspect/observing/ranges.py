"""The range of the numbers in a field, and the convention that it fits."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from annotated_types import Ge, GroupedMetadata, Interval, Predicate
from numpy.typing import NDArray

from typedpipes.hints import Finite

_MAX_LABEL = 1024
_IGNORED_LABELS = (-100, -1)
#: A label that was seen less often than this may be the tail of a count, with more above it.
_RECURRING = 5
_COVERED = 0.9
#: Fewer numbers than this say nothing of their scale.
_ENOUGH = 30
_SAMPLED_VALUES = 512
_SAMPLED_EACH = 16
_SMALLEST_BATCH = 8
_LARGEST = 1e150  # Its square is still a float.


@dataclass(frozen=True)
class PeakAbove(GroupedMetadata):
    """Rejects an image that is too dark for its scale, as one that was divided by 255 twice is.

    >>> from typing import Annotated
    >>> pixels = Annotated[np.ndarray, PeakAbove(1)]
    >>> issubinstance(np.array([0, 90, 255.0]), pixels), issubinstance(np.array([0.3, 1]), pixels)
    (True, False)

    A blank image passes, and so does one with a single shade on black.

    Args:
        level: The value that the brightest pixel must exceed.
    """

    level: float

    def __iter__(self) -> Iterator[Predicate]:
        yield Predicate(self._holds)

    def _holds(self, image: Any) -> bool:
        if 0 in image.shape or (peak := image.max()) > self.level:
            return True
        return bool(((image == 0) | (image == peak)).all())

    def __repr__(self) -> str:
        return f"PeakAbove({self.level})"


@dataclass
class Range:
    """The numbers in one field. Each value of the field is one number, or an array of them."""

    values: int = 0
    #: How many finite numbers there were. The figures below are about those.
    size: int = 0
    low: float = math.inf
    high: float = -math.inf
    squares: float = 0
    has_floats: bool = False
    #: How many values held a NaN or an infinity.
    nonfinite: int = 0
    #: Some array's numbers could not be read, as a sparse tensor's.
    unread: bool = False
    #: The least of the values' own highs.
    least_peak: float = math.inf
    #: No value has gone below an earlier one, so higher ones may well follow.
    ascending: bool = True
    #: How many values had come before the one that set `high`.
    high_at: int = 0
    #: How often each integer came, while they are few enough to be labels.
    labels: Counter[int] | None = field(default_factory=Counter)
    #: How many values were a long row of one integer.
    uniform_rows: int = 0
    #: A few numbers from each of a random sample of the values.
    sample: list[Sequence[float]] = field(default_factory=list)
    _rng: random.Random = field(default_factory=lambda: random.Random(0))

    def add_number(self, number: float) -> None:
        """Take in a Python number."""
        if isinstance(number, float):
            self.has_floats = True
            if not math.isfinite(number):
                self.nonfinite += 1
                return
        number = max(-_LARGEST, min(number, _LARGEST))
        if (labels := self._extend(number, number, 1, number * number, [number])) is not None:
            labels[int(number)] += 1

    def add_array(self, array: NDArray[Any]) -> None:
        """Take in an array of booleans, integers or floats."""
        flat = array.ravel(order="K")
        if array.dtype.kind == "f":
            self.has_floats = True
            if not (finite := np.isfinite(flat)).all():
                self.nonfinite += 1
                flat = flat[finite]
        if not flat.size:
            return
        low, high = flat.min().item() + 0, flat.max().item() + 0  # The sum makes a bool an int.
        if array.ndim == 1 and flat.size >= _SMALLEST_BATCH:
            self.uniform_rows += low == high
        some = flat
        if flat.size > _SAMPLED_EACH:
            some = flat[self._rng.choices(range(flat.size), k=_SAMPLED_EACH)]
        sample = some.astype(float).clip(-_LARGEST, _LARGEST)
        squares = float(sample @ sample) * flat.size / sample.size
        if (labels := self._extend(low, high, flat.size, squares, sample.tolist())) is not None:
            counts = np.bincount(flat.astype(np.intp) - low)
            if array.ndim > 1:  # The pixels of one mask are not separate witnesses.
                counts = counts.clip(max=1)
            (found,) = counts.nonzero()
            labels.update(dict(zip((found + low).tolist(), counts[found].tolist(), strict=True)))

    def _extend(
        self, low: float, high: float, size: int, squares: float, sample: Sequence[float]
    ) -> Counter[int] | None:
        """Take in a value's figures, and return the labels if they are still counted."""
        self.ascending &= low >= self.high
        if high > self.high:
            self.high, self.high_at = high, self.values
        self.low, self.least_peak = min(self.low, low), min(self.least_peak, high)
        self.values += 1
        self.size += size
        self.squares += squares
        if len(self.sample) < _SAMPLED_VALUES:
            self.sample.append(sample)
        elif (slot := self._rng.randrange(self.values)) < _SAMPLED_VALUES:
            self.sample[slot] = sample
        if self.has_floats or low < min(_IGNORED_LABELS) or high > _MAX_LABEL:
            self.labels = None
        return self.labels

    def merge(self, other: Range) -> None:
        """Take in what `other` has seen."""
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.least_peak = min(self.least_peak, other.least_peak)
        self.values += other.values
        self.size += other.size
        self.squares += other.squares
        self.nonfinite += other.nonfinite
        self.unread |= other.unread
        self.has_floats |= other.has_floats
        self.ascending &= other.ascending
        self.sample = (self.sample + other.sample)[:_SAMPLED_VALUES]
        has_labels = self.labels is not None and other.labels is not None
        self.labels = Counter(self.labels) + Counter(other.labels) if has_labels else None

    def histogram(self, bins: int = 20) -> list[int]:
        """Counts of the sampled numbers, in equal steps from `low` to `high`."""
        if not self.low < self.high:
            return []
        if not self.has_floats:
            bins = min(bins, int(self.high - self.low) + 1)
        low, high = max(self.low, -_LARGEST), min(self.high, _LARGEST)
        shares = (np.concatenate(self.sample).clip(low, high).astype(float) - low) / (
            high - low or 1
        )
        return np.histogram(shares, bins, (0, 1))[0].tolist()

    @property
    def has_long_tail(self) -> bool:
        """Whether the extremes lie far from most numbers, so that fresh data may go beyond."""
        typical = math.sqrt(self.squares / (self.size or 1))
        return max(-self.low, self.high) > typical * min(7, math.sqrt(self.size) / 2)

    def classes(self, complete: bool) -> range | None:
        """The labels from 0 or 1 up, if nearly all were seen and no higher one is likely."""
        seen = sorted(label for label in self.labels or () if label not in _IGNORED_LABELS)
        if (
            len(seen) < 2
            or seen[0] not in (0, 1)
            or len(seen) < _COVERED * (seen[-1] - seen[0] + 1)
        ):
            return None
        settled = complete or (not self.ascending and self.high_at <= self.values / 2)
        recurs = self.labels is not None and self.labels[seen[-1]] >= _RECURRING
        return range(seen[0], seen[-1] + 1) if settled and recurs else None

    def constraints(self, *, complete: bool, is_image: bool = False) -> list[object]:
        """Metadata for the narrowest convention that the numbers fit.

        `complete` says that they are all the data, and not just its beginning.
        """
        if self.nonfinite or self.unread or not self.size:
            return []
        low, high = self._float_limits(is_image) if self.has_floats else self._int_limits(complete)
        if high is None:
            return [*[Ge(low)] * (low is not None), *[Finite] * self.has_floats]
        found: list[object] = [Interval(ge=low, le=high)]
        if is_image and self.has_floats and low == 0 and self.least_peak > high / 32:
            found += {1: [PeakAbove(0.004)], 255: [PeakAbove(1)]}.get(high, [])
        return found

    def _int_limits(self, complete: bool) -> tuple[Any, int | None]:
        if classes := self.classes(complete):
            return min(int(self.low), classes[0]), classes[-1]
        labels = self.labels or Counter()
        if self.low == -100 or (self.low == -1 and labels[-1] >= _RECURRING):
            return self.low, None
        if self.low < 0:
            return None, None
        return 0, 255 if self.high == 255 and labels[255] >= _RECURRING else None

    def _float_limits(self, is_image: bool) -> tuple[Any, int | None]:
        peak, signed = max(-self.low, self.high), self.low < 0
        if self.size < _ENOUGH or (self.ascending and self.size == self.values):
            limit = None
        elif peak <= 1:
            limit = 1
        elif self.has_long_tail or peak > 1e6:
            limit = None
        elif is_image and not signed and 128 <= peak <= 255:
            limit = 255
        else:  # What lies an order of magnitude away is on another scale.
            limit = 10 ** math.ceil(math.log10(peak * 3))
        return (limit and -limit) if signed else 0, limit
