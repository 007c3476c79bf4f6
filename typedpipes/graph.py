"""Looking into and editing a graph of pipes, with torchdata's names."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from typedpipes.core.model.construction import label_of
from typedpipes.core.model.node import (
    Node,
    attributes_of,
    graph_of,
    sources_of,
    with_pipes_replaced,
)
from typedpipes.core.model.shard import checked_shard
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.run.plan.marks import declares_split
from typedpipes.core.typecheck.element_types import revise

__all__ = [
    "DataPipe",
    "DataPipeGraph",
    "apply_sharding",
    "find_dps",
    "list_dps",
    "remove_dp",
    "replace_dp",
    "traverse_dps",
]

type DataPipe = IterDataPipe[Any] | MapDataPipe[Any]
#: Each pipe by its id, with the graph of its sources.
type DataPipeGraph = dict[int, tuple[DataPipe, "DataPipeGraph"]]


def traverse_dps(datapipe: DataPipe) -> DataPipeGraph:
    """The graph that ends in `datapipe`. Sources are found in attributes, lists, tuples and dicts.

    >>> pipe = IterableWrapper(range(3)).map(str)
    >>> [type(each).__name__ for each in list_dps(traverse_dps(pipe))]
    ['Mapper', 'IterableWrapper']

    Args:
        datapipe: The last pipe.
    """
    if not isinstance(datapipe, Node):
        raise TypeError(f"`datapipe` must be a pipe but got a {type(datapipe).__name__}")
    entries: dict[int, Any] = {}
    for key, (pipe, sources) in graph_of(datapipe).items():
        entries[key] = pipe, {id(source): entries[id(source)] for source in sources}
    return {id(datapipe): entries[id(datapipe)]}


def list_dps(
    graph: DataPipeGraph, exclude_dps: DataPipe | Iterable[DataPipe] | None = None
) -> list[DataPipe]:
    """Each pipe once, breadth first from the end, but for `exclude_dps` and what they read.

    Args:
        graph: What `traverse_dps` returned.
        exclude_dps: Pipes to leave out, with all that they read.
    """
    excluded = [exclude_dps] if isinstance(exclude_dps, Node) else exclude_dps or []
    seen = {key for pipe in excluded for key in graph_of(pipe)}
    found, queue = [], deque(graph.items())
    while queue:
        key, (pipe, sources) = queue.popleft()
        if key not in seen:
            seen.add(key)
            found.append(pipe)
            queue.extend(sources.items())
    return found


def find_dps[P: DataPipe](graph: DataPipeGraph, dp_type: type[P]) -> list[P]:
    """The pipes whose class is exactly `dp_type`.

    Args:
        graph: What `traverse_dps` returned.
        dp_type: The class to look for.
    """
    return [pipe for pipe in list_dps(graph) if type(pipe) is dp_type]


def replace_dp(
    graph: DataPipeGraph, old_datapipe: DataPipe, new_datapipe: DataPipe
) -> DataPipeGraph:
    """Edit the readers of `old_datapipe` to read `new_datapipe`, and return the new graph.

    >>> source = IterableWrapper(range(3))
    >>> pipe = source.map(str)
    >>> _ = replace_dp(traverse_dps(pipe), source, source.header(2))
    >>> list(pipe)
    ['0', '1']

    Args:
        graph: What `traverse_dps` returned.
        old_datapipe: The pipe to take out.
        new_datapipe: The pipe to put in its place.
    """
    pipes = list_dps(graph)
    if not any(pipe is old_datapipe for pipe in pipes):
        raise ValueError(f"{label_of(old_datapipe)} is not in this graph")

    def swap(pipe: Node) -> Node:
        return new_datapipe if pipe is old_datapipe else pipe

    above_new = graph_of(new_datapipe)
    for reader in pipes:
        if id(reader) in above_new or not any(each is old_datapipe for each in sources_of(reader)):
            continue
        for name, value in attributes_of(reader).items():
            object.__setattr__(reader, name, with_pipes_replaced(value, swap))
        if origin := reader._construction:
            origin.args = with_pipes_replaced(origin.args, swap)
            origin.kwargs = with_pipes_replaced(origin.kwargs, swap)
    changed = {id(new_datapipe)}
    for key, (pipe, sources) in graph_of(pipes[0]).items():
        if any(id(source) in changed for source in sources):
            changed.add(key)
            pipe._forget()
    revise()
    return traverse_dps(new_datapipe if pipes[0] is old_datapipe else pipes[0])


def remove_dp(graph: DataPipeGraph, datapipe: DataPipe) -> DataPipeGraph:
    """Edit the readers of `datapipe` to read its one source, and return the new graph.

    Args:
        graph: What `traverse_dps` returned.
        datapipe: The pipe to take out.
    """
    ((_, sources),) = traverse_dps(datapipe).values()
    if len(sources) != 1:
        raise RuntimeError(
            f"Only a pipe with one source can be removed, and {label_of(datapipe)} has "
            f"{len(sources)}; use `replace_dp`"
        )
    ((source, _),) = sources.values()
    return replace_dp(graph, datapipe, source)


def apply_sharding[P: DataPipe](datapipe: P, world_size: int, rank: int) -> P:
    """Make the pipe yield only the share of `rank`, at its marks if it has any, and return it.

    >>> list(apply_sharding(IterableWrapper(range(5)).map(str), world_size=2, rank=1))
    ['1', '3']

    Workers divide that share further. The ranks need no common seed.

    Args:
        datapipe: The pipe to edit.
        world_size: The number of ranks.
        rank: This rank's number.
    """
    if not isinstance(datapipe, IterDataPipe):
        raise TypeError("`apply_sharding` needs an IterDataPipe; see `.to_iter_datapipe()`")
    share = checked_shard(rank, world_size)
    marks = [pipe for pipe, _ in graph_of(datapipe).values() if declares_split(pipe)]
    for pipe in marks or [datapipe]:
        vars(pipe)["_rank_share"] = share
    return datapipe
