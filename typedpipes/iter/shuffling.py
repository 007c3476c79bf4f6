"""Ops that change the order of elements."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, overload

from torch.utils.data import SequentialSampler

from typedpipes.core.model.arguments import at_least
from typedpipes.core.model.chunk import DataChunk
from typedpipes.core.model.traits import USER_WRITTEN, Traits
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.run.rng import Rng
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint
from typedpipes.iter.batching import UnBatcher

__all__ = ["InBatchShuffler", "Sampler", "Shuffler"]


def shuffled[T](elements: Iterable[T], buffer_size: int, rng: Rng) -> Iterator[T]:
    """Shuffle a stream through a buffer, in which each new element displaces a drawn one."""
    elements = iter(elements)
    buffer = list(islice(elements, buffer_size))
    if len(buffer) == buffer_size:
        for element, slot in zip(elements, rng.below(buffer_size), strict=False):
            yield buffer[slot]
            buffer[slot] = element
    yield from rng.shuffled(buffer)


@functional_datapipe("shuffle")
class Shuffler[Out](IterDataPipe[Out]):
    """Shuffle the elements through a buffer of `buffer_size`.

    >>> sorted(IterableWrapper(range(5)).shuffle())
    [0, 1, 2, 3, 4]

    Each pass has a new order, which `torch.manual_seed` or a loader's seed makes repeatable. With
    `seed`, the order depends on that and on the epoch of a `DataLoader2` or a persistent worker.
    `unbatch_level` opens batches first.
    """

    @overload
    def __init__[T](
        self: Shuffler[T],
        datapipe: Iterable[T],
        *,
        buffer_size: int = 10000,
        seed: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: Shuffler[Any],
        datapipe: Iterable[object],
        *,
        buffer_size: int = 10000,
        unbatch_level: int,
        seed: int | None = None,
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        *,
        buffer_size: int = 10000,
        unbatch_level: int = 0,
        seed: int | None = None,
    ) -> None:
        self.datapipe = UnBatcher(datapipe, unbatch_level) if unbatch_level else as_pipe(datapipe)
        self.buffer_size = at_least("buffer_size", buffer_size, 1)
        self.seed = seed
        self.enabled = True

    @property
    def _traits(self) -> Traits:
        return Traits(
            splittable=True,
            reorders=True,
            forwards=True,
            random=True,
            dormant=not self.enabled,
            holds=self.buffer_size + 1,
        )

    def _element_type(self) -> Hint:
        return self.datapipe.element_type

    def __iter__(self) -> Iterator[Out]:
        if rng := running(self).rng_if_shuffling(self.enabled, self.seed):
            return shuffled(self.datapipe, self.buffer_size, rng)
        return (element for elements in [self.datapipe] for element in elements)

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("in_batch_shuffle")
class InBatchShuffler[T](IterDataPipe[DataChunk[T]]):
    """Shuffle the items inside each batch.

    >>> [sorted(batch) for batch in IterableWrapper(range(4)).batch(2).in_batch_shuffle()]
    [[0, 1], [2, 3]]
    """

    def __init__(self, datapipe: Iterable[Sequence[T]], *, seed: int | None = None) -> None:
        self.datapipe = as_pipe(datapipe)
        self.seed = seed
        self.enabled = True

    @property
    def _traits(self) -> Traits:
        return Traits(splittable=True, random=True, dormant=not self.enabled)

    def __iter__(self) -> Iterator[DataChunk[T]]:
        run = running(self)
        rng = run.rng_if_shuffling(self.enabled, self.seed)
        for batch in self.datapipe:
            yield DataChunk(rng.shuffled(batch) if rng else batch)

    def __len__(self) -> int:
        return len(self.datapipe)


class Sampler[T](IterDataPipe[T]):
    """Yield what one of torch's samplers draws for a pipe of known length: usually indices.

    >>> list(Sampler(IterableWrapper("abc")))
    [0, 1, 2]

    The sampler is made as `sampler(*sampler_args, data_source=datapipe,
    **sampler_kwargs)`. Like any foreign source, it needs a `sharding_filter` under workers.
    """

    @overload
    def __init__(self: Sampler[int], datapipe: Iterable[object]) -> None: ...
    @overload
    def __init__(
        self,
        datapipe: Iterable[object],
        sampler: Callable[..., Iterable[T]],
        sampler_args: Sequence[object] | None = None,
        sampler_kwargs: Mapping[str, object] | None = None,
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[object],
        sampler: Callable[..., Iterable[Any]] = SequentialSampler,
        sampler_args: Sequence[object] | None = None,
        sampler_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        try:
            len(self.datapipe)
        except TypeError as error:
            raise TypeError(f"`datapipe` must have a length for a sampler, but {error}") from None
        self.sampler = sampler(
            *(sampler_args or ()), **{**(sampler_kwargs or {}), "data_source": self.datapipe}
        )

    @property
    def _traits(self) -> Traits:
        return USER_WRITTEN

    def _source_holders(self) -> list[object]:
        return []  # The sampler reads the whole source, if it reads it at all.

    def _element_type(self) -> Hint:
        return item_type(type(self.sampler))

    def __iter__(self) -> Iterator[T]:
        yield from self.sampler

    def __len__(self) -> int:
        return len(self.sampler) if isinstance(self.sampler, Sized) else super().__len__()
