"""Turning samples into batches: the default collate, and padding."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from benchmarks.racing import OURS, Race
from typedpipes import Shape
from typedpipes.iter import IterableWrapper


class Tokens(TypedDict):
    ids: Annotated[Tensor, Shape("b t"), torch.int64]
    mask: Annotated[Tensor, Shape("b t"), torch.int64]
    labels: Annotated[Tensor, Shape("b t"), torch.int64]


class Speech(TypedDict):
    frames: Annotated[Tensor, Shape("b t 80"), torch.float32]
    letters: Annotated[Tensor, Shape("b u"), torch.int64]


def default(name: str, sample: Callable[[int], object], count: int) -> Race:
    batches = [list(map(sample, range(64)))] * count
    contestants = {
        OURS: IterableWrapper(batches).collate,
        "default_collate": lambda: map(default_collate, batches),
    }
    return Race(f"collate of 64 {name}", count, "batch", contestants)


def padding(name: str, samples: list[dict[str, Any]], into: type, count: int) -> Race:
    def as_tensor(row: Any) -> Tensor:
        # Going through numpy is the quickest ordinary way from a list.
        return row if isinstance(row, Tensor) else torch.from_numpy(np.array(row, np.int64))

    def field_by_field(batch: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            key: pad_sequence([as_tensor(sample[key]) for sample in batch], batch_first=True)
            for key in batch[0]
        }

    batches = [samples] * count
    contestants = {
        OURS: lambda: IterableWrapper(batches).collate(into=into, pad=0),
        "pad_sequence": lambda: map(field_by_field, batches),
    }
    return Race(f"padding of {name}", count, "batch", contestants)


def races(folder: Path) -> Iterator[Race]:
    def record(n: int) -> dict[str, object]:
        box, ids = np.full(4, n, np.float32), torch.full((16,), n)
        return {"label": n, "weight": n / 7, "box": box, "ids": ids}

    yield default("dicts", record, 1000)
    yield default("(image, label) pairs", lambda n: (torch.rand(3, 32, 32), n), 300)

    rng = np.random.default_rng(0)
    lists = [
        {key: rng.integers(0, 50_000, length).tolist() for key in Tokens.__annotations__}
        for length in rng.integers(20, 256, 32)
    ]
    tensors = [{key: torch.tensor(row) for key, row in sample.items()} for sample in lists]
    speech = [
        {"frames": torch.rand(length, 80), "letters": torch.arange(length // 8)}
        for length in rng.integers(200, 1000, 32).tolist()
    ]
    yield padding("32 texts, as lists", lists, Tokens, 100)
    yield padding("32 texts, as tensors", tensors, Tokens, 300)
    yield padding("32 spectrograms", speech, Speech, 20)
