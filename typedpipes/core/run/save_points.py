"""Positions in a stage's output, and the counting and pacing that keep them.

A position is a save point, from which the stage can start without its earlier inputs, and the
number of elements that have left the stage. A stage with no save point starts over, and drops them.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice, repeat
from operator import length_hint
from time import perf_counter
from typing import Any, NamedTuple

#: Save points are this far apart in time, which bounds both their cost and the work to catch up.
_SECONDS_APART = 0.0005
_MOST_ELEMENTS_APART = 1024


class SavePoint(NamedTuple):
    """A moment from which a stage can go on."""

    #: How many elements it had yielded.
    outputs: int
    state: Any
    inputs: tuple[Position, ...]


class Position(NamedTuple):
    """A place in one pass of a stage."""

    point: SavePoint | None = None
    #: How many elements have left the stage.
    offset: int = 0
    #: How many passes its reader had started before this one, as `cycle` does.
    lap: int = 0

    @classmethod
    def from_json(cls, value: Any) -> Position:
        """The position that JSON has turned into lists."""
        point, offset, lap = value
        if point is not None:
            outputs, state, inputs = point
            point = SavePoint(int(outputs), state, tuple(map(cls.from_json, inputs)))
        return cls(point, int(offset), int(lap))


class Start(NamedTuple):
    """Where a pass begins: at a position, but yielding only `held`, and then all from `first`."""

    position: Position = Position()
    first: int = 0
    held: Sequence[int] = ()

    @classmethod
    def at(cls, position: Position) -> Start:
        """Go on from `position` with nothing left out."""
        return cls(position, position.offset)

    @property
    def lowest(self) -> int:
        """The offset of the first element that is wanted."""
        return self.held[0] if self.held else self.first

    def offsets(self) -> Iterator[int]:
        """The offsets of the elements that are wanted."""
        return chain(self.held, count(self.first))


class Tally:
    """Counts the elements that pass, with no Python code for each."""

    def __init__(self, base: int) -> None:
        self.base = base
        self._ticks = repeat(True, sys.maxsize)

    def over[T](self, elements: Iterable[T]) -> Iterator[T]:
        """The same elements, counted."""
        return compress(elements, self._ticks)

    @property
    def value(self) -> int:
        """The base, plus the elements so far."""
        return self.base + sys.maxsize - length_hint(self._ticks)


def selected[T](
    elements: Iterator[T], start: Start, tally: Tally, ended_early: Callable[[], Exception]
) -> Iterator[T]:
    """The elements that `start` wants. `tally` counts all, and jumps if the op seeks."""

    def catching_up() -> Iterator[Iterable[T]]:
        for offset in chain(start.held, [start.first]):
            # The first read shows whether the op has moved ahead by itself.
            for element in elements:
                if tally.value > offset:
                    yield [element]
                else:
                    yield islice(elements, offset - tally.value, offset - tally.value + 1)
                del element
                break
        if tally.value < start.position.offset:
            raise ended_early()
        yield elements

    return chain.from_iterable(catching_up()) if start.first else elements


def paced[T](items: Iterator[T], note: Callable[[], object]) -> Iterator[T]:
    """The same items. Now and then, between two of them, `note` is called."""

    def blocks() -> Iterator[Iterator[T]]:
        size, cost = 1, 0.0
        while first := list(islice(items, 1)):
            began = perf_counter()
            yield map(list.pop, [first])  # Which leaves no reference to it here.
            yield islice(items, size - 1)
            ended = perf_counter()
            if ended - began < max(_SECONDS_APART, 50 * cost):
                size = min(2 * size, _MOST_ELEMENTS_APART)
            else:
                size = max(size // 2, 1)
            note()
            cost = perf_counter() - ended

    return chain.from_iterable(blocks())
