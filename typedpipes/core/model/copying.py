"""Copying a graph, so that several runs in one process don't share what users' classes keep."""

import copy
from typing import Any

from typedpipes.core.model.node import (
    Node,
    attributes_of,
    contract_of,
    graph_of,
    has_state_dict,
    pipes_in,
    with_pipes_replaced,
)

#: A container with more items is data, whose items the copies share.
_LARGE = 1000
#: The call that made a pipe, and how often an iterator that can be read once has been.
_NEVER_COPIED = ("_construction", "_passes")


def with_own_state(root: Node) -> Any:
    """The graph, with a copy of each pipe that may keep state on `self`."""
    twins: dict[int, Node] = {}
    for key, (pipe, sources) in graph_of(root).items():
        keeps_state = _may_keep_state(pipe)
        if keeps_state or any(id(source) in twins for source in sources):
            twin = twins[key] = copy.copy(pipe)
            for name, value in attributes_of(pipe).items():
                if name in _NEVER_COPIED:
                    continue
                if next(pipes_in(value), None) is not None:
                    value = with_pipes_replaced(value, lambda each: twins.get(id(each), each))
                elif keeps_state:
                    value = _copied(value)
                object.__setattr__(twin, name, value)
    return twins.get(id(root), root)


def _may_keep_state(pipe: Node) -> bool:
    terms = contract_of(pipe)
    is_stateless = terms.kind == "map" or (terms.kind == "flat_map" and not terms.holds)
    may = terms.kind is None or has_state_dict(pipe) or (terms.draws and not is_stateless)
    return pipe._is_iter_pipe and may


def _copied(value: object) -> object:
    if isinstance(value, list | tuple | dict | set) and len(value) > _LARGE:
        return copy.copy(value)
    try:
        return copy.deepcopy(value)
    except Exception:  # A lock or a connection, which the runs of one process can only share.
        return value
