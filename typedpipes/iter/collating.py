"""The `collate` op, and the types of what it makes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, TypeForm, overload

import numpy as np
import torch

from typedpipes.core.model.arguments import function
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.typecheck.edges import positional_types
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import (
    Hint,
    array_spec,
    compile_check,
    fields_of,
    guarantees,
    mismatch,
    origin_of,
    record_kind,
    require_hint,
    subscript,
    type_arguments,
    union_of,
    unwrap,
)
from typedpipes.iter._stacking import Path, collate, missing
from typedpipes.iter.mapping import Mapper

__all__ = ["Collator"]


type Numeric = float | torch.Tensor | np.ndarray[Any, Any] | np.number[Any] | np.bool_

type _Batch = Sequence[Any] | torch.Tensor | np.ndarray[Any, Any]

_ABSENT: Any = object()
_DEEPEST_TYPE = 8


@functional_datapipe("collate")
class Collator[Out](Mapper[Out]):
    """Turn each batch of samples into tensors, as torch's `default_collate` does.

    >>> list(IterableWrapper([{"n": 1}, {"n": 2}]).batch(2).collate())
    [{'n': tensor([1, 2])}]

    Samples that differ in dtype, shape or keys are an error that names the field and the sample.
    `into` takes a TypedDict, NamedTuple or dataclass: its fields are collated to their declared
    types (a `list[...]` field is left as a list), and the batch is validated. `collate_fn`, or
    `conversion`, replaces all this with a function of your own.
    """

    @overload
    def __init__[U](
        self: Collator[U], datapipe: Iterable[Sequence[object]], *, into: TypeForm[U]
    ) -> None: ...
    @overload
    def __init__(self: Collator[torch.Tensor], datapipe: Iterable[Sequence[Numeric]]) -> None: ...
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
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        custom = conversion if collate_fn is None else collate_fn
        if custom is None and (fn_args or fn_kwargs):
            raise ValueError("`fn_args` and `fn_kwargs` need a `collate_fn` to go to")
        if custom is not None and into is not None:
            raise ValueError("Pass `collate_fn` or `into`; to have both, add `.validate(hint)`")
        self.into = into if into is None else require_hint(into)
        self._is_custom = custom is not None
        default = collate if into is None else _Into(into)
        fn = default if custom is None else function("collate_fn", custom)
        super().__init__(datapipe, fn, None, fn_args=fn_args, fn_kwargs=fn_kwargs)

    def _element_type(self) -> Hint:
        if self._is_custom:
            return super()._element_type()
        return self.into or collated_type(item_type(self.datapipe.element_type))

    def _needs(self) -> list[Need]:
        return super()._needs() if self._is_custom else [Need(self.datapipe, _Batch)]


def collated_type(sample: Hint, depth: int = _DEEPEST_TYPE) -> Hint:
    """The type of a collated batch of such samples."""
    kind = record_kind(sample)
    if guarantees(sample, Numeric):
        return torch.Tensor
    if guarantees(sample, str | bytes):
        return subscript(Sequence, [sample])
    if kind == "typeddict":
        return dict[str, Any]
    if kind is None and depth:
        if (items := positional_types(sample)) is not None:
            columns = [collated_type(item, depth - 1) for item in items]
            return subscript(list, [union_of(columns or [Any])])
        if origin_of(sample) is dict and (pair := type_arguments(sample, Mapping)):
            return subscript(dict, [pair[0], collated_type(pair[1], depth - 1)])
    return Any


class _Into:
    """Collates to a declared type, and validates the result."""

    def __init__(self, hint: Hint) -> None:
        self._hint = hint
        self._compiled: tuple[_Build, Callable[[object], bool]] | None = None

    def __reduce__(self) -> tuple[type[_Into], tuple[Hint]]:
        return _Into, (self._hint,)

    def __call__(self, samples: Sequence[Any]) -> object:
        self._compiled = self._compiled or (_builder(self._hint, ()), compile_check(self._hint))
        build, passes = self._compiled
        if not passes(batch := build(samples)):
            raise mismatch(batch, self._hint)
        return batch


type _Build = Callable[[Sequence[Any]], Any]


def _builder(hint: Hint, path: Path) -> _Build:
    """A function from the samples' values at `path` to a value of type `hint`."""
    bare = unwrap(hint)[0]
    if fields_of(bare) is not None:
        return _record_builder(bare, path)
    if (items := positional_types(bare)) is not None:
        builders = [_builder(item, (*path, index)) for index, item in enumerate(items)]
        return lambda values: tuple(
            build(_column(values, index, index, path, items[index]))
            for index, build in enumerate(builders)
        )
    if (origin_of(bare) or bare) in (list, Sequence):
        return list
    spec = array_spec(hint)

    def stack(values: Sequence[Any]) -> Any:
        batch = collate(values, path)
        if spec is None or not isinstance(batch, torch.Tensor):
            return batch
        # Python's floats have no dtype of their own to keep.
        dtype = spec.dtype
        if (
            isinstance(dtype, torch.dtype)
            and dtype.is_floating_point
            and type(values[0]) in (int, float)
        ):
            return batch.to(dtype)
        return batch.numpy() if spec.kind is np.ndarray else batch

    return stack


def _record_builder(record: Hint, path: Path) -> _Build:
    fields = fields_of(record) or {}
    builders = {name: _builder(field.hint, (*path, name)) for name, field in fields.items()}
    make = dict if record_kind(record) == "typeddict" else origin_of(record) or record

    def build(samples: Sequence[Any]) -> object:
        batch = {}
        for position, (name, field) in enumerate(fields.items()):
            if field.required or any(
                _field(each, name, position) is not _ABSENT for each in samples
            ):
                batch[name] = builders[name](_column(samples, name, position, path, field.hint))
        return make(**batch)

    return build


def _column(samples: Sequence[Any], name: Any, position: int, path: Path, hint: Hint) -> list[Any]:
    try:
        return [sample[name] for sample in samples]
    except LookupError, TypeError:
        column = [_field(sample, name, position) for sample in samples]
    for index, value in enumerate(column):
        if value is _ABSENT:
            raise missing(index, (*path, name), hint)
    return column


def _field(sample: Any, name: Any, position: int) -> Any:
    if isinstance(sample, Mapping):
        return sample.get(name, _ABSENT)
    if type(sample) in (tuple, list):
        return sample[position] if position < len(sample) else _ABSENT
    return getattr(sample, str(name), _ABSENT)
