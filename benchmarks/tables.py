"""Parquet columns to batches of tensors, and Parquet rows to records."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypedDict

import datasets as hugging_face
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import torch
from torch import Tensor

from benchmarks import datasets
from benchmarks.racing import OURS, Race
from typedpipes import Shape
from typedpipes.iter import IterableWrapper

BATCH_SIZE, WIDTH = 256, 32
HF, BY_HAND = "HF datasets", "pyarrow by hand"


class Batch(TypedDict):
    features: Annotated[Tensor, Shape("b 32"), torch.float32]
    weight: Annotated[Tensor, Shape("b"), torch.float32]
    label: Annotated[Tensor, Shape("b"), torch.int64]


def write_features(path: Path, count: int) -> str:
    rng = np.random.default_rng(0)
    features = pa.FixedSizeListArray.from_arrays(rng.random(count * WIDTH, np.float32), WIDTH)
    weight, label = rng.random(count, np.float32), rng.integers(10, size=count)
    table = pa.table({"features": features, "weight": weight, "label": label})
    pq.write_table(table, path, row_group_size=64 * BATCH_SIZE)
    return str(path)


def tensors(batch: pa.RecordBatch) -> Batch:
    return {
        "features": torch.tensor(batch["features"].flatten().to_numpy()).view(-1, WIDTH),
        "weight": torch.tensor(batch["weight"].to_numpy()),
        "label": torch.tensor(batch["label"].to_numpy()),
    }


def by_hand(path: str) -> Iterator[Batch]:
    return map(tensors, pq.ParquetFile(path).iter_batches(BATCH_SIZE, use_threads=False))


def shuffled_by_hand(path: str) -> Iterator[Batch]:
    table = pq.read_table(path, use_threads=False)
    order = np.random.default_rng(0).permutation(len(table))
    return map(tensors, table.take(order).to_batches(BATCH_SIZE))


def sorted_rows(batches: Iterable[Any]) -> list[Any]:
    """What two shuffles of the same table share."""
    columns = ((each["weight"].tolist(), each["label"].tolist()) for each in batches)
    return sorted(row for pair in columns for row in zip(*pair, strict=True))


def races(folder: Path) -> Iterator[Race]:
    count = 512 * BATCH_SIZE
    path = write_features(folder / "features.parquet", count)
    files = IterableWrapper([path]).open_files("b")
    streamed = hugging_face.IterableDataset.from_parquet(path, cache_dir=str(folder))
    contestants = {
        OURS: lambda: files.parse_parquet(into=Batch, batch_size=BATCH_SIZE),
        HF: lambda: streamed.with_format("torch").iter(BATCH_SIZE),
        BY_HAND: lambda: by_hand(path),
    }
    yield Race("Parquet to batches of tensors", count, "row", contestants)

    contestants = {
        OURS: lambda: files.parse_parquet(into=Batch, batch_size=BATCH_SIZE, shuffle=True),
        BY_HAND: lambda: shuffled_by_hand(path),
    }
    yield Race("Parquet to shuffled batches", count, "row", contestants, sorted_rows)

    count, rows = 50_000, str(folder / "rows.parquet")
    pq.write_table(pa.Table.from_pylist(list(datasets.rows(count))), rows)
    validate = pydantic.TypeAdapter(list[datasets.Row]).validate_python

    def validated() -> Iterator[datasets.Row]:
        for batch in pq.ParquetFile(rows).iter_batches(1024, use_threads=False):
            yield from validate(batch.to_pylist())

    contestants = {
        OURS: lambda: IterableWrapper([rows]).open_files("b").parse_parquet(into=datasets.Row),
        "pyarrow + pydantic": validated,
    }
    yield Race("Parquet with into=", count, "row", contestants)
