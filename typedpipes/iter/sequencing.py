"""Ops that repeat or count elements."""

import itertools
from collections.abc import Iterable, Iterator

from typedpipes.core.model.arguments import at_least, none_or_at_least
from typedpipes.core.model.traits import CONVERTS, EXPANDS, Traits
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.formats.io.streams import holds_stream, with_own_streams

__all__ = ["Cycler", "Enumerator", "LengthSetter", "Repeater"]


@functional_datapipe("cycle")
class Cycler[T](IterDataPipe[T]):
    """Read the source `count` times, or for ever.

    >>> list(IterableWrapper([0, 1]).cycle(2))
    [0, 1, 0, 1]

    A shuffle above gives a new order each time round. A pass with no elements ends the cycle.
    """

    def __init__(self, source_datapipe: Iterable[T], count: int | None = None) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.count = none_or_at_least("count", count, 0)

    @property
    def _traits(self) -> Traits:
        # For ever, a short shard would come round more often than a long one.
        return Traits(splittable=self.count is not None)

    def __iter__(self) -> Iterator[T]:
        for _ in itertools.count() if self.count is None else range(self.count):
            elements = iter(self.source_datapipe)
            first = list(itertools.islice(elements, 1))
            if not first and self.count is None:
                return
            yield from first
            yield from elements

    def __len__(self) -> int:
        return super().__len__() if self.count is None else self.count * len(self.source_datapipe)


@functional_datapipe("repeat")
class Repeater[T](IterDataPipe[T]):
    """Yield each element `times` times in a row.

    >>> list(IterableWrapper([0, 1]).repeat(2))
    [0, 0, 1, 1]
    """

    def __init__(self, source_datapipe: Iterable[T], times: int) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.times = at_least("times", times, 1)

    @property
    def _traits(self) -> Traits:
        return EXPANDS

    def __iter__(self) -> Iterator[T]:
        times = range(self.times)
        for element in self.source_datapipe:
            has_streams = holds_stream(element)
            for _ in times:
                yield with_own_streams(element) if has_streams else element

    def __len__(self) -> int:
        return self.times * len(self.source_datapipe)


@functional_datapipe("enumerate")
class Enumerator[T](IterDataPipe[tuple[int, T]]):
    """Pair each element with its position.

    >>> list(IterableWrapper("ab").enumerate(1))
    [(1, 'a'), (2, 'b')]
    """

    def __init__(self, source_datapipe: Iterable[T], starting_index: int = 0) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.starting_index = starting_index

    @property
    def _traits(self) -> Traits:
        return Traits(one_to_one=True)

    def __iter__(self) -> Iterator[tuple[int, T]]:
        start = self.starting_index
        for element, position in zip(self.source_datapipe, running(self).positions, strict=False):
            yield start + position, element

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("set_length")
class LengthSetter[T](IterDataPipe[T]):
    """Give a pipe the length that you know it has. The elements are unchanged.

    >>> len(IterableWrapper(range(10)).filter(lambda n: n < 3).set_length(3))
    3

    How that divides among shards is not known, so a loader that splits above it has no length.
    """

    def __init__(self, source_datapipe: Iterable[T], length: int) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.length = at_least("length", length, 0)

    @property
    def _traits(self) -> Traits:
        return CONVERTS

    def __iter__(self) -> Iterator[T]:
        yield from self.source_datapipe

    def __len__(self) -> int:
        return self._stated_length(self.length)
