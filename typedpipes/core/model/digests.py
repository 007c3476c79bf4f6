"""What a value holds, as bytes that are the same in any process and from any folder."""

import io
import os
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import takewhile
from operator import eq

import numpy as np
import torch

from typedpipes.core.model.node import Node

_SCALARS = (type(None), bool, int, float, complex, range)
_MOST_BYTES = 4096


class Contents:
    """Samples a series of values. A path counts by where it lies from the first path among them."""

    def __init__(self) -> None:
        self._folder: list[str] | None = None

    def of(self, value: object, items: int = 32, depth: int = 3) -> bytes:
        """Up to `items` of a container's parts, or an object's public attributes."""
        if type(value) in _SCALARS or isinstance(value, Enum):
            return ascii(value).encode()
        if isinstance(value, str | os.PathLike):
            return ascii(self._relative(os.fsdecode(value)[:_MOST_BYTES])).encode()
        if isinstance(value, bytes | bytearray):
            return bytes(value[:_MOST_BYTES])
        if isinstance(value, np.generic):
            return self.of(value.item())
        parts: Sequence[object] = ()
        size: object = None
        if isinstance(value, np.ndarray | torch.Tensor):
            size, parts = tuple(value.shape), _some_numbers(value, items)
        elif isinstance(value, Mapping | list | tuple) and depth:
            every = list(value.items()) if isinstance(value, Mapping) else value
            size, parts = len(every), every[:: len(every) // items + 1]
        elif depth and not (callable(value) or isinstance(value, io.IOBase | Node)):
            names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
            parts = [getattr(value, name, None) for name in names[:items] if name[0] != "_"]
        inner = (self.of(part, 32, depth - 1) for part in parts)
        return b"%s%a(%s)" % (type(value).__name__.encode(), size, b",".join(inner))

    def _relative(self, text: str) -> str:
        if "/" not in text or "\n" in text:
            return text
        *folder, name = text.partition("?")[0].rstrip("/").split("/")
        self._folder = folder if self._folder is None else self._folder
        shared = len(list(takewhile(bool, map(eq, folder, self._folder, strict=False))))
        return "/".join([*folder[shared:], name])


def without_folder(text: str) -> str:
    """The name in a path or URL, whose folder and query may differ where the file does not."""
    is_path = "/" in text and "\n" not in text
    return text.partition("?")[0].rstrip("/").rpartition("/")[2] if is_path else text


def _some_numbers(array: np.ndarray | torch.Tensor, count: int) -> list[object]:
    if isinstance(array, torch.Tensor) and not (array.is_cpu and array.layout is torch.strided):
        return []
    size = int(np.prod(array.shape))
    if not (size and array.ndim):
        return [array.item()] if size else []
    places = np.unravel_index(np.linspace(0, size - 1, min(count, size), dtype=int), array.shape)
    return list(array[places].tolist())
