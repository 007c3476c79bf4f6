"""Hints, constraints and values that come from other libraries, or are new in Python."""

import datetime
import itertools
import random
from collections.abc import Mapping
from typing import Annotated, TypedDict, TypeForm, Unpack

import jaxtyping
import msgspec
import numpy as np
import pydantic
import pytest
import torch
import typeguard
from annotated_types import Ge, Interval
from jaxtyping import Bool, Float, Float32, Int, Num, Shaped, jaxtyped
from numpy.typing import NDArray
from tensordict import TensorDict
from torch import Tensor, zeros
from torchvision import tv_tensors

from typedpipes.hints import (
    Finite,
    Shape,
    guarantees,
    issubinstance,
    issubtype,
    mismatch,
    overlaps,
)

UNSET, OTHER = sentinel("UNSET"), sentinel("OTHER")
NOW = datetime.datetime.now(datetime.UTC)


class Scores(TypedDict, extra_items=float):
    name: str


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[float, pydantic.Field(le=1, description="a share")], 1.0, 1.5),
        (Annotated[str, pydantic.Field(pattern="^a", max_length=2)], "ab", "ba"),
        (Annotated[float, pydantic.Field(multiple_of=0.1)], 0.3, 0.35),
        (pydantic.FiniteFloat, 1.0, float("nan")),
        (pydantic.PositiveInt, 1, 0),
        (pydantic.constr(min_length=2, pattern="b"), "ab", "aa"),
        (Annotated[int, msgspec.Meta(gt=0, multiple_of=2)], 2, 3),
        (Annotated[list[int], msgspec.Meta(min_length=1)], [1], []),
        (Annotated[datetime.datetime, msgspec.Meta(tz=True)], NOW, NOW.replace(tzinfo=None)),
        (Annotated[int, Unpack[Interval(ge=0, lt=5)]], 4, 5),
        (int | UNSET, UNSET, OTHER),
        (list[UNSET], [UNSET], [None]),
        (TypeForm[int], bool, 3),
        (TypeForm[int | None], int, str),
        (TypeForm, list[int] | None, 3),
        (frozendict[str, int], frozendict(a=1), frozendict(a="1")),
        (frozendict[str, int], frozendict(a=1), frozendict({1: 1})),
        (frozendict[str, int], frozendict(), {}),
        (Mapping[str, int], frozendict(a=1), frozendict(a="1")),
        (Scores, {"name": "a", "f1": 0.5}, {"name": "a", "f1": "high"}),
        (Annotated[tv_tensors.Image, Shape("3 h w")], tv_tensors.Image(zeros(3, 2, 2)), zeros(3)),
        (Annotated[Tensor, torch.float32, Ge(0), Finite], tv_tensors.Image(zeros(3, 2, 2)), 1),
        (Annotated[TensorDict, Shape("2")], TensorDict({}, [2]), TensorDict({}, [3])),
        (Mapping[str, object], TensorDict({"x": zeros(2)}, [2]), {1: 1}),
        (Mapping[str, Tensor], TensorDict({"x": zeros(2)}, [2]), TensorDict({"x": {"y": 1}})),
    ],
)
def test_verdicts(hint, good, bad):
    assert issubinstance(good, hint)
    assert not issubinstance(bad, hint)
    assert mismatch(bad, hint).found


def test_the_new_hints_relate_to_others():
    assert issubtype(UNSET, int | UNSET) and not overlaps(UNSET, int | OTHER)
    assert issubtype(frozendict[str, bool], Mapping[str, int])
    assert not overlaps(frozendict[str, int], Mapping[str, str])
    assert issubtype(type[bool], TypeForm[int]) and not issubtype(TypeForm[str], TypeForm[int])
    assert guarantees(pydantic.PositiveInt, Annotated[int, msgspec.Meta(ge=0)])


def test_the_element_that_is_out_of_bounds_is_shown():
    labels = torch.tensor([[3, 0], [-1, -7]])
    error = mismatch({"labels": labels}, dict[str, Annotated[Tensor, Ge(0)]])
    assert error.found.endswith("int64, with -1 at [1, 0] and 1 more")
    assert (error.path, error.position) == (("labels",), (1, 0))
    assert mismatch(np.array([0, np.inf]), Annotated[np.ndarray, Finite]).found.endswith(
        "inf at [1]"
    )


@pytest.mark.parametrize("hint", [Annotated[np.ndarray, Ge(0)], Annotated[np.ndarray, Finite]])
def test_an_array_of_strings_is_called_one(hint):
    strings = np.array(["1.5", "2"])
    assert mismatch(strings, hint).found.endswith("strings, such as '1.5', and not numbers")
    assert mismatch(strings, NDArray[np.float32]).found == "ndarray of shape (2,), strings"


def test_jaxtyping_gives_the_verdict_on_its_annotations():
    specs = [
        "*batch n",
        "*batch",
        "#n",
        "n #m",
        "*#batch n",
        "n+1",
        "n m",
        "#2 n",
        "... n",
        "_ 2*n",
    ]
    kinds = [Float, Float32, Int, Num, Shaped, Bool]
    shapes = [s for rank in range(4) for s in itertools.product([1, 2, 3], repeat=rank)]
    rng, verdicts = random.Random(0), []
    for _ in range(60):
        first = Shaped[Tensor, rng.choice(["*batch n", "n m", "n"])]
        second = rng.choice(kinds)[Tensor, rng.choice(specs)]
        for _ in range(40):
            pair = tuple(zeros(rng.choice(shapes[:16])) for _ in range(2))
            with jaxtyped("context"):
                expected = isinstance(pair[0], first) and isinstance(pair[1], second)
            assert issubinstance(pair, tuple[first, second]) == expected, (pair, first, second)
            verdicts.append(expected)
    assert 100 < sum(verdicts) < 2000


def test_jaxtyping_unions_and_scopes():
    either = Float[Tensor | np.ndarray, "2"] | Int[np.ndarray, "2"]
    assert issubinstance([zeros(2), np.zeros(2, np.int8)], list[either])
    assert not issubinstance(np.zeros(2, bool), either)
    rows = Float[Tensor, "n"]
    with jaxtyped("context"):
        assert isinstance(zeros(5), rows)
        assert issubinstance([zeros(1), zeros(2)], list[rows])
        assert jaxtyping._storage.get_shape_memo()[0] == {"n": 5}
    pair = tuple[Float[Tensor, "*batch 2"], Float[Tensor, "*batch"]]  # noqa: F722
    assert mismatch((zeros(4, 3, 2), zeros(4)), pair).found.endswith("*batch=(4, 3)")


class Matrix[T]:
    """Stands for a list of equally long lists."""


EVEN, PRIME = object(), object()


def lookup(origin, args, extras):
    def matrix(value, origin, args, memo):
        typeguard.check_type_internal(value, list[list[args[0]]], memo)
        if len(set(map(len, value))) > 1:
            raise typeguard.TypeCheckError("is ragged")

    if EVEN in extras:
        return even
    return matrix if origin is Matrix else prime if origin is PRIME else None


def even(value, origin, args, memo):
    if value % 2:
        raise typeguard.TypeCheckError("is odd")


def prime(value, origin, args, memo):
    if value not in (2, 3, 5):
        raise typeguard.TypeCheckError("is not a small prime")


def test_a_checker_that_is_registered_with_typeguard_decides_at_any_depth(request):
    hint = dict[str, list[Matrix[int] | None]]
    assert not issubinstance({"a": [[[1]]]}, hint)
    typeguard.checker_lookup_functions.append(lookup)
    request.addfinalizer(lambda: typeguard.checker_lookup_functions.remove(lookup))

    assert issubinstance({"a": [None, [[1], [2]]]}, hint)
    assert not issubinstance({"a": [[[1], ["2"]]]}, hint)
    error = mismatch({"a": [None, [[1], []]]}, hint)
    assert (error.path, error.found) == (("a", 1), "list [[1], []]: is ragged")
    assert overlaps(list[list[int]], Matrix[int])

    evens = list[Annotated[int, EVEN]]
    assert issubinstance([2], evens) and mismatch([2, 3], evens).path == (1,)
    assert not guarantees(list[int], evens)
    assert issubinstance([3], list[PRIME]) and not issubinstance([4], list[PRIME])
