"""Ops that gather elements that belong together."""

import heapq
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count, groupby
from typing import Any, Literal, overload

from typedpipes.core.model.arguments import at_least, function, none_or_at_least
from typedpipes.core.model.chunk import DataChunk, batch_type
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.hints import Hint, describe, subscript
from typedpipes.hints.display.redaction import redact
from typedpipes.iter._columns import Call, result_type

__all__ = ["ByKeyGrouper", "Grouper", "ParagraphAggregator"]


_TRACED = 100_000


@functional_datapipe("groupby")
class Grouper[Out](IterDataPipe[Out], kind="whole", scope="split", draws=False):
    """Gather the elements that have the same key, wherever they are in the stream.

    >>> list(IterableWrapper(["a1", "b1", "a2"]).groupby(lambda name: name[0], keep_key=True))
    [('a', ['a1', 'a2']), ('b', ['b1'])]

    A group is yielded when it reaches `group_size`, at the end, or when it is the largest in a
    full buffer. Then it must have `guaranteed_group_size` elements, or it is an error (dropped,
    with `drop_remaining`). With no `group_size`, a key that returns after that is an error too.

    Args:
        group_key_fn: Gives an element's key.
        keep_key: Yield `(key, group)`.
        buffer_size: The most elements to hold. With None, any number.
        group_size: Yield a group as soon as it has this many elements.
        guaranteed_group_size: The fewest elements of a group that leaves a full buffer.
        drop_remaining: Drop such a group if it has fewer, and don't raise.
    """

    @overload
    def __init__[T](
        self: Grouper[DataChunk[T]],
        datapipe: Iterable[T],
        group_key_fn: Callable[[T], Hashable],
        *,
        keep_key: Literal[False] = False,
        buffer_size: int | None = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
    ) -> None: ...
    @overload
    def __init__[K: Hashable, T](
        self: Grouper[tuple[K, DataChunk[T]]],
        datapipe: Iterable[T],
        group_key_fn: Callable[[T], K],
        *,
        keep_key: Literal[True],
        buffer_size: int | None = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        group_key_fn: Callable[[Any], Hashable],
        *,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.group_key_fn = function("group_key_fn", group_key_fn)
        self.keep_key = keep_key
        least = none_or_at_least("guaranteed_group_size", guaranteed_group_size, 1)
        if least and group_size is None:
            raise ValueError("`guaranteed_group_size` needs a `group_size`")
        self.group_size = none_or_at_least("group_size", group_size, least or 1)
        self.guaranteed_group_size = least or group_size or 1
        self.buffer_size = none_or_at_least("buffer_size", buffer_size, group_size or 1)
        self.drop_remaining = drop_remaining
        self.declare(holds=self.buffer_size or _TRACED)

    def _element_type(self) -> Hint:
        element = self.datapipe.element_type
        group = batch_type(DataChunk, element)
        key = result_type(self.group_key_fn, [element])
        return subscript(tuple, (key, group)) if self.keep_key else group

    def _needs(self) -> list[Need]:
        return Call().needs(self.datapipe, self.group_key_fn)

    def __iter__(self) -> Iterator[Out]:
        pairs: Iterator[Any] = self._groups()
        return pairs if self.keep_key else (group for _, group in pairs)

    def _groups(self) -> Iterator[tuple[Hashable, DataChunk[Any]]]:
        run, key_of = running(self), self.group_key_fn
        groups: dict[Hashable, DataChunk[Any]] = {}
        ranking: _Ranking | None = None
        pushed_out: set[Hashable] = set()
        held = 0
        for element in self.datapipe:
            try:
                if (group := groups.get(key := key_of(element))) is None:
                    if key in pushed_out:
                        raise self._too_small(f"the key {describe(key)} came again after its group")
                    group = groups[key] = DataChunk()
            except Exception as error:
                run.fail(error, element)
                raise
            group.append(element)
            held += 1
            if ranking:
                ranking.grew(key, group)
            if len(group) == self.group_size:
                held -= len(group)
                yield key, groups.pop(key)
            elif held == self.buffer_size:
                ranking = ranking or _Ranking(groups)
                group = groups.pop(key := ranking.largest())
                held -= len(group)
                if self.group_size is None:
                    pushed_out.add(key)
                if len(group) >= self.guaranteed_group_size:
                    yield key, group
                elif not self.drop_remaining:
                    run.fail(self._too_small(f"the largest group has only {len(group)} elements"))
        yield from groups.items()

    def _too_small(self, cause: str) -> RuntimeError:
        return RuntimeError(
            f"The buffer of {self.buffer_size} elements was full, and {cause}; raise "
            "`buffer_size`, or set it to None for no limit"
        )


class _Ranking:
    """Finds the largest group, the oldest among equals, without a scan for each eviction."""

    def __init__(self, groups: dict[Hashable, DataChunk[Any]]) -> None:
        self._groups = groups
        self._rebuild()

    def _rebuild(self) -> None:
        self._clock = count()
        self._ages = dict(zip(self._groups, self._clock, strict=False))
        self._heap = [(-len(group), self._ages[key], key) for key, group in self._groups.items()]
        heapq.heapify(self._heap)

    def grew(self, key: Hashable, group: DataChunk[Any]) -> None:
        if len(group) == 1:
            self._ages[key] = next(self._clock)
        heapq.heappush(self._heap, (-len(group), self._ages[key], key))
        if max(len(self._heap), len(self._ages)) > 4 * len(self._groups) + 64:
            self._rebuild()

    def largest(self) -> Hashable:
        while True:
            size, age, key = heapq.heappop(self._heap)
            if self._ages[key] == age and len(self._groups.get(key, ())) == -size:
                return key


def _path_without_extension(pair: tuple[str, object]) -> str:
    stem, _, extension = (path := os.fspath(pair[0])).rpartition(".")
    return stem if stem and stem[-1] != "/" and "/" not in extension else path


def _text_last[T](pairs: list[tuple[str, T]]) -> list[tuple[str, T]]:
    def order(pair: tuple[str, T]) -> tuple[bool, str]:
        return (path := os.fspath(pair[0])).endswith((".json", ".jsn", ".txt", ".text")), path

    return sorted(pairs, key=order)


@functional_datapipe("group_by_key")
class ByKeyGrouper[T](
    IterDataPipe[DataChunk[tuple[str, T]]],
    kind="whole",
    scope="split",
    holds=_TRACED,
    saves=True,
    draws=False,
):
    """Gather `(path, data)` pairs into groups of `group_size`, by path without extension.

    >>> files = IterableWrapper([("a.png", 0), ("b.png", 1), ("a.cls", 2), ("b.cls", 3)])
    >>> list(files.group_by_key(group_size=2))
    [[('a.cls', 2), ('a.png', 0)], [('b.cls', 3), ('b.png', 1)]]

    By default a group is sorted by path, with text and JSON files last. One that is incomplete at
    the end is an error.

    Args:
        group_size: How many pairs make a group.
        group_key_fn: Gives a pair's key.
        sort_data_fn: Takes a group and returns it sorted.
    """

    def __init__(
        self,
        datapipe: Iterable[tuple[str, T]],
        group_size: int,
        group_key_fn: Callable[[tuple[str, T]], Hashable] = _path_without_extension,
        sort_data_fn: Callable[[list[tuple[str, T]]], Iterable[tuple[str, T]]] = _text_last,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.group_size = at_least("group_size", group_size, 1)
        self.group_key_fn = function("group_key_fn", group_key_fn)
        self.sort_data_fn = function("sort_data_fn", sort_data_fn)

    def _element_type(self) -> Hint:
        return batch_type(DataChunk, self.datapipe.element_type)

    def _needs(self) -> list[Need]:
        is_default = self.group_key_fn is _path_without_extension
        return [] if is_default else Call().needs(self.datapipe, self.group_key_fn)

    def __iter__(self) -> Iterator[DataChunk[tuple[str, T]]]:
        run = running(self)
        groups: dict[Hashable, DataChunk[tuple[str, T]]] = {}
        # A run from a checkpoint of format 1 keeps the order of arrival, as it did then.
        sort = self.sort_data_fn if run.stage.settings.format > 1 else list
        for pair in self.datapipe:
            if not groups:
                run.save_point(reread=True)
            try:
                group = groups.setdefault(key := self.group_key_fn(pair), DataChunk())
            except Exception as error:
                run.fail(error, pair)
            group.append(pair)
            if len(group) == self.group_size:
                yield DataChunk(sort(groups.pop(key)))
        for key, group in groups.items():
            message = (
                f"The group {redact(str(key))!r} is incomplete, with {len(group)} of "
                f"{self.group_size} elements ({len(groups)} incomplete in all); check "
                "`group_size`, and that no `sharding_filter` above divides a group"
            )
            run.fail(RuntimeError(message), group[0])

    def __len__(self) -> int:
        return len(self.datapipe) // self.group_size


def _join_lines(lines: list[str]) -> str:
    return "\n".join(lines)


@functional_datapipe("lines_to_paragraphs")
class ParagraphAggregator[T](
    IterDataPipe[tuple[str, T]], kind="whole", scope="file", holds=1, saves=True, draws=False
):
    """Join the `(path, line)` pairs between empty lines into `(path, paragraph)` pairs.

    >>> lines = IterableWrapper([("f", "a"), ("f", "b"), ("f", ""), ("f", "c")])
    >>> list(lines.lines_to_paragraphs())
    [('f', 'a\\nb'), ('f', 'c')]

    Args:
        joiner: Makes a paragraph of a list of lines.
    """

    @overload
    def __init__(
        self: ParagraphAggregator[str], source_datapipe: Iterable[tuple[str, str]]
    ) -> None: ...
    @overload
    def __init__[Line](
        self, source_datapipe: Iterable[tuple[str, Line]], joiner: Callable[[list[Line]], T]
    ) -> None: ...
    def __init__(
        self, source_datapipe: Iterable[tuple[str, Any]], joiner: Callable[..., Any] = _join_lines
    ) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.joiner = function("joiner", joiner)

    def _element_type(self) -> Hint:
        return subscript(tuple, [str, result_type(self.joiner, [Any])])

    def __iter__(self) -> Iterator[tuple[str, T]]:
        run = running(self)
        for path, pairs in groupby(self.source_datapipe, lambda pair: pair[0] if pair[1] else None):
            if path is not None:
                run.save_point(reread=True)  # `groupby` has read the paragraph's first line.
                lines = [line for _, line in pairs]
                run.source = path
                try:
                    yield path, self.joiner(lines)
                except Exception as error:
                    run.fail(error, source=path)
