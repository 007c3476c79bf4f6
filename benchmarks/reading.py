"""Tar shards, images and tables."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pydantic
import torch
import webdataset as wds
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

from benchmarks import datasets
from benchmarks.racing import OURS, Race, plain
from typedpipes import DataLoader2, Shape, runtime_validation_enabled
from typedpipes.decoders import RandomResizedCrop
from typedpipes.iter import IterableWrapper


class Png(TypedDict):
    png: Annotated[torch.Tensor, Shape("3 32 32"), torch.uint8]
    cls: int


class Crop(TypedDict):
    jpg: Annotated[torch.Tensor, Shape("3 224 224"), torch.uint8, RandomResizedCrop(224)]
    cls: int


def raw_samples(folder: Path) -> Race:
    count = 8000
    shards = datasets.write_shards(folder / "raw", count, datasets.small_members)
    members = IterableWrapper(shards).open_files("b").load_from_tar().read_from_stream()

    def contents(samples: Iterable[dict[str, Any]]) -> list[list[bytes]]:
        return [[each for each in sample.values() if isinstance(each, bytes)] for sample in samples]

    contestants = {
        OURS: members.webdataset,
        "webdataset": lambda: wds.WebDataset(shards, shardshuffle=False),
    }
    return Race("tar shards to raw samples", count, "sample", contestants, contents)


def sorted_samples(batches: Iterable[Any]) -> list[Any]:
    columns = (batch.values() if isinstance(batch, dict) else batch for batch in batches)
    return sorted(
        (int(n), plain(image)) for pair in columns for image, n in zip(*pair, strict=True)
    )


def image_loader(shards: list[str], record: type, size: int) -> DataLoader2[Any]:
    files = IterableWrapper(shards).sharding_filter().open_files("b")
    samples = files.load_from_tar().webdataset().shuffle(buffer_size=1000).decode(into=record)
    return DataLoader2(samples.batch(size).collate(), batch_size=None, num_workers=2, seed=0)


def images(name: str, shards: list[str], count: int, record: type, size: int) -> Race:
    samples = wds.WebDataset(shards, shardshuffle=False).shuffle(1000).decode("torchrgb8")
    theirs = samples.to_tuple(*record.__annotations__).batched(size)
    contestants = {
        OURS: lambda: image_loader(shards, record, size),
        "webdataset": lambda: wds.WebLoader(
            theirs, batch_size=None, num_workers=2, multiprocessing_context="fork"
        ),
    }
    return Race(name, count, "sample", contestants, sorted_samples)


def crops(folder: Path, width: int, height: int, count: int) -> Race:
    """Decoding is what is timed, so neither side has workers."""
    photos = datasets.photos(width, height, "jpg")
    shards = datasets.write_shards(folder / f"crops-{width}", count, photos)
    ours = IterableWrapper(shards).open_files("b").load_from_tar().webdataset().decode(into=Crop)
    crop = v2.RandomResizedCrop(224)

    def decoded(sample: dict[str, Any]) -> dict[str, Any]:
        data = torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8)
        return {"jpg": crop(decode_jpeg(data, ImageReadMode.RGB)), "cls": int(sample["cls"])}

    def outline(batches: Iterable[Any]) -> list[Any]:
        return [(each["jpg"].shape, each["jpg"].dtype, each["cls"].tolist()) for each in batches]

    theirs = wds.WebDataset(shards, shardshuffle=False).map(decoded)
    peer = "webdataset + decode_jpeg"
    contestants = {
        OURS: lambda: DataLoader2(ours, 16),
        peer: lambda: torch.utils.data.DataLoader(theirs, 16),
    }
    name = f"{width}x{height} JPEG shards to random 224 crops"
    return Race(name, count, "sample", contestants, outline)


def debug_and_resume(shards: list[str], count: int) -> Iterator[Race]:
    def normal() -> DataLoader2[Any]:
        return image_loader(shards, Png, 64)

    contestants = {OURS: lambda: runtime_validation_enabled()(iter)(normal()), "normal run": normal}
    yield Race("a debug run of the PNGs", count, "sample", contestants)

    stopped = normal()
    delivered = count // 64 * 9 // 10
    list(islice(stopped, delivered))
    state = stopped.state_dict()

    def resumed() -> Iterator[Any]:
        loader = normal()
        loader.load_state_dict(state)
        return islice(loader, 1)

    def whole_epoch() -> list[Any]:
        return [batch for n, batch in enumerate(normal()) if n == delivered]

    contestants = {OURS: resumed, "a whole epoch": whole_epoch}
    yield Race(
        "first PNG batch after resuming at 90%",
        1,
        "run",
        contestants,
    )


def tables(folder: Path) -> Iterator[Race]:
    count = 50_000
    validate = pydantic.TypeAdapter(datasets.Row).validate_python

    def read(path: str, parse: Any) -> Iterator[Any]:
        with open(path, newline="") as file:
            yield from map(validate, parse(file))

    jsonl = datasets.write_jsonl(folder / "rows.jsonl", count)
    contestants = {
        OURS: lambda: IterableWrapper([jsonl]).open_files("b").parse_jsonl(into=datasets.Row),
        "json + pydantic": lambda: read(jsonl, lambda file: map(json.loads, file)),
    }
    yield Race("JSON Lines with into=", count, "row", contestants)
    table = datasets.write_csv(folder / "rows.csv", count)
    contestants = {
        OURS: lambda: IterableWrapper([table]).open_files("b").parse_csv_as_dict(into=datasets.Row),
        "csv + pydantic": lambda: read(table, csv.DictReader),
    }
    yield Race("CSV with into=", count, "row", contestants)


def races(folder: Path) -> Iterator[Race]:
    yield raw_samples(folder)
    pngs = datasets.write_shards(folder / "png", 32_000, datasets.photos(32, 32, "png"))
    yield images("32x32 PNG shards to batches, 2 workers", pngs, 32_000, Png, 64)
    yield from debug_and_resume(pngs, 32_000)
    yield crops(folder, 500, 375, 256)
    yield crops(folder, 1600, 1200, 48)
    yield from tables(folder)
