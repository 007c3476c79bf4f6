"""Keeping a loader's state in the checkpoints of the Hugging Face `Trainer`.

The `Trainer` stores nothing about its loader. It works out an epoch and a number of batches to
skip from its step, which goes wrong after the first epoch of a loader with no length. So the loader
keeps its state in the `TrainerState`, which is saved and restored with each checkpoint.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from typedpipes.loading.schedule import Schedule
from typedpipes.loading.trainers.callers import call_from
from typedpipes.loading.trainers.skipping import after

_KEY = "DataLoader2"


def batches_for[T](
    loader: object, schedule: Schedule, start: Callable[[], Iterator[T]], skip: int = 0
) -> Iterator[T] | None:
    """The batches of one epoch if a `Trainer` is training on `loader`, or else None.

    `skip` is how many of them the `Trainer` counts as done.
    """
    call = call_from("transformers.trainer")
    while call and "epochs_trained" not in call.f_locals:
        call = call.f_back
    if call is None:
        return None
    trainer, epoch = call.f_locals["self"], call.f_locals.get("epoch")
    if epoch is None or trainer.callback_handler.train_dataloader is not loader:
        return None
    states = trainer.state.stateful_callbacks
    if _KEY not in states:
        schedule.set_epoch(epoch)
    elif epoch > call.f_locals["epochs_trained"]:
        schedule.set_epoch(states[_KEY]["epoch"] + 1)
    elif skip:
        schedule.load(states[_KEY])
    elif not trainer.args.ignore_data_skip:
        with suppress(ValueError):  # Between epochs, the loader may have changed.
            schedule.load(states[_KEY])
        schedule.set_epoch(states[_KEY]["epoch"] + 1)
    return _recorded(after(skip, schedule, start), schedule, states)


def _recorded[T](batches: Iterator[T], schedule: Schedule, states: dict[str, Any]) -> Iterator[T]:
    for batch in batches:  # The `Trainer` takes the batches of one step, and saves between steps.
        states[_KEY] = schedule.save()
        yield batch
