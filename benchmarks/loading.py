"""Moving batches from workers."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from benchmarks.racing import OURS, Race
from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper


def transport(name: str, floats: int, count: int) -> Race:
    """Both loaders batch the same pipe of samples, each with three tensors."""
    size = 32
    image, mask = torch.rand(floats), torch.ones(8, dtype=torch.bool)
    pipe = IterableWrapper(range(count * size)).map(
        lambda n: {"image": image, "mask": mask, "label": n}
    )
    contestants = {
        OURS: lambda: DataLoader2(pipe, size, num_workers=2),
        "DataLoader": lambda: DataLoader(pipe, size, num_workers=2, multiprocessing_context="fork"),
    }
    return Race(f"2 workers, batches of {name}", count, "batch", contestants)


def starting() -> Race:
    """The peer forks, which is its fastest way: by default it pickles the list for each worker."""
    rows = [{"id": n, "weight": n / 7} for n in range(1_000_000)]
    contestants = {
        OURS: lambda: islice(DataLoader2(IterableWrapper(rows), 32, num_workers=2), 1),
        "DataLoader": lambda: islice(
            DataLoader(rows, 32, num_workers=2, multiprocessing_context="fork"), 1
        ),
    }
    return Race(
        "2 workers, start and stop on a million dicts",
        1,
        "epoch",
        contestants,
        outcome=lambda batches: [len(batch["id"]) for batch in batches],
    )


def races(_: Path) -> Iterator[Race]:
    yield transport("32 kB", 250, 3000)
    yield transport("10 MB", 78_000, 200)
    yield starting()
