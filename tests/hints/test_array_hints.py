import dataclasses
from typing import Annotated, Literal, TypedDict

import numpy as np
import pytest
import torch
from annotated_types import Ge, Le, Lt, MultipleOf
from jaxtyping import Float, Float32, Int
from numpy.typing import NDArray

from typedpipes.hints import Finite, Shape, array_spec, issubinstance, issubtype, mismatch, overlaps

zeros = torch.zeros


def tensor(spec, *metadata):
    return Annotated[torch.Tensor, Shape(spec), *metadata]


def jax(dtype, spec):
    return dtype[torch.Tensor, spec]


class Segmented(TypedDict):
    image: tensor("3 h w")
    mask: tensor("h w")


@pytest.mark.parametrize(
    ("spec", "good", "bad"),
    [
        ("", [()], [(1,)]),
        ("2 3", [(2, 3)], [(3, 2), (2, 3, 1)]),
        ("3 _ _", [(3, 1, 2)], [(1, 1, 2), (3, 1)]),
        ("n n", [(2, 2)], [(2, 3)]),
        ("... 3", [(3,), (1, 2, 3)], [(), (3, 2)]),
        ("n ... n", [(2, 2), (2, 5, 2)], [(2,), (2, 5, 3)]),
    ],
)
@pytest.mark.parametrize(("kind", "make"), [(torch.Tensor, zeros), (np.ndarray, np.zeros)])
def test_shapes(kind, make, spec, good, bad):
    hint = Annotated[kind, Shape(spec)]
    assert [shape for shape in good + bad if issubinstance(make(shape), hint)] == good


@pytest.mark.parametrize("spec", ["3, h", "-1", "... ...", "h*w"])
def test_a_malformed_shape_is_refused(spec):
    with pytest.raises(ValueError, match="Shape"):
        Shape(spec)


def test_a_shape_is_a_string():
    with pytest.raises(TypeError, match="takes a string"):
        Shape((3, 4))


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[torch.Tensor, torch.uint8], zeros(1, dtype=torch.uint8), zeros(1)),
        (NDArray[np.float32], np.zeros(1, np.float32), np.zeros(1)),
        (NDArray[np.float32], np.zeros(1, np.float32), zeros(1)),
        (NDArray[np.floating], np.zeros(1, np.float16), np.zeros(1, int)),
        (NDArray[np.int64], np.zeros(1, np.longlong), np.zeros(1, np.int32)),
        (NDArray[np.uint8 | np.str_], np.array(["ab"]), np.zeros(1)),
        (Annotated[np.ndarray, np.dtype("bool")], np.zeros(1, bool), np.zeros(1)),
        (np.ndarray[tuple[int, Literal[2]], np.dtype[np.float64]], np.zeros((1, 2)), np.zeros(2)),
        (Annotated[torch.Tensor, Finite], zeros(2), torch.tensor([0, torch.inf])),
        (Annotated[np.ndarray, Finite()], np.zeros(2, int), np.array([np.nan])),
        (Annotated[torch.Tensor | None, Shape("2")], None, zeros(3)),
        (jax(Float, "3 *rest"), zeros(3, 2), zeros(2, 2)),
        (jax(Int, "n"), zeros(3, dtype=torch.int16), zeros(3)),
        (jax(Float, "n n+1"), zeros(2, 3), zeros(2, 2)),
        (tuple[jax(Float, "n"), jax(Float, "n")], (zeros(2), zeros(2)), (zeros(2), zeros(3))),
    ],
)
def test_dtypes_and_other_spellings(hint, good, bad):
    assert issubinstance(good, hint)
    assert not issubinstance(bad, hint)


def test_names_are_shared_across_a_records_fields():
    assert issubinstance({"image": zeros(3, 4, 5), "mask": zeros(4, 5)}, Segmented)
    bad = {"image": zeros(3, 4, 5), "mask": zeros(9, 9)}
    assert not issubinstance(bad, Segmented)
    error = mismatch(bad, Segmented)
    assert error.path == ("mask",)
    assert error.found == "Tensor of shape (9, 9), float32, where earlier fields have h=4, w=5"


def test_list_items_and_nested_records_bind_their_own_names():
    @dataclasses.dataclass
    class Pair:
        left: Segmented
        right: Segmented

    small, large = ({"image": zeros(3, n, n), "mask": zeros(n, n)} for n in (1, 2))
    assert issubinstance([small, large], list[Segmented])
    assert issubinstance([zeros(1), zeros(2)], list[tensor("n")])
    assert issubinstance(Pair(small, large), Pair)


def test_a_failed_union_branch_leaves_no_bindings():
    hint = tuple[tensor("n 1") | tensor("_ n"), tensor("n")]
    assert issubinstance((zeros(5, 2), zeros(2)), hint)
    assert not issubinstance((zeros(5, 2), zeros(5)), hint)


def test_shape_and_dtype_checks_read_no_elements():
    unreadable = zeros(3, 2, device="meta")
    assert issubinstance(unreadable, tensor("3 n", torch.float32))
    assert mismatch(unreadable, tensor("1")).found == "Tensor of shape (3, 2), float32, on meta"


def test_an_error_says_that_an_array_is_not_finite():
    assert "NaN" in mismatch(torch.tensor([torch.nan]), tensor("1", Finite)).found


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (tensor("3 4"), tensor("3 w")),
        (tensor("3 h w"), tensor("... w")),
        (tensor("3 h w"), torch.Tensor),
        (tensor("... 2 3"), tensor("... 3")),
        (tensor("n n"), tensor("a b")),
        (tensor("2", torch.uint8, Finite), tensor("2", torch.uint8)),
        (tensor("3") | tensor("4"), tensor("n")),
        (tuple[tensor("a"), tensor("a")], tuple[tensor("a"), tensor("b")]),
        (NDArray[np.float32], NDArray[np.floating]),
        (jax(Float32, "3 h"), jax(Float, "c h")),
        (tensor("3", torch.float32), jax(Float, "3")),
    ],
)
def test_subtyping_knows_shapes_and_dtypes(narrow, wide):
    assert issubtype(narrow, wide)
    assert not issubtype(wide, narrow)
    assert overlaps(wide, narrow)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (tensor("3 h w"), tensor("1 h w")),
        (tensor("h w"), tensor("c h w")),
        (tensor("n n"), tensor("2 3")),
        (tensor("... 2"), tensor("... 3")),
        (tensor("n", torch.uint8), tensor("n", torch.float32)),
        (NDArray[np.float32], NDArray[np.integer]),
        (torch.Tensor, np.ndarray),
    ],
)
def test_arrays_that_can_never_fit(a, b):
    assert not overlaps(a, b)
    assert not overlaps(b, a)


def test_array_spec():
    spec = array_spec(Annotated[NDArray[np.int64], Shape("n 2")])
    assert spec == (np.ndarray, Shape("n 2"), np.dtype("int64"))
    assert array_spec(jax(Float32, "b 3")) == (torch.Tensor, Shape("b 3"), torch.float32)
    assert array_spec(NDArray[np.floating]) == (np.ndarray, None, None)
    assert array_spec(int) is array_spec(torch.Tensor | None) is array_spec(Literal[1]) is None


def test_long_tensor_and_its_kin_are_tensors_of_one_dtype():
    assert issubtype(torch.LongTensor, torch.Tensor)
    assert issubtype(Annotated[torch.Tensor, torch.int64], torch.LongTensor | None)
    assert overlaps(torch.Tensor, torch.FloatTensor)
    assert not overlaps(torch.LongTensor, torch.FloatTensor)
    assert issubinstance(zeros(2, device="meta"), Annotated[torch.FloatTensor, Shape("2")])
    assert not issubinstance(zeros(2), torch.LongTensor)
    assert array_spec(torch.BoolTensor) == (torch.Tensor, None, torch.bool)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint64", "int64", "float16"])
def test_a_bound_may_lie_outside_the_dtype(dtype):
    for array in torch.tensor([1, 100]).to(getattr(torch, dtype)), np.array([1, 100], dtype):
        within = [Le(128), Lt(256), Ge(-1), Lt(2**70), Le(100.5), MultipleOf(1)]
        for bound in within if dtype != "float16" else within[:3]:
            assert issubinstance(array, Annotated[type(array), bound])
        for bound in Ge(256), Le(-1), Lt(100):
            assert not issubinstance(array, Annotated[type(array), bound])
        assert mismatch(array, Annotated[type(array), Lt(100)]).position == (1,)


def test_bounds_on_tensors_that_are_not_dense():
    sparse = torch.tensor([0.0, 2.0]).to_sparse()
    assert issubinstance(sparse, tensor("2", Ge(0), Le(2), Finite))
    assert not issubinstance(sparse, tensor("2", Ge(1)))
    assert mismatch(sparse, tensor("2", Ge(1))).position == ()
    assert issubinstance(zeros(2, device="meta"), tensor("2", Ge(1)))
