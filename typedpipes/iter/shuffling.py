"""Ops that change the order of elements."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Any, overload

from torch.utils.data import SequentialSampler

from typedpipes.core.model.arguments import at_least
from typedpipes.core.model.chunk import DataChunk
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint
from typedpipes.iter._shuffle_buffer import resumably_shuffled, shuffled
from typedpipes.iter.batching import UnBatcher

__all__ = ["InBatchShuffler", "Sampler", "Shuffler"]


@functional_datapipe("shuffle")
class Shuffler[Out](
    IterDataPipe[Out], kind="flat_map", saves=True, random=True, passes_through=True, draws=False
):
    """Shuffle the elements through a buffer of `buffer_size`.

    >>> sorted(IterableWrapper(range(5)).shuffle())
    [0, 1, 2, 3, 4]

    Each pass has a new order, which `torch.manual_seed` or a loader's seed makes repeatable. With
    `seed`, the order depends on that and on the epoch, which a loader counts or `set_epoch` gives.
    `unbatch_level` opens batches first.

    Args:
        buffer_size: How many elements the next one is drawn from.
        unbatch_level: How many levels of lists to open first.
        seed: Fixes the draws of each epoch. By default they come from the loader's seed, or
            torch's.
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
        self.declare(holds=self.buffer_size + 1)

    def _element_type(self) -> Hint:
        return self.datapipe.element_type

    def __iter__(self) -> Iterator[Out]:
        run = running(self)
        if (rng := run.rng_if_shuffling(self.enabled, self.seed)) is None:
            return run.saving(chain.from_iterable([self.datapipe]))
        if run.saves or run.start.first:
            return resumably_shuffled(self.datapipe, self.buffer_size, rng, run)
        return shuffled(self.datapipe, self.buffer_size, rng)

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("in_batch_shuffle")
class InBatchShuffler[T](
    IterDataPipe[DataChunk[T]], kind="flat_map", saves=True, random=True, draws=False
):
    """Shuffle the items inside each batch.

    >>> [sorted(batch) for batch in IterableWrapper(range(4)).batch(2).in_batch_shuffle()]
    [[0, 1], [2, 3]]

    Args:
        seed: Fixes the draws of each epoch. By default they come from the loader's seed, or
            torch's.
    """

    def __init__(self, datapipe: Iterable[Sequence[T]], *, seed: int | None = None) -> None:
        self.datapipe = as_pipe(datapipe)
        self.seed = seed
        self.enabled = True

    def __iter__(self) -> Iterator[DataChunk[T]]:
        run = running(self)
        rng = run.rng_if_shuffling(self.enabled, self.seed)
        rng = rng and rng.jump_to(run.resumed or 0)
        for batch in run.saving(self.datapipe, lambda: rng and rng.drawn):
            yield DataChunk(rng.shuffled(batch) if rng else batch)

    def __len__(self) -> int:
        return len(self.datapipe)


class Sampler[T](IterDataPipe[T], kind="whole"):
    """Yield what one of torch's samplers draws for a pipe of known length: usually indices.

    >>> list(Sampler(IterableWrapper("abc")))
    [0, 1, 2]

    The sampler is made as `sampler(*sampler_args, data_source=datapipe,
    **sampler_kwargs)`. Like any foreign source, it needs a `sharding_filter` under workers.

    Args:
        datapipe: The pipe to sample.
        sampler: The sampler's class.
        sampler_args: Its positional arguments.
        sampler_kwargs: Its keywords.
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
        self.declare(kind=None)  # The sampler is its user's code.
        self.sampler = sampler(
            *(sampler_args or ()), **{**(sampler_kwargs or {}), "data_source": self.datapipe}
        )

    def _source_holders(self) -> list[object]:
        return []  # The sampler reads the whole source, if it reads it at all.

    def _element_type(self) -> Hint:
        return item_type(type(self.sampler))

    def __iter__(self) -> Iterator[T]:
        yield from self.sampler

    def __len__(self) -> int:
        return len(self.sampler) if isinstance(self.sampler, Sized) else super().__len__()
