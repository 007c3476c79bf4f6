"""Type parameters, `type` statements and deferred annotations, each in a module of its own."""

import sys
import textwrap
import types
from collections.abc import Iterable
from typing import Any

import pytest

from typedpipes.hints import (
    annotations_of,
    issubinstance,
    issubtype,
    mismatch,
    signature_of,
    type_arguments,
)


@pytest.fixture
def define(monkeypatch, request):
    def run(source, header=""):
        module = types.ModuleType(request.node.name)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        imports = "from dataclasses import dataclass\nfrom typing import *\n"
        exec(header + imports + textwrap.dedent(source), vars(module))
        return module

    return run


def test_type_statements(define):
    m = define("""
        type Tree[T] = T | list[Tree[T]]
        type Row[*Ts] = tuple[int, *Ts]
        type Itself = Itself
    """)
    assert issubinstance([1, [2]], m.Tree[int])
    assert mismatch([1, ["a"]], m.Tree[int]).path == (1, 0)
    assert issubtype(m.Tree[bool], m.Tree[int])
    assert not issubtype(m.Tree[int], m.Tree[bool])
    assert issubinstance((1, "a", b"b"), m.Row[str, bytes])
    assert not issubinstance((1, "a"), m.Row[str, bytes])
    with pytest.raises(TypeError, match="defined as itself"):
        issubinstance(1, m.Itself)


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"])
def test_generic_classes_and_functions(define, header):
    source = """
        @dataclass
        class Box[T: float]:
            item: T
            def __iter__(self) -> Iterator[T]: ...
        class Keyed[T](TypedDict):
            value: T
        class Listed[U](Keyed[list[U]]):
            first: U
        def first[V](items: list[V]) -> V: ...
    """
    m = define(source, header)
    assert issubinstance(m.Box(1), m.Box[int])
    assert not issubinstance(m.Box(1.5), m.Box[int])
    assert type_arguments(m.Box[int], Iterable) == (int,)
    assert mismatch({"value": ["a"], "first": 1}, m.Listed[int]).path == ("value", 0)
    assert signature_of(m.first).returns is m.first.__type_params__[0]


def test_lazy_annotations_with_an_undefined_name(define):
    m = define("""
        class Record(TypedDict):
            frames: list[Frame]
            next: NotRequired[Record | None]
            extra: Frame | list[int]
        type Frames = list[Frame]
        def load(path: str, like: Frame) -> dict[str, Frame]: ...
    """)
    with pytest.warns(UserWarning, match="'Frame'"):
        assert issubinstance({"frames": [1], "extra": 1}, m.Record)
        assert not issubinstance({"frames": [], "extra": 1, "next": {"frames": 1}}, m.Record)
        assert signature_of(m.load)[:2] == ((str, Any), dict[str, Any])
        assert issubinstance([1], m.Frames)
        assert not issubinstance(1, m.Frames)
    with pytest.raises(NameError, match="Frame"):
        annotations_of(m.load, strict=True)
