"""Pickling a graph of pipes: of any depth, with lambdas, and into spawned workers."""

import io
import pickle
import sys
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

from typedpipes.core.element_types import solved_types
from typedpipes.core.levels import Level, chosen_level, current_level
from typedpipes.core.node import Node, graph_of
from typedpipes.core.process import inherit_rank, process_rank
from typedpipes.core.settings import Shard


def dumps(value: object, pipe: object = None) -> bytes:
    """Pickle `value`, which holds `pipe`, for `loads`."""
    import cloudpickle

    spawning = get_spawning_popen() is not None
    # Shared tensors, queues and sockets can be handed over only while a process starts.
    handovers = ForkingPickler._extra_reducers if spawning else {}  # type: ignore[attr-defined]

    def reducer(obj: Any) -> Any:
        if isinstance(obj, Node) and type(obj).__reduce__ is object.__reduce__:
            return _blank, (type(obj),), obj.__getstate__()
        if type(obj) in handovers and not callable(obj):
            return handovers[type(obj)](obj)
        if isinstance(obj, type) and obj.__module__ == "__main__" and _is_global(obj):
            return _class_in_main, (obj.__name__, _by_value(obj))
        return cloudpickle.Pickler.reducer_override(pickler, obj)

    # With the sources pickled first, no pipe's state reaches deeper than one stage.
    pipes = [each for each, _ in graph_of(pipe).values()] if isinstance(pipe, Node) else []
    for each in pipes:
        solved_types(each)
    inherited = (current_level(), process_rank()) if spawning else None
    stream = io.BytesIO()
    kind = type("Pickler", (cloudpickle.Pickler,), {"reducer_override": staticmethod(reducer)})
    pickler = kind(stream)
    try:
        pickler.dump((inherited, pipes, value))
    finally:
        pickler.clear_memo()
    return stream.getvalue()


def loads(data: bytes) -> Any:
    """Unpickle what `dumps` made. A spawned worker takes over its parent's level and rank."""
    inherited: tuple[Level, Shard] | None
    inherited, _, value = pickle.loads(data)
    if inherited:
        chosen_level.set(inherited[0])
        current_level()
        inherit_rank(inherited[1])
    return value


def _blank(cls: type[Node]) -> Node:
    return object.__new__(cls)


def _is_global(cls: type) -> bool:
    return getattr(sys.modules["__main__"], cls.__name__, None) is cls


def _by_value(cls: type) -> bytes | None:
    import cloudpickle

    try:
        return cloudpickle.dumps(cls)
    except (pickle.PicklingError, TypeError, RuntimeError):  # The name may still be enough.
        return None


def _class_in_main(name: str, by_value: bytes | None) -> Any:
    """A class of the user's script, which stays one class so that its instances can travel back.

    A spawned worker has it already, unless it was defined in a notebook or under the main guard.
    """
    main = sys.modules["__main__"]
    if not hasattr(main, name) and by_value is not None:
        setattr(main, name, pickle.loads(by_value))
    return getattr(main, name)
