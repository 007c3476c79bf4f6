"""Ops that call a function to make new elements."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, Literal, overload

import numpy as np

from typedpipes.core.model.arguments import OnError, at_least, error_policy, function
from typedpipes.core.model.node import WHOLE_ELEMENT, Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint, signature_of, substitute
from typedpipes.iter._columns import Call, Columns
from typedpipes.iter.batching import chunks

__all__ = ["BatchMapper", "FlatMapper", "Mapper", "RandomMapper"]


@functional_datapipe("map")
class Mapper[Out](IterDataPipe[Out], kind="map"):
    """Call a function on each element, or on the columns `input_col` of it.

    >>> list(IterableWrapper([1, 2]).map(str))
    ['1', '2']
    >>> list(IterableWrapper([("a", 1)]).map(str.upper, input_col=0))
    [('A', 1)]

    With `input_col`, the result replaces those columns in a copy of the element, or goes to
    `output_col`, where -1 appends. `fn_args` and `fn_kwargs` follow the element in each call.
    """

    @overload
    def __init__[U, T](
        self: Mapper[U],
        datapipe: Iterable[T],
        fn: Callable[[T], U],
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: Mapper[U],
        datapipe: Iterable[T],
        fn: Callable[Concatenate[T, ...], U],
        *,
        fn_args: Sequence[object],
        fn_kwargs: Mapping[str, object] | None = None,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: Mapper[U],
        datapipe: Iterable[T],
        fn: Callable[Concatenate[T, ...], U],
        *,
        fn_kwargs: Mapping[str, object],
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__[U, Other, T](
        self: Mapper[tuple[U, Other]],
        datapipe: Iterable[tuple[T, Other]],
        fn: Callable[[T], U],
        input_col: Literal[0],
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__[Other, U, T](
        self: Mapper[tuple[Other, U]],
        datapipe: Iterable[tuple[Other, T]],
        fn: Callable[[T], U],
        input_col: Literal[1],
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__(
        self: Mapper[Any],
        datapipe: Iterable[object],
        fn: Callable[..., object],
        input_col: Columns,
        output_col: Columns = None,
        *,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
        on_error: OnError = "raise",
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Columns = None,
        output_col: Columns = None,
        *,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
        on_error: OnError = "raise",
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self._call = Call(input_col, output_col, fn_args, fn_kwargs)
        self.fn = self._call.checked("fn", fn)
        self.input_col, self.output_col = input_col, self._call.output_col
        self.on_error = error_policy(on_error)

    def _element_type(self) -> Hint:
        return self._call.edited_type(self.datapipe, self.fn)

    def _needs(self) -> list[Need]:
        return self._call.needs(self.datapipe, self.fn)

    def __iter__(self) -> Iterator[Out]:
        fn, run = self._call.editor(self.fn), running(self)
        for element in self.datapipe:
            try:
                yield fn(element)
            except Exception as error:
                run.fail(error, element)

    def __len__(self) -> int:
        return self._length_unless_skipping(self.datapipe, self.on_error)


@functional_datapipe("random_map")
class RandomMapper[U](IterDataPipe[U], kind="map", random=True):
    """Call `fn(element, rng)` with a numpy generator that is seeded for this element and epoch.

    >>> noisy = IterableWrapper([10, 20]).random_map(lambda n, rng: n + rng.random(), seed=0)
    >>> list(noisy) == list(noisy)
    True

    The draws depend on the seed, the epoch, the shard and the position, so they are the same
    after a resume. The generator is reused: draw from it during the call, and don't keep it.
    """

    def __init__[T](
        self,
        datapipe: Iterable[T],
        fn: Callable[[T, np.random.Generator], U],
        *,
        seed: int | None = None,
        on_error: OnError = "raise",
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.fn = function("fn", fn)
        self.seed = seed
        self.on_error = error_policy(on_error)

    def __iter__(self) -> Iterator[U]:
        fn, run = self.fn, running(self)
        # Philox jumps to any position for a fifth of the cost of making a generator.
        bits = np.random.Philox(run.seed(self.seed))
        rng, start = np.random.Generator(bits), bits.state
        counter = start["state"]["counter"]
        for element, counter[-1] in zip(self.datapipe, run.positions, strict=False):
            bits.state = start
            try:
                yield fn(element, rng)
            except Exception as error:
                run.fail(error, element, index=int(counter[-1]))

    def __len__(self) -> int:
        return self._length_unless_skipping(self.datapipe, self.on_error)


@functional_datapipe("flatmap")
class FlatMapper[Out](IterDataPipe[Out], kind="flat_map"):
    """Call a function on each element, and yield the items of each result.

    >>> list(IterableWrapper(["a b", "c"]).flatmap(str.split))
    ['a', 'b', 'c']

    With no function, the elements themselves are flattened. A pipe that the function builds runs
    whole in the worker that built it. If a result fails half-way and `on_error` goes on, the
    items that it gave before that stay.
    """

    @overload
    def __init__[U, T](
        self: FlatMapper[U],
        datapipe: Iterable[T],
        fn: Callable[[T], Iterable[U]],
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__[U](
        self: FlatMapper[U], datapipe: Iterable[Iterable[U]], *, on_error: OnError = "raise"
    ) -> None: ...
    @overload
    def __init__[U](
        self: FlatMapper[U],
        datapipe: Iterable[object],
        fn: Callable[..., Iterable[U]],
        input_col: Columns,
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__(
        self: FlatMapper[Any],
        datapipe: Iterable[object],
        fn: None = None,
        *,
        input_col: Columns,
        on_error: OnError = "raise",
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        fn: Callable[..., Any] | None = None,
        input_col: Columns = None,
        *,
        on_error: OnError = "raise",
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self._call = Call(input_col)
        default = _itself if len(self._call.columns) == 1 else _all_of
        self.fn = self._call.checked("fn", default if fn is None else fn)
        self.on_error = error_policy(on_error)

    def _element_type(self) -> Hint:
        return item_type(self._call.result_type(self.datapipe, self.fn))

    def _needs(self) -> list[Need]:
        return self._call.needs(self.datapipe, self.fn)

    def __iter__(self) -> Iterator[Out]:
        fn, run = self._call.reader(self.fn), running(self)
        for element in self.datapipe:
            try:
                yield from fn(element)
            except Exception as error:
                run.fail(error, element)


def _itself[T](element: T) -> T:
    return element


def _all_of(*columns: Any) -> tuple[Any, ...]:
    return columns


@functional_datapipe("map_batches")
class BatchMapper[U](IterDataPipe[U], kind="flat_map"):
    """Call a function on lists of `batch_size` elements, and yield the items of each result.

    >>> list(IterableWrapper(range(5)).map_batches(lambda ns: [n * 2 for n in ns], 2))
    [0, 2, 4, 6, 8]

    With `input_col`, the lists hold just that column, or a list of those columns, of each element.
    """

    @overload
    def __init__[T](
        self,
        datapipe: Iterable[T],
        fn: Callable[[list[T]], Iterable[U]],
        batch_size: int,
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__(
        self,
        datapipe: Iterable[object],
        fn: Callable[[list[Any]], Iterable[U]],
        batch_size: int,
        input_col: Columns,
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    def __init__[T](
        self,
        datapipe: Iterable[T],
        fn: Callable[[list[T]], Iterable[U]],
        batch_size: int,
        input_col: Columns = None,
        *,
        on_error: OnError = "raise",
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.fn = function("fn", fn)
        self.batch_size = at_least("batch_size", batch_size, 1)
        self.declare(holds=self.batch_size)
        self.input_col = input_col
        self.on_error = error_policy(on_error)

    def _needs(self) -> list[Need]:
        wanted = item_type(next(iter(signature_of(self.fn).parameters), Any))
        column = WHOLE_ELEMENT if self.input_col is None else self.input_col
        is_list = isinstance(column, list | tuple)
        return [] if is_list else [Need(self.datapipe, substitute(wanted, {}), column)]

    def __iter__(self) -> Iterator[U]:
        run, column = running(self), self.input_col
        pick = Call(column).reader(_listed if isinstance(column, list | tuple) else _itself)
        for batch in chunks(self.datapipe, self.batch_size, list):
            try:
                yield from self.fn(batch if column is None else list(map(pick, batch)))
            except Exception as error:
                run.fail(error, batch)


def _listed(*columns: Any) -> list[Any]:
    return list(columns)
