"""Ops that batch elements of similar length."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from typedpipes.core.model.arguments import at_least, function, none_or_at_least
from typedpipes.core.model.chunk import DataChunk, batch_count, batch_type
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.run.rng import Rng
from typedpipes.hints import Hint
from typedpipes.iter._columns import Call
from typedpipes.iter._shuffle_buffer import shuffled
from typedpipes.iter.batching import chunks

__all__ = ["BucketBatcher", "MaxTokenBucketizer"]


@functional_datapipe("bucketbatch")
class BucketBatcher[T](IterDataPipe[DataChunk[T]], kind="flat_map", random=True, draws=False):
    """Sort buckets of `batch_num` batches with `sort_key`, and cut them into batches.

    >>> list(IterableWrapper([3, 0, 2, 1]).bucketbatch(2, sort_key=sorted))
    [[0, 1], [2, 3]]

    `sort_key` takes a bucket and returns it sorted. Without it, or with `bucket_num` above 1, a
    pool of `bucket_num` buckets is shuffled first. Sorted batches are shuffled `bucket_num` at a
    time or, if `use_in_batch_shuffle` is false, through a buffer.

    Args:
        batch_size: How many elements make a batch.
        drop_last: Drop a last batch that is short.
        batch_num: How many batches make a bucket.
        bucket_num: How many buckets are shuffled together.
        sort_key: Takes a bucket and returns it sorted.
        use_in_batch_shuffle: Shuffle pool by pool. If false, shuffle through a buffer, which a
            resume has to replay.
        seed: Fixes the draws of each epoch. By default they come from the loader's seed, or
            torch's.
    """

    def __init__(
        self,
        datapipe: Iterable[T],
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[DataChunk[T]], Iterable[T]] | None = None,
        use_in_batch_shuffle: bool = True,
        *,
        seed: int | None = None,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.batch_size = at_least("batch_size", batch_size, 1)
        self.drop_last = drop_last
        self.batch_num = at_least("batch_num", batch_num, 1)
        self.bucket_num = at_least("bucket_num", bucket_num, 1)
        self.sort_key = sort_key if sort_key is None else function("sort_key", sort_key)
        self.use_in_batch_shuffle = use_in_batch_shuffle
        self.seed = seed
        self.enabled = True
        self.declare(
            kind="whole" if drop_last else "flat_map",
            scope="split",
            holds=self.batch_size * self.batch_num * (2 * self.bucket_num + self.batch_size + 1),
            saves=use_in_batch_shuffle,
        )

    def _element_type(self) -> Hint:
        return batch_type(DataChunk, self.datapipe.element_type)

    def __iter__(self) -> Iterator[DataChunk[T]]:
        run = running(self)
        rng = run.rng_if_shuffling(self.enabled, self.seed)
        if not self.use_in_batch_shuffle:
            yield from self._batches(self.datapipe, rng)
            return
        rng = rng and rng.jump_to(run.resumed or 0)
        pools = chunks(self.datapipe, self.batch_size * self.batch_num * self.bucket_num, list)
        for pool in run.saving(pools, lambda: rng and rng.drawn):
            yield from self._batches(pool, rng)

    def _batches(self, elements: Iterable[T], rng: Rng | None) -> Iterable[DataChunk[T]]:
        bucket_size = self.batch_size * self.batch_num

        def mixed(items: Iterable[Any], pool_size: int, buffer_size: int) -> Iterable[Any]:
            if rng is None or (self.use_in_batch_shuffle and pool_size == 1):
                return items
            if self.use_in_batch_shuffle:
                return chain.from_iterable(map(rng.shuffled, chunks(items, pool_size, list)))
            return shuffled(items, buffer_size, rng)

        if self.bucket_num > 1 or self.sort_key is None:
            elements = mixed(elements, *[bucket_size * self.bucket_num] * 2)
        if self.sort_key is not None:
            elements = chain.from_iterable(self._sorted(elements, bucket_size, self.sort_key))
        batches: Iterable[DataChunk[T]] = chunks(elements, self.batch_size, DataChunk)
        if self.drop_last:
            batches = (batch for batch in batches if len(batch) == self.batch_size)
        return mixed(batches, self.bucket_num, bucket_size) if self.sort_key else batches

    def _sorted(
        self, elements: Iterable[T], size: int, sort: Callable[[DataChunk[T]], Iterable[T]]
    ) -> Iterator[list[T]]:
        run = running(self)
        for bucket in chunks(elements, size, DataChunk):
            try:
                length, ordered = len(bucket), list(sort(bucket))
                if len(ordered) != length:
                    raise ValueError(
                        f"`sort_key` must return the bucket's {length} elements, sorted, but "
                        f"returned {len(ordered)}; use `lambda bucket: sorted(bucket, key=...)`"
                    )
                yield ordered
            except Exception as error:
                run.fail(error, bucket)

    def __len__(self) -> int:
        return batch_count(len(self.datapipe), self.batch_size, self.drop_last)


class _Measured(int):
    """A length that carries its element, which the heap then never compares."""

    element: Any
    offset: int


@functional_datapipe("max_token_bucketize")
class MaxTokenBucketizer[T](IterDataPipe[DataChunk[T]], kind="flat_map", saves=True, draws=False):
    """Batch the shortest elements of a buffer, up to `max_token_count` tokens a batch.

    >>> list(IterableWrapper(["aaa", "b", "cc", "dd"]).max_token_bucketize(4))
    [['b', 'cc'], ['dd'], ['aaa']]

    Elements outside `min_len` and `max_len` are dropped. With no `max_len`, one that fits no batch
    is an error. `include_padding` counts each element as long as its batch's longest.

    Args:
        max_token_count: The most tokens in a batch.
        len_fn: Counts an element's tokens.
        min_len: Shorter elements are dropped.
        max_len: Longer elements are dropped.
        buffer_size: How many elements the shortest is chosen from.
        include_padding: Count each element as long as its batch's longest.
    """

    def __init__(
        self,
        datapipe: Iterable[T],
        max_token_count: int,
        len_fn: Callable[[T], int] = len,  # type: ignore[assignment]
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.min_len = at_least("min_len", min_len, 0)
        self.max_len = none_or_at_least("max_len", max_len, min_len)
        self.max_token_count = at_least("max_token_count", max_token_count, max_len or min_len or 1)
        self.len_fn = function("len_fn", len_fn)
        self.buffer_size = at_least("buffer_size", buffer_size, 1)
        self.include_padding = include_padding
        self.declare(holds=self.buffer_size + self.max_token_count + 1)

    def _needs(self) -> list[Need]:
        return Call().needs(self.datapipe, self.len_fn)

    def __iter__(self) -> Iterator[DataChunk[T]]:
        run = running(self)
        start = run.position_of(self.datapipe)
        # The longest elements stay to the end, so a save point names them in place of going back.
        read, carried, waiting = run.resumed or (0, [], [])
        held, elements = run.refetch(self.datapipe, carried + waiting, read)
        heap = list(map(self._measured, held, carried + waiting, strict=True))
        first, heap = heap[: len(carried)], heap[len(carried) :]

        def shortest_first() -> Iterator[_Measured]:
            nonlocal read
            yield from first
            for element in elements:
                length, read = self._measured(element, read), read + 1
                if self.min_len <= length and (self.max_len is None or length <= self.max_len):
                    heapq.heappush(heap, length)
                    if len(heap) == self.buffer_size:
                        yield heapq.heappop(heap)
            while heap:
                yield heapq.heappop(heap)

        def batches() -> Iterator[DataChunk[T]]:
            nonlocal carried
            batch: DataChunk[T] = DataChunk()
            total = longest = 0
            for length in shortest_first():
                total, longest = total + length, max(longest, length)
                needed = longest * (len(batch) + 1) if self.include_padding else total
                if needed > self.max_token_count:
                    carried = [length.offset]
                    yield batch
                    batch, total, longest = DataChunk(), length, length
                batch.append(length.element)
            carried = []
            if batch:
                yield batch

        def state() -> object:
            return read, carried, [each.offset for each in heap]

        yield from run.saving(batches(), state, inputs=[start])

    def _measured(self, element: T, offset: int) -> _Measured:
        try:
            length = _Measured(self.len_fn(element))
            if self.max_len is None and length > self.max_token_count:
                raise ValueError(
                    f"An element has {length} tokens, over `max_token_count`; raise that, or "
                    f"drop such elements with `max_len={self.max_token_count}`"
                )
        except Exception as error:
            running(self).fail(error, element)
        length.element, length.offset = element, offset
        return length
