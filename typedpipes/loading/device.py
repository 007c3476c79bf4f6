"""Delivering batches on a device, with each copy made while the step before it runs.

This module needs only torch, so that it can be tested by itself on any machine with a GPU.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import torch

_SCALARS = frozenset({int, float, bool, str, bytes, type(None)})
#: What the classes of dataclasses, attrs, pydantic and msgspec are known by.
_RECORDS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__", "__struct_fields__")


def on_device[Batch, Note](
    batches: Iterator[tuple[Batch, Note]], device: torch.device | str | int
) -> Iterator[tuple[Batch, Note]]:
    """Move each batch to `device`, and pass on the note that comes with it untouched.

    A GPU's copies run on a side stream, one batch ahead. An error from `batches` is raised in its
    turn, and the iterator goes on afterwards if `batches` does.
    """
    target = torch.device(device)
    if target.type in ("cuda", "xpu"):
        return OneAhead(batches, SideStream(target))
    move = partial(map_tensors, "to", lambda part: part.to(target))
    return map(lambda pair: (move(pair[0]), pair[1]), batches)  # noqa: C417 (outlives an error)


class SideStream:
    """Copies batches to a GPU, beside the stream that trains."""

    def __init__(self, device: torch.device) -> None:
        self._api = torch.get_device_module(device)
        self._stream = self._api.Stream(device)
        self._device = self._stream.device

    def __call__[Batch](self, batch: Batch) -> Callable[[], Batch]:
        """Start the copy, and return the function that hands its result to the current stream."""
        # The copy may be given the memory of a dropped batch, whose step is still in the queue.
        self._stream.wait_stream(self._api.current_stream(self._device))
        with self._api.stream(self._stream):
            moved: Batch = map_tensors("to", self._move, batch)
        copied = self._stream.record_event()

        def hand_over() -> Batch:
            self._api.current_stream(self._device).wait_event(copied)
            return moved

        return hand_over

    def _move(self, part: Any) -> Any:
        if isinstance(part, torch.Tensor) and part.is_cpu and part.layout is torch.strided:
            # torch's allocator keeps pinned memory from reuse until the copy from it has ended.
            return part.pin_memory().to(self._device, non_blocking=True)
        return part.to(self._device)


class OneAhead[Batch, Note](Iterator[tuple[Batch, Note]]):
    """Starts the transfer of the next batch before it hands over this one."""

    def __init__(
        self, batches: Iterator[tuple[Batch, Note]], start: Callable[[Batch], Callable[[], Batch]]
    ) -> None:
        self._batches, self._start = batches, start
        self._started: deque[tuple[Callable[[], Batch], Note]] = deque()
        #: What the source raised after the batches that were started, its end included.
        self._raised: list[Exception] = []

    def __next__(self) -> tuple[Batch, Note]:
        while len(self._started) < 2 and not self._raised:
            try:
                batch, note = next(self._batches)
                self._started.append((self._start(batch), note))
            except StopIteration:  # A new one, whose traceback does not hold the last batch.
                self._raised.append(StopIteration())
            except Exception as error:
                self._raised.append(error)
        if not self._started:
            raise self._raised.pop()
        hand_over, note = self._started.popleft()
        return hand_over(), note


def map_tensors(method: str, change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to each part of a batch that has `method`, as a tensor does.

    Containers and records keep their classes. They are copied if a part changes, and never edited.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    # A tokenizer's output would move in place and wait for it, so it counts as a plain mapping.
    if hasattr(kind, method) and (not isinstance(value, Mapping) or hasattr(kind, "device")):
        return change(value)
    parts = ((key, old, map_tensors(method, change, old)) for key, old in _parts(value))
    changed = {key: new for key, old, new in parts if new is not old}
    return _replaced(value, changed) if changed else value


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, SimpleNamespace) or any(hasattr(type(value), mark) for mark in _RECORDS):
        slots = [
            (slot, getattr(value, name))
            for cls in type(value).__mro__
            for name, slot in vars(cls).items()
            if isinstance(slot, MemberDescriptorType)
            and name != "__dict__"
            and hasattr(value, name)
        ]
        return [*getattr(value, "__dict__", {}).items(), *slots]
    return ()


def _replaced(value: Any, changed: dict[Any, Any]) -> Any:
    kind: Any = type(value)
    if isinstance(value, tuple):
        return getattr(kind, "_make", kind)([changed.get(n, old) for n, old in enumerate(value)])
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return kind({**value, **changed})
    twin = copy.copy(value)
    for key, part in changed.items():
        if isinstance(twin, MutableMapping | list | deque):
            twin[key] = part
        elif isinstance(key, MemberDescriptorType):  # A frozen record refuses `setattr`.
            key.__set__(twin, part)
        else:
            vars(twin)[key] = part
    return twin
