"""Writing shards, and packing tokens."""

import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import webdataset as wds

from benchmarks.racing import OURS, Race
from typedpipes.iter import IterableWrapper

LENGTH = 2048


class Sample(TypedDict):
    __key__: str
    jpg: bytes
    cls: int
    txt: str


def members_of(paths: Iterable[str]) -> list[tuple[str, int]]:
    found = []
    for path in paths:
        with tarfile.open(path) as archive:
            found += [(each.name, hash(archive.extractfile(each).read())) for each in archive]
    return sorted(found)


def writing_tar(folder: Path, count: int, size: int) -> Race:
    rng = np.random.default_rng(0)
    samples: list[Sample] = [
        {"__key__": f"{n:06d}", "jpg": rng.bytes(size), "cls": n % 10, "txt": f"Photo number {n}"}
        for n in range(count)
    ]
    pipe = IterableWrapper(samples).reinforce_type(Sample)

    def theirs() -> list[str]:
        paths: list[str] = []
        pattern = str(folder / f"theirs-{size}-%03d.tar")
        # A whole number for mtime spares it an extended header for each member.
        with wds.ShardWriter(pattern, 1000, post=paths.append, verbose=0, mtime=1) as writer:
            for sample in samples:
                writer.write(sample)
        return paths

    pattern = folder / f"ours-{size}-%03d.tar"
    contestants = {
        OURS: lambda: pipe.write_tar(pattern, max_count=1000, overwrite=True),
        "webdataset": theirs,
    }
    name = f"write tar shards, {size // 1000} kB images"
    return Race(name, count, "sample", contestants, members_of)


def packed_by_hand(documents: list[np.ndarray]) -> Iterator[np.ndarray]:
    pending, count = [], 0
    for document in documents:
        pending.append(document)
        count += len(document)
        if count >= LENGTH:
            tokens = np.concatenate(pending)
            end = count - count % LENGTH
            for start in range(0, end, LENGTH):
                yield tokens[start : start + LENGTH]
            pending, count = [tokens[end:]], count - end


def packing(typical: int) -> Race:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(typical), 0.8, 10_000).astype(int)
    documents = [rng.integers(50_000, size=length, dtype=np.uint16) for length in lengths]
    blocks = IterableWrapper(documents).pack(LENGTH, drop_last=True)
    contestants: dict[str, Any] = {
        OURS: lambda: blocks,
        "a numpy loop": lambda: packed_by_hand(documents),
    }
    name = f"pack arrays of about {typical} tokens"
    return Race(name, len(documents), "document", contestants)


def races(folder: Path) -> Iterator[Race]:
    yield writing_tar(folder, 2000, 3000)
    yield writing_tar(folder, 500, 100_000)
    yield packing(50)
    yield packing(600)
