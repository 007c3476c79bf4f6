from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

import pytest

from typedpipes import IterDataPipe, ValidationError, argument_validation, runtime_validation
from typedpipes.iter import IterableWrapper

if TYPE_CHECKING:
    from decimal import Decimal


class Early(IterDataPipe["Later"]):
    @runtime_validation
    def __iter__(self) -> Iterator[Later]:
        yield from [Later(), 1]


class EarlyAndWrong(IterDataPipe[int]):
    def __iter__(self) -> Iterator[Later]: ...


class Later:
    pass


def test_names_defined_later_in_the_module():
    assert Early.element_type is Later
    with pytest.raises(ValidationError, match="subtype of Later"):
        list(Early())
    with pytest.raises(TypeError, match="found Later"):
        EarlyAndWrong()


def test_names_of_the_enclosing_function():
    class Before(TypedDict):
        n: int

    class Rows(IterDataPipe):
        @argument_validation
        def __init__(self, row: Before) -> None:
            self.row = row

        def __iter__(self) -> Iterator[tuple[Before, After]]: ...

    class After:
        pass

    def wrap(n: int) -> Before: ...

    assert Rows({"n": 1}).element_type == tuple[Before, After]
    assert IterableWrapper([1]).map(wrap).element_type is Before
    with pytest.raises(ValidationError, match=r"\['n'\]"):
        Rows({"n": "1"})
    with pytest.raises(TypeError, match="found Before"):

        class Wrong(IterDataPipe[int]):
            def __iter__(self) -> Iterator[Before]: ...


def test_a_name_for_checkers_only_leaves_the_rest_checked():
    class Prices(IterDataPipe):
        @runtime_validation
        def __iter__(self) -> Iterator[tuple[str, Decimal]]:
            yield from [("a", 1), (2, 1)]

    with pytest.warns(UserWarning, match="Decimal") as caught:
        elements = iter(Prices())
        assert next(elements) == ("a", 1)
    assert len(caught) == 1
    with pytest.raises(ValidationError, match=r"at \[0\]"):
        next(elements)
