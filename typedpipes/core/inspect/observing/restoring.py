"""Running a pipe in such a way that a later run finds everything as it was."""

import copy
import random
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from typedpipes.core.model.node import Node

_CONTAINERS = (list, dict, set, deque)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_DEPTH = 6


class Sandbox:
    """Stands copies in for what a run would change or use up, and puts the originals back."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        #: By the id of the original, so that what was shared stays shared.
        self._stand_ins: dict[int, tuple[object, object]] = {}
        self._rewound: set[int] = set()

    def enter(self, pipe: Node) -> None:
        """Give the pipe stand-ins for the state in its attributes."""
        attributes, later = vars(pipe), {}
        for name, value in attributes.items():
            if id(value) not in self._stand_ins:
                self._stand_ins[id(value)] = self._stand_in(value, name.startswith("_"))
            attributes[name], later[name] = self._stand_ins[id(value)]
        self._undo.callback(attributes.update, later)
        self._undo.callback(attributes.clear)

    def _stand_in(self, value: Any, is_private: bool) -> tuple[object, object]:
        """What to use now, and what to use afterwards."""
        if isinstance(value, Node) or callable(value):
            return value, value
        if _is_stream(value):
            return self.lend(value), value
        if isinstance(value, Iterator):
            read: deque[object] = deque()
            return self._recording(value, read), chain(_drained(read), value)
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            return copy.deepcopy(value), value
        if isinstance(value, _CONTAINERS):
            return copy.copy(value), value
        if is_private and _is_plain(value):  # Such as a cache, or a count of passes.
            twin = copy.copy(value)
            held = vars(twin).items()
            vars(twin).update({k: copy.copy(v) for k, v in held if isinstance(v, _CONTAINERS)})
            return twin, value
        return value, value

    def _recording(self, elements: Iterator[object], read: deque[object]) -> Iterator[object]:
        for element in elements:
            read.append(element)
            yield self.lend(element)

    def lend(self, element: Any, depth: int = _DEPTH) -> Any:
        """An element that its source keeps, in a form that later stages may edit or read."""
        if isinstance(element, torch.Tensor):
            return element.clone()
        if isinstance(element, np.ndarray):
            return element.copy(order="K")
        if _is_stream(element):
            self._rewind_later(element)
        elif depth and type(element) is dict:
            return {key: self.lend(item, depth - 1) for key, item in element.items()}
        elif depth and (type(element) in (list, tuple) or hasattr(type(element), "_make")):
            make = getattr(element, "_make", type(element))
            return make(self.lend(item, depth - 1) for item in element)
        return element

    def _rewind_later(self, stream: Any) -> None:
        if id(stream) not in self._rewound and not stream.closed:
            self._rewound.add(id(stream))
            position = stream.tell()
            self._undo.callback(lambda: stream.closed or stream.seek(position))


def _is_stream(value: Any) -> bool:
    return hasattr(type(value), "seekable") and (value.closed or value.seekable())


def _is_plain(value: object) -> bool:
    cls = type(value)
    return cls.__bases__ == (object,) and hasattr(value, "__dict__") and not hasattr(cls, "__del__")


def _drained[T](queue: deque[T]) -> Iterator[T]:
    while queue:
        yield queue.popleft()


@contextmanager
def sandbox(pipes: Iterable[Node]) -> Iterator[Sandbox]:
    """When the block ends, the global generators and the pipes are as they were."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        box = Sandbox(undo)
        for pipe in pipes:
            box.enter(pipe)
        yield box
