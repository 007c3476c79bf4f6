"""Read a CSV table as typed records, batch it, and train a linear classifier on it.

The table is the iris data set of R. A. Fisher ("The use of multiple measurements in taxonomic
problems", 1936), from the copy that scikit-learn ships: `pip install scikit-learn`.
"""

from enum import IntEnum
from importlib.resources import files
from typing import Annotated, NamedTuple, TypedDict

import torch
from annotated_types import Gt

from typedpipes import DataLoader2, IterDataPipe, Shape
from typedpipes.iter import IterableWrapper

Centimetres = Annotated[float, Gt(0)]


class Species(IntEnum):
    """The label, which the file gives as a number."""

    SETOSA = 0
    VERSICOLOR = 1
    VIRGINICA = 2


class Flower(NamedTuple):
    """One row of the table."""

    sepal_length: Centimetres
    sepal_width: Centimetres
    petal_length: Centimetres
    petal_width: Centimetres
    species: Species


class Sample(TypedDict):
    """One flower, as the model takes it."""

    features: Annotated[torch.Tensor, Shape("4"), torch.float32]
    label: int


class Batch(TypedDict):
    """Samples, stacked."""

    features: Annotated[torch.Tensor, Shape("n 4"), torch.float32]
    label: Annotated[torch.Tensor, Shape("n"), torch.int64]


def to_sample(flower: Flower) -> Sample:
    """Gather the four measurements in a tensor."""
    return {"features": torch.tensor(flower[:4]), "label": int(flower.species)}


def iris_batches() -> IterDataPipe[Batch]:
    """Return the table in shuffled batches."""
    path = str(files("sklearn.datasets.data") / "iris.csv")
    return (
        IterableWrapper([path])
        .open_files()
        # The first line holds the table's size, not the names of its columns.
        .parse_csv_as_dict(into=Flower, skip_lines=1, fieldnames=Flower._fields)
        .shuffle()
        .map(to_sample)
        .batch(16)
        .collate(into=Batch)
    )


def main() -> None:
    """Train for a few epochs, and print how many flowers the model then gets right."""
    torch.manual_seed(0)
    model = torch.nn.Linear(4, len(Species))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    loader = DataLoader2(iris_batches(), batch_size=None)
    for _ in range(30):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
    hits = torch.cat([model(batch["features"]).argmax(1) == batch["label"] for batch in loader])
    print(f"{hits.sum()} of {len(hits)} training flowers are classified correctly")


if __name__ == "__main__":
    main()
