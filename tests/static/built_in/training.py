"""A whole training pipeline, with no annotation on any variable."""

from typing import Annotated, TypedDict, assert_type

import torch

from typedpipes import DataLoader2, IterDataPipe, Shape
from typedpipes.iter import FileLister


class Sample(TypedDict):
    png: Annotated[torch.Tensor, Shape("1 8 8"), torch.uint8]
    cls: int


class Batch(TypedDict):
    png: torch.Tensor
    cls: torch.Tensor


samples = (
    FileLister("shards", "*.tar")
    .shuffle()
    .sharding_filter()
    .open_files("b")
    .load_from_tar()
    .webdataset()
    .shuffle(buffer_size=1000)
    .decode(into=Sample)
)
batches = samples.batch(64).collate(into=Batch)
assert_type(samples, IterDataPipe[Sample])
assert_type(batches, IterDataPipe[Batch])

for batch in DataLoader2(batches, batch_size=None, num_workers=2):
    assert_type(batch["png"], torch.Tensor)
    batch["jpg"]  # rejected: typeddict-item
