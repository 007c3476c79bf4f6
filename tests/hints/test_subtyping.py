import dataclasses
import enum
import io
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
    SupportsInt,
    TypeVar,
)

import pytest
from annotated_types import Ge, Gt, Len, Lt, MinLen
from typing_extensions import TypedDict

from typedpipes.hints import guarantees, issubtype, overlaps

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
UserId = NewType("UserId", int)
Ints = int | list["Ints"]
Numbers = float | list["Numbers"]


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Base(TypedDict):
    a: int


class Wider(TypedDict):
    a: NotRequired[float]


class More(TypedDict):
    a: bool
    b: str


class Clash(TypedDict):
    a: str


class Closed(TypedDict, closed=True):
    a: int


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class Loose(Box[int]):
    item: Any


class Chunk(list[T]):
    pass


class Sink(Generic[T_contra]):
    pass


class Reader(Protocol[T]):
    def read(self) -> T: ...


class Lines:
    def read(self) -> str: ...

    def __iter__(self) -> abc.Iterator[str]: ...


STRICTLY_NARROWER = [
    (bool, int),
    (int, float),
    (int, object),
    (Never, int),
    (None, int | None),
    (UserId, int),
    (Literal[1], Literal[1, 2]),
    (Literal[1, "a"], int | str),
    (Literal[Side.LEFT], Side),
    (Literal[1], Annotated[int, Gt(0)]),
    (list[bool], list[int]),
    (list[int], abc.Sequence[float]),
    (Chunk[int], list[int]),
    (dict[str, int], abc.Iterable[str]),
    (str, abc.Sequence[str]),
    (range, abc.Iterable[int]),
    (abc.Generator[int, None, None], abc.Iterator[int]),
    (tuple[int, bool], tuple[int, ...]),
    (tuple[int, str], abc.Sequence[int | str]),
    (tuple[int, *tuple[int, ...]], tuple[int, ...]),
    (Point, tuple[int, int]),
    (More, Base),
    (Base, Wider),
    (Closed, Base),
    (Closed, abc.Mapping[str, int]),
    (Base, dict[str, Any]),
    (Box[bool], Box[int]),
    (Sink[int], Sink[bool]),
    (Ints, Numbers),
    (Lines, Reader[str]),
    (Lines, abc.Iterable[str]),
    (float, SupportsInt),
    (type[bool], type[int]),
    (abc.Callable[[int], bool], abc.Callable[[bool], int]),
    (io.BytesIO, IO[bytes]),
    (io.BufferedReader, BinaryIO),
    (io.StringIO, IO[str]),
    (IO[bytes], abc.Iterable[bytes]),
    (IO[bytes], abc.Iterator),
    (Annotated[int, Gt(0)], int),
    (Annotated[int, Gt(0)], Annotated[int, Ge(0)]),
    (Annotated[str, Len(2, 3)], Annotated[str, MinLen(1)]),
]


@pytest.mark.parametrize(("narrow", "wide"), STRICTLY_NARROWER, ids=repr)
def test_a_narrower_type_fits_one_way(narrow, wide):
    assert issubtype(narrow, wide)
    assert not issubtype(wide, narrow)
    assert overlaps(narrow, wide)
    assert overlaps(wide, narrow)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Any, int),
        (list, list[int]),
        (dict[str, list[Any]], dict[str, list[int]]),
        (tuple, tuple[int, str]),
        (T, int),
        (bool, Literal[True, False]),
        (Side, Literal[Side.LEFT, Side.RIGHT]),
        (BinaryIO, IO[bytes]),
        (abc.Callable[..., int], abc.Callable[[str], int]),
    ],
    ids=repr,
)
def test_types_that_fit_both_ways(a, b):
    assert issubtype(a, b)
    assert issubtype(b, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (int, str),
        (None, int),
        (Literal[1], Literal[True]),
        (Literal["a"], int),
        (list[int], list[str]),
        (list[int], abc.Sequence[str]),
        (Chunk[int], int),
        (tuple[int, int], tuple[int]),
        (tuple[int, str], tuple[int, ...]),
        (tuple[int, str], abc.Sequence[int]),
        (Base, Clash),
        (Closed, More),
        (Base, dict[str, str]),
        (Base, list[int]),
        (Box[int], Box[str]),
        (Box[int], Lines),
        (int, Reader[str]),
        (IO[bytes], IO[str]),
        (io.BytesIO, IO[str]),
        (Annotated[int, Gt(0)], Annotated[int, Lt(0)]),
    ],
    ids=repr,
)
def test_types_that_can_never_fit(a, b):
    assert not any([overlaps(a, b), overlaps(b, a), issubtype(a, b), issubtype(b, a)])


@pytest.mark.parametrize(
    ("a", "b"),
    [(dict, Base), (dict[str, int], Base), (int | str, str | None), (abc.Sized, abc.Iterable[int])],
    ids=repr,
)
def test_types_that_fit_only_sometimes(a, b):
    assert overlaps(a, b)
    assert not issubtype(a, b)


@pytest.mark.parametrize(
    ("a", "b", "sure"),
    [
        (Any, Any, True),
        (Any, object, True),
        (Any, int, False),
        (list, list[int], False),
        (list[int], list, True),
        (tuple, tuple[int, str], False),
        (int, UserId, True),
        (More, Base, True),
        (Base, dict[str, Any], False),
        (Base, dict, True),
        (Loose, Box[int], False),
        (Ints, Numbers, True),
        (abc.Callable[..., int], abc.Callable[[str], int], False),
    ],
    ids=repr,
)
def test_an_unknown_part_guarantees_nothing(a, b, sure):
    assert guarantees(a, b) is sure
