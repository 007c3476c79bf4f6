"""Ops that repeat or count elements."""

import itertools
from collections.abc import Iterable, Iterator

from typedpipes.core.model.arguments import at_least, none_or_at_least
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.formats.io.streams import holds_stream, with_own_streams

__all__ = ["Cycler", "Enumerator", "LengthSetter", "Repeater"]


@functional_datapipe("cycle")
class Cycler[T](IterDataPipe[T], kind="flat_map", saves=True, draws=False):
    """Read the source `count` times, or for ever.

    >>> list(IterableWrapper([0, 1]).cycle(2))
    [0, 1, 0, 1]

    A shuffle above gives a new order each time round. A pass with no elements ends the cycle.

    Args:
        count: How many times to read the source. With None, for ever.
    """

    def __init__(self, source_datapipe: Iterable[T], count: int | None = None) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.count = none_or_at_least("count", count, 0)
        self.declare(endless=count is None)

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        lap, has_begun = run.resumed or 0, run.resumed is not None

        def laps() -> Iterator[Iterable[T]]:
            nonlocal lap, has_begun
            empty = 0
            # Shards take turns, so one that has nothing now may have something next time round.
            while lap != self.count and (self.count or empty < run.stage.part.total):
                elements = iter(self.source_datapipe)
                first = list(itertools.islice(elements, 1))
                empty = 0 if first or has_begun else empty + 1
                yield from (first, elements)
                lap, has_begun = lap + 1, False

        return run.saving(itertools.chain.from_iterable(laps()), lambda: lap)

    def __len__(self) -> int:
        return super().__len__() if self.count is None else self.count * len(self.source_datapipe)


@functional_datapipe("repeat")
class Repeater[T](IterDataPipe[T], kind="flat_map", draws=False):
    """Yield each element `times` times in a row.

    >>> list(IterableWrapper([0, 1]).repeat(2))
    [0, 0, 1, 1]

    Args:
        times: How often to yield each element.
    """

    def __init__(self, source_datapipe: Iterable[T], times: int) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.times = at_least("times", times, 1)

    def __iter__(self) -> Iterator[T]:
        times = range(self.times)
        for element in self.source_datapipe:
            has_streams = holds_stream(element)
            for _ in times:
                yield with_own_streams(element) if has_streams else element

    def __len__(self) -> int:
        return self.times * len(self.source_datapipe)


@functional_datapipe("enumerate")
class Enumerator[T](
    IterDataPipe[tuple[int, T]], kind="whole", scope="split", saves=True, draws=False
):
    """Pair each element with its position.

    >>> list(IterableWrapper("ab").enumerate(1))
    [(1, 'a'), (2, 'b')]

    Args:
        starting_index: The first element's number.
    """

    def __init__(self, source_datapipe: Iterable[T], starting_index: int = 0) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.starting_index = starting_index

    def __iter__(self) -> Iterator[tuple[int, T]]:
        run = running(self)
        first = run.seek()
        yield from run.saving(
            enumerate(run.read(self.source_datapipe, first), self.starting_index + first)
        )

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("set_length")
class LengthSetter[T](IterDataPipe[T], kind="map", passes_through=True, draws=False):
    """Give a pipe the length that you know it has. The elements are unchanged.

    >>> len(IterableWrapper(range(10)).filter(lambda n: n < 3).set_length(3))
    3

    A loader that splits above it joins the last, short batches of its splits, so that its own
    length is exact.

    Args:
        length: The number of elements.
    """

    def __init__(self, source_datapipe: Iterable[T], length: int) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.length = at_least("length", length, 0)

    def __iter__(self) -> Iterator[T]:
        yield from self.source_datapipe

    def __len__(self) -> int:
        return self._stated_length(self.length)
