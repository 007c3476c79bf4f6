"""What both kinds of pipe have in common, and how the pipes that one of them reads are found."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from typedpipes.core.model.contract import UNDECLARED, Contract
from typedpipes.core.model.traits import USER_WRITTEN, Traits
from typedpipes.hints import Hint

if TYPE_CHECKING:
    from typedpipes.core.model.construction import Construction
    from typedpipes.core.run.settings import Shard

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
    """A pipe, as the machinery sees it. Built-in ops override the hooks."""

    #: True for an `IterDataPipe`, False for a `MapDataPipe`.
    _is_iter_pipe: ClassVar[bool]
    #: What `runs_our_loop` says of the class.
    _built_in: ClassVar[bool] = False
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

    @property
    def _traits(self) -> Traits:
        terms = self._contract
        return Traits(
            splittable=terms.kind in ("map", "flat_map"),
            one_to_one=terms.kind == "map",
            unpacks_archives=terms.reads_files and "Archive" in type(self).__name__,
            joins_neighbours=terms.scope == "file",
            holds=terms.holds,
            random=terms.random,
            unverified=terms.kind is not None,
            steered=type(self).__name__ == "FlatMapper",
            opens_pipes=type(self).__name__ == "FlatMapper",
        )

    def _element_type(self) -> Hint:
        """The element type, for an op whose annotations cannot express it."""
        return NotImplemented

    def _needs(self) -> list[Need] | None:
        """What it asks of its sources, for an op whose annotations cannot express it."""
        return None

    def _narrows(self) -> bool:
        """Whether it takes the user's word that some of its inputs have a narrower type."""
        return False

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


def is_ours(definition: object) -> bool:
    """Whether a class or function belongs to this package."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] == "typedpipes"


def local_facts(pipe: Node) -> dict[str, int]:
    """What this process has noted about the pipe."""
    return pipe._construction.local if pipe._construction else {}


def as_written(pipe: Node, name: str) -> Any:
    """Call a method as its author wrote it, without what the metaclass put around it."""
    method = getattr(type(pipe), name)
    return getattr(method, "_written", method)(pipe)


def runs_our_loop(cls: type[Any]) -> bool:
    """Whether the class's traits hold, and a copy of an instance is harmless."""
    loop = cls.__iter__ if cls._is_iter_pipe else cls.__getitem__
    has_hooks = hasattr(cls, "__del__") or not is_ours(getattr(cls, "reset", loop))
    return is_ours(loop) and not has_hooks


def contract_of(pipe: Node) -> Contract:
    """The promises that hold for this instance."""
    if pipe._built_in and pipe._contract.kind is None:
        old = pipe._traits
        kind: Any = None if old.foreign else "flat_map" if old.splittable else "whole"
        return Contract(kind=kind, holds=old.holds, passes_through=old.forwards)
    return pipe._contract if pipe._built_in else UNDECLARED


def traits_of(pipe: Node) -> Traits:
    """The promises that hold for this instance."""
    if not pipe._built_in:
        # A subclass of our mark still leaves it to the stage to take the share.
        is_our_mark = is_ours(getattr(type(pipe), "apply_sharding", None))
        return replace(USER_WRITTEN, marks_split=True) if is_our_mark else USER_WRITTEN
    traits = pipe._traits
    if traits.one_to_one and vars(pipe).get("on_error", "raise") != "raise":
        return replace(traits, one_to_one=False)
    return traits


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
