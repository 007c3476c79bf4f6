"""Keeping a pipe's elements in memory."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from typedpipes.core.model.arguments import none_or_at_least
from typedpipes.core.model.provenance import Provenance
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.run.settings import WHOLE, Shard
from typedpipes.formats.io.streams import holds_stream, with_own_streams

__all__ = ["InMemoryCacheHolder"]


class _Contents:
    """One complete pass over the source."""

    def __init__(self) -> None:
        self.elements: list[Any] = []
        self.has_streams = False
        #: The source of each element, if a debug run made the pass.
        self.sources: list[Provenance] = []


class _Cache:
    """Shared by a pipe and the copies of it that run."""

    def __init__(self) -> None:
        self.parts: dict[Shard, _Contents] = {}


@functional_datapipe("in_memory_cache")
class InMemoryCacheHolder[T](IterDataPipe[T], kind="flat_map", fixed_input=True, draws=False):
    """Keep the elements of the first complete pass, and yield them from memory after that.

    >>> cached = IterableWrapper(iter(range(3))).in_memory_cache()
    >>> list(cached), list(cached)
    ([0, 1, 2], [0, 1, 2])

    If they take more than about `size` megabytes, nothing is kept. A shuffle above gives one fixed
    order. Each worker keeps its own share, so make the workers persistent, or fill the cache
    before they start.

    Args:
        size: The most megabytes to keep. By default there is no limit.
    """

    def __init__(self, source_dp: Iterable[T], size: int | None = None) -> None:
        self.source_dp = as_pipe(source_dp)
        self.size = none_or_at_least("size", size, 0)
        self._cache = _Cache()

    def _holds_everything(self) -> bool:
        return WHOLE in self._cache.parts

    def _forget(self) -> None:
        self._cache = _Cache()

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        contents = self._cache.parts.get(run.stage.part)
        if contents is None:
            return self._filling()
        elements: Iterator[T] = iter(contents.elements)
        if contents.has_streams:
            elements = map(with_own_streams, elements)
        if run.tracing and contents.sources:
            return (element for element, run.source in zip(elements, contents.sources, strict=True))
        return elements

    def _filling(self) -> Iterator[T]:
        run, contents = running(self), _Contents()
        room = math.inf if self.size is None else self.size * 2**20
        elements = iter(self.source_dp)
        for element in elements:
            if self.size is not None and (room := room - _bytes_in(element)) < 0:
                contents.elements.clear()
                yield element
                yield from elements
                return
            has_streams = holds_stream(element)
            contents.has_streams |= has_streams
            contents.elements.append(with_own_streams(element) if has_streams else element)
            if run.trail:
                contents.sources.append(run.trail.last)
            yield element
        self._cache.parts[run.stage.part] = contents

    def __len__(self) -> int:
        contents = self._cache.parts.get(self._part or WHOLE)
        return len(self.source_dp if contents is None else contents.elements)


def _bytes_in(value: Any, depth: int = 4) -> int:
    size = max(sys.getsizeof(value), getattr(value, "nbytes", 0))
    if depth and isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        size += sum(_bytes_in(item, depth - 1) for item in items)
    return int(size)
