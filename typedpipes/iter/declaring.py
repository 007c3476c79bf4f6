"""Declaring the type that a function gives: `pipe.into(Out).map(fn)`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, TypeForm, overload

import numpy as np

from typedpipes.core.model.arguments import OnError
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.hints import format_hint, require_hint
from typedpipes.iter._columns import Columns
from typedpipes.iter.concurrency import ThreadPoolMapper
from typedpipes.iter.flat_mapping import BatchMapper, FlatMapper
from typedpipes.iter.mapping import Mapper, RandomMapper, StarMapper

__all__ = ["Into", "into"]


@functional_datapipe("into")
def into[T, Out](datapipe: IterDataPipe[T], hint: TypeForm[Out]) -> Into[T, Out]:
    """Declare the type of the elements that the next function gives.

    >>> from typing import TypedDict
    >>> class Counted(TypedDict):
    ...     text: str
    ...     words: int
    >>> docs = IterableWrapper([{"text": "a b"}])
    >>> list(docs.into(Counted).map(lambda doc: {**doc, "words": len(doc["text"].split())}))
    [{'text': 'a b', 'words': 2}]

    Follow it with `map`, `starmap`, `flatmap`, `random_map`, `map_batches` or `threadpool_map`.
    Type checkers check the function against the type, and each element is validated as it is made.
    With `input_col`, a record of the declared class is built from the element's fields.

    Args:
        hint: The type of the new elements.
    """
    return Into(datapipe, hint)


# This is a step of its own, and not a keyword of `map`, because pyright infers a lambda before it
# has solved the other arguments.
class Into[T, Out]:
    """A pipe of `T` that awaits a function to `Out`. Each method is as the op of its name."""

    def __init__(self, datapipe: IterDataPipe[T], hint: TypeForm[Out]) -> None:
        self._source, self._hint = datapipe, require_hint(hint)

    def __repr__(self) -> str:
        return f"<into({format_hint(self._hint)}), to be followed by `.map(fn)` or its kin>"

    def _stage(self, op: Callable[..., Any], *args: object, **kwargs: object) -> IterDataPipe[Out]:
        stage = op(self._source, *args, **kwargs)
        stage._call.into = type(None) if self._hint is None else self._hint
        return stage  # type: ignore[no-any-return]

    @overload
    def map(self, fn: Callable[[T], Out], *, on_error: OnError = "raise") -> IterDataPipe[Out]: ...
    @overload
    def map(
        self,
        fn: Callable[Concatenate[T, ...], Out],
        *,
        fn_args: Sequence[object],
        fn_kwargs: Mapping[str, object] | None = None,
        on_error: OnError = "raise",
    ) -> IterDataPipe[Out]: ...
    @overload
    def map(
        self,
        fn: Callable[Concatenate[T, ...], Out],
        *,
        fn_kwargs: Mapping[str, object],
        on_error: OnError = "raise",
    ) -> IterDataPipe[Out]: ...
    @overload
    def map(
        self,
        fn: Callable[..., object],
        input_col: Columns,
        output_col: Columns = None,
        *,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
        on_error: OnError = "raise",
    ) -> IterDataPipe[Out]: ...
    def map(self, *args: object, **kwargs: object) -> IterDataPipe[Out]:
        return self._stage(Mapper, *args, **kwargs)

    @overload
    def starmap[*Ts](
        self: Into[tuple[*Ts], Out], fn: Callable[[*Ts], Out], *, on_error: OnError = "raise"
    ) -> IterDataPipe[Out]: ...
    @overload
    def starmap(
        self: Into[list[Any], Out], fn: Callable[..., Out], *, on_error: OnError = "raise"
    ) -> IterDataPipe[Out]: ...
    def starmap(self, *args: object, **kwargs: object) -> IterDataPipe[Out]:
        return self._stage(StarMapper, *args, **kwargs)

    @overload
    def flatmap(
        self, fn: Callable[[T], Iterable[Out]], *, on_error: OnError = "raise"
    ) -> IterDataPipe[Out]: ...
    @overload
    def flatmap(
        self, fn: Callable[..., Iterable[Out]], input_col: Columns, *, on_error: OnError = "raise"
    ) -> IterDataPipe[Out]: ...
    @overload
    def flatmap(
        self, *, input_col: Columns = None, on_error: OnError = "raise"
    ) -> IterDataPipe[Out]: ...
    def flatmap(self, *args: object, **kwargs: object) -> IterDataPipe[Out]:
        return self._stage(FlatMapper, *args, **kwargs)

    def random_map(
        self,
        fn: Callable[[T, np.random.Generator], Out],
        *,
        seed: int | None = None,
        on_error: OnError = "raise",
    ) -> IterDataPipe[Out]:
        return self._stage(RandomMapper, fn, seed=seed, on_error=on_error)

    @overload
    def map_batches(
        self,
        fn: Callable[[list[T]], Iterable[Out]],
        batch_size: int,
        *,
        on_error: OnError = "raise",
    ) -> IterDataPipe[Out]: ...
    @overload
    def map_batches(
        self,
        fn: Callable[[list[Any]], Iterable[Out]],
        batch_size: int,
        input_col: Columns,
        *,
        on_error: OnError = "raise",
    ) -> IterDataPipe[Out]: ...
    def map_batches(self, *args: object, **kwargs: object) -> IterDataPipe[Out]:
        return self._stage(BatchMapper, *args, **kwargs)

    @overload
    def threadpool_map(
        self,
        fn: Callable[[T], Out],
        *,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        on_error: OnError = "raise",
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[object, ...] = (),
    ) -> IterDataPipe[Out]: ...
    @overload
    def threadpool_map(
        self,
        fn: Callable[..., object],
        input_col: Columns,
        output_col: Columns = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        *,
        on_error: OnError = "raise",
        **threadpool_kwargs: Any,
    ) -> IterDataPipe[Out]: ...
    def threadpool_map(self, *args: object, **kwargs: object) -> IterDataPipe[Out]:
        return self._stage(ThreadPoolMapper, *args, **kwargs)


@functional_datapipe("into")
def indexed_into[T, Out](datapipe: MapDataPipe[T], hint: TypeForm[Out]) -> IndexedInto[T, Out]:
    """Declare the type of the elements that the next `map` gives.

    >>> SequenceWrapper(["7"]).into(tuple[str, int]).map(lambda text: (text, int(text)))[0]
    ('7', 7)

    Each element is validated as it is fetched.

    Args:
        hint: The type of the new elements.
    """
    return IndexedInto(datapipe, hint)


class IndexedInto[T, Out]:
    """A map-style pipe of `T` that awaits a function to `Out`."""

    def __init__(self, datapipe: MapDataPipe[T], hint: TypeForm[Out]) -> None:
        self._source, self._hint = datapipe, hint

    def map(self, fn: Callable[[T], Out]) -> MapDataPipe[Out]:
        return self._source.map(fn).validate(self._hint)
