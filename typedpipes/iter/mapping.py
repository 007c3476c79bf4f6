"""Ops that call a function to make one new element of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, Literal, Protocol, overload

import numpy as np

from typedpipes.core.model.arguments import OnError, error_policy, function
from typedpipes.core.model.construction import show
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.edges import column_type, positional_types
from typedpipes.core.typecheck.element_types import item_type, needs_of
from typedpipes.hints import Hint, format_hint, signature_of
from typedpipes.iter._columns import Call, Columns, result_type, validating
from typedpipes.iter._function_op import FunctionOp, disagreement

__all__ = ["Mapper", "RandomMapper", "StarMapper"]


class Module[T, U](Protocol):
    """An `nn.Module`, whose types are on `forward` and not on `__call__`."""

    def forward(self, x: T, /) -> U: ...
    def __call__(self, x: Any, /) -> Any: ...


@functional_datapipe("map")
class Mapper[Out](FunctionOp[Out], kind="map", draws=False):
    """Call a function on each element, or on some of its columns.

    >>> list(IterableWrapper([1, 2]).map(str))
    ['1', '2']
    >>> list(IterableWrapper([("a", 1)]).map(str.upper, input_col=0))
    [('A', 1)]

    With `input_col`, the result goes into a copy of the element, which may be any record, tuple or
    list. The input is never edited. To declare the type of the result, write `into(Out).map(...)`.

    Args:
        fn: A function or an `nn.Module`.
        input_col: The key, field name or index whose value `fn` gets, or a list of several. The
            result replaces the first, and the others are removed.
        output_col: The column that gets the result instead, so that the inputs stay. For a tuple
            or a list, -1 appends it.
        fn_args: Further positional arguments for each call.
        fn_kwargs: Keyword arguments for each call.
        on_error: When a call fails: "raise", "skip", or call a function with the error.
    """

    @overload
    def __init__[U, T](
        self: Mapper[U], datapipe: Iterable[T], fn: Module[T, U], *, on_error: OnError = "raise"
    ) -> None: ...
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

    def _result_type(self) -> Hint:
        return self._call.edited_type(self.datapipe, self.fn)

    def _conflict(self) -> str | None:
        call = self._call
        if call.whole:
            return super()._conflict()
        declared = Any if call.into is None else column_type(call.into, call.target)
        result = call.result_type(self.datapipe, self.fn)
        return call.conflict(self.datapipe) or disagreement(result, declared)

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


@functional_datapipe("starmap")
class StarMapper[Out](FunctionOp[Out], kind="map", draws=False):
    """Call a function on each tuple, with its items as the arguments.

    >>> list(IterableWrapper([("ab", 2), ("c", 3)]).starmap(lambda text, n: text * n))
    ['abab', 'ccc']

    Lists are unpacked too, but a type checker does not know their length.

    Args:
        fn: A function with a parameter for each item.
        on_error: When a call fails: "raise", "skip", or call a function with the error.
    """

    @overload
    def __init__[*Ts, U](
        self: StarMapper[U],
        datapipe: Iterable[tuple[*Ts]],
        fn: Callable[[*Ts], U],
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__[U](
        self: StarMapper[U],
        datapipe: Iterable[list[Any]],
        fn: Callable[..., U],
        *,
        on_error: OnError = "raise",
    ) -> None: ...
    def __init__(
        self, datapipe: Iterable[Any], fn: Callable[..., Any], *, on_error: OnError = "raise"
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self._call = Call()
        self.fn = function("fn", fn)
        self.on_error = error_policy(on_error)

    def _arguments(self) -> Sequence[Hint]:
        element = self.datapipe.element_type
        items = positional_types(element)
        return [item_type(element)] * signature_of(self.fn).required if items is None else items

    def _result_type(self) -> Hint:
        return result_type(self.fn, list(self._arguments()))

    def _needs(self) -> list[Need]:
        columns = [(self.datapipe, index) for index in range(len(self._arguments()))]
        return [Need(self.datapipe, Iterable[Any]), *needs_of(self.fn, *columns)]

    def _conflict(self) -> str | None:
        count, signature = len(self._arguments()), signature_of(self.fn)
        if signature.required <= count == len(signature.taking(count)):
            return super()._conflict()
        return (
            f"`starmap` passes the {count} items of {format_hint(self.datapipe.element_type)}, but "
            f"{show(self.fn)} takes {len(signature.parameters)}; give it a parameter for each"
        )

    def __iter__(self) -> Iterator[Out]:
        fn, run = validating(self.fn, self._call.into), running(self)
        for element in self.datapipe:
            try:
                yield fn(*element)
            except Exception as error:
                run.fail(error, element)

    def __len__(self) -> int:
        return self._length_unless_skipping(self.datapipe, self.on_error)


@functional_datapipe("random_map")
class RandomMapper[U](FunctionOp[U], kind="map", random=True, draws=False):
    """Call `fn(element, rng)` with a numpy generator that is seeded for this element and epoch.

    >>> noisy = IterableWrapper([10, 20]).random_map(lambda n, rng: n + rng.random(), seed=0)
    >>> list(noisy) == list(noisy)
    True

    The draws depend on the seed, the epoch, the shard and the position, so they are the same
    after a resume. The generator is reused: draw from it during the call, and don't keep it.

    Args:
        fn: A function of an element and a `numpy.random.Generator`.
        seed: Fixes the draws. By default they follow the loader's seed, or torch's generator.
        on_error: When a call fails: "raise", "skip", or call a function with the error.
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
        self._call = Call()
        self.seed = seed
        self.on_error = error_policy(on_error)

    def _result_type(self) -> Hint:
        return result_type(self.fn, [self.datapipe.element_type, np.random.Generator])

    def __iter__(self) -> Iterator[U]:
        fn, run = validating(self.fn, self._call.into), running(self)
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
