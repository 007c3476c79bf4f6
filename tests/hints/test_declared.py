"""Annotations that are not types, and constructors that return something else."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pytest
import torch

from typedpipes.hints import annotations_of, issubinstance, issubtype, signature_of

T = TypeVar("T")


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (np.array, Any),
        (torch.tensor, Any),
        ((int, int), Any),
        ([str], Any),
        (list[int, str], Any),
        (dict[str, np.array], dict[str, Any]),
        (Callable[[np.array], int], Callable[[Any], int]),
        ("list[np.array]", list[Any]),
        ("np.array[int]", Any),
        ("the row to read", Any),
        ("input", Any),
        ("int/float", Any),
        ("0-1", Any),
    ],
)
def test_a_part_that_is_no_type_is_any_with_one_warning(annotation, expected):
    def parse(row): ...

    parse.__annotations__ = {"row": annotation, "return": annotation}
    with pytest.warns(UserWarning, match="parse.*not checked") as warned:
        signatures = [signature_of(parse), signature_of(parse)]
    assert len(warned) == 1
    assert signatures[0][:2] == signatures[1][:2] == ((expected,), expected)


@pytest.mark.parametrize("hint", [np.array, (int, int), [str], list[np.array]])
def test_a_hint_that_is_passed_must_be_a_type(hint):
    with pytest.raises(TypeError, match="Expected a type"):
        issubtype(hint, object)
    with pytest.raises(TypeError, match="Expected a type"):
        issubinstance(1, hint)


@pytest.mark.filterwarnings("error")
def test_the_markers_of_a_dataclass_are_no_mistake():
    @dataclasses.dataclass
    class Point:
        count: ClassVar[int]
        scale: dataclasses.InitVar[int]
        _: dataclasses.KW_ONLY
        x: int

    assert annotations_of(Point)["x"] is int
    assert signature_of(Point).returns is Point


@pytest.mark.parametrize("cls", [reversed, np.float32, torch.LongTensor, tuple, enumerate])
def test_a_class_returns_what_its_signature_says(cls):
    assert issubinstance(cls([1, 2]), signature_of(cls).returns)


def test_an_annotated_new_or_metaclass_says_what_a_class_returns():
    class Length:
        def __new__(cls, text: str) -> int: ...

    class Meta(type):
        def __call__(cls, text: str) -> bytes: ...

    class Encoded(metaclass=Meta): ...

    assert signature_of(Length)[:2] == ((str,), int)
    assert signature_of(Encoded)[:2] == ((str,), bytes)


def test_a_new_that_returns_its_own_class_changes_nothing():
    class Plain:
        def __new__(cls, *args: object) -> Self: ...

    class Classic:
        def __new__(cls: type[T]) -> T: ...

    assert signature_of(Plain).returns is Plain
    assert signature_of(Classic).returns is Classic
