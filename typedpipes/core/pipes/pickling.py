"""Pickling a graph of pipes: of any depth, with lambdas, and into spawned workers."""

import io
import pickle
import sys
from contextvars import ContextVar
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

lazy import cloudpickle

from typedpipes.core.model.levels import Level, chosen_level, current_level
from typedpipes.core.model.node import Node, graph_of
from typedpipes.core.run.process import inherit_rank, process_rank
from typedpipes.core.run.settings import Shard
from typedpipes.core.typecheck.element_types import solved_types

#: What the pickle that is being loaded left to the one around it.
_outside: ContextVar[list[object]] = ContextVar("outside")

#: For each class that a spawned worker got by value, the `id` of the original in its parent.
parent_ids: WeakKeyDictionary[type, int] = WeakKeyDictionary()


def dumps(value: object, pipe: object) -> tuple[bytes, list[object]]:
    """The arguments with which `loads` rebuilds `value`, which holds `pipe`.

    What the branches of a fork share is left to the caller's pickler, so that branches which are
    pickled side by side stay siblings.
    """
    spawning = get_spawning_popen() is not None
    # Shared tensors, queues and sockets can be handed over only while a process starts.
    handovers = ForkingPickler._extra_reducers if spawning else {}  # type: ignore[attr-defined]
    pipes: list[Node] = []
    shared: dict[int, object] = {}
    if isinstance(pipe, Node):
        solved_types(pipe)
        # With the sources pickled first, no pipe's state reaches deeper than one stage.
        pipes = [each for each, _ in graph_of(pipe, stop_at=_shared_by).values()]
        shared = {id(part): part for each in pipes for part in _shared_by(each)}
    numbers = {key: number for number, key in enumerate(shared)}
    # A notebook's definitions go into this one pickle, where its functions share their globals.
    by_name = not spawning or getattr(sys.modules["__main__"], "__file__", None)
    script: dict[str, object] = {}
    classes: list[tuple[type, int]] = []

    def reducer(obj: Any) -> Any:
        if id(obj) in numbers:
            return _from_outside, (numbers[id(obj)],)
        if isinstance(obj, Node) and type(obj).__reduce__ is object.__reduce__:
            return object.__new__, (type(obj),), obj.__getstate__()
        if type(obj) in handovers and not callable(obj):
            return handovers[type(obj)](obj)
        if isinstance(obj, type | FunctionType) and _is_global_of_script(obj):
            if by_name:
                return _in_script, (obj.__name__, _by_value(obj) if spawning else None)
            script[obj.__name__] = obj
        reduced = cloudpickle.Pickler.reducer_override(pickler, obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            classes.append((obj, id(obj)))
        return reduced

    inherited = (current_level(), process_rank(), script, classes) if spawning else None
    stream = io.BytesIO()
    kind = type("Pickler", (cloudpickle.Pickler,), {"reducer_override": staticmethod(reducer)})
    pickler = kind(stream)
    try:
        pickler.dump((pipes, value, inherited))  # Pickling the first two fills in the last.
    finally:
        pickler.clear_memo()
    return stream.getvalue(), list(shared.values())


def loads(data: bytes, shared: list[object]) -> Any:
    """Unpickle what `dumps` made. A spawned worker takes over its parent's level and rank."""
    inherited: tuple[Level, Shard, dict[str, object], list[tuple[type, int]]] | None
    token = _outside.set(shared)
    try:
        _, value, inherited = pickle.loads(data)
    finally:
        _outside.reset(token)
    if inherited:
        level, rank, script, classes = inherited
        chosen_level.set(level)
        current_level()
        inherit_rank(rank)
        parent_ids.update(classes)
        for name, definition in script.items():
            vars(sys.modules["__main__"]).setdefault(name, definition)
    return value


def _shared_by(pipe: Any) -> list[object]:
    siblings = getattr(pipe, "_siblings", None)
    return [] if siblings is None else [siblings, pipe.datapipe]


def _from_outside(number: int) -> object:
    return _outside.get()[number]


def _is_global_of_script(definition: Any) -> bool:
    in_script = getattr(sys.modules["__main__"], definition.__name__, None)
    return in_script is definition and definition.__module__ in ("__main__", "__mp_main__")


def _by_value(definition: object) -> bytes | None:
    try:
        return cloudpickle.dumps(definition)
    except pickle.PicklingError, TypeError, RuntimeError:  # The name may still be enough.
        return None


def _in_script(name: str, by_value: bytes | None) -> Any:
    """A class or function of the user's script, which a spawned worker has imported again.

    Using that one keeps a class the same class, and lets functions share their globals. The copy
    supplies what was defined in a notebook or under the main guard.
    """
    script = vars(sys.modules["__main__"])
    if by_value is not None and not isinstance(script.get(name), type):
        twin = pickle.loads(by_value)
        found = script.setdefault(name, twin)
        if isinstance(twin, FunctionType) and isinstance(found, FunctionType):
            for each, value in twin.__globals__.items():
                found.__globals__.setdefault(each, value)
    return script[name]
