"""Showing Accelerate what it looks for in a loader.

`Accelerator.prepare` ignores what is not torch's `DataLoader`, and `skip_first_batches` builds one
of those from the attributes of whatever it is given. Neither has a hook. So these two callers,
and no others, get answers of their own. A real subclass of `DataLoader` would not do, because
Lightning would rebuild it.
"""

import json
import sys
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from typedpipes.loading.ranks import Policy
from typedpipes.loading.schedule import Schedule
from typedpipes.loading.trainers import hugging_face
from typedpipes.loading.trainers.callers import module_of
from typedpipes.loading.trainers.skipping import after


class Preparable[Out]:
    """The part of a loader that answers Accelerate."""

    device: torch.device | None
    ranks: Policy | None
    _schedule: Schedule

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether Accelerate may store the state itself, in one file for all ranks."""
        return self.ranks != "uneven"

    def _batches(self) -> Iterator[Out]:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    if not TYPE_CHECKING:  # The checkers would accept any attribute.

        def __getattribute__(self, name):
            caller = sys._getframe().f_back
            module = caller and module_of(caller)
            if module == "accelerate.accelerator":
                if name == "__class__":
                    return DataLoader
                if name == "_is_accelerate_prepared":
                    return _prepare(self, caller)
            if module == "accelerate.data_loader" and caller.f_code.co_name == "skip_first_batches":
                return getattr(_stand_in(self, caller.f_locals["num_batches"]), name)
            return super().__getattribute__(name)


def _prepare(loader: Preparable[Any], call: FrameType) -> bool:
    """Do what `prepare` is expected to, so that Accelerate can take the loader as it is."""
    loader._schedule.require_policy()
    accelerator, is_placed = call.f_locals["self"], call.f_locals.get("device_placement")
    if loader.device is None and (accelerator.device_placement if is_placed is None else is_placed):
        loader.device = accelerator.device
    if not loader.use_stateful_dataloader and loader not in accelerator._dataloaders:
        _store_by_rank(loader._schedule, accelerator)
    return True


def _store_by_rank(schedule: Schedule, accelerator: Any) -> None:
    name = f"loader_{len(accelerator._dataloaders)}_rank_{accelerator.process_index}.json"

    def save(_models: object, _weights: object, folder: str) -> None:
        Path(folder, name).write_text(json.dumps(schedule.save()))

    def load(_models: object, folder: str) -> None:
        if (file := Path(folder, name)).exists():
            schedule.load(json.loads(file.read_text()))

    accelerator.register_save_state_pre_hook(save)
    accelerator.register_load_state_pre_hook(load)


def _stand_in(loader: Preparable[Any], skip: int) -> DataLoader[Any]:
    """A `DataLoader` that passes the batches on, and leaves the global generator alone."""
    return DataLoader(_Rest(loader, skip), None, collate_fn=_same, generator=torch.Generator())


def _same[T](batch: T) -> T:
    return batch


class _Rest[Out](IterableDataset[Out | None]):
    """A placeholder for each batch that Accelerate will skip, and then the rest of the epoch."""

    def __init__(self, loader: Preparable[Out], skip: int) -> None:
        self._loader, self._skip = loader, skip

    def __iter__(self) -> Iterator[Out | None]:
        loader, skip, schedule = self._loader, self._skip, self._loader._schedule
        yield from repeat(None, skip)
        if (
            batches := hugging_face.batches_for(loader, schedule, loader._batches, skip)
        ) is not None:
            yield from batches
            return
        # After an epoch's last step, the caller counts no batches of the next epoch as done.
        wants_next_epoch = not skip and schedule.progress.upcoming.has_begun
        for batch in after(skip, schedule, loader._batches):
            wants_next_epoch = False
            yield batch
        if wants_next_epoch:
            yield from loader._batches()

    def __len__(self) -> int:
        return len(self._loader)
