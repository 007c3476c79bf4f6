"""The `collate` op."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, NamedTuple, Protocol, TypeForm, overload

import numpy as np
import torch

from typedpipes.core.model.arguments import function
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint, require_hint
from typedpipes.iter._batch_types import Numeric as Numeric
from typedpipes.iter._batch_types import collated_type, conflict
from typedpipes.iter._declared_batches import DeclaredBatch
from typedpipes.iter._declared_batches import Pad as Pad
from typedpipes.iter._stacking import collate
from typedpipes.iter.mapping import Mapper

__all__ = ["Collator"]


class _TensorLike(Protocol):
    """A tensor, or a container of them that is indexed by sample, such as a `TensorDict`."""

    __torch_function__: Any


type _Batch = Sequence[Any] | _TensorLike | np.ndarray[Any, Any]


@functional_datapipe("collate")
class Collator[Out](Mapper[Out], kind="map", draws=False):
    """Turn each list of samples into one batch of tensors.

    >>> list(IterableWrapper([{"n": 1}, {"n": 2}]).batch(2).collate())
    [{'n': tensor([1, 2])}]
    >>> from torch import Tensor
    >>> list(IterableWrapper([[4, 9], [2]]).batch(2).collate(into=Tensor, pad=0))
    [tensor([[4, 9],
            [2, 0]])]

    By default the result is that of torch's `default_collate`. Samples that differ in dtype, shape
    or keys are an error that names the field and the sample.

    With `into`, the declared type builds the batch, which is then validated. A tensor field stacks
    lists as rows, in the declared dtype. A `list` field stays a list. Undeclared fields are left
    out. The samples' tensors and arrays are never cast, except to a wider integer dtype.

    Args:
        conversion: Another name for `collate_fn`.
        collate_fn: Your own function from a list of samples to a batch.
        into: The type of a batch: a record, a tuple, a mapping, a tensor or an array.
        pad: The number that fills the ends of short rows, or a dict that has one for each field.
            It needs `into`. Rows of different sizes are an error without it.
        fn_args: Further positional arguments for `collate_fn`.
        fn_kwargs: Keyword arguments for `collate_fn`.
    """

    @overload
    def __init__[U](
        self: Collator[U],
        datapipe: Iterable[Sequence[object]],
        *,
        into: TypeForm[U],
        pad: Pad | None = None,
    ) -> None: ...
    # A named tuple keeps its class. Coming first, this also keeps pyright from reading `Any` as
    # `Numeric`.
    @overload
    def __init__(self: Collator[Any], datapipe: Iterable[Sequence[NamedTuple]]) -> None: ...
    @overload
    def __init__(self: Collator[torch.Tensor], datapipe: Iterable[Sequence[Numeric]]) -> None: ...
    @overload
    def __init__(
        self: Collator[list[torch.Tensor]], datapipe: Iterable[Sequence[tuple[Numeric, ...]]]
    ) -> None: ...
    @overload
    def __init__[K](
        self: Collator[dict[K, torch.Tensor]], datapipe: Iterable[Sequence[Mapping[K, Numeric]]]
    ) -> None: ...
    @overload
    def __init__[K](
        self: Collator[dict[K, Any]], datapipe: Iterable[Sequence[Mapping[K, object]]]
    ) -> None: ...
    @overload
    def __init__(self: Collator[Any], datapipe: Iterable[Sequence[object]]) -> None: ...
    @overload
    def __init__[U, T](
        self: Collator[U], datapipe: Iterable[T], conversion: Callable[[T], U]
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: Collator[U], datapipe: Iterable[T], *, collate_fn: Callable[[T], U]
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: Collator[U],
        datapipe: Iterable[T],
        conversion: Callable[Concatenate[T, ...], U] | None = None,
        collate_fn: Callable[Concatenate[T, ...], U] | None = None,
        *,
        fn_args: Sequence[object],
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None: ...
    @overload
    def __init__[U, T](
        self: Collator[U],
        datapipe: Iterable[T],
        conversion: Callable[Concatenate[T, ...], U] | None = None,
        collate_fn: Callable[Concatenate[T, ...], U] | None = None,
        *,
        fn_kwargs: Mapping[str, object],
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        conversion: Callable[..., Any] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        *,
        into: Any = None,
        pad: Pad | None = None,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        custom = conversion if collate_fn is None else collate_fn
        if custom is None and (fn_args or fn_kwargs):
            raise ValueError("`fn_args` and `fn_kwargs` need a `collate_fn` to go to")
        if custom is not None and into is not None:
            raise ValueError("Pass `collate_fn` or `into`; to have both, add `.validate(hint)`")
        self._batch_type = into if into is None else require_hint(into)
        self._calls_user_code = custom is not None
        fn = batch_function(into, pad)
        super().__init__(
            datapipe,
            fn if custom is None else function("collate_fn", custom),
            None,
            fn_args=fn_args,
            fn_kwargs=fn_kwargs,
        )

    def _result_type(self) -> Hint:
        if self._calls_user_code:
            return super()._result_type()
        return self._batch_type or collated_type(item_type(self.datapipe.element_type))

    def __iter__(self) -> Iterator[Out]:
        """As a map, but it lets go of the samples, which would else wait in every split."""
        fn, run = self._call.editor(self.fn), running(self)
        for samples in self.datapipe:
            try:
                made = [fn(samples)]
            except Exception as error:
                run.fail(error, samples)
                continue
            del samples
            yield made.pop()

    def _needs(self) -> list[Need]:
        return super()._needs() if self._calls_user_code else [Need(self.datapipe, _Batch)]

    def _conflict(self) -> str | None:
        return self._batch_type and conflict(
            item_type(self.datapipe.element_type), self._batch_type
        )


def batch_function(into: Hint = None, pad: Pad | None = None) -> Callable[[Sequence[Any]], Any]:
    """The function from samples to a batch that `collate` calls, given these arguments."""
    if into is None and pad is not None:
        raise ValueError(
            "`pad` needs `into`, the type of a batch, as in `into=dict[str, Tensor], pad=0`"
        )
    return collate if into is None else DeclaredBatch(require_hint(into), pad)
