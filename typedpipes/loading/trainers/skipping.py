"""Resuming by a count of batches, as Accelerate and the Hugging Face `Trainer` ask."""

from collections.abc import Callable, Iterator
from itertools import islice

from typedpipes.loading.schedule import Schedule

_FIXES = (
    "With Accelerate, pass the loader to `accelerator.prepare`, so that `save_state` stores its "
    "position. With the `Trainer`, `ignore_data_skip=True` goes on from the start of an epoch"
)


def after[T](skip: int, schedule: Schedule, start: Callable[[], Iterator[T]]) -> Iterator[T]:
    """The rest of an epoch of which `skip` batches are done. A loaded position is there already."""
    origin = schedule.progress.origin
    if not skip or origin == "loaded":
        return start()
    if origin == "new" or not (schedule.is_seeded or origin == "read"):
        raise RuntimeError(
            f"The loader has loaded no state, so the {skip} batches that it would skip may not be "
            "those that were trained on. Give it the `seed` of the run that stopped, and call "
            f"`set_epoch` with that run's epoch. {_FIXES}"
        )
    batches = start()
    if (found := sum(1 for _ in islice(batches, skip))) < skip:
        raise RuntimeError(f"{skip} batches can't be skipped in an epoch of {found}. {_FIXES}")
    return batches
