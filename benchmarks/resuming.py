"""What splits and save points cost, and how soon a resumed loader gives its first batch."""

import copy
import json
import tracemalloc
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import datasets as hf
from torchdata.stateful_dataloader import StatefulDataLoader

from benchmarks import chains, datasets
from benchmarks.racing import OURS, Race
from typedpipes import DataLoader2
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import run_with
from typedpipes.iter import IterableWrapper

DOCUMENTS, BUFFER, BATCH = 20_000, 1000, 32


def write_documents(path: Path, count: int) -> list[str]:
    with path.open("w") as file:
        for n in range(count):
            print(json.dumps({"text": f"document {n} " + "some more words " * (n % 40)}), file=file)
    return [str(path)]


def write_samples(path: Path, count: int) -> list[str]:
    return datasets.write_shards(path, count, datasets.small_members)


def tokenize(document: dict[str, Any]) -> dict[str, Any]:
    return {"ids": [len(word) for word in document["text"].split()]}


def trigrams(document: dict[str, Any]) -> dict[str, Any]:
    text = document["text"].encode()
    return {"ids": [zlib.crc32(text[n : n + 3]) % 50_000 for n in range(len(text) - 2)]}


def ours(kind: str, paths: list[str], **options: Any) -> DataLoader2[Any]:
    files = IterableWrapper(paths).open_files("b")
    if kind == "json":
        pipe = files.parse_jsonl().map(tokenize)
    else:
        pipe = files.load_from_tar().webdataset().decode()
    return DataLoader2(pipe.shuffle(buffer_size=BUFFER), BATCH, collate_fn=len, seed=0, **options)


def theirs(kind: str, paths: list[str]) -> StatefulDataLoader[Any]:
    stream = hf.load_dataset(kind, data_files=paths, streaming=True, split="train")
    stream = stream.map(tokenize) if kind == "json" else stream
    return StatefulDataLoader(stream.shuffle(seed=0, buffer_size=BUFFER), BATCH, collate_fn=len)


def resumed(make: Callable[[], Any], batches: int) -> Callable[[], Iterable[int]]:
    """A function that loads the state after so many batches, and reads one more."""
    loader = make()
    for _ in islice(loader, batches):
        pass
    state = loader.state_dict()

    def first_batch() -> Iterable[int]:
        loader.load_state_dict(copy.deepcopy(state))
        return islice(loader, 1)

    return first_batch


def bytes_for_each_split(paths: list[str]) -> float:
    """The memory that a split holds besides its shuffle buffer."""

    def held(splits: int) -> int:
        pipe = IterableWrapper(paths).open_files("b").parse_jsonl().map(tokenize)
        batches = iter(DataLoader2(pipe, BATCH, collate_fn=len, splits=splits))
        tracemalloc.start()
        list(islice(batches, 2 * splits))
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    return (held(64) - held(2)) / 62


def races(folder: Path) -> Iterator[Race]:
    hf.logging.set_verbosity_error()
    for name, kind, write in (
        ("JSON Lines", "json", write_documents),
        ("tar", "webdataset", write_samples),
    ):
        small, large = (
            write(folder / f"resume-{kind}-{n}", n) for n in (DOCUMENTS, 10 * DOCUMENTS)
        )
        late = DOCUMENTS // BATCH * 9 // 10
        contestants = {
            OURS: resumed(partial(ours, kind, small), late),
            "HF datasets": resumed(partial(theirs, kind, small), late),
            "itself, at 10%": resumed(partial(ours, kind, small), late // 9),
            "itself, with ten times the data": resumed(partial(ours, kind, large), 10 * late),
        }
        yield Race(f"resume {name} at 90%", 1, "first batch", contestants)

    chain = chains.by_methods(IterableWrapper(range(chains.COUNT)), shuffle=True)
    contestants = {
        OURS: lambda: run_with(chain, Settings(seed=0, saves=True)),
        "itself, with no save points": lambda: run_with(chain, Settings(seed=0)),
    }
    yield Race("op chain with save points", chains.COUNT, "element", contestants)

    paths = [write_documents(folder / f"part-{n}.jsonl", 1600)[0] for n in range(64)]
    for work, fn in ("splitting words", tokenize), ("hashing trigrams", trigrams):
        pipe = IterableWrapper(paths).open_files("b").parse_jsonl().map(fn)
        contestants = {
            name: partial(DataLoader2, pipe, BATCH, collate_fn=len, num_workers=2, splits=splits)
            for name, splits in [(OURS, 64), ("itself, with 2 splits", 2)]
        }
        yield Race(f"64 splits on 2 workers, {work}", 64 * 1600, "document", contestants, sum)
    print(f"| memory for each split | {bytes_for_each_split(paths) / 1024:.0f} KiB | | | |")
