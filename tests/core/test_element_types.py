from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import new_class
from typing import Annotated, Any, Generic, NamedTuple, Self, TypedDict, TypeGuard, TypeVar

import pytest
import torch
from kit import Numbers, shout, show

from typedpipes import DataChunk, IterDataPipe, MapDataPipe, Shape, issubinstance
from typedpipes.iter import Batcher, IterableWrapper, Mapper, SampleMultiplexer
from typedpipes.map import SequenceWrapper

T = TypeVar("T")
U = TypeVar("U")

INTS = IterableWrapper(range(3))
TEXTS = INTS.map(show)
PAIRS = INTS.zip(TEXTS)


class Apply(IterDataPipe[U]):
    def __init__(self, source: IterDataPipe[T], fn: Callable[[T], U]) -> None:
        self.source, self.fn = source, fn

    def __iter__(self) -> Iterator[U]:
        return map(self.fn, self.source)


class Holder(IterDataPipe[T]):
    def __init__(self, source: IterDataPipe[T]) -> None:
        self.source = source

    def __iter__(self) -> Iterator[T]:
        return iter(self.source)


class Renamed(Holder[U]):
    pass


class Keyed(IterDataPipe[tuple[U, T]], Generic[T, U]):
    def __init__(self, source: IterDataPipe[T], key: U) -> None:
        self.source, self.key = source, key

    def __iter__(self):
        return ((self.key, each) for each in self.source)


class Shower(Mapper):
    def __init__(self, source):
        super().__init__(source, show)


class Optionally(Holder[int]):
    def __init__(self, source: IterDataPipe[int] | None) -> None:
        self.source = source


class Stringer:
    def __call__(self, number: int) -> str: ...


@dataclass
class Box:
    number: int


class Row(TypedDict):
    n: int


class Point(NamedTuple):
    x: int
    y: int


def padded(width: int, number: int) -> str: ...
def first(items: Sequence[T]) -> T: ...
def is_text(value: object) -> TypeGuard[str]: ...
def words(text: str) -> Iterator[bytes]: ...
def counting() -> Iterator[int]: ...
def negated(number: int) -> int: ...
def floats(batch: list[int]) -> list[float]: ...


@pytest.mark.parametrize(
    ("pipe", "expected"),
    [
        (INTS, int),
        (IterableWrapper([1, 2]), Any),
        (IterableWrapper[int]([1, 2]), int),
        (IterableWrapper(counting), int),
        (Numbers(1), Any),
        (INTS.map(lambda n: n), Any),
        (TEXTS.batch(2), DataChunk[str]),
        (TEXTS.batch(2).batch(2).unbatch(2), str),
        (TEXTS.batch(2).batch(2).unbatch(-1), str),
        (INTS.map(partial(padded, 3)), str),
        (INTS.map(Stringer()), str),
        (INTS.map(Box), Box),
        (INTS.map(str), str),
        (TEXTS.batch(2).map(first), str),
        (Apply(INTS, show), str),
        (Renamed(TEXTS), str),
        (Keyed(INTS, b"k"), tuple[bytes, int]),
        (Shower(INTS), str),
        (PAIRS.map(show, input_col=0), tuple[str, str]),
        (PAIRS.map(show, input_col=0, output_col=-1), tuple[int, str, str]),
        (Numbers(1).validate(Point).map(negated, input_col=0), Point),
        (Numbers(1).validate(Row).map(negated, input_col="n"), Row),
        (INTS.concat(TEXTS), int | str),
        (INTS.concat(TEXTS).filter(is_text), str),
        (INTS.filter(bool).shuffle().sharding_filter().header(1).cycle().repeat(2), int),
        (INTS.prefetch().in_memory_cache().set_length(3), int),
        (INTS.mux(INTS).mux_longest(INTS), int),
        (SampleMultiplexer({INTS: 1, TEXTS: 1}), int | str),
        (INTS.zip_longest(TEXTS), tuple[int | None, str | None]),
        (INTS.enumerate(), tuple[int, int]),
        (TEXTS.flatmap(words), bytes),
        (INTS.batch(2).flatmap(), int),
        (INTS.map_batches(floats, 2), float),
        (INTS.threadpool_map(show), str),
        (INTS.batch(2).collate(), Annotated[torch.Tensor, Shape("b"), torch.int64]),
        (INTS.batch(2).collate(into=Row), Row),
        (INTS.batch(2).collate(first), int),
        (INTS.batch(2).in_batch_shuffle(), DataChunk[int]),
        (INTS.batch(2).pack(2), list[int]),
        (INTS.bucketbatch(2), DataChunk[int]),
        (TEXTS.max_token_bucketize(9), DataChunk[str]),
        (INTS.groupby(show, keep_key=True), tuple[str, DataChunk[int]]),
        (TEXTS.zip(INTS).group_by_key(2), DataChunk[tuple[str, int]]),
        (INTS.fork(2)[1], int),
        (INTS.demux(2, negated)[0], int),
        (PAIRS.unzip(2)[1], str),
        (INTS.random_split({"a": 1}, 0)[0], int),
        (INTS.zip_with_iter(TEXTS, str), tuple[int, str]),
        (INTS.zip_with_map(SequenceWrapper("a"), negated), tuple[int, str]),
        (PAIRS.to_map_datapipe(), str),
        (SequenceWrapper(range(3)).map(show).shuffle().batch(2), DataChunk[str]),
        (SequenceWrapper(range(3)).zip(SequenceWrapper("a")).to_iter_datapipe(), tuple[int, str]),
        (SequenceWrapper(range(3)).concat(SequenceWrapper("a")), int | str),
    ],
    ids=lambda value: getattr(type(value), "__name__", None),
)
def test_solved_types(pipe, expected):
    assert pipe.element_type == expected


def test_a_changed_field_changes_the_record_type():
    edited = Numbers(1).validate(Row).map(show, input_col="n").element_type
    assert issubinstance({"n": "1"}, edited)
    assert not issubinstance({"n": 1}, edited)


def test_classes_have_an_element_type():
    class Texts(Holder[str]):
        pass

    class Annotated(IterDataPipe):
        def __iter__(self) -> Generator[bytes, None, None]: ...

    class Indexed(MapDataPipe):
        def __getitem__(self, index) -> float: ...

    found = [cls.element_type for cls in (IterDataPipe, Batcher, Texts, Annotated, Indexed)]
    assert found == [Any, DataChunk[Any], str, bytes, float]


def test_reinforce_type_narrows_one_instance_and_what_reads_it():
    source = IterableWrapper([1])
    batches = source.batch(1)
    assert batches.element_type == DataChunk[Any]
    assert source.reinforce_type(int | str) is source
    assert batches.element_type == DataChunk[int | str]
    assert IterableWrapper([1]).element_type is Any
    with pytest.raises(TypeError, match="can only narrow"):
        source.reinforce_type(float)
    with pytest.raises(TypeError):
        source.reinforce_type(1)


def define(base, method, returns):
    def function(self, *args): ...

    function.__annotations__ = {"return": returns}
    members = {method: function, "__module__": __name__}
    return new_class("Defined", (base,), exec_body=lambda body: body.update(members))


@pytest.mark.parametrize(
    ("base", "method", "returns", "message"),
    [
        (IterDataPipe[int], "__iter__", int, "Expected 'Iterator'"),
        (IterDataPipe[int], "__iter__", list[int], "Expected 'Iterator'"),
        (IterDataPipe[int], "__iter__", Iterable[int], "Expected 'Iterator'"),
        (IterDataPipe[int], "__iter__", Self, "Expected 'Iterator'"),
        (IterDataPipe[int], "__iter__", Iterator[str], "subtype of int.*found str"),
        (IterDataPipe[int], "__iter__", "Iterator[int | None]", "subtype of int"),
        (Holder[int], "__iter__", Iterator[object], "subtype of int"),
        (MapDataPipe[int], "__getitem__", str, "subtype of int.*found str"),
        (IterDataPipe[int], "__init__", int, "to return None"),
    ],
)
def test_wrong_definitions_are_refused(base, method, returns, message):
    with pytest.raises(TypeError, match=message):
        define(base, method, returns)


@pytest.mark.parametrize("returns", [Iterator, Iterator[bool], Generator[int, None, None], Any])
def test_right_definitions_are_accepted(returns):
    assert define(IterDataPipe[int], "__iter__", returns).element_type is int


def test_a_subclass_may_narrow_but_not_widen():
    class Parent(IterDataPipe[int | str]):
        def __iter__(self): ...

    class Narrow(Parent, IterDataPipe[int]):
        pass

    assert Narrow.element_type is int
    with pytest.raises(TypeError, match="widens"):

        class Wide(Parent, IterDataPipe[object]):
            pass


def test_self_with_next_is_an_iterator():
    class Own(IterDataPipe[int]):
        def __iter__(self) -> Self: ...
        def __next__(self) -> int: ...

    assert Own.element_type is int
    with pytest.raises(TypeError, match="subtype of int"):

        class Wrong(IterDataPipe[int]):
            def __iter__(self) -> "Wrong": ...
            def __next__(self) -> str: ...


def test_check_types_names_both_stages_and_types():
    assert TEXTS.map(shout).check_types().element_type is str
    with pytest.raises(
        TypeError, match=r"(?s)yields int.*wants str.*IterableWrapper.*map\(shout\)"
    ):
        INTS.map(shout).check_types()


@pytest.mark.parametrize(
    "pipe",
    [
        INTS.batch(2).map(show),
        INTS.unbatch(),
        INTS.collate(),
        PAIRS.map(shout, input_col=0),
        INTS.filter(shout),
        INTS.groupby(shout),
        INTS.open_files(),
        TEXTS.open_files("r").load_from_tar(),
        Apply(INTS, shout),
        Holder[str](INTS),
        Optionally(TEXTS),
        INTS.to_map_datapipe(shout),
        INTS.max_token_bucketize(9, shout),
        INTS.zip_with_map(SequenceWrapper("a"), abs, padded),
        PAIRS.map_batches(floats, 2, input_col=1),
        SequenceWrapper(range(3)).map(shout),
    ],
)
def test_edges_that_can_never_fit(pipe):
    with pytest.raises(TypeError, match="but the next one wants"):
        pipe.check_types()
