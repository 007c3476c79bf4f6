"""A project's own ops, in each style that the stub generator has to read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from typedpipes import IterDataPipe, MapDataPipe, argument_validation, functional_datapipe
from typedpipes.iter import Batcher, Header, Mapper

if TYPE_CHECKING:
    from records import Document

T = TypeVar("T")
U = TypeVar("U")
Number = TypeVar("Number", bound=float)
P = ParamSpec("P")

functional_datapipe("take")(Header)


@functional_datapipe("windows")
class Windower(IterDataPipe[tuple[T, ...]]):
    '''Yield overlapping windows. This text has """ and \\N{ in it, and ends with a quote"'''

    @argument_validation
    def __init__(self, source: IterDataPipe[T], size: int = 2) -> None:
        self.source, self.size = source, size

    def __iter__(self) -> Iterator[tuple[T, ...]]:
        elements = tuple(self.source)
        for start in range(len(elements) - self.size + 1):
            yield elements[start : start + self.size]


@functional_datapipe("words")
class WordSplitter(IterDataPipe[T]):
    @overload
    def __init__(self: WordSplitter[str], source: Iterable[str]) -> None: ...
    @overload
    def __init__(
        self: WordSplitter[list[str]], source: Iterable[str], *, nested: Literal[True]
    ) -> None: ...
    def __init__(self, source: Iterable[str], *, nested: bool = False) -> None:
        self.source, self.nested = source, nested

    def __iter__(self) -> Iterator[Any]:
        for text in self.source:
            yield from [text.split()] if self.nested else text.split()


@functional_datapipe("skip")
class Skipper(IterDataPipe):  # type: ignore[type-arg]
    def __init__(self, source, count=1):  # type: ignore[no-untyped-def]
        self.source, self.count = source, count

    def __iter__(self):  # type: ignore[no-untyped-def]
        yield from [*self.source][self.count :]


@functional_datapipe("chunk")
class Chunker(Batcher[T]):
    """Inherits a generic constructor."""


@functional_datapipe("score")
class Scorer(Mapper[float]):
    """Inherits overloads, and fixes their result."""


@functional_datapipe("clip")
@dataclass
class Clipper(IterDataPipe[Number]):
    source: IterDataPipe[Number]
    limit: float = 1.0

    def __iter__(self) -> Iterator[Number]:
        return (number for number in self.source if number <= self.limit)


@functional_datapipe("texts")
def texts(source: IterDataPipe[Document]) -> Mapper[str]:
    return Mapper(source, lambda document: document.text)


@functional_datapipe("apply")
def apply(
    source: Iterable[T], fn: Callable[Concatenate[T, P], U], *args: P.args, **kwargs: P.kwargs
) -> IterDataPipe[U]:
    return Mapper(source, lambda element: fn(element, *args, **kwargs))


@functional_datapipe("list")
def as_list(source: IterDataPipe[T]) -> list[T]:
    """Has the name of a builtin that the other signatures use."""
    return [*source]


@functional_datapipe("firsts")
def firsts(source: MapDataPipe[Sequence[T]]) -> MapDataPipe[T]:
    return source.map(lambda row: row[0])


@functional_datapipe("repeat", override=True)
def repeat(source: IterDataPipe[T]) -> IterDataPipe[tuple[T, T]]:
    return source.map(lambda element: (element, element))
