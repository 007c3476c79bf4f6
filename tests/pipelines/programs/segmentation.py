"""Segmentation from a folder of images and masks, with torchvision's v2 transforms."""

from pathlib import Path
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

from typedpipes import DataLoader2, Shape
from typedpipes.iter import FileLister

type Pair = tuple[
    Annotated[tv_tensors.Image, Shape("3 h w"), torch.float32],
    Annotated[tv_tensors.Mask, Shape("h w"), torch.int64],
]


class Batch(NamedTuple):
    images: Annotated[tv_tensors.Image, Shape("b 3 h w"), torch.float32]
    masks: Annotated[Tensor, Shape("b h w"), torch.int64]


def read(path: str) -> tuple[tv_tensors.Image, tv_tensors.Mask]:
    mask = decode_image(path.replace(".image.", ".mask."))
    return tv_tensors.Image(decode_image(path)), tv_tensors.Mask(mask[0])


class IgnoreBorders(nn.Module):
    def forward(self, pair: Pair) -> Pair:
        image, mask = pair
        return image, tv_tensors.Mask(mask.masked_fill(mask == 255, -100))


dtypes: dict[type | str, torch.dtype | None] = {
    tv_tensors.Image: torch.float32,
    tv_tensors.Mask: torch.int64,
}
augment = v2.Compose([v2.RandomResize(16, 24), v2.RandomHorizontalFlip(), v2.ToDtype(dtypes, True)])


def loader(root: Path) -> DataLoader2[Batch]:
    pairs = (
        FileLister(root, "*.image.png")
        .shuffle()
        .map(read)
        .into(Pair)
        .starmap(augment)
        .map(IgnoreBorders())
    )
    return DataLoader2(pairs, 4, into=Batch, pad={"images": 0, "masks": -100})


def train(root: Path) -> None:
    model = nn.Conv2d(3, 2, 1)
    for batch in loader(root):
        nn.functional.cross_entropy(model(batch.images), batch.masks)
