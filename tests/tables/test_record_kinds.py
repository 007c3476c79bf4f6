"""Every kind of record, through every parser."""

import csv
import io
import json
from dataclasses import InitVar, dataclass, field
from datetime import date
from typing import Annotated, TypedDict

import attrs
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
import torch

from typedpipes import ValidationError


@pytest.fixture(params=["jsonl", "json", "csv", "parquet"])
def read(request, file):
    def read(into, *rows, **options):
        match request.param:
            case "jsonl":
                return list(
                    file("\n".join(map(json.dumps, rows))).parse_jsonl(into=into, **options)
                )
            case "json":
                files = [file(json.dumps(row)) for row in rows]
                return [x for each in files for x in each.parse_json_files(into=into, **options)]
            case "csv":
                writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)
                return list(file(text.getvalue()).parse_csv_as_dict(into=into, **options))
        pq.write_table(pa.Table.from_pylist(list(rows)), data := io.BytesIO())
        return list(file(data.getvalue()).parse_parquet(into=into, **options))

    return read


def positive(n):
    if n < 0:
        raise ValueError("negative")
    return n


class Model(pydantic.BaseModel):
    n: Annotated[int, pydantic.AfterValidator(positive)]
    day: date
    note: str = "none"


@attrs.frozen
class Attrs:
    n: int = attrs.field(validator=lambda self, attribute, n: positive(n))
    day: date
    note: str = "none"


class Struct(msgspec.Struct):
    n: int
    day: date
    note: str = "none"

    def __post_init__(self):
        positive(self.n)


@dataclass
class OwnInit:
    n: int
    day: date
    note: str

    def __init__(self, n, day):
        self.n, self.day, self.note = positive(n), day, "none"


@pytest.mark.parametrize("cls", [Model, Attrs, Struct, OwnInit])
def test_constructors_and_validators_run(read, cls):
    rows = [{"n": n, "day": "2024-01-31", "other": 0} for n in (1, -1, 2)]
    errors = []
    records = read(cls, *rows, on_error=errors.append)
    assert records == [cls(n=n, day=date(2024, 1, 31)) for n in (1, 2)]
    assert ["negative" in str(error) for error in errors] == [True]
    with pytest.raises((TypeError, ValueError)):
        read(cls, {"n": "one", "day": "2024-01-31"})


def test_the_constructors_parameters_are_the_columns(read):
    @dataclass
    class Span:
        seconds: float

        def __init__(self, start: float, end: float):
            self.seconds = end - start

    @dataclass
    class Scaled:
        start: float
        end: InitVar[int]
        length: float = field(init=False)

        def __post_init__(self, end):
            self.length = end - self.start

    assert read(Span, {"start": 1, "end": 3})[0].seconds == 2.0
    assert read(Scaled, {"start": 1, "end": 3})[0].length == 2.0


def test_a_class_that_parses_a_field_gets_it_as_written(read):
    class Priced(pydantic.BaseModel):
        price: float

        @pydantic.field_validator("price", mode="before")
        @classmethod
        def without_sign(cls, text):
            return text.removeprefix("$")

    @attrs.define
    class Dated:
        day: date = attrs.field(converter=date.fromisoformat)

    assert [each.price for each in read(Priced, {"price": "$2"}, {"price": "3"})] == [2, 3]
    assert read(Dated, {"day": "2024-01-31"})[0].day == date(2024, 1, 31)


def test_aliases_name_the_columns(read):
    class Aliased(pydantic.BaseModel):
        label: int = pydantic.Field(alias="class")

    class Renamed(msgspec.Struct):
        label: int = msgspec.field(name="class")

    assert [read(cls, {"class": 1})[0].label for cls in (Aliased, Renamed)] == [1, 1]


def test_classes_may_hold_tensors(read):
    class Holder(pydantic.BaseModel, arbitrary_types_allowed=True):
        xs: torch.Tensor

    for cls in (Holder, msgspec.defstruct("Holder", [("xs", torch.Tensor)])):
        assert read(cls, {"xs": [1, 2]})[0].xs.tolist() == [1, 2]


def test_extra_items_are_kept_and_checked(read):
    class Scores(TypedDict, extra_items=float):
        name: str

    class Open(pydantic.BaseModel, extra="allow"):
        name: str

    assert repr(read(Scores, {"name": "a", "f1": 1})) == repr([{"name": "a", "f1": 1.0}])
    assert repr(read(frozendict[str, float], {"a": 1, "b": 2})) == repr([frozendict(a=1.0, b=2.0)])
    assert read(Open, {"name": "a", "b": "c"})[0].b == "c"
    for into in (Scores, frozendict[str, float]):
        with pytest.raises(ValidationError):
            read(into, {"name": "1", "f1": "high"})


def test_nested_classes_and_tagged_structs(file):
    class Cat(msgspec.Struct, tag=True):
        lives: int

    class Dog(msgspec.Struct, tag=True):
        lives: int

    class Home(TypedDict):
        owners: list[Model]
        pet: Cat | Dog

    line = '{"owners": [{"n": 1, "day": "2024-01-31"}], "pet": {"type": "Dog", "lives": 1}}'
    [home] = file(line).parse_jsonl(into=Home)
    assert home == {"owners": [Model(n=1, day=date(2024, 1, 31))], "pet": Dog(1)}
