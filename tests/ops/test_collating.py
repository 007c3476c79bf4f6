from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.typing import NDArray
from torch.utils.data import default_collate

from typedpipes import Shape, ValidationError
from typedpipes.iter import IterableWrapper

Point = namedtuple("Point", "x y")

LEAVES = [
    int,
    float,
    bool,
    str,
    np.float32,
    np.bool_,
    lambda n: np.full((2, 3), n, np.uint8),
    lambda n: np.array(n),
    lambda n: torch.full((2,), n, dtype=torch.bfloat16),
    torch.tensor,
]
makers = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(st.sampled_from(range(5)), inner, inner).map(
        lambda parts: (
            lambda n: [
                lambda a, b: (a, b),
                lambda a, b: [a, b],
                lambda a, b: {"a": a, "b": b},
                lambda a, b: OrderedDict(a=a, b=b),
                Point,
            ][parts[0]](parts[1](n), parts[2](n))
        )
    ),
    max_leaves=6,
)


def collated(samples, **options):
    (batch,) = IterableWrapper([samples]).collate(**options)
    return batch


@given(makers, st.integers(1, 4))
def test_it_gives_what_default_collate_gives(make, count):
    samples = [make(n) for n in range(count)]
    assert repr(collated(samples)) == repr(default_collate(samples))


def test_python_numbers_widen_as_in_torch():
    for samples in ([1, 2.5], [2.5, 1], [True, 2], [True, 0.5]):
        assert repr(collated(samples)) == repr(default_collate(samples))
    assert collated([True, 2, np.int64(3)]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize(
    ("usual", "odd", "found"),
    [
        (torch.zeros(2), torch.zeros(2, dtype=torch.float64), "float64"),
        (torch.zeros(2), torch.zeros(2, dtype=torch.uint8), "uint8"),
        (torch.zeros(2), torch.zeros(3), "(3,)"),
        (torch.zeros(2), np.zeros(2, np.float32), "ndarray"),
        (np.zeros(2, np.float32), np.zeros(2), "float64"),
        (np.zeros(2), np.zeros(3), "(3,)"),
        (np.float32(1), np.float64(1), "float64"),
        (1, None, "None"),
        (1, "1", "str"),
        (1, 2**70, "int"),
        ([1, 2], [1], "list"),
    ],
)
def test_an_odd_sample_is_named_with_its_field(usual, odd, found, position):
    samples = [{"x": odd if n == position else usual} for n in range(4)]
    with pytest.raises(ValidationError) as caught:
        collated(samples)
    assert caught.value.path == (position, "x")
    assert found in caught.value.found


def test_uneven_keys_are_an_error_in_either_direction():
    for samples, path in ([{"a": 1, "b": 1}, {"a": 1}], (1, "b")), ([{}, {"b": 1}], (0, "b")):
        with pytest.raises(ValidationError, match="no such field") as caught:
            collated(samples)
        assert caught.value.path == path


def test_what_cannot_be_collated_is_named():
    with pytest.raises(ValidationError, match=r"(?s)\[0\]\['x'\].*None.*collate_fn"):
        collated([{"x": None}, {"x": None}])


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    weight: float


class Batch(TypedDict):
    tokens: list[list[int]]
    weight: Annotated[torch.Tensor, Shape("n"), torch.float32]
    extra: NotRequired[torch.Tensor]


class Arrays(NamedTuple):
    x: NDArray[np.int64]
    y: torch.Tensor


def test_into_collates_each_field_to_its_declared_type():
    batch = collated([Sample([1], 0.5), Sample([2, 3], 1)], into=Batch)
    assert batch.keys() == {"tokens", "weight"}
    assert batch["tokens"] == [[1], [2, 3]]
    assert batch["weight"].dtype is torch.float32
    arrays = collated([(1, 2), (3, 4)], into=Arrays)
    assert (arrays.x.tolist(), arrays.y.tolist()) == ([1, 3], [2, 4])
    pair = collated([(1, "a")], into=tuple[torch.Tensor, list[str]])
    assert (type(pair), pair[1]) == (tuple, ["a"])


def test_into_validates_and_never_casts_a_tensor():
    with pytest.raises(ValidationError, match=r"(?s)\['weight'\].*float64"):
        collated([{"tokens": [], "weight": torch.tensor(1.0).double()}], into=Batch)
    with pytest.raises(ValidationError, match=r"\[1\]\['weight'\]"):
        collated([{"tokens": [], "weight": 1.0}, {"tokens": []}], into=Batch)


def test_a_dataclass_keeps_its_class():
    batch = collated([Sample([1], 0.5), Sample([2], 1.5)])
    assert (type(batch), batch.weight.tolist()) == (Sample, [0.5, 1.5])
