"""What a loader does to each thing that it yields: converting arrays, and pinning memory."""

import copy
from collections.abc import Mapping, MutableMapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch.utils.data import default_convert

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
    if hasattr(batch, "pin_memory"):
        return batch.pin_memory()
    if isinstance(batch, Mapping):
        twin = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        twin.update({key: pinned(value) for key, value in batch.items()})
        return twin
    if isinstance(batch, list | tuple):
        return getattr(batch, "_make", type(batch))(list(map(pinned, batch)))
    if is_dataclass(batch) and not isinstance(batch, type):
        record = copy.copy(batch)
        for field in fields(batch):
            object.__setattr__(record, field.name, pinned(getattr(batch, field.name)))
        return record
    return batch
