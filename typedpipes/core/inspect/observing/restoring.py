"""Running a pipe in such a way that a later run finds everything as it was."""

import copy
import gc
import io
import random
from collections import deque
from collections.abc import Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from typedpipes.core.model.node import Node, attributes_of
from typedpipes.formats.io.streams import with_own_streams
from typedpipes.hints import field_names

_CONTAINERS = (list, dict, set, deque)
_DEPTH = 6
#: A larger container holds data, so it is not searched for generators.
_SMALL = 64
#: A larger array is a whole file or data set, which stages cut up rather than edit.
_LARGEST_COPY = 2**26


@contextmanager
def restoring(pipes: Sequence[Node]) -> Iterator[None]:
    """When the block ends, the random generators and the pipes' attributes are as they were."""
    cuda: Any = torch.cuda
    gpus = range(cuda.device_count()) if cuda.is_initialized() else []
    with torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        for held in _reachable(pipes):
            _rewind_generator(held, undo)
        # By the id of the original, so that what two pipes share stays shared.
        stand_ins: dict[int, tuple[object, object]] = {}
        for attributes in map(vars, pipes):
            afterwards = dict(attributes)
            undo.callback(attributes.update, afterwards)
            undo.callback(attributes.clear)
            for name, value in attributes.items():
                if id(value) not in stand_ins:
                    stand_ins[id(value)] = _stand_in(name, value, undo)
                attributes[name], afterwards[name] = stand_ins[id(value)]
        yield


def _reachable(pipes: Sequence[Node]) -> list[object]:
    """What the pipes hold, such as samplers and transforms, and what their functions refer to."""
    found: dict[int, object] = {}
    level: list[object] = list(pipes)
    for _ in range(_DEPTH):
        fresh = {id(each): each for each in level if id(each) not in found}
        found |= fresh
        level = [part for each in fresh.values() for part in _parts(each)]
    return list(found.values())


def _parts(value: object) -> list[object]:
    cls = type(value)  # Not `isinstance`, which makes a lazy proxy load.
    if issubclass(cls, FunctionType):
        function: Any = value
        names = function.__globals__.keys() & function.__code__.co_names
        cells = gc.get_referents(*function.__closure__ or ())
        return [*cells, *(function.__globals__[name] for name in names), function.__defaults__]
    if issubclass(cls, (list, tuple, dict, partial, MethodType)):
        return [] if isinstance(value, Sized) and len(value) > _SMALL else gc.get_referents(value)
    return [] if issubclass(cls, (type, ModuleType)) else list(attributes_of(value).values())


def _rewind_generator(value: Any, undo: ExitStack) -> None:
    cls = type(value)
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        undo.callback(value.setstate, value.getstate())
    elif issubclass(cls, np.random.Generator):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif issubclass(cls, np.random.RandomState):
        undo.callback(value.set_state, value.get_state(legacy=False))
    elif issubclass(cls, torch.Generator):
        undo.callback(value.set_state, value.get_state())


def _stand_in(name: str, value: Any, undo: ExitStack) -> tuple[object, object]:
    """What an attribute holds during the run, and what it holds afterwards."""
    if isinstance(value, Node) or callable(value):
        return value, value
    if isinstance(value, io.IOBase):
        with suppress(OSError, ValueError):  # It can't seek, so it is an iterator like any other.
            position = value.tell()
            undo.callback(lambda: value.closed or value.seek(position))
            return value, value
    # A wrapped iterator is read once, but a hand-written one in a user's op may start again.
    is_hand_written = isinstance(getattr(type(value), "__iter__", None), FunctionType)
    if isinstance(value, Replay) or (
        isinstance(value, Iterator) and (name == "iterable" or not is_hand_written)
    ):
        replay = Replay(value)
        return replay.recording(), replay
    if isinstance(value, _CONTAINERS):
        return copy.copy(value), value
    if name.startswith("_") and _is_plain(value):  # Such as a cache, or a count of passes.
        twin = copy.copy(value)
        held = vars(twin).items()
        vars(twin).update({k: copy.copy(v) for k, v in held if isinstance(v, _CONTAINERS)})
        return twin, value
    return value, value


def _is_plain(value: object) -> bool:
    cls = type(value)
    return cls.__bases__ == (object,) and hasattr(value, "__dict__") and not hasattr(cls, "__del__")


class Replay[T](Iterator[T]):
    """A one-shot iterator, with the elements that were borrowed from it put back in front."""

    def __init__(self, rest: Iterator[T]) -> None:
        self._borrowed: deque[T] = deque()
        self._rest = rest

    def recording(self) -> Iterator[T]:
        """Borrow elements."""
        for element in self._rest:
            self._borrowed.append(element)
            yield lent(element, streams=True)

    def __next__(self) -> T:
        return self._borrowed.popleft() if self._borrowed else next(self._rest)


def lent(element: Any, *, streams: bool) -> Any:
    """A copy of an element that its source may keep, which later stages may edit or read."""
    if streams:
        with suppress(TypeError):  # A pipe or a socket can't be given to two readers.
            element = with_own_streams(element)
    return _copied(element, _DEPTH)


def _copied(value: Any, depth: int) -> Any:
    """Unlike `deepcopy`, it leaves alone the objects whose identity may matter."""
    cls: Any = type(value)
    if isinstance(value, torch.Tensor) and value.itemsize * value.numel() <= _LARGEST_COPY:
        return value.clone()
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_COPY:
        return value.copy(order="K")
    if not depth:
        return value
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, item in value.items():
            if (copied := _copied(item, depth - 1)) is not item:
                twin[key] = copied
        return twin
    if cls in (list, tuple) or (isinstance(value, tuple) and field_names(cls)):
        return getattr(cls, "_make", cls)(_copied(item, depth - 1) for item in value)
    if names := field_names(cls):
        twin = copy.copy(value)
        for name in names:  # Not through the constructor, which may convert a value again.
            with suppress(TypeError, AttributeError):
                object.__setattr__(twin, name, _copied(getattr(value, name), depth - 1))
        return twin
    return value
