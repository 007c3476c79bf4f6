"""Partitions, arrays, images, audio and batches in Parquet."""

import io
from datetime import date
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from annotated_types import Ge
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import Tensor

from typedpipes import DataLoader2, Shape, ValidationError
from typedpipes.decoders import RandomResizedCrop
from typedpipes.iter import FileLister, IterableWrapper


@pytest.fixture(scope="session")
def table(file):
    def make(group=None, **columns):
        pq.write_table(pa.table(columns), buffer := io.BytesIO(), row_group_size=group)
        return file(buffer.getvalue())

    return make


def record(**hints):
    return TypedDict("Row", hints)


def test_partition_folders_are_columns(tmp_path):
    columns = {"x": [1, 2], "city": ["New York/NY", None], "code": ["007", "12"], "year": [7, 8]}
    columns["day"] = [date(2024, 1, 31)] * 2
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=list(columns)[1:])
    files = FileLister(tmp_path, recursive=True).open_files("b")
    row = record(x=int, city=str | None, code=str, year=int, day=date)
    assert list(files.parse_parquet(into=row)) == pa.table(columns).to_pylist()
    first = {"x": 1, "city": "New York/NY", "code": "007", "year": 7, "day": "2024-01-31"}
    assert next(iter(files.parse_parquet())) == first
    batches = files.parse_parquet(into=record(year=Tensor), batch_size=4, shuffle=True)
    assert [batch["year"].tolist() for batch in batches] == [[7], [8]]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 1, 3, 2)])
def test_a_fixed_shape_tensor_keeps_its_shape(table, axes):
    stored = np.arange(72, dtype=np.int16).reshape(3, 2, 3, 4).transpose(axes)
    files = table(x=pa.FixedShapeTensorArray.from_numpy_ndarray(stored))
    for into in (None, record(x=Tensor), record(x=np.ndarray), record(x=list[list[list[int]]])):
        assert np.array_equal([row["x"] for row in files.parse_parquet(into=into)], stored)
    batches = [batch["x"] for batch in files.parse_parquet(into=record(x=Tensor), batch_size=2)]
    assert torch.equal(torch.cat(batches), torch.from_numpy(stored))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32", "uint8"])
def test_an_array_has_its_columns_dtype(table, dtype):
    rows = [np.array([0.1, 2], dtype), None, np.array([], dtype)]
    files = table(x=pa.array(rows, pa.list_(pa.from_numpy_dtype(dtype))))
    read = [row["x"] for row in files.parse_parquet(into=record(x=Tensor | None))]
    assert repr([None if x is None else x.numpy() for x in read]) == repr(rows)


def test_nested_lists_may_differ_between_rows(table):
    rows = [[[1, 2]], [[1], [2]], [[1], [2, 3]], [[None]], [[4]]]
    errors = []
    read = table(x=rows).parse_parquet(into=record(x=Tensor), on_error=errors.append)
    assert [row["x"].tolist() for row in read] == [*rows[:2], rows[4]]
    assert ["row 3" in str(errors[0]), "null" in str(errors[1])] == [True, True]


def test_a_null_is_an_absent_key_and_json_is_parsed(table):
    files = table(a=[1, None], b=pa.array(['[1, "x"]', "2"], pa.json_()))
    rows = files.parse_parquet(into=record(a=NotRequired[int], b=tuple[int, str] | int))
    assert list(rows) == [{"a": 1, "b": (1, "x")}, {"b": 2}]


def test_hugging_faces_layout(tmp_path):
    import datasets

    pixels = np.arange(2 * 4 * 5 * 3, dtype=np.uint8).reshape(2, 4, 5, 3)
    images = list(map(Image.fromarray, pixels))
    soundfile.write(sound := io.BytesIO(), np.full(80, 0.5), 8000, format="FLAC")
    columns = {
        "image": (datasets.Image(), images),
        "views": (datasets.List(datasets.Image()), [images] * 2),
        "grid": (datasets.Array2D((2, 2), "float32"), [[[1, 2], [3, 4]]] * 2),
        "boxes": (datasets.List(datasets.List(datasets.Value("int16"))), [[[1, 2]], [[3, 4]] * 2]),
        "label": (datasets.ClassLabel(names=["a", "b"]), ["b", "a"]),
    }
    features = datasets.Features({name: feature for name, (feature, _) in columns.items()})
    dataset = datasets.Dataset.from_dict({k: v for k, (_, v) in columns.items()}, features)
    audio = [{"bytes": sound.getvalue(), "path": "a.flac"}] * 2
    dataset = dataset.add_column("audio", audio).cast_column("audio", datasets.Audio(decode=False))
    dataset.to_parquet(tmp_path / "train.parquet")
    files = FileLister(tmp_path).open_files("b")

    class Row(NamedTuple):
        image: Annotated[Tensor, Shape("3 h w"), torch.uint8]
        views: list[Image.Image]
        grid: Annotated[Tensor, Shape("2 2"), torch.float32]
        boxes: Annotated[np.ndarray, Shape("n 2"), np.int16]
        label: int
        audio: tuple[Tensor, int]

    _, row = files.parse_parquet(into=Row)
    assert np.array_equal(row.image.permute(1, 2, 0), pixels[1])
    assert np.array_equal(row.views, pixels)
    assert (row.grid.tolist(), row.boxes.tolist()) == ([[1, 2], [3, 4]], [[3, 4]] * 2)
    assert (row.label, row.audio[0].mean().item(), row.audio[1]) == (0, 0.5, 8000)

    gray = Annotated[Tensor, Shape("b 1 4 5"), torch.float32]
    batch = record(image=gray, grid=Tensor, audio=list[bytes], boxes=list[Tensor])
    [batch] = files.parse_parquet(into=batch, batch_size=2)
    assert (batch["grid"].shape, batch["audio"]) == ((2, 2, 2), [sound.getvalue()] * 2)


def test_random_crops_differ_by_row_and_epoch_and_resume(table):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    files = table(a=[png.getvalue()] * 6, b=[png.getvalue()] * 6)
    crops = Annotated[Tensor, Shape("n 3 8 8"), torch.uint8, RandomResizedCrop(8)]
    pipe = files.parse_parquet(into=record(a=crops, b=crops), batch_size=2)
    loader, resumed = (DataLoader2(pipe, batch_size=None, seed=0) for _ in range(2))
    first = next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert torch.equal(first["a"], first["b"])
    assert not torch.equal(*first["a"])
    assert [each["a"].tolist() for each in resumed] == [each["a"].tolist() for each in batches]
    assert not torch.equal(next(iter(loader))["a"], first["a"])


def test_an_image_that_is_not_in_the_table(table):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    files = table(image=pa.array([{"bytes": None, "path": "a.png"}], kind))
    with pytest.raises(ValidationError, match="not in the table"):
        list(files.parse_parquet(into=record(image=Tensor)))


class Batch(TypedDict):
    n: Annotated[Tensor, Shape("b"), torch.int64]
    pair: Annotated[np.ndarray, Shape("b 2"), np.float32]
    name: list[str]


def numbered(table, count, group):
    numbers = range(count)
    return table(group, n=numbers, pair=[[n, -n] for n in numbers], name=list(map(str, numbers)))


@settings(max_examples=25)
@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 9), st.none() | st.integers(1, 30))
def test_batches_hold_each_row_once(table, count, group, size, buffer):
    options = {"shuffle": True, "buffer_size": buffer} if buffer else {}
    files = numbered(table, count, group)
    batches = list(files.parse_parquet(into=Batch, batch_size=size, **options))
    assert {len(batch["n"]) for batch in batches[:-1]} <= {size}
    numbers = [n for batch in batches for n in batch["n"].tolist()]
    assert (sorted(numbers) if buffer else numbers) == list(range(count))
    assert [int(name) for batch in batches for name in batch["name"]] == numbers
    assert [-pair[1] for batch in batches for pair in batch["pair"]] == numbers


@pytest.mark.parametrize("size", [None, 10])
def test_the_order_follows_the_seed_and_the_epoch(table, size):
    pipe = numbered(table, 100, 10).parse_parquet(columns=["n"], batch_size=size, shuffle=True)
    first, again, other = (DataLoader2(pipe, batch_size=None, seed=seed) for seed in (0, 0, 1))
    order = list(first)
    assert order == list(again)
    assert list(first) != order != list(other)


def test_a_bad_row_is_left_out_of_its_batch(table):
    files = table(n=[0, 1, 2, None, 4, -5, 6])
    batch = record(n=Annotated[Tensor, Ge(0)])
    with pytest.raises(ValidationError, match=r"(?s)null.*data, row 4"):
        list(files.parse_parquet(into=batch, batch_size=3))
    batches = files.parse_parquet(into=batch, batch_size=3, on_error="skip")
    assert [each["n"].tolist() for each in batches] == [[0, 1, 2], [4], [6]]


@pytest.mark.parametrize(
    ("column", "hint", "message"),
    [
        ([[1], [1, 2]], Tensor, "from 1 to 2 items"),
        ([2**24 + 1], Annotated[Tensor, torch.float32], "not all of its items fit"),
        ([0.5], Annotated[Tensor, torch.int64], "not all of its items fit"),
        (["a"], Tensor, "not every row holds numbers"),
        ([1], int, r"list\[int\]"),
    ],
)
def test_a_column_that_makes_no_batch(table, column, hint, message):
    with pytest.raises(TypeError, match=message):
        list(table(x=column).parse_parquet(into=record(x=hint), batch_size=2))


def test_one_column_of_a_remote_file_is_all_that_is_fetched(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    noise = np.random.default_rng(0)
    columns = {"n": range(400), "blob": [noise.bytes(10_000) for _ in range(400)]}
    pq.write_table(pa.table(columns), data := io.BytesIO(), row_group_size=200)
    fetched, fetch = [], s3fs.core.S3FileSystem._call_s3

    async def counting(self, method, *args, **kwargs):
        answer = await fetch(self, method, *args, **kwargs)
        fetched.append(answer["ContentLength"] if method == "get_object" else 0)
        return answer

    monkeypatch.setattr(s3fs.core.S3FileSystem, "_call_s3", counting)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "test", "secret": "test", "endpoint_url": url}
        s3 = s3fs.S3FileSystem(**options)
        s3.mkdir("bucket", region_name="eu-west-1")
        s3.pipe("bucket/a.parquet", data.getvalue())
        files = IterableWrapper(["s3://bucket/a.parquet"]).open_files("b", storage_options=options)
        assert [row["n"] for row in files.parse_parquet(columns=["n"])] == list(range(400))
    finally:
        server.stop()
    assert 0 < sum(fetched) < len(data.getvalue()) / 10
