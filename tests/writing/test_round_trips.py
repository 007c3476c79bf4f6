"""What is written comes back the same, to typedpipes and to other libraries."""

import io
import json
import math
import tarfile
import tempfile
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import attrs
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
import torch
import webdataset as wds
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray
from PIL import Image

from typedpipes import Shape
from typedpipes.formats.archives.samples import Member
from typedpipes.hints import field_values
from typedpipes.iter import IterableWrapper

READERS = {
    "tar": lambda files, hint: files.load_from_tar().webdataset().decode(into=hint),
    "parquet": lambda files, hint: files.parse_parquet(into=hint),
    "jsonl": lambda files, hint: files.parse_jsonl(into=hint),
}
every_format = pytest.mark.parametrize("kind", READERS)


def round_trip(kind, hint, records, folder, **options):
    write = getattr(IterableWrapper(records).validate(hint), f"write_{kind}")
    files = IterableWrapper(write(Path(folder, f"%d.{kind}"), **options)).open_files("b")
    return list(READERS[kind](files, hint))


def exactly(value):
    """A form in which equal values have equal classes, dtypes and shapes, and NaN equals NaN."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, tuple(value.shape), exactly(value.tolist())
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes()
    if (fields := field_values(value)) is not None:
        return type(value), {name: exactly(item) for name, item in fields.items()}
    if isinstance(value, list | tuple):
        return type(value), list(map(exactly, value))
    return type(value), repr(value) if isinstance(value, float) else value


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Point(NamedTuple):
    x: float
    label: str | None


@dataclass
class Tree:
    value: int
    children: list[Tree]


INT64 = st.integers(-(2**63), 2**63 - 1)
TEXT = st.text(st.characters(codec="utf-8"), max_size=6) | st.sampled_from(["\ufeffa", " 1\r\n"])
PAIRS = st.lists(st.tuples(*[st.floats(width=32)] * 2), min_size=1, max_size=3)
POINTS = st.builds(Point, st.floats(), st.none() | TEXT)

SCALARS = [
    (int, INT64),
    (float, st.floats()),
    (bool, st.booleans()),
    (str, TEXT),
    (bytes, st.binary(max_size=6)),
    (Colour, st.sampled_from(Colour)),
    (Literal["a", "b"], st.sampled_from("ab")),
    (date, st.dates()),
    (datetime, st.datetimes()),
    (datetime, st.datetimes(timezones=st.just(UTC))),
    (timedelta, st.timedeltas(timedelta(-999), timedelta(999))),
    (Decimal, st.decimals(-99, 99, places=3)),
    (UUID, st.uuids()),
    (Path, st.sampled_from([Path("a/b"), Path("/c")])),
    (Point, POINTS),
    (int | str, INT64 | TEXT),
    (tuple[int, str], st.tuples(INT64, TEXT)),
    (set[int], st.sets(INT64, max_size=3)),
    (dict[int, str], st.dictionaries(INT64, TEXT, max_size=2)),
    (dict[str, Any], st.dictionaries(TEXT, INT64 | TEXT | st.none(), max_size=2)),
    (Tree, st.builds(Tree, INT64, st.lists(st.builds(Tree, INT64, st.just([])), max_size=2))),
    (
        NDArray[np.uint16],
        st.lists(st.integers(0, 65535), max_size=4).map(lambda ids: np.array(ids, np.uint16)),
    ),
    (Annotated[torch.Tensor, Shape("n 2"), torch.float32], PAIRS.map(torch.tensor)),
    (Annotated[torch.Tensor, torch.bfloat16], PAIRS.map(lambda p: torch.tensor(p).bfloat16())),
    (Annotated[torch.Tensor, Shape(""), torch.int64], INT64.map(torch.tensor)),
]
WRAPPERS = {
    "bare": lambda hint, values: (hint, values),
    "optional": lambda hint, values: (hint | None, st.none() | values),
    "list": lambda hint, values: (list[hint], st.lists(values, max_size=2)),
    "dict": lambda hint, values: (dict[str, hint], st.dictionaries(TEXT, values, max_size=2)),
}


@every_format
@pytest.mark.parametrize("wrapper", WRAPPERS)
@settings(max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_values_of_any_type_come_back(kind, wrapper, data):
    names = data.draw(st.permutations(["cls", "txt", "Big", "x_y", *"abcdefghijklmnopqrstu"]))
    fields = {name: WRAPPERS[wrapper](*each) for name, each in zip(names, SCALARS, strict=True)}
    hints = {name: hint for name, (hint, _) in fields.items()}
    record = data.draw(st.sampled_from([TypedDict, NamedTuple, make_dataclass]))
    cls = record("Record", hints if record is TypedDict else list(hints.items()))
    values = st.fixed_dictionaries({name: values for name, (_, values) in fields.items()})
    records = [cls(**each) for each in data.draw(st.lists(values, min_size=1, max_size=2))]
    with tempfile.TemporaryDirectory() as folder:
        assert exactly(round_trip(kind, cls, records, folder)) == exactly(records)


class Model(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")
    at: Point


class Struct(msgspec.Struct, rename="camel"):
    user_id: int
    at: Point


@attrs.define
class Attrs:
    user_id: int
    at: Point


class Sparse(TypedDict):
    n: int
    note: NotRequired[str]


@dataclass
class Defaults:
    n: int | None = 5
    note: str | None = "none"


@every_format
@pytest.mark.parametrize(
    ("hint", "records"),
    [
        (Model, [Model(userId=1, at=Point(0.5, None))]),
        (Struct, [Struct(1, Point(0.5, "a"))]),
        (Attrs, [Attrs(1, Point(math.inf, "a"))]),
        (frozendict[str, int], [frozendict(cls=1, index=2)]),
        (Sparse, [{"n": 1}, {"n": 2, "note": ""}]),
        (Defaults, [Defaults(None, None), Defaults()]),
    ],
)
def test_each_kind_of_record_comes_back(kind, hint, records, tmp_path):
    assert exactly(round_trip(kind, hint, records, tmp_path, max_count=1)) == exactly(records)


class Picture(TypedDict):
    png: Annotated[torch.Tensor, Shape("3 h w"), torch.uint8]
    seg_png: Annotated[torch.Tensor, Shape("h w"), torch.int64]
    grey_png: Annotated[NDArray[np.float32], Shape("h w 1")]
    im: torch.Tensor
    photo: Image.Image
    label: Annotated[int, Member("cls")]
    wav: tuple[torch.Tensor, int]


def test_images_and_audio_come_back_from_a_tar(tmp_path):
    pixels = torch.arange(60, dtype=torch.uint8).reshape(3, 4, 5)
    sample = {
        "png": pixels,
        "seg_png": pixels[0].long() * 100,
        "grey_png": pixels[0, ..., None].numpy().astype(np.float32) / 255,
        "im": pixels - 0.5,
        "photo": Image.new("RGBA", (2, 3), (1, 2, 3, 4)),
        "label": 4,
        "wav": (torch.linspace(-1, 1, 20).reshape(2, 10), 8000),
    }
    assert exactly(round_trip("tar", Picture, [sample], tmp_path)) == exactly([sample])
    with tarfile.open(tmp_path / "0.tar") as archive:
        names = [name.partition(".")[2] for name in archive.getnames()]
    assert names == ["png", "seg.png", "grey.png", "im.npy", "photo.png", "cls", "wav"]
    sample["grey_png"] += np.float32(0.001)
    with pytest.raises(ValueError, match="would not give back"):
        round_trip("tar", Picture, [sample], tmp_path / "lossy")


def test_an_image_comes_back_from_parquet(tmp_path):
    records = [{"photo": Image.new("RGB", (2, 3), (1, 2, 3))}]
    hint = TypedDict("Photo", {"photo": Image.Image})  # noqa: UP013
    assert exactly(round_trip("parquet", hint, records, tmp_path)) == exactly(records)


def test_webdataset_reads_the_shards(tmp_path):
    grey = torch.full((3, 8, 8), 128, dtype=torch.uint8)
    sample = {"jpg": grey, "cls": 3, "text": "é", "ids": np.arange(3), "meta": {"a": [1]}}
    paths = IterableWrapper([sample] * 3).write_tar(tmp_path / "%d.tar.gz", max_count=2)
    *_, last = samples = list(wds.WebDataset(paths, shardshuffle=False).decode("torchrgb8"))
    assert [each["__key__"] for each in samples] == ["000000000", "000000001", "000000002"]
    found = [last[name] for name in ("jpg", "cls", "text.txt", "ids.npy", "meta.json")]
    assert exactly(found) == exactly(list(sample.values()))


def test_raw_samples_are_copied_with_their_keys(tmp_path):
    members = {
        "a.seg.png": b"1",
        "a.cls": b"",
        "v1.0/é.txt": b"2",
        f"{'long' * 40}.bin": b"3" * 513,
    }
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    samples = IterableWrapper([str(tmp_path / "in.tar")]).open_files("b").load_from_tar()
    [path] = samples.webdataset().write_tar(tmp_path / "out.tar")
    with tarfile.open(path) as archive:
        assert {each.name: archive.extractfile(each).read() for each in archive} == members


def test_pyarrow_sees_plain_columns(tmp_path):
    class Row(TypedDict):
        ids: Annotated[torch.Tensor, Shape("n"), torch.int32]
        note: str | None
        at: Point

    rows = [{"ids": torch.IntTensor([]), "note": None, "at": Point(1, None), "undeclared": 1.5}]
    [path] = IterableWrapper(rows).validate(Row).write_parquet(tmp_path / "rows.parquet")
    at = pa.struct({"x": pa.float64(), "label": pa.string()})
    assert pq.read_schema(path).types == [pa.list_(pa.int32()), pa.string(), at, pa.float64()]


def test_parquet_keeps_one_schema_or_says_why_not(tmp_path):
    def write(name, *values):
        rows = IterableWrapper(lambda: iter(values))
        return rows.write_parquet(tmp_path / name / "%d.parquet", max_count=1)

    paths = write("fits", {"a": 1.5, "b": [1]}, {"a": 2, "b": []}, {"a": None})
    assert pq.read_table(paths).to_pydict() == {"a": [1.5, 2, None], "b": [[1], [], None]}
    with pytest.raises(ValueError, match=r"'a': it was int64 and is now double.*validate"):
        write("wider", {"a": 1}, {"a": 1.5})
    with pytest.raises(ValueError, match="'a': it was struct"):
        write("nested", {"a": {"x": 1}}, {"a": {"x": 1, "y": 2}})
    with pytest.raises(ValueError, match="no field 'b'"):
        write("more", {"a": 1}, {"a": 1, "b": 2})
    with pytest.raises(ValueError, match="can't store the field 'a'"):
        write("other", {"a": 1}, {"a": "one"})


@pytest.mark.parametrize(
    "values",
    [
        ["a", b"b"],
        [date(2024, 1, 1), datetime(2024, 1, 1, 12)],
        [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)],
        [2**63],
    ],
)
def test_parquet_changes_no_value_to_fit_a_column(values, tmp_path):
    rows = IterableWrapper(lambda: ({"a": value} for value in values))
    with pytest.raises(ValueError, match="can't store the field 'a'"):
        rows.write_parquet(tmp_path / "rows.parquet")


def test_json_lines_hold_any_value(tmp_path):
    values = [1, "a\nb\u2028", None, [np.float32(0.5), torch.tensor([1, 2])], Point(1.0, None)]
    [path] = IterableWrapper(values).write_jsonl(tmp_path / "all.jsonl")
    lines = list(map(json.loads, Path(path).read_bytes().splitlines()))
    assert lines == [*values[:3], [0.5, [1, 2]], {"x": 1.0, "label": None}]
