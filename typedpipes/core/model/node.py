"""What both kinds of pipe have in common, and how the pipes that one of them reads are found."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from typedpipes.core.model.contract import UNDECLARED, Contract
from typedpipes.core.model.shard import Shard
from typedpipes.hints import Hint, origin_of

if TYPE_CHECKING:
    from typedpipes.core.model.construction import Construction

# Attributes may hold data as well as pipes. A container with more items than this is searched
# only when its first item holds a pipe.
_SMALL = 32
_DEPTH = 3

WHOLE_ELEMENT: Any = ...


@dataclass(frozen=True, slots=True)
class Need:
    """What a stage asks of the elements of one of its sources, or of one column of them."""

    source: Node
    hint: Hint
    column: Any = WHOLE_ELEMENT


class Node:
    """A pipe, as the machinery sees it. An op may override the hooks."""

    #: True for an `IterDataPipe`, False for a `MapDataPipe`.
    _is_iter_pipe: ClassVar[bool]
    #: What the class declares, or this instance.
    _contract: Contract = UNDECLARED
    #: The call that made it.
    _construction: Construction | None = None
    #: The type given to `reinforce_type`, boxed because None is a type.
    _reinforced: tuple[Hint] | None = None
    #: Outside `DataLoader2`: a rank's share to take, or whether to ask the process group for it.
    _rank_share: Shard | bool | None = None
    #: While a loader measures its shards: the part of the data that this op would see.
    _part: Shard | None = None
    #: What the branches of one `fork` have in common, among it their number, `count`.
    _siblings: Any = None
    #: False where the function that it holds is one of ours, which neither draws nor edits.
    _calls_user_code = True
    #: The epoch given to `set_epoch`.
    _epoch: int | None = None
    #: Its user has called a `set_epoch` of the class's own, which a run then leaves alone.
    _epoch_set_by_hand = False

    def _holds_everything(self) -> bool:
        """Whether it has its whole input in memory already."""
        return False

    def _element_type(self) -> Hint:
        """The element type, for an op whose annotations cannot express it."""
        return NotImplemented

    def _needs(self) -> list[Need] | None:
        """What it asks of its sources, for an op whose annotations cannot express it."""
        return None

    def _forget(self) -> None:
        """Drop what it has kept of its sources, because one of them was replaced."""

    def _source_holders(self) -> Iterable[object]:
        """The attributes that may hold its sources."""
        return attributes_of(self).values()


#: Each pipe by its id, with its sources. A source comes before the pipes that read it.
type Graph = dict[int, tuple[Node, list[Node]]]


def attributes_of(holder: object) -> dict[str, object]:
    """An object's attributes, those in slots too."""
    state = object.__getstate__(holder)
    if isinstance(state, tuple):
        return {**(state[0] or {}), **state[1]}
    return state if isinstance(state, dict) else {}


def local_facts(pipe: Node) -> dict[str, int]:
    """What this process has noted about the pipe."""
    return pipe._construction.local if pipe._construction else {}


def as_written(pipe: Node, name: str) -> Any:
    """Call a method as its author wrote it, without what the metaclass put around it."""
    method = getattr(type(pipe), name)
    return getattr(method, "_written", method)(pipe)


def contract_of(pipe: Node) -> Contract:
    """The promises that hold for this instance."""
    if type(pipe)._contract.kind is None:
        return UNDECLARED
    if pipe._contract.kind == "map" and vars(pipe).get("on_error", "raise") != "raise":
        return replace(pipe._contract, kind="flat_map")
    return pipe._contract


def has_state_dict(pipe: Node) -> bool:
    """Whether the op saves and loads its own position. A module's state is its weights."""
    cls = type(pipe)
    has_both = hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict")
    return has_both and not issubclass(cls, torch.nn.Module)


def has_functions(pipe: Node) -> bool:
    """Whether the op may run code that its user wrote, which may draw random numbers."""

    def is_code(name: str, value: object) -> bool:
        if isinstance(value, list | tuple) and len(value) <= _SMALL:
            return any(is_code(name, item) for item in value)
        if not callable(value) or getattr(value, "__module__", None) == "builtins":
            return False
        is_hint = isinstance(value, type) or origin_of(value) is not None
        return name.endswith("fn") or not is_hint

    if not (pipe._calls_user_code or contract_of(pipe).draws):
        return False
    terms = contract_of(pipe)
    return terms.kind is None or terms.draws or any(starmap(is_code, vars(pipe).items()))


def pipes_in(value: object, depth: int = _DEPTH) -> Iterator[Node]:
    """Find the pipes that `value` is or holds in lists, tuples and dicts."""
    if isinstance(value, Node):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        keyed = isinstance(value, dict)
        for item in value.items() if isinstance(value, dict) else value:
            found = list(pipes_in(item, depth if keyed else depth - 1))
            if not found and len(value) > _SMALL:
                return
            yield from found


def with_pipes_replaced(value: Any, swap: Callable[[Node], object]) -> Any:
    """Rebuild `value` with `swap(pipe)` in place of each pipe that `pipes_in` finds."""
    if isinstance(value, Node):
        return swap(value)
    if next(pipes_in(value), None) is None:
        return value
    if isinstance(value, dict):
        return dict(with_pipes_replaced(item, swap) for item in value.items())
    items = [with_pipes_replaced(item, swap) for item in value]
    return getattr(value, "_make", type(value))(items)


def sources_of(pipe: Node) -> list[Node]:
    """The pipes that `pipe` reads, each once, in the order of its attributes."""
    found = {
        id(source): source
        for value in pipe._source_holders()
        if isinstance(value, (Node, list, tuple, dict))
        for source in pipes_in(value)
    }
    return list(found.values())


def graph_of(root: Node, stop_at: Callable[[Node], object] = lambda pipe: False) -> Graph:
    """Collect `root` and everything above it, without recursion and without loops."""
    graph: Graph = {}
    sources: dict[int, list[Node]] = {}
    stack = [(root, False)]
    while stack:
        pipe, sources_done = stack.pop()
        if sources_done:
            graph[id(pipe)] = pipe, [each for each in sources[id(pipe)] if id(each) in graph]
        elif id(pipe) not in sources:
            sources[id(pipe)] = [] if stop_at(pipe) else sources_of(pipe)
            stack.append((pipe, True))
            stack.extend([(source, False) for source in reversed(sources[id(pipe)])])
    return graph
