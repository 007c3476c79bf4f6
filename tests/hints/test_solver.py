import dataclasses
import functools
import io
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import (
    IO,
    Any,
    Generic,
    Literal,
    NamedTuple,
    Self,
    TypeForm,
    TypeGuard,
    TypeIs,
    TypeVar,
    TypeVarTuple,
)

import numpy as np
import pytest
import torch

from typedpipes.hints import Typed, signature_of, solve, substitute, type_arguments, type_of

T, U, K, V = TypeVar("T"), TypeVar("U"), TypeVar("K"), TypeVar("V")
Ts = TypeVarTuple("Ts")
Whole = TypeVar("Whole", bound=int)


class Chunk(list[T]):
    pass


class Pairs(Chunk[tuple[K, V]], Generic[V, K]):
    pass


class Point(NamedTuple):
    x: "int"
    label: str


@dataclasses.dataclass
class Box(Generic[T]):
    item: T

    def swap(self, item: T) -> Self: ...


class Encoder:
    def __call__(self, text: str, width: int = 0) -> bytes: ...


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> float: ...


def encode(text: str) -> bytes: ...
def first(items: Sequence[V]) -> V: ...
def total(items: Sequence[int]) -> int: ...
def add(pair: tuple[int, float]) -> float: ...
def count() -> Iterator[int]: ...
def is_text(value: object) -> TypeGuard[str]: ...
def is_int(value: object) -> TypeIs[int]: ...
def spread(*values: int) -> str: ...
async def fetch(url: str) -> bytes: ...


def pipe(element):
    return Typed(Iterable[element])


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (range(3), range),
        ([1], list),
        (np.zeros(1), np.ndarray),
        (Box, type[Box]),
        (Box[int](1), Box[int]),
        (Typed(int | None), int | None),
    ],
)
def test_type_of(value, hint):
    assert type_of(value) == hint


@pytest.mark.parametrize(
    ("hint", "base", "arguments"),
    [
        (Chunk[str], Iterable, (str,)),
        (Chunk, Iterable, (Any,)),
        (Pairs[int, str], Chunk, (tuple[str, int],)),
        (Point, tuple, (int, str)),
        (Point, Sequence, (int | str,)),
        (range, Iterable, (int,)),
        (Literal["a"], Iterable, (str,)),
        (Counter[str], Mapping, (str, int)),
        (dict, Mapping, (Any, Any)),
        (Generator[int, None, str], Iterator, (int,)),
        (list[int] | set[str], Iterable, (int | str,)),
        (io.BytesIO, IO, (bytes,)),
        (torch.Tensor, Iterable, (Any,)),
        (Any, Mapping, (Any, Any)),
        (int, Iterable, None),
        (list[int] | None, Iterable, None),
    ],
    ids=repr,
)
def test_type_arguments(hint, base, arguments):
    assert type_arguments(hint, base) == arguments


@pytest.mark.parametrize(
    ("hint", "result"),
    [
        (Chunk[T], Chunk[int]),
        (Box[list[T]], Box[list[int]]),
        (tuple[T, U], tuple[int, Any]),
        (T | None, int | None),
        (list[K], list[None]),
        (Callable[[T], T], Callable[[int], int]),
        (tuple[T, *Ts], tuple[int, str, bytes]),
        (Box, Box),
    ],
    ids=repr,
)
def test_substitute(hint, result):
    assert substitute(hint, {T: int, K: type(None), Ts: tuple[str, bytes]}) == result


@pytest.mark.parametrize(
    ("fn", "parameters", "returns"),
    [
        (encode, (str,), bytes),
        (lambda x: x, (Any,), Any),
        (functools.cache(encode), (str,), bytes),
        (Encoder(), (str, int), bytes),
        (functools.partial(Encoder(), "a"), (int,), bytes),
        (functools.partial(Encoder(), width=1), (str,), bytes),
        (Model(), (torch.Tensor,), float),
        (Box[int](1).swap, (int,), Box[int]),
        (Point, (int, str), Point),
        (Box[str], (str,), Box[str]),
        (Typed(Callable[[int], str]), (int,), str),
        (str, (), str),
        (int, (), int),
        (max, (), Any),
        (Typed(Literal[None]), (), Any),
    ],
)
def test_signature_of(fn, parameters, returns):
    assert signature_of(fn)[:2] == (parameters, returns)


@pytest.mark.parametrize(
    ("element", "fn", "result", "wanted"),
    [
        (int, encode, bytes, {T: str}),
        (int, lambda x: x, Any, {}),
        (int, spread, str, {T: int}),
        (list[int], first, int, {T: Sequence[Any]}),
        (Any, first, Any, {T: Sequence[Any]}),
        (int, Box, Box[int], {}),
        (int, is_text, bool, {T: object}),
    ],
)
def test_mapping_a_function(element, fn, result, wanted):
    solution = solve([(Callable[[T], U], fn), (Iterable[T], pipe(element))])
    assert solution.given == {T: element, U: result}
    assert solution.wanted == wanted


@pytest.mark.parametrize(
    ("hint", "value", "given"),
    [
        (T, 1, {T: int}),
        (T | None, None, {}),
        (T | None, "a", {T: str}),
        (Iterable[T], [1], {T: Any}),
        (Iterable[T | None], pipe(int | None), {T: int}),
        (Iterable[tuple[K, V]], pipe(Point), {K: int, V: str}),
        (Iterable[tuple[K, V]], pipe(tuple[int, ...]), {K: int, V: int}),
        (Iterable[tuple[K, V]], pipe(Any), {K: Any, V: Any}),
        (Iterable[tuple[T, ...]], pipe(Point), {T: int | str}),
        (Iterable[tuple[T, *Ts]], pipe(tuple[int, str, str]), {T: int, Ts: tuple[str, str]}),
        (Iterable[Sequence[T]], pipe(Chunk[str]), {T: str}),
        (Iterable[Sequence[T]], pipe(int), {T: Any}),
        (Iterable[T] | Callable[[], Iterable[T]], count, {T: int}),
        (Iterable[T] | Callable[[], Iterable[T]], "abc", {T: str}),
        (Callable[..., U] | None, encode, {U: bytes}),
        (Callable[..., U] | None, int, {U: int}),
        (Callable[[Any], TypeGuard[U]], is_text, {U: str}),
        (Callable[[Any], TypeGuard[U] | bool], is_int, {U: int}),
        (Callable[[Any], TypeGuard[U]], bool, {}),
        (Callable[[Any], Awaitable[U]], fetch, {U: bytes}),
        (type[T], Point, {T: Point}),
        (type[T] | None, list[int], {T: list[int]}),
        (TypeForm[T], int | None, {T: int | None}),
        (TypeForm[T] | None, Point, {T: Point}),
        (TypeForm[T] | None, None, {}),
    ],
)
def test_what_an_argument_supplies(hint, value, given):
    assert solve([(hint, value)]).given == given


def test_several_arguments_supply_a_union():
    assert solve([(Iterable[T], pipe(int)), (Iterable[T], pipe(str))]).given == {T: int | str}
    assert solve([(Iterable[T], pipe(int)), (Iterable[T], [])]).given == {T: Any}


def test_wishes_reach_through_nested_patterns():
    assert solve([(Callable[[Chunk[T]], Any], total)]).wanted == {T: int}
    assert solve([(Callable[[tuple[K, V]], Any], add)]).wanted == {K: int, V: float}


def test_a_bound_is_wanted():
    assert solve([(Iterable[Whole], pipe(str))]) == ({Whole: str}, {Whole: int})


def test_known_variables_feed_generic_functions():
    assert solve([(Callable[[T], U], first)], {T: list[str]}).given[U] is str
