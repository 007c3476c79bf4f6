"""The time that a trainer spends inside `next()`, for a batch of 38 MB that is ready.

Run it with `python -m benchmarks.handover`.
"""

import statistics
from collections.abc import Iterable
from time import perf_counter, sleep

import torch
from torch.utils.data import DataLoader

from benchmarks.racing import duration
from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper

SIZE, STEPS, STEP_SECONDS = 64, 16, 0.3  # Long enough for the next batch to be ready.


def medians(loader: Iterable[dict[str, torch.Tensor]]) -> tuple[float, float]:
    """Seconds inside `next()`, and those plus reading the batch once and dropping it."""
    batches, inside, whole = iter(loader), [], []
    for _ in range(STEPS):
        began = perf_counter()
        batch = next(batches)
        inside.append(perf_counter() - began)
        batch["image"].sum()
        del batch
        whole.append(perf_counter() - began)
        sleep(STEP_SECONDS)  # As a trainer waits for its GPU.
    return statistics.median(inside[4:]), statistics.median(whole[4:])


def main() -> None:
    torch.set_num_threads(1)
    image = torch.rand(3, 224, 224)
    pipe = IterableWrapper(range(2 * STEPS * SIZE)).map(lambda n: {"image": image, "label": n})
    ours = medians(DataLoader2(pipe, SIZE, num_workers=2))
    peer = medians(DataLoader(pipe, SIZE, num_workers=2, multiprocessing_context="fork"))
    print("| A ready batch of 38 MB | typedpipes | DataLoader | Ratio |\n|---|---|---|---|")
    names = ("Inside `next()`", "With one read and the release")
    for name, mine, theirs in zip(names, ours, peer, strict=True):
        print(f"| {name} | {duration(mine)} | {duration(theirs)} | {theirs / mine:.3g} |")


if __name__ == "__main__":
    main()
