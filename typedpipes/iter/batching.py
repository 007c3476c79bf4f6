"""Ops that put elements into batches, and take them out again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any, Literal, TypeVar, overload

from typedpipes.core.arguments import at_least, function
from typedpipes.core.chunk import DataChunk, batch_count, batch_type
from typedpipes.core.element_types import item_type
from typedpipes.core.node import Need
from typedpipes.core.passes import running
from typedpipes.core.pipes import IterDataPipe
from typedpipes.core.registry import functional_datapipe
from typedpipes.core.traits import CONVERTS, EXPANDS, Traits
from typedpipes.core.wrapper import as_pipe
from typedpipes.hints import Hint, describe, guarantees, overlaps

__all__ = ["Batcher", "Packer", "Rows2Columnar", "UnBatcher"]

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Chunk = TypeVar("Chunk", bound=list[Any])

_GAP = object()


def chunks(
    elements: Iterable[Any], size: int, kind: Callable[[Iterable[Any]], Chunk]
) -> Iterator[Chunk]:
    """Cut the elements into lists of `size`, of which the last may be shorter."""
    elements = iter(elements)
    # The first shows that there is so much data, before `zip_longest` makes room for it.
    first = [kind(islice(elements, size))]
    is_full = len(first[0]) == size
    if first[0]:
        yield first.pop()
    for row in zip_longest(*[elements] * size, fillvalue=_GAP) if is_full else ():
        yield kind(row if row[-1] is not _GAP else (each for each in row if each is not _GAP))


@functional_datapipe("batch")
class Batcher(IterDataPipe[DataChunk[T]]):
    """Group consecutive elements into lists of `batch_size`.

    >>> list(IterableWrapper(range(5)).batch(2))
    [[0, 1], [2, 3], [4]]

    `drop_last` drops a last batch that is short. `wrapper_class` is called on each list.
    """

    def __init__(
        self,
        datapipe: Iterable[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: type[list[Any]] = DataChunk,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.batch_size = at_least("batch_size", batch_size, 1)
        self.drop_last = drop_last
        self.wrapper_class = function("wrapper_class", wrapper_class)

    @property
    def _traits(self) -> Traits:
        size = self.batch_size if self.wrapper_class in (DataChunk, list) else 0
        return Traits(splittable=not self.drop_last, batch_size=size, holds=self.batch_size)

    def _element_type(self) -> Hint:
        return batch_type(self.wrapper_class, self.datapipe.element_type)

    def __iter__(self) -> Iterator[DataChunk[T]]:
        wrap: Any = self.wrapper_class
        direct, size = wrap in (DataChunk, list), self.batch_size
        batches: Iterator[Any] = chunks(self.datapipe, size, wrap if direct else list)
        if self.drop_last:
            batches = (batch for batch in batches if len(batch) == size)
        return batches if direct else (wrap(batch) for batch in batches)

    def __len__(self) -> int:
        return batch_count(len(self.datapipe), self.batch_size, self.drop_last)


@functional_datapipe("unbatch")
class UnBatcher(IterDataPipe[T_co]):
    """Yield the items of each batch.

    >>> list(IterableWrapper([[0, 1], [2]]).unbatch())
    [0, 1, 2]

    `unbatch_level` says how many levels to open; -1 opens lists at any depth.
    """

    @overload
    def __init__(
        self: UnBatcher[T], datapipe: Iterable[Sequence[T]], unbatch_level: Literal[1] = 1
    ) -> None: ...
    @overload
    def __init__(
        self: UnBatcher[T], datapipe: Iterable[Sequence[Sequence[T]]], unbatch_level: Literal[2]
    ) -> None: ...
    @overload
    def __init__(self: UnBatcher[Any], datapipe: Iterable[object], unbatch_level: int) -> None: ...
    def __init__(self, datapipe: Iterable[Any], unbatch_level: int = 1) -> None:
        self.datapipe = as_pipe(datapipe)
        self.unbatch_level = at_least("unbatch_level", unbatch_level, -1)

    @property
    def _traits(self) -> Traits:
        return EXPANDS

    def _element_type(self) -> Hint:
        hint = self.datapipe.element_type
        for _ in range(self.unbatch_level):
            hint = item_type(hint)
        if self.unbatch_level == -1:
            for _ in range(_DEEPEST_TYPE):
                hint = item_type(hint) if guarantees(hint, list[Any]) else hint
            return Any if overlaps(hint, list[Any]) else hint
        return hint

    def _needs(self) -> list[Need]:
        return [Need(self.datapipe, Sequence[Any])] if self.unbatch_level > 0 else []

    def __iter__(self) -> Iterator[T_co]:
        level, run = self.unbatch_level, running(self)
        for batch in self.datapipe:
            try:
                yield from batch if level == 1 and isinstance(batch, list) else _items(batch, level)
            except IndexError as error:
                run.fail(error, batch)


_DEEPEST_TYPE = 8


def _items(value: Any, level: int) -> Iterator[Any]:
    if level == 0 or (level < 0 and not isinstance(value, list)):
        yield value
    elif isinstance(value, Sequence) and not isinstance(value, str | bytes):
        for item in value:
            yield from _items(item, level - 1)
    else:
        raise IndexError(
            f"`unbatch_level` exceeds the depth of the batches: found {describe(value)} where a "
            "list was due; use `flatmap` for other iterables"
        )


@functional_datapipe("rows2columnar")
class Rows2Columnar(IterDataPipe[dict[str, list[Any]]]):
    """Turn each batch of rows into a dict of columns.

    >>> list(IterableWrapper([{"a": 1}, {"a": 2}]).batch(2).rows2columnar())
    [{'a': [1, 2]}]

    `column_names` picks from dicts, and names the items of lists. A row with other columns than
    the rest is an error, since it would shift the values below it.
    """

    def __init__(
        self,
        source_datapipe: Iterable[Sequence[Mapping[str, object] | Sequence[object]]],
        column_names: Sequence[str] | None = None,
    ) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.column_names = list(column_names or ())

    @property
    def _traits(self) -> Traits:
        return CONVERTS

    def __iter__(self) -> Iterator[dict[str, list[Any]]]:
        run = running(self)
        for batch in self.source_datapipe:
            try:
                yield self._columns(batch)
            except Exception as error:
                run.fail(error, batch)

    def _columns(self, rows: Sequence[Any]) -> dict[str, list[Any]]:
        if not rows:
            return {}
        keyed = isinstance(rows[0], Mapping)
        names = self.column_names or (list(rows[0]) if keyed else [])
        if not (keyed and self.column_names) and set(map(len, rows)) != {len(names)}:
            odd = next(row for row in rows if len(row) != len(names))
            raise ValueError(
                f"Each row must have the columns {names} but one is {describe(odd)}; see "
                "`column_names`"
            )
        keys = names if keyed else range(len(names))
        return {name: [row[key] for row in rows] for name, key in zip(names, keys, strict=True)}

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("pack")
class Packer(IterDataPipe[list[T]]):
    """Join token sequences end to end, and cut them into blocks of `length`.

    >>> list(IterableWrapper([[1, 2, 3], [4, 5]]).pack(2))
    [[1, 2], [3, 4], [5]]

    The last block may be short, unless `drop_last` drops it. The blocks are the same for any
    number of workers, which therefore each read everything above; put a `sharding_filter` above
    to have each worker pack its own share.
    """

    def __init__(
        self, datapipe: Iterable[Iterable[T]], length: int, drop_last: bool = False
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.length = at_least("length", length, 1)
        self.drop_last = drop_last

    @property
    def _traits(self) -> Traits:
        return Traits(holds=1)

    def __iter__(self) -> Iterator[list[T]]:
        length = self.length
        tokens: list[T] = []
        for sequence in self.datapipe:
            tokens.extend(sequence)
            if len(tokens) >= length:
                end = len(tokens) - len(tokens) % length
                for start in range(0, end, length):
                    yield tokens[start : start + length]
                del tokens[:end]
        if tokens and not self.drop_last:
            yield tokens
