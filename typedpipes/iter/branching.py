"""Ops that turn one pipe into several.

The branches share one pass over the source. A branch that falls more than `buffer_size` elements
behind is no longer kept up, so one that is never read costs nothing; reading it then is an error.
"""

import copy as copying
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, overload

from typedpipes.core.model.arguments import at_least, function
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.typecheck.edges import column_type
from typedpipes.formats.io.streams import holds_stream, with_own_streams
from typedpipes.hints import Hint, describe
from typedpipes.iter._shared_pass import Branch, Route

__all__ = ["Demultiplexer", "Forker", "UnZipper"]


_COPIES: dict[str | None, Callable[[Any], Any] | None] = {
    None: None,
    "shallow": copying.copy,
    "deep": copying.deepcopy,
}
_SCALARS = frozenset({int, float, str, bytes})


@functional_datapipe("fork")
class Forker[T](Branch[T]):
    """Make `num_instances` pipes that each yield every element, from one pass over the source.

    >>> left, right = IterableWrapper(range(3)).fork(2)
    >>> list(left.zip(right.map(str)))
    [(0, '0'), (1, '1'), (2, '2')]

    A branch may fall `buffer_size` elements behind (-1: any number). The branches get the same
    objects unless `copy` is "shallow" or "deep", but each gets its own copy of a stream.

    Args:
        num_instances: How many branches to make.
        buffer_size: How many elements a branch may fall behind. With -1, any number.
        copy: Give each branch a "shallow" or a "deep" copy of each element.
    """

    copy: str | None

    def __new__(  # type: ignore[misc]
        cls,
        datapipe: Iterable[T],
        num_instances: int,
        buffer_size: int = 1000,
        copy: Literal["shallow", "deep"] | None = None,
    ) -> list[IterDataPipe[T]]:
        if copy not in _COPIES:
            raise ValueError(f'`copy` must be "shallow", "deep" or None but got {copy!r}')
        count = at_least("num_instances", num_instances, 1)
        return [*cls._branches(datapipe, count, buffer_size, copy=copy)]

    def _route(self) -> Route:
        duplicate = _COPIES[self.copy]

        def route(element: Any, puts: list[Callable[[Any], None]]) -> None:
            has_streams = type(element) not in _SCALARS and holds_stream(element)
            for put in puts:
                own = with_own_streams(element) if has_streams and len(puts) > 1 else element
                put(duplicate(own) if duplicate else own)

        return route

    def __len__(self) -> int:
        return self._source_length()


@functional_datapipe("demux")
class Demultiplexer[T](Branch[T]):
    """Make `num_instances` pipes, and send each element to the one that `classifier_fn` names.

    >>> evens, odds = IterableWrapper(range(5)).demux(2, lambda n: n % 2)
    >>> list(evens), list(odds)
    ([0, 2, 4], [1, 3])

    With `drop_none`, an element classified as None is dropped. A branch may fall `buffer_size`
    elements behind (-1: any number).

    Args:
        num_instances: How many branches to make.
        classifier_fn: Gives the number of an element's branch.
        drop_none: Drop the elements for which it gives None.
        buffer_size: How many elements a branch may fall behind. With -1, any number.
    """

    classifier_fn: Callable[[Any], int | None]
    drop_none: bool

    def __new__(  # type: ignore[misc]
        cls,
        datapipe: Iterable[T],
        num_instances: int,
        classifier_fn: Callable[[T], int | None],
        drop_none: bool = False,
        buffer_size: int = 1000,
    ) -> list[IterDataPipe[T]]:
        count = at_least("num_instances", num_instances, 1)
        settings = {
            "classifier_fn": function("classifier_fn", classifier_fn),
            "drop_none": drop_none,
        }
        return [*cls._branches(datapipe, count, buffer_size, **settings)]

    def _route(self) -> Route:
        classify, drop_none = self.classifier_fn, self.drop_none

        def route(element: Any, puts: list[Callable[[Any], None]]) -> None:
            index = classify(element)
            if index is not None and 0 <= index < len(puts):
                puts[int(index)](element)
            elif index is not None or not drop_none:
                raise ValueError(
                    f"`classifier_fn` must return 0 to {len(puts) - 1}, or None with "
                    f"`drop_none=True`, but returned {describe(index)}"
                )

        return route


@functional_datapipe("unzip")
class UnZipper[T](Branch[T]):
    """Make a pipe for each position of the sequences, but for `columns_to_skip`.

    >>> numbers, letters = IterableWrapper([(0, "a"), (1, "b")]).unzip(2)
    >>> list(numbers), list(letters)
    ([0, 1], ['a', 'b'])

    A sequence of another length than `sequence_length` is an error.

    Args:
        sequence_length: How many items each element has.
        buffer_size: How many elements a branch may fall behind. With -1, any number.
        columns_to_skip: The positions that get no pipe.
    """

    sequence_length: int
    columns: list[int]

    # It is a list at run time, but only a tuple can have a type for each position.
    @overload
    def __new__[A, B](  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[tuple[A, B]],
        sequence_length: Literal[2],
        buffer_size: int = 1000,
    ) -> tuple[IterDataPipe[A], IterDataPipe[B]]: ...
    @overload
    def __new__[A, B, C](  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[tuple[A, B, C]],
        sequence_length: Literal[3],
        buffer_size: int = 1000,
    ) -> tuple[IterDataPipe[A], IterDataPipe[B], IterDataPipe[C]]: ...
    @overload
    def __new__(  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[Sequence[T]],
        sequence_length: int,
        buffer_size: int = 1000,
        columns_to_skip: Sequence[int] | None = None,
    ) -> list[IterDataPipe[T]]: ...
    def __new__(  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[Sequence[T]],
        sequence_length: int,
        buffer_size: int = 1000,
        columns_to_skip: Sequence[int] | None = None,
    ) -> Sequence[IterDataPipe[Any]]:
        length = at_least("sequence_length", sequence_length, 1)
        columns = [column for column in range(length) if column not in (columns_to_skip or ())]
        if not columns:
            raise ValueError("`columns_to_skip` must leave at least one column but skips all")
        settings = {"sequence_length": length, "columns": columns}
        return [*cls._branches(source_datapipe, len(columns), buffer_size, **settings)]

    def _element_type(self) -> Hint:
        return column_type(self.datapipe.element_type, self.columns[self.instance_id])

    def _needs(self) -> list[Need]:
        return []

    def _route(self) -> Route:
        length, columns = self.sequence_length, self.columns

        def route(element: Any, puts: list[Callable[[Any], None]]) -> None:
            if len(element) != length:
                raise ValueError(f"`sequence_length` is {length} but found {describe(element)}")
            for put, column in zip(puts, columns, strict=True):
                put(element[column])

        return route

    def __len__(self) -> int:
        return self._source_length()
