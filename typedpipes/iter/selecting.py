"""Ops that leave elements out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Concatenate, TypeGuard, TypeIs, TypeVar, overload

import numpy as np
import torch

from typedpipes.core.model.arguments import none_or_at_least
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.hints import Hint, describe, guarantees
from typedpipes.iter._columns import Call, Columns

__all__ = ["Filter", "Header"]

U = TypeVar("U")

type Verdict = bool | np.bool_ | torch.Tensor


@functional_datapipe("filter")
class Filter[Out](IterDataPipe[Out], kind="flat_map", draws=False):
    """Keep the elements for which a function returns true.

    >>> list(IterableWrapper(range(5)).filter(lambda n: n % 2 == 0))
    [0, 2, 4]

    The function returns a bool, Python's, numpy's or torch's; anything else, such as the None of
    a forgotten `return`, is an error. A `TypeGuard` or `TypeIs` function narrows the element type.

    Args:
        filter_fn: Says whether to keep an element.
        input_col: The column or columns to pass to it, in place of the element.
        fn_args: More arguments for each call.
        fn_kwargs: Keywords for each call.
    """

    @overload
    def __init__[U, T](
        self: Filter[U], datapipe: Iterable[T], filter_fn: Callable[[T], TypeGuard[U]]
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: Filter[U], datapipe: Iterable[T], filter_fn: Callable[[T], TypeIs[U]]
    ) -> None: ...
    @overload
    def __init__[T](
        self: Filter[T], datapipe: Iterable[T], filter_fn: Callable[[T], Verdict]
    ) -> None: ...
    @overload
    def __init__[T](
        self: Filter[T],
        datapipe: Iterable[T],
        filter_fn: Callable[Concatenate[T, ...], Verdict],
        *,
        fn_args: Sequence[object],
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None: ...
    @overload
    def __init__[T](
        self: Filter[T],
        datapipe: Iterable[T],
        filter_fn: Callable[Concatenate[T, ...], Verdict],
        *,
        fn_kwargs: Mapping[str, object],
    ) -> None: ...
    @overload
    def __init__[T](
        self: Filter[T],
        datapipe: Iterable[T],
        filter_fn: Callable[..., Verdict],
        input_col: Columns,
        *,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        filter_fn: Callable[..., Any],
        input_col: Columns = None,
        *,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self._call = Call(input_col, None, fn_args, fn_kwargs)
        self.filter_fn = self._call.checked("filter_fn", filter_fn)
        self.input_col = input_col

    def _narrows(self) -> bool:
        return not guarantees(self.datapipe.element_type, self.element_type)

    def _element_type(self) -> Hint:
        guard: Any = TypeGuard
        narrowed = self._call.result_type(self.datapipe, self.filter_fn, guard[U])
        return narrowed if self._call.whole and narrowed is not Any else self.datapipe.element_type

    def _needs(self) -> list[Need]:
        return self._call.needs(self.datapipe, self.filter_fn)

    def __iter__(self) -> Iterator[Out]:
        test, run = self._call.reader(self.filter_fn), running(self)
        for element in self.datapipe:
            try:
                verdict = test(element)
                if verdict is True or (verdict is not False and _is_true(verdict)):
                    yield element
            except Exception as error:
                run.fail(error, element)


def _is_true(verdict: object) -> bool:
    if isinstance(verdict, np.bool_) or (
        isinstance(verdict, torch.Tensor) and verdict.dtype is torch.bool
    ):
        return bool(verdict)
    raise ValueError(
        f"`filter_fn` must return a bool but returned {describe(verdict)}; wrap it in `bool(...)`"
    )


@functional_datapipe("header")
class Header[T](IterDataPipe[T], kind="whole", scope="split", saves=True, draws=False):
    """Keep the first `limit` elements, or all of them with None.

    >>> list(IterableWrapper(range(100)).header(3))
    [0, 1, 2]

    Below a `sharding_filter`, the limit applies to each shard.

    Args:
        limit: How many elements to keep.
    """

    def __init__(self, source_datapipe: Iterable[T], limit: int | None = 10) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self.limit = none_or_at_least("limit", limit, 0)

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        left = None if self.limit is None else self.limit - next(run.positions)
        yield from run.saving(islice(self.source_datapipe, left))

    def __len__(self) -> int:
        return len(range(len(self.source_datapipe))[: self.limit])
