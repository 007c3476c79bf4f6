"""One model of records: TypedDict, NamedTuple, dataclass, attrs, pydantic, msgspec, frozendict."""

import dataclasses
import datetime
import enum
from typing import Annotated, Any, NamedTuple, Never, NotRequired, TypedDict

import attrs
import msgspec
import pydantic
import pytest
import typing_extensions
from annotated_types import Ge

from typedpipes.hints import (
    extra_items,
    field_values,
    fields_of,
    get_field,
    input_fields,
    issubinstance,
    mismatch,
    record_builder,
    record_kind,
    replace_fields,
)


class AsDict(TypedDict):
    text: str
    ids: NotRequired[list[int]]


class AsBackport(typing_extensions.TypedDict):
    text: str
    ids: NotRequired[list[int]]


class AsTuple(NamedTuple):
    text: str
    ids: list[int] = []  # noqa: RUF012


@dataclasses.dataclass(frozen=True, slots=True)
class AsDataclass:
    text: str
    ids: list[int] = dataclasses.field(default_factory=list)


@attrs.frozen
class AsAttrs:
    text: str = attrs.field(alias="Text")
    ids: list[int] = attrs.Factory(list)


class AsModel(pydantic.BaseModel):
    text: str = pydantic.Field(alias="Text")
    ids: list[int] = []


class AsFrozenModel(AsModel, frozen=True):
    pass


@pydantic.dataclasses.dataclass
class AsPydanticDataclass:
    text: str = pydantic.Field(alias="Text")
    ids: list[int] = pydantic.Field(default_factory=list)


class AsStruct(msgspec.Struct, rename={"text": "Text"}, frozen=True):
    text: str
    ids: list[int] = []


ALIASED = [AsAttrs, AsModel, AsFrozenModel, AsPydanticDataclass, AsStruct]


@pytest.mark.parametrize("cls", [AsDict, AsBackport, AsTuple, AsDataclass, *ALIASED])
def test_every_kind_is_listed_built_read_copied_and_checked(cls):
    alias = "Text" if cls in ALIASED else None
    listed = {name: field[:3] for name, field in fields_of(cls).items()}
    assert listed == {"text": (str, True, alias), "ids": (list[int], False, None)}
    assert input_fields(cls) == fields_of(cls)

    record = record_builder(cls)({"text": "a", "ids": [1]})
    changed = replace_fields(record, {"text": "b"})
    assert type(changed) is type(record) and issubinstance(changed, cls)
    assert (get_field(record, "text"), field_values(changed)) == ("a", {"text": "b", "ids": [1]})
    with pytest.raises(KeyError):
        get_field(record, "lable")

    get_field(record, "ids").append("2")
    assert not issubinstance(record, cls)
    assert mismatch(record, cls).path == ("ids", 1)


def test_a_frozendict_is_all_extra_items():
    hint = frozendict[str, int]
    assert (record_kind(hint), fields_of(hint), extra_items(hint)) == ("frozendict", {}, int)
    record = replace_fields(record_builder(hint)({"a": 1}), {"b": "2"})
    assert type(record) is frozendict and mismatch(record, hint).path == ("b",)


def test_what_each_kind_does_with_undeclared_keys():
    class Open(pydantic.BaseModel, extra="allow"):
        a: int

    class Closed(msgspec.Struct, forbid_unknown_fields=True):
        a: int

    class Kept(TypedDict, extra_items=float):
        a: int

    assert list(map(extra_items, (Open, Closed, AsModel, Kept))) == [Any, Never, object, float]
    assert field_values(replace_fields(Open(a=1, b=2), {"c": 3})) == {"a": 1, "b": 2, "c": 3}


def test_a_dataclass_is_built_from_what_its_constructor_takes():
    @dataclasses.dataclass
    class Span:
        seconds: float

        def __init__(self, start: float, end: float = 10):
            self.seconds = end - start

    @dataclasses.dataclass
    class Scaled:
        value: float
        scale: dataclasses.InitVar[int]
        sign: int = dataclasses.field(init=False)

        def __post_init__(self, scale):
            self.value, self.sign = self.value * scale, 1

    assert {n: f[:2] for n, f in input_fields(Span).items()} == {
        "start": (float, True),
        "end": (float, False),
    }
    assert replace_fields(record_builder(Span)({"start": 4}), {"seconds": 1}).seconds == 1
    assert {n: f.hint for n, f in input_fields(Scaled).items()} == {"value": float, "scale": int}
    scaled = record_builder(Scaled)({"value": 2, "scale": 3})
    assert field_values(replace_fields(scaled, {"sign": -1})) == {"value": 6, "sign": -1}


def test_validators_run_on_building_and_on_replacing():
    @attrs.define
    class Row:
        _count: int = attrs.field(converter=int, validator=attrs.validators.ge(0))

    class Post(pydantic.BaseModel):
        tags: Annotated[list[str], pydantic.BeforeValidator(str.split)]
        likes: int = pydantic.Field(ge=0)

    assert fields_of(Row)["_count"] == (int, True, "count", True)
    assert fields_of(Post)["likes"].hint == Annotated[int, Ge(0)]
    row, post = record_builder(Row)({"_count": "3"}), Post(tags="a b", likes=1)
    assert row == Row(3)
    assert replace_fields(post, {"likes": 2}) == Post(tags="a b", likes=2) != post
    for record, name in [(row, "_count"), (post, "likes")]:
        with pytest.raises(ValueError, match="0"):
            replace_fields(record, {name: -1})


def test_a_model_passes_with_the_values_that_pydantic_stores():
    class Split(enum.Enum):
        TRAIN = "train"

    class Event[T](pydantic.BaseModel, use_enum_values=True):
        split: Split
        at: pydantic.AwareDatetime
        payload: T
        day: Annotated[int, Ge(1), pydantic.AfterValidator(lambda day: day - 1)]

    event = Event[int](split="train", at=datetime.datetime.now(datetime.UTC), payload=1, day=1)
    assert issubinstance(event, Event[int])
    event.payload = "1"
    assert not issubinstance(event, Event[int])
