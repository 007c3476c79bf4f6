"""Train a digit classifier from tar shards, then find a bad record and a scaling mistake.

The data is scikit-learn's copy of the test set of "Optical Recognition of Handwritten Digits", by
E. Alpaydin, from the UCI Machine Learning Repository.
"""

import io
import random
import tarfile
import tempfile
from pathlib import Path
from typing import Annotated, Any, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from rich.progress import track
from sklearn.datasets import load_digits

from typedpipes import DataLoader2, IterDataPipe, Shape, ValidationError
from typedpipes.iter import FileLister

EPOCHS = 15
SHARD_SIZE = 250
TRAINING_SIZE = 1500


class Sample(TypedDict):
    png: Annotated[torch.Tensor, Shape("1 8 8"), torch.uint8]
    cls: int


class Batch(TypedDict):
    png: torch.Tensor
    cls: torch.Tensor


def samples(folder: Path) -> IterDataPipe[Sample]:
    return (
        FileLister(folder, "*.tar").shuffle().sharding_filter()
        .open_files("b").load_from_tar().webdataset()
        .shuffle(buffer_size=1000)
        .decode(into=Sample)
    )  # fmt: skip


def batches(folder: Path) -> IterDataPipe[Batch]:
    return samples(folder).batch(64).collate(into=Batch)


def to_float(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.float()  # The mistake: this should also divide by 255.


def write_shards(folder: Path, digits: list[tuple[NDArray[Any], int]]) -> Path:
    folder.mkdir()
    for start in range(0, len(digits), SHARD_SIZE):
        with tarfile.open(folder / f"{folder.name}-{start // SHARD_SIZE:04}.tar", "w") as shard:
            for key, (pixels, label) in enumerate(digits[start : start + SHARD_SIZE], start):
                Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
                for extension, data in ("png", png.getvalue()), ("cls", b"%d" % label):
                    member = tarfile.TarInfo(f"{key:06}.{extension}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
    return folder


def train(folder: Path) -> torch.nn.Module:
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    loader = DataLoader2(batches(folder), batch_size=None, num_workers=2, persistent_workers=True)
    with loader:
        for _ in track(range(EPOCHS), "Training with 2 workers"):
            for batch in loader:
                loss = torch.nn.functional.cross_entropy(model(batch["png"] / 255), batch["cls"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    return model


def accuracy(model: torch.nn.Module, folder: Path) -> float:
    hits = [model(batch["png"] / 255).argmax(1) == batch["cls"] for batch in batches(folder)]
    return torch.cat(hits).float().mean().item()


def main(root: Path) -> None:
    torch.manual_seed(0)
    data = load_digits()
    images = np.round(data.images * 255 / 16).astype(np.uint8)
    digits = list(zip(images, data.target, strict=True))
    random.Random(0).shuffle(digits)
    training, held_out = digits[:TRAINING_SIZE], digits[TRAINING_SIZE:]
    print(f"{len(digits)} handwritten digits, by E. Alpaydin (UCI), as PNG shards")

    model = train(write_shards(root / "train", training))
    print(f"Held-out accuracy: {accuracy(model, write_shards(root / 'test', held_out)):.1%}")

    print("\nNow a copy in which one image is a pixel too wide:\n")
    pixels, label = training[912]
    training[912] = np.pad(pixels, ((0, 0), (0, 1))), label
    try:
        list(DataLoader2(batches(write_shards(root / "copy", training)), None, num_workers=2))
    except ValidationError as error:
        print(f"ValidationError: {error}")

    print("\nNow a stage that forgets to scale the pixels. No annotation speaks of that:\n")
    print(samples(root / "train").map(to_float, input_col="png").observe())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
