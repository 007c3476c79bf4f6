"""Regression on a CSV table."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import attrs
import torch
from torch import Tensor

from typedpipes import DataLoader2, Finite, Shape
from typedpipes.iter import FileLister

CITIES = ["Lund", "Oslo"]


@attrs.frozen
class House:
    city: Literal["Lund", "Oslo"]
    area: float
    rooms: int | None
    price: float


class Batch(NamedTuple):
    features: Annotated[Tensor, Shape("b 3"), torch.float32, Finite]
    target: Annotated[Tensor, Shape("b"), torch.float32]


def features(house: House) -> list[float]:
    return [CITIES.index(house.city), house.area / 100, house.rooms or 0]


def loader(root: Path) -> DataLoader2[Batch]:
    rows = (
        FileLister(root, "houses.csv")
        .open_files()
        .parse_csv_as_dict(into=House)
        .filter(lambda house: house.price > 0)
        .into(House)
        .map(math.log, input_col="price")
        .shuffle()
        .into(tuple[list[float], float])
        .map(lambda house: (features(house), house.price))
    )
    return DataLoader2(rows, 4, into=Batch)


def train(root: Path) -> None:
    model = torch.nn.Linear(3, 1)
    for batch in loader(root):
        torch.nn.functional.mse_loss(model(batch.features)[:, 0], batch.target)
