import enum
import gzip
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import numpy as np
import pytest
import torch
from annotated_types import Ge
from hypothesis import given
from hypothesis import strategies as st
from numpy.typing import NDArray
from typing_extensions import TypedDict

from typedpipes import Finite, Shape, ValidationError
from typedpipes.formats.json import files as json_files
from typedpipes.formats.json.values import json_decoder, json_reader
from typedpipes.iter import IterableWrapper


class Point(TypedDict):
    x: int
    y: NotRequired[float]


class Point3(TypedDict):
    x: int
    z: int


class Closed(TypedDict, closed=True):
    x: int


class Pair(NamedTuple):
    x: int
    y: float = 0.0


@dataclass
class Tree:
    x: int
    y: "list[Tree] | None" = None


class Level(enum.Enum):
    LOW = 1
    HIGH = "x"


@pytest.mark.parametrize(
    ("hint", "document", "expected"),
    [
        (Any, "null", None),
        (Any, '\ufeff[NaN, "\\ud800"]', [math.nan, "\ud800"]),
        (Any, "1" * 30, int("1" * 30)),
        (Point, '{"x": 1, "y": 2, "more": 3}', {"x": 1, "y": 2.0}),
        (Point, '{"x": 1, "y": -Infinity, "more": 3}', {"x": 1, "y": -math.inf}),
        (Pair, '{"x": 1, "more": 3}', Pair(1)),
        (TypedDict("Row", {"é": NotRequired[int]}), '{"é": 1}', {"é": 1}),
        (Pair, "[1, 2]", Pair(1, 2.0)),
        (list[Pair], '[{"x": 1}]', [Pair(1)]),
        (Tree, '{"x": 1, "y": [{"x": 2}]}', Tree(1, [Tree(2)])),
        (Point | Point3, '{"x": 1, "z": 2}', {"x": 1, "z": 2}),
        (list[int] | list[date], '["2024-01-02"]', [date(2024, 1, 2)]),
        (int | float, "1", 1),
        (float, "1" + "0" * 23, 1e23),
        (bytes, '"YWI="', b"ab"),
        (datetime, '"2024-01-31T10:00"', datetime(2024, 1, 31, 10)),
        (time, '"10:00"', time(10)),
        (tuple[Level, ...], '[1, "x"]', (Level.LOW, Level.HIGH)),
        (Literal[Level.LOW], "1", Level.LOW),
        (frozenset[int], "[1]", frozenset([1])),
        (Sequence[float], "[1]", [1.0]),
        (Mapping[int, str], '{"1": "a"}', {1: "a"}),
        (Decimal, "0.10000000000000000010", Decimal("0.10000000000000000010")),
        (torch.Tensor, "[1, 2.5]", torch.tensor([1, 2.5], dtype=torch.float64)),
        (Annotated[torch.Tensor, torch.uint8], "[]", torch.tensor([], dtype=torch.uint8)),
        (NDArray[np.float32] | None, "[[1]]", np.array([[1]], np.float32)),
    ],
)
def test_values(hint, document, expected):
    decode = json_decoder(hint)
    assert repr(decode(document)) == repr(decode(document.encode())) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "document", "path"),
    [
        (Point, '{"x": "1"}', ("x",)),
        (Point, '{"x": 1.0}', ("x",)),
        (Point, "[]", ()),
        (list[Pair], '[{"x": 1}, {"y": 1}]', (1, "x")),
        (Tree, '{"x": 1, "y": [{"x": null}]}', ("y", 0, "x")),
        (Closed, '{"x": 1, "y": 2}', ("y",)),
        (bytes, '"not base64"', ()),
        (datetime, '"1701011200000"', ()),
        (Point, '{"x": 1, "y": 9007199254740993}', ("y",)),
        (list[Pair], "[[1, 9007199254740993]]", (0, "y")),
        (Annotated[torch.Tensor, torch.float32], "[16777217]", ()),
        (NDArray[np.float64], "[9007199254740993]", ()),
        (NDArray[np.uint64], "[-1]", ()),
        (bool, "1", ()),
        (dict[str, date], '{"a": "01/02/2024"}', ("a",)),
        (list[Annotated[int, Ge(0)]], "[0, -1]", (1,)),
        (Annotated[float, Finite], "NaN", ()),
        (Annotated[torch.Tensor, Shape("2")], "[1]", ()),
        (Annotated[torch.Tensor, torch.int64], "[1.5]", ()),
        (Annotated[torch.Tensor, torch.uint8], "[256]", ()),
        (NDArray[np.float16], "[1e9]", ()),
        (torch.Tensor, "[[1], [1, 2]]", ()),
        (torch.Tensor, '["1", null]', ()),
    ],
)
def test_nothing_is_coerced(hint, document, path):
    with pytest.raises(ValidationError) as caught:
        json_decoder(hint)(document)
    assert caught.value.path == path


VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 2.5, "x", "1", "2024-01-02"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy1"), inner),
    max_leaves=4,
)
HINTS = [Point, Pair, Tree, Level, date, float | None, int | str, Literal[1, "x"], bool]
HINTS += [tuple[int, float], dict[int, float], dict[str, Any]]


@given(VALUES)
def test_the_quick_and_the_slow_way_agree(value):
    def outcome(read, given):
        try:
            return repr(read(given))
        except ValidationError as error:
            return error.path

    for reader in map(json_reader, HINTS + [list[hint] for hint in HINTS]):
        assert outcome(reader.read, json.dumps(value)) == outcome(reader.from_plain, value)


def test_deep_nesting_is_refused():
    with pytest.raises(ValueError, match="nested too deeply"):
        json_decoder(Any)("[" * 1_000_000)


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines(file, end):
    content = end.join(["\ufeffnull", "", '"a\u2028b"', "  ", "[]"])
    assert list(file(content).parse_jsonl()) == [None, "a\u2028b", []]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"x": "1"}', "str '1'"),
        ('{"X": 1}', r"no such key, only \['X'\]"),
        ('{"x": 1', "not JSON.*column 8"),
        ('{"x": 1} {"x": 1}', "Extra data"),
        ("[", "parse_json_files"),
        ("// exported", "skip_lines="),
    ],
)
def test_a_bad_line_is_named_and_spares_the_others(file, bad, message):
    lines = file(f'{{"x": 1}}\n\n{bad}\n{{"x": 2}}\n')
    with pytest.raises((ValueError, ValidationError), match=f"(?s){message}.*data, line 3"):
        list(lines.parse_jsonl(into=Point))
    assert list(lines.parse_jsonl(into=Point, on_error="skip")) == [{"x": 1}, {"x": 2}]


def test_json_files(file):
    assert list(file("\ufeffnull").parse_json_files()) == [("data", None)]
    assert list(file("1.5").parse_json_files(parse_float=Decimal)) == [("data", Decimal("1.5"))]
    assert list(file('[{"x": 1}]').parse_json_files(into=list[Pair]).unbatch()) == [Pair(1)]
    assert list(file('"é"'.encode("utf-16")).parse_json_files(into=str, encoding="utf-16")) == ["é"]
    with pytest.raises(TypeError, match="parse_flaot"):
        file("").parse_json_files(parse_flaot=float)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[\n1,\n]", "line [23]"),
        (b"1\n2\n", "parse_jsonl"),
        (b'\n"\xe9"', "(?s)encoding=.*line 2"),
    ],
)
def test_bad_json_files(file, content, message):
    with pytest.raises(ValueError, match=message):
        list(file(content).parse_json_files())
    assert list(file(content).concat(file("7")).parse_json_files(on_error="skip")) == [("data", 7)]


@pytest.mark.parametrize("mode", ["r", "b"])
def test_a_document_past_the_limit_is_refused_unread(tmp_path, monkeypatch, mode):
    with open(path := tmp_path / "big.json", "wb") as sparse:
        sparse.truncate(3 << 30)
    counts, take = [], json_files.take
    monkeypatch.setattr(json_files, "take", lambda stream, n: counts.append(n) or take(stream, n))
    with pytest.raises(ValueError, match=r"limit of 2,147,483,648 bytes.*parse_jsonl"):
        list(IterableWrapper([str(path)]).open_files(mode).parse_json_files())
    assert sum(counts) < 1 << 20


def test_a_compressed_document_has_the_same_limit(file, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_DOCUMENT", 100_000)
    with pytest.raises(ValueError, match="limit of 100,000 bytes"):
        list(file(gzip.compress(b" " * 500_000)).decompress("gzip").parse_json_files())
