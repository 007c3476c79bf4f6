"""Where an element came from: which file, and which member or line of it."""

import enum
import functools
import io
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from typedpipes.hints.display.redaction import redact

_SHOWN = 3
#: How many inputs of a user's op are remembered, in case it yields one of them later.
_RECENT = 64


class Group(NamedTuple):
    """The provenance of each member of a batch or tuple."""

    members: tuple[object, ...]
    sources: tuple[Provenance, ...]
    by_id: dict[int, Provenance]


type Provenance = str | Group | None


def stated_provenance(element: Any) -> str | None:
    """The provenance that an element states itself: a sample's key, or the path beside a stream."""
    kind = type(element)
    if kind is dict:
        name = element.get("__key__")
    elif kind is tuple and len(element) == 2 and _is_stream(element[1].__class__):
        name = element[0]
    else:
        return None
    return name if type(name) is str else None


@functools.lru_cache(maxsize=256)
def _is_stream(kind: Any) -> bool:
    return issubclass(kind, io.IOBase)  # Asking an ABC takes five times as long as the cache.


def provenance_text(source: Provenance, path: tuple[object, ...] = ()) -> str | None:
    """Show the provenance of the part of an element at `path`."""
    for step in path:
        if not (isinstance(source, Group) and source.members and isinstance(step, int)):
            break
        source = source.sources[step] if step < len(source.sources) else None
    if not isinstance(source, Group):
        return source and redact(source)
    texts = list(dict.fromkeys(filter(None, map(provenance_text, source.sources))))
    more = f" and {len(texts) - _SHOWN} more" if len(texts) > _SHOWN else ""
    return "; ".join(texts[:_SHOWN]) + more or None


class Trail:
    """The provenance of what one pass of a stage has read, kept during a debug run."""

    def __init__(self, capacity: int, *, known_op: bool) -> None:
        #: How many inputs the op may hold at once. With 0, only the last one is remembered.
        self.capacity = capacity if known_op else _RECENT
        self.read = 0
        self.last: Provenance = None
        self.last_element: object = None
        self._known_op = known_op
        # An entry keeps its element alive, so that the id stays that element's.
        self._held: OrderedDict[int, list[tuple[object, Provenance]]] = OrderedDict()
        self._lock = threading.Lock()

    def hold(self, element: object, source: Provenance) -> None:
        """Remember the provenance of an input that does not state it, until it is claimed."""
        with self._lock:
            entries = self._held.get(key := id(element))
            if entries is None:
                self._held[key] = [(element, source)]
                if len(self._held) > self.capacity:  # The op has dropped some.
                    self._held.popitem(last=False)
            elif len(entries) < self.capacity:
                entries.append((element, source))

    def claim(self, output: object) -> Provenance:
        """The provenance of an output, where that is certain."""
        last = self.last
        if self.capacity:
            with self._lock:
                held = self._claim_held(output, 2) if self._held or last else None
            if self._known_op or held is not None:
                return held
        if output is self.last_element and self._identifies(output):
            return last
        if type(last) is Group:
            parts = (
                output if isinstance(output, list) and id(output) not in last.by_id else [output]
            )
            if all(id(part) in last.by_id and self._identifies(part) for part in parts):
                found = [last.by_id[id(part)] for part in parts]
                return group_of(parts, found) if parts is output else found[0]
            last = Group((), last.sources, {})  # A position in the output says nothing now.
        # An op that declares nothing may have made a new value from any input that it has read.
        return last if self._known_op else None

    def _identifies(self, value: object) -> bool:
        return self._known_op or not _is_shared(value)

    def source_of_input(self, element: object) -> Provenance:
        """The provenance of an input that the op still holds."""
        if entries := self._held.get(id(element)):
            return entries[0][1]
        return self.last if element is self.last_element or not self.capacity else None

    def _claim_held(self, output: object, depth: int) -> Provenance:
        if (entries := self._held.get(key := id(output))) and self._identifies(output):
            if len(entries) == 1:
                del self._held[key]
            return entries.pop(0)[1]
        if (stated := stated_provenance(output)) or not (
            depth and isinstance(output, list | tuple)
        ):
            return stated
        return group_of(output, [self._claim_held(member, depth - 1) for member in output])


def _is_shared(value: object) -> bool:
    """Whether code that computes an equal value may get this very object, as with a small int."""
    if isinstance(value, str | bytes | tuple):
        return len(value) <= 1
    return (
        value is None or isinstance(value, enum.Enum) or (isinstance(value, int) and value < 2048)
    )


def group_of(members: list[Any] | tuple[Any, ...], sources: list[Provenance]) -> Provenance:
    """The provenance of a container, given that of its members."""
    if not any(sources):
        return None
    return Group(tuple(members), tuple(sources), dict(zip(map(id, members), sources, strict=True)))
