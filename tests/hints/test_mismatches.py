import copy
import dataclasses
import pickle
from collections.abc import Callable
from typing import Annotated, Literal, TypedDict

import numpy as np
import pytest
import torch
from annotated_types import Gt
from numpy.typing import NDArray

from typedpipes.hints import Finite, Shape, ValidationError, describe, format_hint, mismatch


class Sample(TypedDict):
    png: Annotated[torch.Tensor, Shape("1 8 8"), torch.uint8]
    cls: int


class Cat(TypedDict):
    kind: Literal["cat"]
    lives: int


class Dog(TypedDict):
    kind: Literal["dog"]
    tricks: list[str]


@dataclasses.dataclass
class Owner:
    pet: Cat | Dog | None


def test_the_text_of_an_error():
    error = mismatch({"png": torch.zeros(1, 8, 9, dtype=torch.uint8), "cls": 1}, Sample)
    error.details["stage"] = "decode(into=Sample), added at train.py:21"
    error.details["source"] = "a\x1b[2J\n\udc80.png"
    assert str(error).splitlines() == [
        "Expected an instance as subtype of Sample, but found a mismatch at ['png']",
        "  expected  Tensor of shape (1, 8, 8), uint8",
        "  found     Tensor of shape (1, 8, 9), uint8",
        "  stage     decode(into=Sample), added at train.py:21",
        r"  source    a\x1b[2J\n\udc80.png",
    ]


@pytest.mark.parametrize(
    ("value", "hint", "path", "expected", "found"),
    [
        ([1, "x"], list[int], (1,), int, "str 'x'"),
        ([1.5], list[int | None], (0,), int | None, "float 1.5"),
        (-1, Annotated[int, Gt(0)], (), Annotated[int, Gt(0)], "int -1"),
        (
            np.zeros(2),
            NDArray[np.float32],
            (),
            NDArray[np.float32],
            "ndarray of shape (2,), float64",
        ),
        ((1,), tuple[int, int], (), tuple[int, int], "tuple (1,)"),
        ({1: 1}, dict[str, int], (1,), str, "the key int 1"),
        ({"a"}, set[int], (), int, "the item str 'a'"),
        ({"kind": "cat"}, Cat, ("lives",), int, "no such key; the keys are 'kind'"),
        (Owner({"kind": "dog", "tricks": [1]}), Owner, ("pet", "tricks", 0), str, "int 1"),
        (Owner({"kind": "cat", "lives": None}), Owner, ("pet", "lives"), int, "None"),
        (Owner({"kind": "cow"}), Owner, ("pet",), Cat | Dog | None, "dict {'kind': 'cow'}"),
    ],
)
def test_an_error_points_at_the_fault(value, hint, path, expected, found):
    error = mismatch(value, hint)
    assert (error.path, error.expected, error.found) == (path, expected, found)


def test_attributes_print_with_a_dot():
    assert "at .pet['lives']" in str(mismatch(Owner({"kind": "cat"}), Owner))


def test_an_error_can_be_rebuilt_from_its_message():
    error = ValidationError("text")
    assert isinstance(error, RuntimeError)
    assert isinstance(error, TypeError)
    assert (str(error), error.path, error.stage) == ("text", (), None)


@pytest.mark.parametrize(
    "clone", [lambda e: pickle.loads(pickle.dumps(e)), copy.copy, copy.deepcopy]
)
def test_an_error_survives_copying(clone):
    error = mismatch([{"kind": "cat"}], list[Cat])
    error.stage = error.details["stage"] = "map(f)"
    error.add_note("a note")
    assert vars(clone(error)) == vars(error)
    assert str(clone(error)) == str(error)


def test_an_error_survives_pickling_when_its_hint_does_not():
    class Local:
        pass

    error = mismatch([1], list[Local])
    clone = pickle.loads(pickle.dumps(error))
    assert (clone.path, clone.expected, str(clone)) == ((0,), "Local", str(error))


class Loud:
    def __repr__(self):
        raise AssertionError("may be slow, or wait for a GPU")


@pytest.mark.parametrize(
    ("value", "start"),
    [
        ("x" * 10**6, "str of length 1000000: 'xxx"),
        (b"x" * 10**6, "bytes of length 1000000: b'xxx"),
        ([[0] * 1000] * 1000, "list of length 1000: [[0, 0"),
        (10**5000, "<int of"),
        (np.int64(3), "numpy.int64 3"),
        ({"a": torch.zeros(2)}, "dict {'a': Tensor of shape (2,), float32}"),
        (Owner(Loud()), "Owner(pet=<Loud object>)"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_description_is_short(value, start):
    assert describe(value).startswith(start)
    assert len(describe(value)) < 200


@pytest.mark.parametrize(
    ("hint", "text"),
    [
        (dict[str, Sample | None], "dict[str, Sample | None]"),
        (tuple[()], "tuple[()]"),
        (tuple[int, *tuple[str, ...]], "tuple[int, *tuple[str, ...]]"),
        (Callable[[int], None], "Callable[[int], None]"),
        (Literal["a", 1], "Literal['a', 1]"),
        (NDArray[np.float32], "NDArray[float32]"),
        (
            Annotated[torch.Tensor, Shape("3 _"), torch.uint8, Finite],
            'Annotated[Tensor, Shape("3 _"), uint8, Finite]',
        ),
    ],
)
def test_format_hint(hint, text):
    assert format_hint(hint) == text


@pytest.mark.parametrize(
    "url", ["http://u:SECRET@h/a?token=SECRET", f"http://u:{'SECRET' * 50}@h/a?{'SECRET' * 50}"]
)
def test_credentials_are_not_shown(url):
    for value in (url, [(url,)], url.encode(), bytearray(url.encode()), {url: url}, OSError(url)):
        text = str(mismatch(value, dict[str, int]))
        assert "SECRET" not in text
        assert "http://h/a" in text
