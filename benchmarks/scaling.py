"""Time and peak memory at ten times the input, and a soak of 200 epochs with early breaks."""

import random
import tempfile
import threading
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil
import torch

from benchmarks import datasets
from benchmarks.racing import duration
from benchmarks.reading import Png, image_loader
from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper

EPOCHS = 200


def chain_of(_: Path, count: int) -> Iterable[Any]:
    left, _ = IterableWrapper(range(count * 10)).map(str).shuffle(buffer_size=1000).fork(2)
    return left.filter(str.isdigit).batch(32)


def shards_of(folder: Path, count: int) -> Iterable[Any]:
    shards = datasets.write_shards(folder / str(count), count, datasets.small_members)
    samples = IterableWrapper(shards).open_files("b").load_from_tar().webdataset()
    return samples.shuffle(buffer_size=1000).decode().batch(64).collate()


def table_of(
    write: Callable[[Path, int], str], parser: str
) -> Callable[[Path, int], Iterable[Any]]:
    def build(folder: Path, count: int) -> Iterable[Any]:
        files = IterableWrapper([write(folder / f"{count}.{parser}", count * 5)]).open_files("b")
        return getattr(files, parser)(into=datasets.Row).batch(64).collate()

    return build


PIPELINES = {
    "map, shuffle, fork, filter, batch": chain_of,
    "tar shards, shuffled, decoded, collated": shards_of,
    "JSON Lines with into=, collated": table_of(datasets.write_jsonl, "parse_jsonl"),
    "CSV with into=, collated": table_of(datasets.write_csv, "parse_csv_as_dict"),
}


def cost(pipe: Iterable[Any]) -> tuple[float, int]:
    """The shortest of three passes, and the peak of Python's allocations in a fourth."""
    times = []
    for _ in range(3):
        began = perf_counter()
        deque(pipe, maxlen=0)
        times.append(perf_counter() - began)
    tracemalloc.start()
    deque(pipe, maxlen=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def soak(folder: Path) -> None:
    shards = datasets.write_shards(folder / "soak", 2000, datasets.photos(32, 32, "png"))
    pipe = image_loader(shards, Png, 64).dataset.prefetch(2)
    print("\n| Workers | After epoch | Memory, with workers | Descriptors | Threads | Children |")
    print("|---|---|---|---|---|---|")
    rng, process = random.Random(0), psutil.Process()
    for kind, workers in ("none", 0), ("new each epoch", 2), ("persistent", 2):
        with DataLoader2(
            pipe, None, num_workers=workers, persistent_workers=kind == "persistent"
        ) as loader:
            for epoch in range(1, EPOCHS + 1):
                deque(islice(loader, rng.randrange(1, 40)), maxlen=0)
                if epoch in (EPOCHS // 10, EPOCHS):
                    family = [process, *process.children()]
                    memory = sum(each.memory_info().rss for each in family) / 2**20
                    counts = process.num_fds(), threading.active_count(), len(family) - 1
                    print(f"| {kind}", epoch, f"{memory:.0f} MiB", *counts, sep=" | ", end=" |\n")


def main() -> None:
    torch.set_num_threads(1)
    print("| Pipeline | Time | At 10x the input | Peak memory | At 10x the input |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, build in PIPELINES.items():
            (time, peak), (time10, peak10) = (cost(build(Path(folder), n)) for n in (8000, 80_000))
            print(
                f"| {name} | {duration(time)} | {time10 / time:.1f}x "
                f"| {peak / 2**20:.2f} MiB | {peak10 / peak:.2f}x |"
            )
        soak(Path(folder))


if __name__ == "__main__":
    main()
