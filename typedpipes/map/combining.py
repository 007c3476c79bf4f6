"""Ops on several map-style pipes."""

from collections.abc import Sequence
from typing import Any, overload

from typedpipes.core.pipes.base import MapDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import only_pipes
from typedpipes.hints import Hint, subscript
from typedpipes.map.transforming import position

__all__ = ["Concater", "Zipper"]


@functional_datapipe("concat")
class Concater[T](MapDataPipe[T], kind="map", draws=False):
    """Number the elements of the pipes one after another.

    >>> SequenceWrapper([1, 2]).concat(SequenceWrapper([3, 4]))[-1]
    4
    """

    def __init__(self, *datapipes: MapDataPipe[T]) -> None:
        only_pipes("concat", datapipes, MapDataPipe)
        self.datapipes = datapipes

    def __getitem__(self, index: Any) -> T:
        offset = index if index >= 0 else position(index, len(self))
        for datapipe in self.datapipes:
            keys = datapipe._index_order()
            if offset < len(keys):
                return datapipe[keys[offset]]
            offset -= len(keys)
        raise IndexError(f"Index {index} is out of range for {len(self)} elements")

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


@functional_datapipe("zip")
class Zipper[Out](MapDataPipe[Out], kind="map", draws=False):
    """Give a tuple of what each pipe has at an index. It is as long as the shortest.

    >>> SequenceWrapper([1, 2, 3]).zip(SequenceWrapper("ab"))[-1]
    (2, 'b')
    """

    @overload
    def __init__[A, B](
        self: Zipper[tuple[A, B]], a: MapDataPipe[A], b: MapDataPipe[B], /
    ) -> None: ...
    @overload
    def __init__[A, B, C](
        self: Zipper[tuple[A, B, C]], a: MapDataPipe[A], b: MapDataPipe[B], c: MapDataPipe[C], /
    ) -> None: ...
    @overload
    def __init__[A, B, C, D](
        self: Zipper[tuple[A, B, C, D]],
        a: MapDataPipe[A],
        b: MapDataPipe[B],
        c: MapDataPipe[C],
        d: MapDataPipe[D],
        /,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D, E](
        self: Zipper[tuple[A, B, C, D, E]],
        a: MapDataPipe[A],
        b: MapDataPipe[B],
        c: MapDataPipe[C],
        d: MapDataPipe[D],
        e: MapDataPipe[E],
        /,
    ) -> None: ...
    @overload
    def __init__(self: Zipper[tuple[Any, ...]], *datapipes: MapDataPipe[object]) -> None: ...
    def __init__(self, *datapipes: MapDataPipe[Any]) -> None:
        only_pipes("zip", datapipes, MapDataPipe)
        self.datapipes = datapipes

    def _element_type(self) -> Hint:
        return subscript(tuple, tuple(pipe.element_type for pipe in self.datapipes))

    def _index_order(self) -> Sequence[Any]:
        return min((pipe._index_order() for pipe in self.datapipes), key=len)

    def __getitem__(self, index: Any) -> Out:
        # Counted from each pipe's own end, the elements would not belong together.
        if isinstance(index, int) and index < 0 and isinstance(self._index_order(), range):
            index = position(index, len(self))
        row: Any = tuple([pipe[index] for pipe in self.datapipes])
        return row  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return min(map(len, self.datapipes))
