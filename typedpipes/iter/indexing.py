"""Reading a map-style pipe as a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView
from typing import Any, TypeVar

from typedpipes.core.passes import running
from typedpipes.core.pipes import IterDataPipe, MapDataPipe
from typedpipes.core.registry import functional_datapipe
from typedpipes.core.traits import Traits
from typedpipes.core.wrapper import IterableWrapper, only_pipes

__all__ = ["MapToIterConverter"]

T = TypeVar("T")


@functional_datapipe("to_iter_datapipe")
class MapToIterConverter(IterDataPipe[T]):
    """Yield the elements of a map-style pipe, or those at `indices`.

    >>> list(SequenceWrapper("abc").to_iter_datapipe([2, 0]))
    ['c', 'a']

    Workers split the indices, so each element is fetched once.
    """

    def __init__(self, datapipe: MapDataPipe[T], indices: Iterable[Any] | None = None) -> None:
        only_pipes("to_iter_datapipe", [datapipe], MapDataPipe)
        self.datapipe = datapipe
        self.indices = IterableWrapper(_Keys(datapipe) if indices is None else indices)

    @property
    def _traits(self) -> Traits:
        return Traits(splittable=True, one_to_one=True, opens_pipes=True)

    def _forget(self) -> None:
        if isinstance(self.indices.iterable, _Keys):
            self.indices.iterable = _Keys(self.datapipe)

    def __iter__(self) -> Iterator[T]:
        source, run = self.datapipe, running(self)
        for index in self.indices:
            try:
                yield source[index]
            except StopIteration as error:
                run.fail(error)

    def __len__(self) -> int:
        return len(self.indices)


class _Keys(KeysView[Any]):
    """The keys of a map-style pipe, which may have to load its data to tell them."""

    def __init__(self, source: MapDataPipe[Any]) -> None:
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        return iter(self._source._index_order())

    def __len__(self) -> int:
        return len(self._source)
