"""What a loader does to each thing that it yields: converting arrays, and pinning memory."""

from typing import Any

import torch
from torch.utils.data import default_convert

from typedpipes.loading.device import map_tensors

_UNCHANGED = frozenset({int, float, bool, str, bytes, type(None), torch.Tensor})


def convert(element: Any) -> Any:
    """torch's `default_convert`, with short cuts for the common cases."""
    kind = type(element)
    if kind in _UNCHANGED:
        return element
    if kind is dict:
        return {key: convert(value) for key, value in element.items()}
    if kind is tuple or kind is list:
        return list(map(convert, element))
    return default_convert(element)  # type: ignore[no-untyped-call]


def pinned(batch: Any) -> Any:
    """The batch, with its tensors in page-locked memory."""
    return map_tensors("pin_memory", _pinned, batch)


def _pinned(part: Any) -> Any:
    return part if isinstance(part, torch.Tensor) and not part.is_cpu else part.pin_memory()
