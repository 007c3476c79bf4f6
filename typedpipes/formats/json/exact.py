"""Numbers to a declared type, with an error where that would change them.

A fraction is rounded to a narrower float that the type names, since that is what it asks for. A
whole number, which may be an id or a time, never changes.
"""

from decimal import Decimal
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from typedpipes.hints import ArraySpec

EXACT_FLOATS = 2.0**53
"""Below this, a float holds every whole number."""


def exact_float(number: float) -> float:
    """Return `number` as a float, unless it is a whole number that would lose digits.

    >>> exact_float(3), exact_float(10**23)
    (3.0, 1e+23)
    """
    rounded = float(number)
    # JavaScript and Go write a large float as its shortest digits, padded with zeros.
    if isinstance(number, int) and rounded != number and Decimal(repr(rounded)) != number:
        raise ValueError("a float can't hold all its digits; declare the field as int")
    return rounded


def exact_array(value: object, spec: ArraySpec) -> Any:
    """Return a new array with the numbers in `value`, in their own dtype unless `spec` has one."""
    try:
        source = np.array(value, order="C")
    except ValueError:
        raise ValueError("its rows differ in length") from None
    if source.dtype.kind not in "biuf":
        raise ValueError("not all of its items are numbers that fit 64 bits")
    dtype: Any = spec.dtype
    array: Any
    if spec.kind is np.ndarray:
        with np.errstate(all="ignore"):
            kept = array = source if dtype is None else source.astype(dtype, copy=False)
    else:
        array = torch.from_numpy(source)
        if dtype in (None, array.dtype):
            return array
        array = array.to(dtype)
        kept = (array.float() if dtype is torch.bfloat16 else array).numpy()
    if kept is not source and source.size and not _is_kept(source, kept):
        raise ValueError(f"not all of its items fit {array.dtype}")
    return array


def _is_kept(source: NDArray[Any], kept: NDArray[Any]) -> bool:
    if source.dtype.kind == "f":
        return kept.dtype.kind in "fc" and np.array_equal(np.isinf(kept), np.isinf(source))
    with np.errstate(all="ignore"):  # Comparing with a float would round the whole number too.
        restored = kept.real.astype(source.dtype)
    return np.array_equal(kept, source) and np.array_equal(restored, source)
