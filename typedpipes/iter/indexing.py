"""Reading a map-style pipe as a stream."""

from collections.abc import Iterable, Iterator, KeysView
from typing import Any

from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.edits import protected
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import IterableWrapper, only_pipes
from typedpipes.core.run.passes import running

__all__ = ["MapToIterConverter"]


@functional_datapipe("to_iter_datapipe")
class MapToIterConverter[T](IterDataPipe[T], kind="map", draws=False):
    """Yield the elements of a map-style pipe, or those at `indices`.

    >>> list(SequenceWrapper("abc").to_iter_datapipe([2, 0]))
    ['c', 'a']

    Workers split the indices, so each element is fetched once.

    Args:
        indices: The indices to fetch, in order. By default, all.
    """

    def __init__(self, datapipe: MapDataPipe[T], indices: Iterable[Any] | None = None) -> None:
        only_pipes("to_iter_datapipe", [datapipe], MapDataPipe)
        self.datapipe = datapipe
        self.indices = IterableWrapper(_Keys(datapipe) if indices is None else indices)
        vars(self.indices)["_implied"] = True

    def _forget(self) -> None:
        if isinstance(self.indices.iterable, _Keys):
            self.indices.iterable = _Keys(self.datapipe)

    def __iter__(self) -> Iterator[T]:
        return protected(self._fetched(), running(self))

    def _fetched(self) -> Iterator[T]:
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
