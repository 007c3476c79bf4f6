# ruff: noqa: F722, F821, UP037  (jaxtyping writes shapes as strings)
import datetime
import decimal
import enum
import uuid
from collections import abc, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any, Literal, NamedTuple, Never, NotRequired, TypedDict

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
import torch
from annotated_types import Ge, Gt, Interval, Le, Len, Lt, MultipleOf, Predicate, Timezone
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import Float, Int
from kit import load
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from typedpipes import Finite, Shape, issubinstance
from typedpipes.testing import fake


class Sample(TypedDict):
    image: Annotated[Tensor, Shape("3 h w"), torch.float32, Interval(ge=0, le=1)]
    mask: Annotated[Tensor, Shape("h w"), torch.int64, Interval(ge=0, lt=21)]
    caption: NotRequired[str]


class Colour(enum.Enum):
    RED, GREEN = 1, 2


class Pair(NamedTuple):
    ids: Int[Tensor, "t"]
    scores: Float[Tensor, "t 2"]


class Symbolic(TypedDict):
    edges: Float[Tensor, "*batch n"]
    values: Float[Tensor, "*batch n+1"]


@dataclass
class Tree:
    children: list[Tree]
    parent: Tree | None


@attrs.define
class Even:
    number: int = attrs.field(validator=attrs.validators.in_(range(0, 100, 2)))


class Model(pydantic.BaseModel):
    share: float = pydantic.Field(gt=0, le=1, alias="Share")
    name: str = pydantic.Field(min_length=20)


class Struct(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=1000, multiple_of=500)]


class Loop(TypedDict):
    again: Loop


type Json = int | str | list[Json] | dict[str, Json] | None

LEAVES = [
    *(Any, None, bool, int, float, complex, str, bytes, Path, decimal.Decimal, uuid.UUID),
    *(
        datetime.date,
        datetime.time,
        datetime.timedelta,
        Literal["a", 1],
        Colour,
        IO[bytes],
        IO[str],
    ),
    *(Tensor, np.ndarray, np.float32, np.integer, Image.Image, tv_tensors.Image, torch.LongTensor),
    *(Sample, Pair, Symbolic, Tree, Even, Model, Struct, Json, list, dict, tuple, tuple[()]),
    *(set[int], frozenset[str], deque[int], defaultdict[str, int], frozendict[str, float]),
    abc.Iterator[int],
    Annotated[datetime.datetime, Timezone(...)],
    Annotated[datetime.date, Lt(datetime.date(1900, 1, 1))],
    Annotated[int, Gt(10**30)],
    Annotated[int, Lt(-5), MultipleOf(1000)],
    Annotated[float, Finite, MultipleOf(0.5)],
    Annotated[str, Len(200, 200)],
    Annotated[int, Predicate(lambda n: n % 2)],
    Annotated[Tensor, Shape("... n n"), torch.bool],
    Annotated[Tensor, Shape(""), torch.complex64],
    Annotated[Tensor, Shape("99 99"), torch.bfloat16, Gt(0), Lt(1)],
    Annotated[Tensor, Len(12)],
    Annotated[NDArray[np.float16], Shape("99 99"), Interval(gt=-1, lt=1)],
    NDArray[np.uint64],
    NDArray[np.str_],
]


@pytest.mark.parametrize("hint", LEAVES, ids=range(len(LEAVES)))
def test_each_kind_of_hint(hint):
    assert [issubinstance(value, hint) for value in fake(hint, 10)] == [True] * 10


def bounded(base, low, span):
    return Annotated[base, Interval(gt=low, le=low + span)]


BASES = [int, float, Annotated[Tensor, Shape("n _"), torch.int8], NDArray[np.float32]]
HINTS = st.recursive(
    st.sampled_from(LEAVES)
    | st.builds(bounded, st.sampled_from(BASES), st.integers(-99, 99), st.integers(1, 300)),
    lambda inner: st.one_of(
        inner.map(lambda hint: list[hint]),
        inner.map(lambda hint: tuple[hint, ...]),
        inner.map(lambda hint: abc.Mapping[str, hint]),
        inner.map(lambda hint: Annotated[abc.Sequence[hint], Len(2, 3)]),
        st.builds(lambda a, b: tuple[a, b], inner, inner),
        st.builds(lambda a, b: list[a] | tuple[b], inner, inner),
        st.builds(lambda a, b: TypedDict("Row", {"a": a, "b": NotRequired[b]}), inner, inner),
    ),
    max_leaves=3,
)


@settings(max_examples=80)
@given(HINTS, st.integers(0, 99))
def test_whatever_it_makes_fits(hint, seed):
    assert [issubinstance(value, hint) for value in fake(hint, 2, seed=seed)] == [True] * 2


def test_sizes_are_given_or_drawn():
    pipe = fake(Sample, 30, h=16)
    assert (len(pipe), pipe.element_type) == (30, Sample)
    assert {each["mask"].shape[0] for each in pipe} == {16}
    assert len({each["mask"].shape[1] for each in pipe}) > 4
    assert {"caption" in each for each in pipe} == {True, False}
    assert {int(label) for each in pipe for label in each["mask"].flatten()} == set(range(21))


def test_jaxtypings_own_dimensions():
    assert [each["values"].shape for each in fake(Symbolic, 1, batch=2, n=40)] == [(2, 41)]


def test_the_seed_alone_chooses_the_values():
    state = torch.get_rng_state()
    values = list(fake(float, 6))
    assert torch.equal(state, torch.get_rng_state())
    assert values == list(load(fake(float, 6), 2)) != list(fake(float, 6, seed=1))


@pytest.mark.parametrize(
    ("hint", "sizes", "message"),
    [
        (Never, {}, "no values"),
        (Annotated[int, Gt(1), Lt(2)], {}, "no integer"),
        (Annotated[float, Ge(2), Le(1)], {}, "nothing is at least 2 and at most 1"),
        (Annotated[Tensor, torch.uint8, Ge(300)], {}, "no integer"),
        (Annotated[Tensor, torch.uint8, torch.int8], {}, "no dtype"),
        (Annotated[str, Predicate(str.isupper)], {}, "none of 100 random values"),
        (dict[str, tuple[int, abc.Callable[[], int]]], {}, r"at \[\*\]\[1\].*no way to make"),
        (Loop, {}, "contains itself"),
        (Sample, {"height": 3}, "no size called 'height'; its sizes are h, w"),
        (Sample, {"h": -1}, "`h` must be"),
    ],
)
def test_a_hint_that_cannot_be_met(hint, sizes, message):
    with pytest.raises(ValueError, match=message):
        fake(hint, 1, **sizes)
