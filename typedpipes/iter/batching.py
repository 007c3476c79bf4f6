"""Ops that put elements into batches, and take them out again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from typing import Any, Literal, overload

from typedpipes.core.model.arguments import at_least, function
from typedpipes.core.model.chunk import DataChunk, batch_count, batch_type
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint, describe, guarantees, overlaps

__all__ = ["Batcher", "Rows2Columnar", "UnBatcher"]


def chunks[Chunk: list[Any]](
    elements: Iterable[Any], size: int, kind: Callable[[Iterable[Any]], Chunk]
) -> Iterator[Chunk]:
    """Cut the elements into lists of `size`, of which the last may be shorter."""

    def parts() -> Iterator[Iterator[Chunk]]:
        inputs = iter(elements)
        # The first shows that there is so much data, before `batched` makes room for it.
        first = [kind(islice(inputs, size))]
        is_full = len(first[0]) == size
        yield map(list.pop, [first] if first[0] else [])  # Nothing here keeps a batch alive.
        if is_full:
            yield map(kind, batched(inputs, size, strict=False))

    return chain.from_iterable(parts())


@functional_datapipe("batch")
class Batcher[T, Batch = DataChunk[T]](
    IterDataPipe[Batch], kind="flat_map", saves=True, draws=False
):
    """Group consecutive elements into lists of `batch_size`.

    >>> list(IterableWrapper(range(5)).batch(2))
    [[0, 1], [2, 3], [4]]

    `drop_last` drops a last batch that is short. `wrapper_class` is called on each list.

    Args:
        batch_size: How many elements make a batch.
        drop_last: Drop a last batch that is short.
        wrapper_class: Called on the list of each batch.
    """

    @overload
    def __init__[E](
        self: Batcher[E, DataChunk[E]],
        datapipe: Iterable[E],
        batch_size: int,
        drop_last: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        datapipe: Iterable[T],
        batch_size: int,
        drop_last: bool = False,
        *,
        wrapper_class: Callable[[list[T]], Batch],
    ) -> None: ...
    @overload
    def __init__(
        self,
        datapipe: Iterable[T],
        batch_size: int,
        drop_last: bool,
        wrapper_class: Callable[[list[T]], Batch],
    ) -> None: ...
    def __init__(  # type: ignore[misc]
        self,
        datapipe: Iterable[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[T]], object] = DataChunk,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.batch_size = at_least("batch_size", batch_size, 1)
        self.drop_last = drop_last
        self.wrapper_class = function("wrapper_class", wrapper_class)
        self.declare(
            holds=self.batch_size, scope="split", kind="whole" if drop_last else "flat_map"
        )

    def _element_type(self) -> Hint:
        return batch_type(self.wrapper_class, self.datapipe.element_type)

    def __iter__(self) -> Iterator[Batch]:
        wrap: Any = self.wrapper_class
        direct, size = wrap in (DataChunk, list), self.batch_size
        run = running(self)
        elements = run.read(self.datapipe, run.seek() * size)
        batches: Iterator[Any] = run.saving(chunks(elements, size, wrap if direct else list))
        if self.drop_last:
            batches = (batch for batch in batches if len(batch) == size)
        return batches if direct else (wrap(batch) for batch in batches)

    def __len__(self) -> int:
        return batch_count(len(self.datapipe), self.batch_size, self.drop_last)


@functional_datapipe("unbatch")
class UnBatcher[Out](IterDataPipe[Out], kind="flat_map", draws=False):
    """Yield the items of each batch.

    >>> list(IterableWrapper([[0, 1], [2]]).unbatch())
    [0, 1, 2]

    `unbatch_level` says how many levels to open; -1 opens lists at any depth.

    Args:
        unbatch_level: How many levels of lists to open. With -1, all.
    """

    @overload
    def __init__[T](
        self: UnBatcher[T], datapipe: Iterable[Sequence[T]], unbatch_level: Literal[1] = 1
    ) -> None: ...
    @overload
    def __init__[T](
        self: UnBatcher[T], datapipe: Iterable[Sequence[Sequence[T]]], unbatch_level: Literal[2]
    ) -> None: ...
    @overload
    def __init__(
        self: UnBatcher[Any], datapipe: Iterable[object], unbatch_level: Literal[-1, 0]
    ) -> None: ...
    @overload
    def __init__(
        self: UnBatcher[Any], datapipe: Iterable[Sequence[object]], unbatch_level: int
    ) -> None: ...
    def __init__(self, datapipe: Iterable[Any], unbatch_level: int = 1) -> None:
        self.datapipe = as_pipe(datapipe)
        self.unbatch_level = at_least("unbatch_level", unbatch_level, -1)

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

    def __iter__(self) -> Iterator[Out]:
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
class Rows2Columnar(IterDataPipe[dict[str, list[Any]]], kind="map", draws=False):
    """Turn each batch of rows into a dict of columns.

    >>> list(IterableWrapper([{"a": 1}, {"a": 2}]).batch(2).rows2columnar())
    [{'a': [1, 2]}]

    `column_names` picks from dicts, and names the items of lists. A row with other columns than
    the rest is an error, since it would shift the values below it.

    Args:
        column_names: The keys to pick from dicts, or the names of the items of lists.
    """

    def __init__(
        self,
        source_datapipe: Iterable[Sequence[Mapping[str, object] | Sequence[object]]],
        column_names: Sequence[str] | None = None,
    ) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.column_names = list(column_names or ())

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
