"""Ops that call a function to make any number of new elements."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

from typedpipes.core.model.arguments import OnError, at_least, error_policy, function
from typedpipes.core.model.node import WHOLE_ELEMENT, Need
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import Pass, running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint, signature_of, subscript, substitute
from typedpipes.iter._columns import Call, Columns, result_type
from typedpipes.iter._function_op import FunctionOp
from typedpipes.iter.batching import chunks

__all__ = ["BatchMapper", "FlatMapper"]


@functional_datapipe("flatmap")
class FlatMapper[Out](FunctionOp[Out], kind="flat_map", draws=False):
    """Call a function on each element, and yield the items of each result.

    >>> list(IterableWrapper(["a b", "c"]).flatmap(str.split))
    ['a', 'b', 'c']

    With no function, the elements themselves are flattened. A pipe that the function builds runs
    whole in the worker that built it. If a result fails half-way and `on_error` goes on, the
    items that it gave before that stay.

    Args:
        fn: A function that returns an iterable.
        input_col: The key, field name or index whose value `fn` gets, or a list of several.
        on_error: When a call fails: "raise", "skip", or call a function with the error.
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

    def _result_type(self) -> Hint:
        return item_type(self._call.result_type(self.datapipe, self.fn))

    def _needs(self) -> list[Need]:
        return self._call.needs(self.datapipe, self.fn)

    def __iter__(self) -> Iterator[Out]:
        return self._validated(self._items(running(self)))

    def _items(self, run: Pass) -> Iterator[Out]:
        fn = self._call.reader(self.fn)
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
class BatchMapper[U](FunctionOp[U], kind="flat_map", saves=True, draws=False):
    """Call a function on lists of `batch_size` elements, and yield the items of each result.

    >>> list(IterableWrapper(range(5)).map_batches(lambda ns: [n * 2 for n in ns], 2))
    [0, 2, 4, 6, 8]

    The function may return any number of items. The last list may be shorter than the others.

    Args:
        fn: A function from a list of elements to an iterable.
        batch_size: The number of elements in a list.
        input_col: The column that the lists hold in place of whole elements. With several, each
            item is a list of their values.
        on_error: When a call fails: "raise", "skip", or call a function with the error.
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
        self._call = Call(input_col)
        self.on_error = error_policy(on_error)

    def _result_type(self) -> Hint:
        item = self._call.result_type(self.datapipe, self._picker)
        return item_type(result_type(self.fn, [subscript(list, [item])]))

    @property
    def _picker(self) -> Callable[..., Any]:
        return _listed if isinstance(self.input_col, list | tuple) else _itself

    def _needs(self) -> list[Need]:
        wanted = item_type(next(iter(signature_of(self.fn).parameters), Any))
        column = WHOLE_ELEMENT if self.input_col is None else self.input_col
        is_list = isinstance(column, list | tuple)
        return [] if is_list else [Need(self.datapipe, substitute(wanted, {}), column)]

    def __iter__(self) -> Iterator[U]:
        return self._validated(self._items(running(self)))

    def _items(self, run: Pass) -> Iterator[U]:
        column, pick = self.input_col, self._call.reader(self._picker)
        for batch in run.saving(chunks(self.datapipe, self.batch_size, list)):
            try:
                yield from self.fn(batch if column is None else list(map(pick, batch)))
            except Exception as error:
                run.fail(error, batch)


def _listed(*columns: Any) -> list[Any]:
    return list(columns)
