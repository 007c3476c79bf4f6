"""Ops that pair elements by key."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, Literal, overload

from typedpipes.core.model.arguments import function, none_or_at_least
from typedpipes.core.model.node import WHOLE_ELEMENT, Need, Node
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe, only_pipes
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import needs_of
from typedpipes.hints import Hint, describe, subscript
from typedpipes.hints.display.reprs import short_repr
from typedpipes.iter._columns import Call, result_type

__all__ = ["IterKeyZipper", "MapKeyZipper"]


class _Join:
    """Makes the output for an element and its match."""

    def __init__(
        self, key_fn: Callable[[Any], Any], merge_fn: Callable[..., Any] | None, keep_key: bool
    ) -> None:
        self.key_fn = function("key_fn", key_fn)
        self.merge_fn = merge_fn if merge_fn is None else function("merge_fn", merge_fn)
        self.keep_key = keep_key

    def __call__(self, key: object, element: object, match: object) -> Any:
        merged = (element, match) if self.merge_fn is None else self.merge_fn(element, match)
        return (key, merged) if self.keep_key else merged

    def needs(self, source: Node, matches: Node) -> list[Need]:
        element, match = (source, WHOLE_ELEMENT), (matches, WHOLE_ELEMENT)
        return needs_of(self.key_fn, element) + needs_of(self.merge_fn, element, match)

    def output_type(self, element: Hint, match: Hint) -> Hint:
        pair = partial(subscript, tuple)
        merge = self.merge_fn
        merged = pair((element, match)) if merge is None else result_type(merge, [element, match])
        return pair((result_type(self.key_fn, [element]), merged)) if self.keep_key else merged


@functional_datapipe("zip_with_iter")
class IterKeyZipper[Out](IterDataPipe[Out], kind="whole", scope="split", draws=False):
    """Pair each element with the element of `ref_datapipe` that has the same key.

    >>> names, sizes = IterableWrapper(["b", "a"]), IterableWrapper(["a=1", "b=2"])
    >>> list(names.zip_with_iter(sizes, key_fn=lambda text: text[0]))
    [('b', 'b=2'), ('a', 'a=1')]

    Up to `buffer_size` references wait for their element; older ones are forgotten. A key with no
    reference, or a reference key that comes twice, is an error. `merge_fn` replaces the pair.

    Args:
        ref_datapipe: The elements to match with.
        key_fn: Gives an element's key.
        ref_key_fn: Gives a reference's key. By default, `key_fn` does.
        buffer_size: How many references may wait. With None, any number.
        merge_fn: Makes the output of an element and its match, in place of a pair.
        keep_key: Yield `(key, output)`.
    """

    @overload
    def __init__[T, R](
        self: IterKeyZipper[tuple[T, R]],
        source_datapipe: Iterable[T],
        ref_datapipe: IterDataPipe[R],
        key_fn: Callable[[T], Hashable],
        ref_key_fn: Callable[[R], Hashable] | None = None,
        keep_key: Literal[False] = False,
        buffer_size: int | None = 10000,
        merge_fn: None = None,
    ) -> None: ...
    @overload
    def __init__[U, T, R](
        self: IterKeyZipper[U],
        source_datapipe: Iterable[T],
        ref_datapipe: IterDataPipe[R],
        key_fn: Callable[[T], Hashable],
        ref_key_fn: Callable[[R], Hashable] | None = None,
        keep_key: Literal[False] = False,
        buffer_size: int | None = 10000,
        *,
        merge_fn: Callable[[T, R], U],
    ) -> None: ...
    @overload
    def __init__[K: Hashable, T, R](
        self: IterKeyZipper[tuple[K, tuple[T, R]]],
        source_datapipe: Iterable[T],
        ref_datapipe: IterDataPipe[R],
        key_fn: Callable[[T], K],
        ref_key_fn: Callable[[R], Hashable] | None = None,
        *,
        keep_key: Literal[True],
        buffer_size: int | None = 10000,
        merge_fn: None = None,
    ) -> None: ...
    @overload
    def __init__[T, R, U](
        self: IterKeyZipper[Any],
        source_datapipe: Iterable[T],
        ref_datapipe: IterDataPipe[R],
        key_fn: Callable[[T], Hashable],
        ref_key_fn: Callable[[R], Hashable] | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: Callable[[T, R], U] = ...,
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Iterable[Any],
        ref_datapipe: IterDataPipe[Any],
        key_fn: Callable[[Any], Hashable],
        ref_key_fn: Callable[[Any], Hashable] | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: Callable[[Any, Any], object] | None = None,
    ) -> None:
        only_pipes("zip_with_iter", [ref_datapipe])
        self.source_datapipe = as_pipe(source_datapipe)
        self.ref_datapipe = ref_datapipe
        self._join = _Join(key_fn, merge_fn, keep_key)
        self.ref_key_fn = key_fn if ref_key_fn is None else function("ref_key_fn", ref_key_fn)
        self.buffer_size = none_or_at_least("buffer_size", buffer_size, 1)
        self.declare(holds=(self.buffer_size or 10000) + 2)

    def _element_type(self) -> Hint:
        element, match = self.source_datapipe.element_type, self.ref_datapipe.element_type
        return self._join.output_type(element, match)

    def _needs(self) -> list[Need]:
        by_reference = Call().needs(self.ref_datapipe, self.ref_key_fn)
        return self._join.needs(self.source_datapipe, self.ref_datapipe) + by_reference

    def __iter__(self) -> Iterator[Out]:
        run, join = running(self), self._join
        references = iter(self.ref_datapipe)
        waiting: OrderedDict[Hashable, object] = OrderedDict()
        for element in self.source_datapipe:
            try:
                key = join.key_fn(element)
                if key not in waiting:
                    self._read_up_to(key, references, waiting)
                yield join(key, element, waiting.pop(key))
            except Exception as error:
                run.fail(error, element)

    def _read_up_to(
        self, key: Hashable, references: Iterator[object], waiting: OrderedDict[Hashable, object]
    ) -> None:
        for reference in references:
            found = self.ref_key_fn(reference)
            if found in waiting:
                raise ValueError(f"`ref_datapipe` has the key {describe(found)} twice")
            if self.buffer_size is not None and len(waiting) > self.buffer_size:
                waiting.popitem(last=False)
            waiting[found] = reference
            if found == key:
                return
        raise BufferError(
            f"`ref_datapipe` has no match for the key {describe(key)}. If it came more than "
            f"{self.buffer_size} references early, raise `buffer_size`"
        )

    def __len__(self) -> int:
        return len(self.source_datapipe)


@functional_datapipe("zip_with_map")
class MapKeyZipper[Out](IterDataPipe[Out], kind="map", draws=False):
    """Pair each element with what a map-style pipe holds under the element's key.

    >>> labels = SequenceWrapper({"a": 1, "b": 2})
    >>> list(IterableWrapper(["b.png", "a.png"]).zip_with_map(labels, lambda name: name[0]))
    [('b.png', 2), ('a.png', 1)]

    Args:
        map_datapipe: The elements to match with, by key.
        key_fn: Gives an element's key.
        merge_fn: Makes the output of an element and its match, in place of a pair.
        keep_key: Yield `(key, output)`.
    """

    @overload
    def __init__[T, R](
        self: MapKeyZipper[tuple[T, R]],
        source_iterdatapipe: Iterable[T],
        map_datapipe: MapDataPipe[R],
        key_fn: Callable[[T], object],
        merge_fn: None = None,
        keep_key: Literal[False] = False,
    ) -> None: ...
    @overload
    def __init__[U, T, R](
        self: MapKeyZipper[U],
        source_iterdatapipe: Iterable[T],
        map_datapipe: MapDataPipe[R],
        key_fn: Callable[[T], object],
        merge_fn: Callable[[T, R], U],
        keep_key: Literal[False] = False,
    ) -> None: ...
    @overload
    def __init__[T, R](
        self: MapKeyZipper[Any],
        source_iterdatapipe: Iterable[T],
        map_datapipe: MapDataPipe[R],
        key_fn: Callable[[T], object],
        merge_fn: Callable[[T, R], object] | None,
        keep_key: bool,
    ) -> None: ...
    @overload
    def __init__[T, R](
        self: MapKeyZipper[Any],
        source_iterdatapipe: Iterable[T],
        map_datapipe: MapDataPipe[R],
        key_fn: Callable[[T], object],
        *,
        keep_key: bool,
    ) -> None: ...
    def __init__(
        self,
        source_iterdatapipe: Iterable[Any],
        map_datapipe: MapDataPipe[Any],
        key_fn: Callable[[Any], object],
        merge_fn: Callable[[Any, Any], object] | None = None,
        keep_key: bool = False,
    ) -> None:
        only_pipes("zip_with_map", [map_datapipe], MapDataPipe)
        self.source_iterdatapipe = as_pipe(source_iterdatapipe)
        self.map_datapipe = map_datapipe
        self._join = _Join(key_fn, merge_fn, keep_key)

    def _element_type(self) -> Hint:
        element, match = self.source_iterdatapipe.element_type, self.map_datapipe.element_type
        return self._join.output_type(element, match)

    def _needs(self) -> list[Need]:
        return self._join.needs(self.source_iterdatapipe, self.map_datapipe)

    def __iter__(self) -> Iterator[Out]:
        run, join, matches = running(self), self._join, self.map_datapipe
        for element in self.source_iterdatapipe:
            try:
                key = join.key_fn(element)
                try:
                    match = matches[key]
                except LookupError:
                    raise KeyError(f"`map_datapipe` has no key {short_repr(key)}") from None
                yield join(key, element, match)
            except Exception as error:
                run.fail(error, element)

    def __len__(self) -> int:
        return len(self.source_iterdatapipe)
