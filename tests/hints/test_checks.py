import collections
import dataclasses
import datetime
import enum
import gzip
import io
import re
import tempfile
import traceback
import typing
from collections import abc
from typing import (
    IO,
    Annotated,
    Any,
    BinaryIO,
    Generic,
    Literal,
    NamedTuple,
    Never,
    NewType,
    NotRequired,
    Protocol,
    Required,
    Self,
    TextIO,
    TypeVar,
)

import annotated_types as at
import numpy as np
import pytest
import torch
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

from typedpipes.hints import (
    Finite,
    compile_check,
    compile_loop,
    issubinstance,
    issubtype,
    mismatch,
)

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Number = TypeVar("Number", bound=float)
Text = TypeVar("Text", str, bytes)
UserId = NewType("UserId", int)
Json = int | str | None | list["Json"] | dict[str, "Json"]
Nested = TypeAliasType("Nested", T | list["Nested[T]"], type_params=(T,))


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Movie(TypedDict):
    title: str
    year: NotRequired[ReadOnly[int]]


class Draft(Movie, total=False):
    author: "Required[str]"
    notes: str


class Closed(TypedDict, closed=True):
    a: int


class Scores(TypedDict, extra_items=float):
    name: str


class Keyed(TypedDict, Generic[T]):
    value: T


class KeyedList(Keyed[list[T]], Generic[T]):
    first: T


class Point(NamedTuple):
    x: float
    y: float = 0


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class IntBox(Box[int]):
    inner: Self | None = None


@dataclasses.dataclass
class Growing(Generic[T]):
    item: T
    more: "Growing[list[T]] | None" = None


class Chunk(list[T]):
    pass


class Named(Protocol):
    name: str

    def greet(self, other: str) -> str: ...


class Person:
    def __init__(self, name):
        self.name = name

    def greet(self, other: str) -> str:
        return other


class Mute(Person):
    def greet(self, other: str) -> None:
        pass


class Stream(abc.Iterable[T_co], Generic[T_co]):
    def __init__(self, element):
        self.element = element

    def _own_hint(self):
        return Stream[self.element]

    def __iter__(self):
        raise AssertionError("must not be read")


class Cell(Generic[T]):
    pass


class Wrapper(io.IOBase):
    pass


def length(text: str) -> int:
    return len(text)


CASES = [
    (int, [1, True], [1.0, "1", None, np.int64(1)]),
    (float, [1.5, 1, np.float64(1)], [1j, np.float32(1)]),
    (complex, [1j, 1.0, 1], ["1"]),
    (None, [None], [0]),
    (Any, [None, 1], []),
    (Never, [], [None]),
    (int | None, [1, None], ["1"]),
    (Literal[1, "a", None, Color.RED], [1, "a", None, Color.RED], [True, 1.0, [], Color.BLUE]),
    (Literal[True], [True], [1]),
    (UserId, [1], ["1"]),
    (Color, [Color.RED], [1]),
    (Number, [1, 1.0], ["1"]),
    (Text, ["a", b"a"], [1]),
    (typing.LiteralString, ["a"], [b"a"]),
    (tuple, [(), (1, "a")], [[]]),
    (tuple[()], [()], [(1,)]),
    (typing.Tuple, [(1,)], [[1]]),  # noqa: UP006
    (typing.Tuple[()], [()], [(1,)]),  # noqa: UP006
    (tuple[int, str], [(1, "a")], [(1,), (1, "a", 2), [1, "a"], ("a", 1)]),
    (tuple[int, ...], [(), (1, 2)], [(1, "a")]),
    (tuple[str, *tuple[int, ...], None], [("a", None), ("a", 1, 2, None)], [("a", "b", None), ()]),
    (list[int], [[], [1] * 99, [True] * 99], [(1,), [1, "x"]]),
    (list[int], [], [[*range(99), bad] for bad in (1.0, "1", Color.RED, np.int64(1), None)]),
    (list[float], [[1.0] * 50 + [1]], [[1.0] * 50 + ["1"]]),
    (typing.List[str], [["a"]], [[1]]),  # noqa: UP006
    (set[int], [{1}], [{"a"}, frozenset({1})]),
    (abc.Set[int], [frozenset({1}), {1: 2}.keys()], [{"a"}]),
    (collections.deque[int], [collections.deque([1])], [collections.deque("a")]),
    (dict[str, int], [{}, {"a": 1}], [{1: 1}, {"a": "b"}, []]),
    (abc.Mapping[str, Any], [collections.ChainMap({"a": 1})], [{1: 1}]),
    (collections.Counter[str], [collections.Counter("a")], [collections.Counter([1])]),
    (abc.ItemsView[str, int], [{"a": 1}.items()], [{"a": "b"}.items()]),
    (abc.Sequence[int], [[1], (1,), b"a", range(10**12)], ["a", {1}]),
    (abc.Iterable[str], ["a", {"a": 1}], [1, [1]]),
    (abc.Container[int], [[1]], [["a"], 1]),
    (Chunk[int], [Chunk([1])], [[1], Chunk(["a"])]),
    (Movie, [{"title": "a"}, {"title": "a", "x": 1}], [{}, {"title": "a", "year": "1"}, []]),
    (Draft, [{"title": "a", "author": "b"}], [{"title": "a"}, {"author": "b"}]),
    (Closed, [{"a": 1}], [{"a": 1, "b": 2}]),
    (Scores, [{"name": "a", "x": 1.0}], [{"name": "a", "x": "b"}]),
    (KeyedList[int], [{"value": [1], "first": 1}], [{"value": 1, "first": 1}]),
    (Point, [Point(1, 2)], [(1, 2), Point("a")]),
    (Box[str], [Box("a")], [Box(1), "a"]),
    (IntBox, [IntBox(1, IntBox(2))], [IntBox("a"), IntBox(1, IntBox("a"))]),
    (Growing[int], [Growing(1, Growing([1]))], [Growing(1, Growing(1))]),
    (Json, [{"a": [1, None, {"b": "c"}]}], [{"a": [1.5]}, [[[{1: 1}]]]]),
    (Nested[int], [1, [1, [2]]], [[1, ["a"]]]),
    (Named, [Person("a")], [Person(1), Mute("a"), 1]),
    (typing.SupportsIndex, [1, np.int64(1)], [1.0]),
    (abc.Callable, [len], [1]),
    (abc.Callable[[str], int], [length, len, lambda x: x], [1, lambda: 1, lambda x, y: 1]),
    (abc.Callable[[int], int], [int], [length]),
    (abc.Callable[..., str], [str], [length]),
    (type[int], [int, bool], [str, 1]),
    (type[int | str], [str], [bytes]),
    (re.Pattern[str], [re.compile("a")], ["a"]),
    (Cell[int], [Cell(), Cell[bool]()], [Cell[str](), 1]),
    (Stream[int], [Stream(bool), Stream(Any)], [Stream(str), [1]]),
    (abc.Iterable[int], [Stream(int)], [Stream(str)]),
    (IO[bytes], [io.BytesIO(), Wrapper(), gzip.open(io.BytesIO())], [io.StringIO(), b""]),  # noqa: SIM115
    (BinaryIO, [io.BytesIO()], [io.StringIO()]),
    (TextIO, [io.StringIO(), io.TextIOWrapper(io.BytesIO())], [io.BytesIO(), Wrapper()]),
    (IO, [io.StringIO(), io.BytesIO()], ["a"]),
    (Annotated[int, at.Gt(0)], [1], [0, -1, "a"]),
    (Annotated[float, at.Interval(ge=0, lt=1)], [0, 0.5], [1, float("nan")]),
    (Annotated[int | None, at.Le(0)], [None, 0], [1]),
    (Annotated[Any, at.Ge(0)], [0], ["a"]),
    (Annotated[list[int], at.Len(1, 2)], [[1]], [[], [1, 2, 3], ["a"]]),
    (Annotated[int, at.MultipleOf(3)], [6], [7]),
    (at.LowerCase[str], ["a"], ["A"]),
    (Annotated[torch.Tensor, at.Ge(0)], [torch.ones(2)], [torch.tensor([1, -1])]),
    (Annotated[float, Finite], [1.0, 10**400], [float("inf"), float("nan")]),
    (Annotated[int, ["unhashable"], "a remark"], [1], ["a"]),
    (
        Annotated[datetime.time, at.Timezone(...)],
        [datetime.time(tzinfo=datetime.UTC)],
        [datetime.time()],
    ),
]


@pytest.mark.parametrize(("hint", "good", "bad"), CASES, ids=lambda case: type(case).__name__)
def test_the_check_and_the_loop_tell_good_values_from_bad(hint, good, bad):
    assert [value for value in good if not issubinstance(value, hint)] == []
    assert [value for value in bad if issubinstance(value, hint)] == []
    rejected = []
    passed = list(compile_loop(hint)([*bad, *good], rejected.append))
    assert list(map(id, passed)) == list(map(id, good))
    assert list(map(id, rejected)) == list(map(id, bad))
    for value in bad:
        assert str(mismatch(value, hint)).startswith("Expected an instance as subtype of")


@pytest.mark.parametrize(
    "thing", [3, "int", [int], (int, str), len, list[3], dict[str], Literal, Annotated]
)
def test_what_is_not_a_type_is_refused(thing):
    with pytest.raises(TypeError, match="Expected a type"):
        issubinstance(1, thing)
    with pytest.raises(TypeError, match="Expected a type"):
        issubtype(int, thing)


@pytest.mark.parametrize("make", [tempfile.SpooledTemporaryFile, tempfile.NamedTemporaryFile])
def test_temporary_files_are_binary_or_text_by_their_mode(make):
    with make(mode="w+b") as binary, make(mode="w+") as text:
        assert [issubinstance(file, IO[bytes]) for file in (binary, text)] == [True, False]
        assert [issubinstance(file, IO[str]) for file in (binary, text)] == [False, True]


@pytest.mark.parametrize("hint", [abc.Iterable[int], abc.Iterator[int]])
def test_an_iterator_is_not_consumed(hint):
    items = iter([1, 2])
    assert issubinstance(items, hint)
    assert list(items) == [1, 2]


def test_a_missing_key_is_not_added_to_a_defaultdict():
    record = collections.defaultdict(str)
    assert not issubinstance(record, Movie)
    assert mismatch(record, Movie).path == ("title",)
    assert record == {}


def test_the_loop_yields_the_dict_subclass_itself():
    record = collections.OrderedDict(title="a")
    assert next(compile_loop(Movie)([record], print)) is record


def test_errors_from_the_source_and_from_reject_pass_through_the_loop():
    def source():
        yield 1
        raise KeyError("source")

    def reject(value):
        raise ValueError(value)

    with pytest.raises(KeyError, match="source"):
        list(compile_loop(int)(source(), reject))
    with pytest.raises(ValueError, match="a") as caught:
        list(compile_loop(int)(["a"], reject))
    assert caught.value.__context__ is None


def test_keys_and_literals_stay_text():
    nasty = "'\"\n]); BODY CONSTANTS {x} \\"
    hint = TypedDict("Nasty", {nasty: Literal[nasty]})
    assert issubinstance({nasty: nasty}, hint)
    assert not issubinstance({nasty: "other"}, hint)


def test_checks_are_cached_by_what_a_hint_means():
    assert compile_check(list[int]) is compile_check(list[int])
    assert compile_check(list[Literal[1]]) is not compile_check(list[Literal[True]])


def test_a_traceback_shows_the_generated_line():
    def fail(value):
        raise OSError

    with pytest.raises(OSError) as caught:
        issubinstance(1, Annotated[int, at.Predicate(fail)])
    frames = traceback.extract_tb(caught.tb)
    assert next(f.line for f in frames if "typedpipes check" in f.filename).startswith("if not")


def test_a_cyclic_value_terminates():
    cycle = [1]
    cycle.append(cycle)
    assert issubinstance(cycle, Json)
    cycle.append(1.5)
    assert not issubinstance(cycle, Json)
    assert mismatch(cycle, Json).path[-1] == 2


def test_shared_parts_are_checked_once():
    value = [1]
    for _ in range(100):
        value = [value, value]
    assert issubinstance(value, Json)


def nested(depth, value):
    for _ in range(depth):
        value = [value]
    return value


def test_nesting_has_a_limit():
    assert issubinstance(nested(200, 1), Json)
    assert mismatch(nested(200, 1.5), Json).path == (0,) * 200
    deep = nested(5000, 1)
    with pytest.raises(RecursionError, match="more than 200 levels"):
        issubinstance(deep, Json)
    errors = []
    assert list(compile_loop(Json)([deep, 1], lambda v: errors.append(mismatch(v, Json)))) == [1]
    assert "more than 200 levels" in errors[0].found


def test_a_hint_may_nest_deeper_than_python_nests_loops():
    hint = int
    for _ in range(30):
        hint = list[hint]
    assert issubinstance(nested(30, 1), hint)
    assert mismatch(nested(30, "a"), hint).path == (0,) * 30
