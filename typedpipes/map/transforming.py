"""Ops on one map-style pipe."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, overload

from torch.utils.data import get_worker_info

from typedpipes.core.model.arguments import at_least, function
from typedpipes.core.model.chunk import DataChunk, batch_count, batch_type
from typedpipes.core.model.provenance import provenance_text, stated_provenance
from typedpipes.core.pipes.base import MapDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.run.failures import located
from typedpipes.core.run.passes import current_pass
from typedpipes.core.run.process import process_rank
from typedpipes.core.run.rng import Rng, derive_seed, fresh_seed
from typedpipes.hints import Hint
from typedpipes.iter.mapping import Module
from typedpipes.map.sources import as_map_pipe

__all__ = ["Batcher", "Mapper", "Shuffler"]


_ORDERS_KEPT = 4


def position(index: Any, length: int) -> int:
    """The position that an index, which may be negative, names among `length` elements."""
    if not -length <= (number := operator.index(index)) < length:
        raise IndexError(f"Index {number} is out of range for {length} elements")
    return number % length


@functools.lru_cache
def _seed_in_epoch(seed: int, epoch: int) -> int:
    return derive_seed(derive_seed(seed, epoch), 0)


def _itself(element: Any) -> Any:
    return element


@functional_datapipe("map")
class Mapper[U](MapDataPipe[U], kind="map", draws=False):
    """Call a function on each element as it is fetched.

    >>> SequenceWrapper([1, 2]).map(str)[1]
    '2'

    Args:
        fn: Called on each element.
    """

    @overload
    def __init__[T](self, datapipe: MapDataPipe[T], fn: Module[T, U]) -> None: ...
    @overload
    def __init__[T](self, datapipe: MapDataPipe[T], fn: Callable[[T], U]) -> None: ...
    @overload
    def __init__(self, datapipe: MapDataPipe[U]) -> None: ...
    def __init__[T](self, datapipe: MapDataPipe[T], fn: Callable[[T], U] = _itself) -> None:
        self.datapipe = as_map_pipe(datapipe)
        self.fn = function("fn", fn)

    def _index_order(self) -> Sequence[Any]:
        return self.datapipe._index_order()

    def __getitem__(self, index: Any) -> U:
        element = self.datapipe[index]
        try:
            return self.fn(element)
        except Exception as error:
            source = provenance_text(stated_provenance(element))
            raise located(error, self, index=index, source=source, element=element)  # noqa: B904

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("batch")
class Batcher[T](MapDataPipe[DataChunk[T]], kind="map", draws=False):
    """Group consecutive elements into lists of `batch_size`.

    >>> SequenceWrapper(range(5)).batch(2)[-1]
    [4]

    Args:
        batch_size: How many elements make a batch.
        drop_last: Drop a last batch that is short.
        wrapper_class: Called on the list of each batch.
    """

    def __init__(
        self,
        datapipe: MapDataPipe[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[T]], object] = DataChunk,
    ) -> None:
        self.datapipe = as_map_pipe(datapipe)
        self.batch_size = at_least("batch_size", batch_size, 1)
        self.drop_last = drop_last
        self.wrapper_class: Any = function("wrapper_class", wrapper_class)

    def _element_type(self) -> Hint:
        return batch_type(self.wrapper_class, self.datapipe.element_type)

    def __getitem__(self, index: Any) -> DataChunk[T]:
        start = position(index, len(self)) * self.batch_size
        source = self.datapipe
        keys = source._index_order()[start : start + self.batch_size]
        batch: DataChunk[T] = self.wrapper_class([source[key] for key in keys])
        return batch

    def __len__(self) -> int:
        return batch_count(len(self.datapipe), self.batch_size, self.drop_last)


@functional_datapipe("shuffle")
class Shuffler[T](MapDataPipe[T], kind="map", random=True, draws=False):
    """Put the elements, or those at `indices`, in a random order.

    >>> pipe = SequenceWrapper("abc").shuffle(seed=0)
    >>> sorted(pipe), list(pipe) == [pipe[0], pipe[1], pipe[2]]
    (['a', 'b', 'c'], True)

    With no `seed`, each iteration and each epoch of a `DataLoader2` or of new workers has its own
    order. Other indexing has one order for each `set_epoch`, which is the same on all ranks.

    Args:
        indices: The indices to shuffle. By default, all.
        seed: Fixes the draws of each epoch. By default they come from the loader's seed, or
            torch's.
    """

    def __init__(
        self,
        datapipe: MapDataPipe[T],
        *,
        indices: Sequence[Any] | None = None,
        seed: int | None = None,
    ) -> None:
        self.datapipe = as_map_pipe(datapipe)
        self.indices = indices
        self.seed = seed
        self.enabled = True
        # Ranks that index the pipe must agree, however they are seeded.
        self._is_alone = process_rank().total == 1
        self._own_seed = fresh_seed() if self._is_alone and seed is None else 0
        self._orders: dict[int | None, Sequence[Any]] = {}

    def _source_holders(self) -> list[object]:
        return [self.datapipe]

    def _forget(self) -> None:
        self._orders.clear()

    def __getitem__(self, index: Any) -> T:
        return self.datapipe[self._order()[index]]

    def _order(self) -> Sequence[Any]:
        seed = self._current_seed() if self.enabled else None
        if (order := self._orders.get(seed)) is None:
            order = self.datapipe._index_order() if self.indices is None else self.indices
            if seed is not None:
                order = list(Rng(seed).shuffled(order))
            if len(self._orders) >= _ORDERS_KEPT:
                del self._orders[next(iter(self._orders))]
            self._orders[seed] = order
        return order

    def _current_seed(self) -> int:
        run = current_pass.get()
        if run is not None and id(self) in run.stage.settings.seed_keys:
            return run.seed_for(self, self.seed)
        if self.seed is not None:
            return _seed_in_epoch(self.seed, self._epoch or 0)
        if self._epoch is not None:
            return _seed_in_epoch(self._own_seed, self._epoch)
        worker = get_worker_info()
        # Under another dataset, such as a `Subset`, an index may have to keep its meaning.
        if worker is not None and self._is_alone and isinstance(worker.dataset, MapDataPipe):
            return worker.seed - worker.id
        return self._own_seed

    def __len__(self) -> int:
        return len(self.datapipe if self.indices is None else self.indices)
