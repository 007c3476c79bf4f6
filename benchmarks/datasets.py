"""The files that the benchmarks read."""

import csv
import io
import json
import random
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypedDict

from PIL import Image
from sklearn.datasets import load_sample_image

SHARDS = 4


class Row(TypedDict):
    id: int
    name: str
    score: float
    ok: bool
    tag: str


def rows(count: int) -> Iterator[Row]:
    rng = random.Random(0)
    for n in range(count):
        name, tag = f"user {rng.randrange(10**6)}", rng.choice(["train", "valid", "test"])
        yield Row(id=n, name=name, score=round(rng.random(), 6), ok=rng.random() < 0.5, tag=tag)


def write_jsonl(path: Path, count: int) -> str:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows(count))
    return str(path)


def write_csv(path: Path, count: int) -> str:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(Row.__annotations__))
        writer.writeheader()
        writer.writerows(rows(count))
    return str(path)


def write_shards(folder: Path, count: int, members: Callable[[int], dict[str, bytes]]) -> list[str]:
    folder.mkdir()
    paths = [str(folder / f"{shard}.tar") for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for key in range(shard, count, SHARDS):
                for extension, data in members(key).items():
                    member = tarfile.TarInfo(f"{key:07}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return paths


def small_members(key: int) -> dict[str, bytes]:
    return {"cls": b"%d" % key, "json": b'{"id": %d}' % key, "txt": b"a caption " * 9}


def photos(width: int, height: int, extension: str) -> Callable[[int], dict[str, bytes]]:
    """Samples of a label and a crop of a photograph that scikit-learn ships."""
    photo: Any = Image.fromarray(load_sample_image("china.jpg"))
    if width >= photo.width:
        photo = photo.resize((width * 9 // 8, height * 9 // 8), Image.Resampling.LANCZOS)
    rng = random.Random(0)

    def members(key: int) -> dict[str, bytes]:
        left, top = rng.randrange(photo.width - width), rng.randrange(photo.height - height)
        crop, file = photo.crop((left, top, left + width, top + height)), io.BytesIO()
        crop.save(file, Image.registered_extensions()[f".{extension}"], quality=90)
        return {extension: file.getvalue(), "cls": b"%d" % key}

    return members
