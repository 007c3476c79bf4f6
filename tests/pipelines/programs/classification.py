"""Image classification from WebDataset shards, with torchvision's first transforms."""

from pathlib import Path
from typing import Annotated, TypedDict

import torch
from annotated_types import Interval
from PIL import Image
from torch import Tensor
from torchvision import transforms

from typedpipes import DataLoader2, Shape
from typedpipes.iter import FileLister

type Label = Annotated[int, Interval(ge=0, lt=10)]


class Photo(TypedDict):
    jpg: Image.Image
    cls: Label


class Sample(TypedDict):
    jpg: Annotated[Tensor, Shape("3 24 24"), torch.float32]
    cls: Label


class Batch(TypedDict):
    jpg: Annotated[Tensor, Shape("b 3 24 24"), torch.float32]
    cls: Annotated[Tensor, Shape("b"), torch.int64]


augment = transforms.Compose(
    [
        transforms.RandomResizedCrop(24),
        transforms.AugMix(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def loader(root: Path) -> DataLoader2[Batch]:
    samples = (
        FileLister(root, "photos-*.tar")
        .shuffle()
        .open_files("b")
        .load_from_tar()
        .webdataset()
        .decode(into=Photo)
        .filter(lambda photo: photo["jpg"].width >= 24)
        .into(Sample)
        .map(augment, input_col="jpg")
        .shuffle(buffer_size=100)
    )
    return DataLoader2(samples, 4, into=Batch)


def train(root: Path) -> None:
    model = torch.nn.Linear(3 * 24 * 24, 10)
    for batch in loader(root):
        torch.nn.functional.cross_entropy(model(batch["jpg"].flatten(1)), batch["cls"])
