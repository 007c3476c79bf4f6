"""Drawing numbers, and arrays of them, within a hint's bounds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from annotated_types import MultipleOf

from typedpipes.hints.model.constraints import Bound, Condition, Constraint

_USUAL_SPAN = 99
_INT64 = (-(2**63), 2**63 - 1)


class Unsatisfiable(Exception):
    """No value could be drawn for a hint."""

    place = ""


class Limits(NamedTuple):
    """What a hint's constraints leave of the numbers, or of the lengths."""

    lower: list[Bound]
    upper: list[Bound]
    step: Any

    @classmethod
    def of(cls, constraints: Sequence[Constraint], *, length: bool = False) -> Limits:
        """The limits on values, or on lengths."""
        bounds = [c for c in constraints if isinstance(c, Bound) and c.of_length == length]
        conditions = (c.metadata for c in constraints if isinstance(c, Condition) and not length)
        steps = (each.multiple_of for each in conditions if isinstance(each, MultipleOf))
        lower, upper = ([each for each in bounds if each.symbol[0] == side] for side in "><")
        return cls(lower, upper, next(steps, None))

    @property
    def ends(self) -> tuple[Any, Any]:
        """The lowest and the highest limit, or None where there is none."""
        low = max((each.limit for each in self.lower if each.limit != -math.inf), default=None)
        high = min((each.limit for each in self.upper if each.limit != math.inf), default=None)
        if low is not None and high is not None and low > high:
            raise Unsatisfiable(f"nothing is at least {low} and at most {high}")
        return low, high

    def whole(self, usual: tuple[int, int], within: tuple[Any, Any]) -> range:
        """The integers to draw from. `usual` fills in for a missing limit."""
        low, high = self.ends
        span = usual[1] - usual[0]
        if low is not None:
            low = math.ceil(low) + any(
                b.symbol == ">" and b.limit == math.ceil(low) for b in self.lower
            )
        if high is not None:
            high = math.floor(high)
            high -= any(b.symbol == "<" and b.limit == high for b in self.upper)
        step = self.step if isinstance(self.step, int) else 1
        if low is None:
            low = usual[0] if high is None or high - usual[0] >= step - 1 else high - span * step
        if high is None:
            high = max(low, usual[0]) + span * step
        low, high = max(low, within[0]), min(high, within[1])
        if not (choices := range(-(-low // step) * step, high + 1, step)):
            raise Unsatisfiable("no integer that it can hold is within its bounds")
        return choices


def integer(rng: np.random.Generator, choices: range) -> int:
    """One of `choices`, however many they are."""
    count = (choices[-1] - choices[0]) // choices.step + 1
    return choices[int(rng.integers(min(count, _INT64[1])))]


def reals(rng: np.random.Generator, limits: Limits, shape: Sequence[int]) -> Any:
    """Uniform between two limits, and otherwise normal."""
    low, high = (None if end is None else float(end) for end in limits.ends)
    if low is not None and high is not None:
        share = rng.random(shape)
        values = np.clip(low * (1 - share) + high * share, low, high)
    else:
        values = rng.standard_normal(shape) * (limits.step or 1)
        if (end := high if low is None else low) is not None:
            values = end + abs(values) * max(1, abs(end) / 10) * (-1 if low is None else 1)
    return np.asarray(np.round(values / limits.step) * limits.step if limits.step else values)


def array(rng: np.random.Generator, limits: Limits, shape: Sequence[int], dtype: Any) -> Any:
    """A tensor if `dtype` is torch's, and otherwise a numpy array."""
    is_tensor = isinstance(dtype, torch.dtype)
    name = str(dtype).removeprefix("torch.")
    if "int" in name or name == "bool":
        info: Any = None if name == "bool" else (torch.iinfo if is_tensor else np.iinfo)(dtype)
        within = (info.min, min(info.max, _INT64[1])) if info else (0, 1)
        choices = limits.whole((0, 255 if name == "uint8" else _USUAL_SPAN), within)
        first, last = choices[0] // choices.step, choices[-1] // choices.step
        values = np.asarray(rng.integers(first, last, shape, endpoint=True) * choices.step)
    else:
        values = reals(rng, limits, shape)
    result = torch.from_numpy(values).to(dtype) if is_tensor else values.astype(dtype)
    if "float" in name and (bounds := limits.lower + limits.upper):
        # Rounding to the dtype takes some numbers past a limit, so they become one that stayed.
        inside: Any = bounds[0].compared(result)
        for bound in bounds[1:]:
            inside &= bound.compared(result)
        if inside.any():
            result[~inside] = result[inside][0].item()
    return result
