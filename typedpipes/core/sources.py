"""Where an element came from: which file, and which member or line of it."""

import io
import threading
from collections import OrderedDict
from typing import Any, NamedTuple, TypeAlias

from typedpipes.formats.locations import redact

_SHOWN = 3


class Group(NamedTuple):
    """The sources of the members of a batch or tuple."""

    members: tuple[object, ...]
    sources: tuple["Source", ...]
    by_id: dict[int, "Source"]


Source: TypeAlias = str | Group | None


def stated_source(element: Any) -> str | None:
    """The source that an element names itself: a sample's key, or the path beside a stream."""
    if type(element) is dict:
        name = element.get("__key__")
    elif type(element) is tuple and len(element) == 2 and isinstance(element[1], io.IOBase):
        name = element[0]
    else:
        return None
    return name if isinstance(name, str) else None


def source_text(source: Source, path: tuple[object, ...] = ()) -> str | None:
    """Show the source of the part of an element at `path`."""
    for step in path:
        if not (isinstance(source, Group) and source.members and isinstance(step, int)):
            break
        source = source.sources[step] if step < len(source.sources) else None
    if not isinstance(source, Group):
        return source and redact(source)
    texts = list(dict.fromkeys(filter(None, map(source_text, source.sources))))
    more = f" and {len(texts) - _SHOWN} more" if len(texts) > _SHOWN else ""
    return "; ".join(texts[:_SHOWN]) + more or None


class Trail:
    """The sources of what one pass of a stage has read, kept during a debug run."""

    def __init__(self, capacity: int, *, known_op: bool) -> None:
        self.read = 0
        self.last: Source = None
        self._last_element: object = None
        self._capacity = capacity
        self._known_op = known_op
        self._written = 0
        self._in_step = True
        # An entry keeps its element alive, so that the id stays that element's.
        self._held: OrderedDict[int, list[tuple[object, Source]]] = OrderedDict()
        self._lock = threading.Lock()

    def record(self, element: object, source: Source) -> None:
        """Note an input."""
        self.read += 1
        self.last, self._last_element = source, element
        if self._capacity and source is not None:
            with self._lock:
                entries = self._held.setdefault(id(element), [])
                entries.append((element, source))
                del entries[: -self._capacity]
                if len(self._held) > self._capacity:  # The op has dropped some.
                    self._held.popitem(last=False)

    def claim(self, output: object, depth: int = 2) -> Source:
        """The source of an output, where that is certain."""
        if self._capacity:
            return self._claim_held(output, depth) if self._held else None
        self._written += 1
        self._in_step &= self._written == self.read
        last = self.last
        if output is self._last_element:
            return last
        if isinstance(last, Group):
            if id(output) in last.by_id:
                return last.by_id[id(output)]
            if isinstance(output, list) and all(id(member) in last.by_id for member in output):
                return group_of(output, [last.by_id[id(member)] for member in output])
            last = Group((), last.sources, {})  # A position in the output says nothing now.
        # Nobody knows how many inputs a user's op holds, unless it has answered each at once.
        return last if self._known_op or self._in_step else None

    def source_of_input(self, element: object) -> Source:
        """The source of an input that the op still holds."""
        entries = self._held.get(id(element))
        if entries:
            return entries[0][1]
        return self.last if element is self._last_element or not self._capacity else None

    def _claim_held(self, output: object, depth: int) -> Source:
        with self._lock:
            entries = self._held.get(id(output))
            if entries:
                if len(entries) == 1:
                    del self._held[id(output)]
                return entries.pop(0)[1]
        if depth and isinstance(output, list | tuple):
            return group_of(output, [self._claim_held(member, depth - 1) for member in output])
        return None


def group_of(members: list[Any] | tuple[Any, ...], sources: list[Source]) -> Source:
    """The source of a container, given those of its members."""
    if not any(sources):
        return None
    return Group(tuple(members), tuple(sources), dict(zip(map(id, members), sources, strict=True)))
