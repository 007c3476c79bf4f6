"""Ops that read several pipes."""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, zip_longest
from typing import Any, overload

from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import only_pipes
from typedpipes.core.run.passes import running
from typedpipes.hints import Hint, describe, subscript, type_of, union_of

__all__ = [
    "Concater",
    "Multiplexer",
    "MultiplexerLongest",
    "SampleMultiplexer",
    "Zipper",
    "ZipperLongest",
]


_GAP: Any = sentinel("_GAP")
_STEPS = 2**53


@functional_datapipe("concat")
class Concater[T](IterDataPipe[T], kind="flat_map", saves=True, draws=False):
    """Yield the elements of each pipe, one pipe after another.

    >>> list(IterableWrapper([0, 1]).concat(IterableWrapper([2])))
    [0, 1, 2]
    """

    def __init__(self, *datapipes: IterDataPipe[T]) -> None:
        only_pipes("concat", datapipes)
        self.datapipes = datapipes

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        current = run.resumed or 0

        def in_turn() -> Iterator[Iterable[T]]:
            nonlocal current
            for current in range(current, len(self.datapipes)):  # noqa: B020
                yield self.datapipes[current]

        return run.saving(chain.from_iterable(in_turn()), lambda: current)

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


@functional_datapipe("zip")
class Zipper[Out](IterDataPipe[Out], kind="whole", scope="split", saves=True, draws=False):
    """Yield tuples with an element of each pipe, until the shortest ends.

    >>> list(IterableWrapper([0, 1, 2]).zip(IterableWrapper("ab")))
    [(0, 'a'), (1, 'b')]

    With `strict`, pipes of different lengths are an error.

    Args:
        strict: Raise if the pipes have different lengths.
    """

    @overload
    def __init__[A, B](
        self: Zipper[tuple[A, B]],
        a: IterDataPipe[A],
        b: IterDataPipe[B],
        /,
        *,
        strict: bool = False,
    ) -> None: ...
    @overload
    def __init__[A, B, C](
        self: Zipper[tuple[A, B, C]],
        a: IterDataPipe[A],
        b: IterDataPipe[B],
        c: IterDataPipe[C],
        /,
        *,
        strict: bool = False,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D](
        self: Zipper[tuple[A, B, C, D]],
        a: IterDataPipe[A],
        b: IterDataPipe[B],
        c: IterDataPipe[C],
        d: IterDataPipe[D],
        /,
        *,
        strict: bool = False,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D, E](
        self: Zipper[tuple[A, B, C, D, E]],
        a: IterDataPipe[A],
        b: IterDataPipe[B],
        c: IterDataPipe[C],
        d: IterDataPipe[D],
        e: IterDataPipe[E],
        /,
        *,
        strict: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self: Zipper[tuple[Any, ...]], *datapipes: IterDataPipe[object], strict: bool = False
    ) -> None: ...
    def __init__(self, *datapipes: IterDataPipe[Any], strict: bool = False) -> None:
        only_pipes("zip", datapipes)
        self.datapipes = datapipes
        self.declare(holds=len(datapipes))
        self.strict = strict

    def _element_type(self) -> Hint:
        return subscript(tuple, tuple(pipe.element_type for pipe in self.datapipes))

    def __iter__(self) -> Iterator[Out]:
        rows: Iterator[Any] = zip(*self.datapipes, strict=self.strict)
        try:
            yield from running(self).saving(rows)
        except ValueError as error:
            if not str(error).startswith("zip() argument"):  # An input raised it.
                raise
            running(self).fail(error)

    def __len__(self) -> int:
        return min(map(len, self.datapipes))


@functional_datapipe("zip_longest")
class ZipperLongest[Out](IterDataPipe[Out], kind="whole", scope="split", saves=True, draws=False):
    """Yield tuples with an element of each pipe, and `fill_value` for those that have ended.

    >>> list(IterableWrapper([0, 1]).zip_longest(IterableWrapper("a")))
    [(0, 'a'), (1, None)]

    Args:
        fill_value: Stands for the elements of a pipe that has ended.
    """

    @overload
    def __init__[A, B](
        self: ZipperLongest[tuple[A | None, B | None]], a: IterDataPipe[A], b: IterDataPipe[B], /
    ) -> None: ...
    @overload
    def __init__[A, Fill, B](
        self: ZipperLongest[tuple[A | Fill, B | Fill]],
        a: IterDataPipe[A],
        b: IterDataPipe[B],
        /,
        *,
        fill_value: Fill,
    ) -> None: ...
    @overload
    def __init__(
        self: ZipperLongest[tuple[Any, ...]],
        *datapipes: IterDataPipe[object],
        fill_value: object = None,
    ) -> None: ...
    def __init__(self, *datapipes: IterDataPipe[Any], fill_value: object = None) -> None:
        only_pipes("zip_longest", datapipes)
        self.datapipes = datapipes
        self.declare(holds=len(datapipes))
        self.fill_value = fill_value

    def _element_type(self) -> Hint:
        fill = type_of(self.fill_value)
        items = (union_of([pipe.element_type, fill]) for pipe in self.datapipes)
        return subscript(tuple, tuple(items))

    def __iter__(self) -> Iterator[Out]:
        rows: Iterator[Any] = zip_longest(*self.datapipes, fillvalue=self.fill_value)
        yield from running(self).saving(rows)

    def __len__(self) -> int:
        return max(map(len, self.datapipes))


@functional_datapipe("mux")
class Multiplexer[T](IterDataPipe[T], kind="whole", scope="split", saves=True, draws=False):
    """Yield an element of each pipe in turn, for as many whole rounds as the shortest allows.

    >>> list(IterableWrapper([0, 1, 2]).mux(IterableWrapper([10, 11])))
    [0, 10, 1, 11]
    """

    def __init__(self, *datapipes: IterDataPipe[T]) -> None:
        only_pipes("mux", datapipes)
        self.datapipes = datapipes
        self.declare(holds=len(datapipes))

    def __iter__(self) -> Iterator[T]:
        yield from chain.from_iterable(running(self).saving(zip(*self.datapipes, strict=False)))

    def __len__(self) -> int:
        return min(map(len, self.datapipes)) * len(self.datapipes)


@functional_datapipe("mux_longest")
class MultiplexerLongest[T](IterDataPipe[T], kind="flat_map", saves=True, draws=False):
    """Yield an element of each pipe in turn, until all have ended.

    >>> list(IterableWrapper([0, 1, 2]).mux_longest(IterableWrapper([10])))
    [0, 10, 1, 2]
    """

    def __init__(self, *datapipes: IterDataPipe[T]) -> None:
        only_pipes("mux_longest", datapipes)
        self.datapipes = datapipes
        self.declare(holds=len(datapipes))

    def __iter__(self) -> Iterator[T]:
        rounds = running(self).saving(zip_longest(*self.datapipes, fillvalue=_GAP))
        for element in chain.from_iterable(rounds):
            if element is not _GAP:
                yield element

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


class SampleMultiplexer[T](IterDataPipe[T], kind="flat_map", saves=True, random=True, draws=False):
    """Mix pipes at random, drawing from each in proportion to its weight, until all have ended.

    >>> sorted(SampleMultiplexer({IterableWrapper("aa"): 3, IterableWrapper("b"): 1}))
    ['a', 'a', 'b']

    To keep the proportions for the whole epoch, `cycle` the inputs and end with a `header`.

    Args:
        pipes_to_weights_dict: Each pipe, with its weight.
        seed: Fixes the draws of each epoch. By default they come from the loader's seed, or
            torch's.
    """

    def __init__(
        self, pipes_to_weights_dict: Mapping[IterDataPipe[T], float], seed: int | None = None
    ) -> None:
        only_pipes("SampleMultiplexer", pipes_to_weights_dict)
        for weight in pipes_to_weights_dict.values():
            if not 0 < weight < math.inf:
                raise ValueError(f"Each weight must be > 0 but got {describe(weight)}")
        self.datapipes = tuple(pipes_to_weights_dict)
        self.weights = tuple(pipes_to_weights_dict.values())
        self.seed = seed

    def _element_type(self) -> Hint:
        return union_of([pipe.element_type for pipe in self.datapipes])

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        drawn, alive = run.resumed or (0, range(len(self.datapipes)))
        sources = {number: iter(self.datapipes[number]) for number in alive}

        def mixed() -> Iterator[T]:
            nonlocal drawn
            draws = run.rng(self.seed).jump_to(drawn).below(_STEPS)
            while sources:
                numbers, weights = list(sources), [self.weights[number] for number in sources]
                borders = [int(each / sum(weights) * _STEPS) for each in accumulate(weights[:-1])]
                for draw in draws:
                    drawn += 1
                    chosen = numbers[bisect(borders, draw)]
                    if (element := next(sources[chosen], _GAP)) is _GAP:
                        del sources[chosen]
                        break
                    yield element

        yield from run.saving(mixed(), lambda: (drawn, list(sources)))

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))
