"""`into`, `starmap`, modules, and `input_col` on every kind of record."""

import pickle
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import attrs
import msgspec
import pydantic
import pytest
import torch
from kit import load

from typedpipes import ValidationError, issubinstance, runtime_validation_enabled
from typedpipes.hints import field_values
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


class Doc(TypedDict):
    text: str


class Counted(Doc):
    words: int


@dataclass(frozen=True)
class DataCounted:
    text: str
    words: int


@attrs.frozen
class AttrsCounted:
    text: str
    words: int


class ModelCounted(pydantic.BaseModel):
    text: str
    words: int = pydantic.Field(ge=0)


class StructCounted(msgspec.Struct, frozen=True):
    text: str
    words: int


class TupleCounted(NamedTuple):
    text: str
    words: int


CLASSES = [DataCounted, AttrsCounted, ModelCounted, StructCounted, TupleCounted]


def count(text: str) -> int:
    return len(text.split())


def show(number: int) -> str:
    return str(number)


def counted(doc):
    return {**doc, "words": count(doc["text"]) or None}


WAYS = {
    "map": lambda to, **k: to.map(counted, **k),
    "map of a column": lambda to, **k: to.map(lambda t: count(t) or None, "text", "words", **k),
    "flatmap": lambda to, **k: to.flatmap(lambda doc: [counted(doc)], **k),
    "random_map": lambda to, **k: to.random_map(lambda doc, rng: counted(doc), **k),
    "map_batches": lambda to, **k: to.map_batches(lambda docs: map(counted, docs), 3, **k),
    "threadpool_map": lambda to, **k: to.threadpool_map(counted, **k),
}
DOCS = IterableWrapper([{"text": "a"}, {"text": ""}, {"text": "b c"}]).validate(Doc)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_into_declares_and_validates(way):
    pipe = pickle.loads(pickle.dumps(way(DOCS.into(Counted))))
    assert pipe.element_type is Counted
    with pytest.raises(ValidationError, match=r"(?s)\['words'\].*test_declaring.py"):
        list(pipe)
    skipping = way(DOCS.into(Counted), on_error="skip")
    with runtime_validation_enabled():
        assert [doc["words"] for doc in skipping] == [1, 2]


def test_into_under_workers_and_by_index():
    pipe = DOCS.into(Counted).map(counted, on_error="skip")
    assert sorted(doc["words"] for doc in load(pipe, 2)) == [1, 2]
    indexed = SequenceWrapper(list(DOCS)).into(Counted).map(counted)
    assert (indexed.element_type, indexed[0]["words"]) == (Counted, 1)
    with pytest.raises(ValidationError):
        indexed[1]


def test_a_function_that_cannot_give_the_declared_type_is_found_before_any_data():
    texts = IterableWrapper([]).validate(str)
    for pipe in (
        texts.into(str).map(count),
        texts.zip().into(str).starmap(count),
        DOCS.into(Doc).map(count, input_col="text"),
    ):
        with pytest.raises(TypeError, match="gives int where `into` declares str"):
            pipe.check_types()


@pytest.mark.parametrize("record", CLASSES)
def test_into_builds_the_declared_record_from_a_column(record):
    for source, columns in (DOCS, ("text", "words")), (IterableWrapper([("a",)]), (0, -1)):
        first = next(iter(source.into(record).map(count, *columns)))
        assert first == record(text="a", words=1)


@pytest.mark.parametrize("record", [*CLASSES, Counted, frozendict])
def test_input_col_on_every_record(record):
    element = record(text="a b", words=0)
    pipe = IterableWrapper([element]).validate(record).map(count, "text", "words")
    with runtime_validation_enabled():
        assert list(pipe) == [record(text="a b", words=2)]
    assert pipe.element_type is record or record is frozendict
    assert field_values(element)["words"] == 0


@pytest.mark.parametrize(
    "record", [DataCounted, AttrsCounted, StructCounted, TupleCounted, Counted]
)
def test_the_type_follows_a_field_that_changes(record):
    element = record(text="a", words=1)
    pipe = IterableWrapper([element]).validate(record).map(show, input_col="words")
    with runtime_validation_enabled():
        (edited,) = pipe.map(str.upper, input_col="text")
    assert dict(field_values(edited)) == {"text": "A", "words": "1"}
    assert issubinstance(edited, pipe.element_type)
    assert not issubinstance(element, pipe.element_type)


def test_a_models_validators_run():
    with pytest.raises(pydantic.ValidationError, match="greater than or equal"):
        list(IterableWrapper([ModelCounted(text="", words=1)]).map(lambda n: -n, "words"))


def test_a_class_cannot_gain_a_field():
    pipe = IterableWrapper([DataCounted("a", 1)]).validate(DataCounted).map(count, "text", "size")
    for attempt in pipe.check_types, lambda: list(pipe):
        with pytest.raises(TypeError, match=r"fields of DataCounted are fixed.*into\(Out\)"):
            attempt()


@pytest.mark.parametrize("record", [Counted, DataCounted])
def test_a_misspelt_column_is_found_before_any_data(record):
    with pytest.raises(TypeError, match="wrods"):
        IterableWrapper([]).validate(record).map(show, input_col="wrods").check_types()


def repeat(text: str, times: int) -> list[str]:
    return [text] * times


def test_starmap():
    pairs = IterableWrapper([("a", 2)]).validate(tuple[str, int])
    repeated = pairs.starmap(repeat).check_types()
    assert (list(repeated), len(repeated), repeated.element_type) == ([["a", "a"]], 1, list[str])
    assert list(IterableWrapper([[2, 3]]).starmap(pow).check_types()) == [8]
    with pytest.raises(ValidationError):
        list(pairs.into(int).starmap(lambda text, times: text))
    with pytest.raises(TypeError, match=r"passes the 2 items.*count takes 1"):
        pairs.starmap(count).check_types()
    with pytest.raises(TypeError, match="yields int but the next one wants str"):
        IterableWrapper([]).validate(tuple[int, int]).starmap(repeat).check_types()


def test_a_module_is_typed_by_its_forward():
    class Total(torch.nn.Module):
        def forward(self, image: torch.Tensor) -> float:
            return image.sum().item()

    totals = IterableWrapper([torch.ones(2)]).map(Total())
    assert (list(totals), totals.element_type) == ([2], float)
    with pytest.raises(TypeError, match="wants Tensor"):
        totals.map(Total()).check_types()
