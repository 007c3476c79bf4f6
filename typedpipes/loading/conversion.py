"""What a loader does to each thing that it yields: converting arrays, and pinning memory."""

from collections.abc import Iterable
from typing import Any, get_args

import numpy as np
import torch
from torch.utils.data import default_convert

from typedpipes.hints import Hint, fields_of, guarantees, origin_of, record_kind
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


def converted_type(hint: Hint) -> Hint:
    """The type that `convert` makes of a value of this type."""
    if guarantees(hint, np.ndarray[Any, np.dtype[np.number]]):
        return torch.Tensor
    return hint if _is_kept(hint, depth=4) else Any


def _is_kept(hint: Hint, depth: int) -> bool:
    if guarantees(hint, int | float | str | bytes | torch.Tensor | None):
        return True
    parts: Iterable[Hint] | None = None
    if record_kind(hint) == "typeddict":
        parts = [field.hint for field in (fields_of(hint) or {}).values()]
    elif origin_of(hint) in (list, dict):
        parts = get_args(hint)
    elif record_kind(hint) in ("dataclass", "attrs", "pydantic", "struct"):
        return True
    return parts is not None and depth > 0 and all(_is_kept(part, depth - 1) for part in parts)


def pinned(batch: Any) -> Any:
    """The batch, with its tensors in page-locked memory."""
    return map_tensors("pin_memory", _pinned, batch)


def _pinned(part: Any) -> Any:
    return part if isinstance(part, torch.Tensor) and not part.is_cpu else part.pin_memory()
