"""`pack`, for each form of document."""

import json
from dataclasses import dataclass
from itertools import batched, islice
from typing import Annotated, Any, NamedTuple, TypedDict

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
import torch
from annotated_types import MaxLen
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

from typedpipes import DataLoader2, Shape, ValidationError, runtime_validation_enabled
from typedpipes.hints import field_values
from typedpipes.iter import IterableWrapper
from typedpipes.testing import check_pipe

pytestmark = pytest.mark.usefixtures("often")

EOS, PAD = 100, 101


def packed(documents, *args, **kwargs):
    return list(IterableWrapper(documents).pack(*args, **kwargs))


def by_hand(documents, length, drop_last, eos, cut):
    """Each block as a list of (token, position)."""
    numbered = [list(enumerate(each if eos is None else [*each, eos])) for each in documents]
    if cut:
        blocks = list(map(list, batched(sum(numbered, []), length, strict=False)))  # noqa: RUF017
    else:
        blocks = [[]]
        for document in numbered:
            if len(blocks[-1]) + len(document) > length:
                blocks.append([])
            blocks[-1] += document
    if blocks and (not blocks[-1] or (drop_last and len(blocks[-1]) < length)):
        blocks.pop()
    if not cut:
        blocks = [each + list(enumerate([PAD] * (length - len(each)))) for each in blocks]
    return [[(token, min(at, n)) for n, (at, token) in enumerate(each)] for each in blocks]


@settings(max_examples=150)
@given(
    documents=st.lists(st.lists(st.integers(0, 99), max_size=9), max_size=8),
    length=st.integers(1, 12),
    drop_last=st.booleans(),
    eos=st.sampled_from([None, EOS]),
    cut=st.booleans(),
    form=st.sampled_from([list, lambda ids: np.array(ids, np.uint16), torch.IntTensor]),
)
def test_blocks_match_a_plain_loop(documents, length, drop_last, eos, cut, form):
    if not cut:
        documents = [each for each in documents if len(each) + (eos is not None) <= length]
    expected = by_hand(documents, length, drop_last, eos, cut)
    options = {"eos": eos, "cut": cut, "pad": PAD}
    blocks = packed(list(map(form, documents)), length, drop_last, **options)
    assert [list(map(int, each)) for each in blocks] == [[t for t, _ in each] for each in expected]
    for block in blocks:
        assert type(block) is type(form([]))
        assert getattr(block, "dtype", None) == getattr(form([]), "dtype", None)
    records = [{"ids": form(each)} for each in documents]
    blocks = packed(records, length, drop_last, positions="at", **options)
    assert [list(zip(*block.values(), strict=True)) for block in blocks] == expected
    assert all(type(block["at"]) is type(block["ids"]) for block in blocks)


def test_any_other_iterable_gives_lists():
    assert packed([(1, 2), iter([3]), range(2), b"a"], 4) == [[1, 2, 3, 0], [1, 97]]
    assert packed([["a"], ["b"]], 5, eos="</s>") == [["a", "</s>", "b", "</s>"]]


def test_a_block_shares_nothing_with_its_documents():
    def reusing():
        ids = [0]
        for ids[0] in range(3):
            yield ids

    assert packed(reusing, 3) == [[0, 1, 2]]
    documents = [{"ids": [1]}, {"ids": [2]}]
    assert packed(documents, 9, eos=0) == packed(documents, 9, eos=0) == [{"ids": [1, 0, 2, 0]}]
    first, _ = packed([torch.arange(8)], 4)
    assert first.untyped_storage().nbytes() == 4 * 8


def test_frames_are_joined_along_the_first_dimension():
    blocks = packed([torch.ones(3, 2), torch.ones(2, 2)], 4, cut=False, pad=-1.5)
    assert [block[:, 1].tolist() for block in blocks] == [[1, 1, 1, -1.5], [1, 1, -1.5, -1.5]]


def test_an_empty_document_does_not_change_the_dtype():
    [block] = packed([np.array([]), np.array([1, 2], np.uint16), np.array([])], 9, eos=7)
    assert (block.tolist(), block.dtype) == ([7, 1, 2, 7, 7], np.uint16)


class Row(TypedDict):
    ids: list[int]
    mask: tuple[int, ...]


class Named(NamedTuple):
    ids: list[int]
    mask: tuple[int, ...]


class Model(pydantic.BaseModel):
    ids: list[int]
    mask: tuple[int, ...]


class Struct(msgspec.Struct):
    ids: list[int]
    mask: tuple[int, ...]


@dataclass(frozen=True)
class Data:
    ids: list[int]
    mask: tuple[int, ...]


@attrs.define
class Attrs:
    ids: list[int]
    mask: tuple[int, ...]


@pytest.mark.parametrize("kind", [Row, Named, Model, Struct, Data, Attrs, frozendict])
def test_records_keep_their_class(kind):
    documents = IterableWrapper([kind(ids=[1, 2], mask=(0, 1)), kind(ids=[3], mask=(1,))])
    blocks = documents.validate(kind).pack(4, eos={"ids": 9, "mask": 0}).check_types()
    assert blocks.element_type is kind
    with runtime_validation_enabled():
        first, last = blocks
    assert type(first) is type(last) is (dict if kind is Row else kind)
    assert field_values(first) == {"ids": [1, 2, 9, 3], "mask": (0, 1, 0, 1)}


def test_a_tokenizers_output():
    from transformers import BatchEncoding

    def encoded(*ids):
        ones = [1] * len(ids)
        return BatchEncoding({"input_ids": [*ids], "attention_mask": ones, "labels": [*ids]})

    [block] = packed([encoded(5, 6), encoded(7)], 6, eos=2, cut=False, pad=3)
    assert type(block) is BatchEncoding
    assert dict(block) == {
        "input_ids": [5, 6, 2, 7, 2, 3],
        "attention_mask": [1, 1, 1, 1, 1, 0],
        "labels": [5, 6, 2, 7, 2, -100],
    }


@dataclass
class Block:
    ids: Annotated[torch.Tensor, Shape("3")]
    at: Annotated[torch.Tensor, Shape("3"), torch.int64]


def test_into_chooses_the_fields_and_checks_the_blocks():
    documents = IterableWrapper([{"text": "ab", "ids": torch.tensor([1, 2])}] * 2)
    blocks = documents.pack(3, positions="at", into=Block)
    assert blocks.element_type is Block
    assert next(iter(blocks)).at.tolist() == [0, 1, 0]
    with pytest.raises(ValidationError):
        list(blocks)


class Short(TypedDict):
    ids: Annotated[list[int], MaxLen(2)]


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Any, Any),
        (tuple[int, ...], list[int]),
        (Annotated[list[int], MaxLen(2)], list[int]),
        (NDArray[np.uint16], NDArray[np.uint16]),
        (Annotated[torch.Tensor, Shape("n 8")], Annotated[torch.Tensor, Shape("n 8")]),
        (
            Annotated[torch.Tensor, Shape("4 8"), torch.int8],
            Annotated[torch.Tensor, Shape("_ 8"), torch.int8],
        ),
        (dict[str, list[int]], dict[str, list[int]]),
        (dict[str, Any], dict[str, Any]),
        (Short, Any),
    ],
)
def test_the_element_type_keeps_all_but_the_length(hint, expected):
    assert IterableWrapper([]).validate(hint).pack(5).element_type == expected


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        ([[1] * 4], {"cut": False, "eos": 0}, "has 5 tokens.*Truncate"),
        ([{"a": [1], "b": [1, 2]}], {}, "equally long.*'a': 1, 'b': 2"),
        ([{"a": [1], "text": "x"}], {}, "'text' is str.*`into=`"),
        ([{"a": [1]}, {"a": [1], "b": [2]}], {}, "fields of the first record"),
        ([{"a": [1]}, [1]], {}, "Expected a record"),
        ([[1], {"a": [1]}], {}, "Expected a sequence"),
        ([np.ones(1), [1]], {}, "one form"),
        ([{"a": [1], "b": [1]}], {"eos": 9}, "`eos` must be a dict"),
        ([{"input_ids": [1], "weight": [1]}], {"eos": 9}, r"value for \['weight'\]"),
        ([{"a": [1]}], {"eos": {"b": 9}}, r"`eos` names \['b'\]"),
        ([{"a": [1]}], {"positions": "a"}, "have that field"),
        ([[1]], {"positions": "at"}, "need records"),
        ([[1]], {"positions": True}, "must be a name"),
        ([[1]], {"cut": False, "pad": None}, "`pad` must be a token"),
        ([torch.ones(1, 2), torch.ones(1, 3)], {}, "batch of 1"),
        ([np.ones(1, np.uint8)], {"eos": 50256}, "does not fit the dtype uint8"),
        ([torch.ones(1, dtype=torch.uint8)], {"cut": False, "pad": -100}, "does not fit"),
    ],
)
def test_mistakes_name_their_cause(documents, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        packed(documents, 4, **options)


def tokens(n):
    return {"ids": [n] * (n * 7 % 11)}


OPTIONS = [
    {"length": 4},
    {"length": 9, "eos": EOS, "positions": "at"},
    {"length": 12, "eos": EOS, "positions": "at", "cut": False},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_it_keeps_the_promises_of_an_op(options):
    check_pipe(lambda: IterableWrapper(range(20)).map(tokens).pack(**options))


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("splits", [1, 3])
def test_a_resume_at_any_block_is_exact(options, splits):
    def make():
        blocks = IterableWrapper(range(25)).map(tokens).pack(**options)
        return DataLoader2(blocks, None, seed=0, splits=splits)

    loader, blocks, states = make(), [], []
    for block in loader:
        blocks.append(block)
        states.append(json.dumps(loader.state_dict()))
    for done, state in enumerate(states[:-1], 1):
        (resumed := make()).load_state_dict(json.loads(state))
        assert list(resumed) == blocks[done:]


@pytest.mark.parametrize("options", OPTIONS)
def test_each_document_is_tokenized_once_and_a_resume_skips_them(options):
    calls = []

    def make():
        documents = IterableWrapper(range(600)).map(lambda n: calls.append(n) or tokens(n))
        return DataLoader2(documents.pack(**options), None, seed=0, splits=2)

    blocks = list(make())
    assert sorted(calls) == list(range(600))
    loader = make()
    assert list(islice(loader, len(blocks) - 5)) == blocks[:-5]
    state, resumed = loader.state_dict(), make()
    calls.clear()
    resumed.load_state_dict(state)
    assert list(resumed) == blocks[-5:]
    assert len(calls) < 100  # Of 600. How far apart the kept points are is up to the loader.
