"""Keeping a loader at the batch that Lightning has trained on.

Lightning stores a loader's state in each checkpoint, and three habits of its would spoil that.
It reads one batch ahead of a loader with no length. It stops at a length without asking for the
end. And it hands the state back only if it believes that an epoch was interrupted.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Never

from torch.utils.data import IterableDataset

from typedpipes.loading.checkpoints.state import read
from typedpipes.loading.progress import EpochState
from typedpipes.loading.schedule import Schedule
from typedpipes.loading.trainers.callers import call_from

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def batches_for[T](
    loader: Any, schedule: Schedule, start: Callable[[], Iterator[T]]
) -> Iterator[T] | None:
    """The batches of one epoch if Lightning is training on `loader`, or else None."""

    def call_in(*modules: str) -> Any:
        return call_from(*(f"{package}.{name}" for package in _PACKAGES for name in modules))

    probe = call_in("trainer.connectors.data_connector")
    is_probe = probe and probe.f_code.co_name == "_check_dataloader_iterable"
    if is_probe and probe.f_locals["dataloader"] is loader:
        return iter(())  # It is never read, so no worker needs to start.
    asking = call_in("utilities.combined_loader")
    running = call_in("loops.fit_loop", "loops.training_epoch_loop")
    if not (asking and running):
        return None
    loop, loaders = running.f_locals["self"].trainer.fit_loop, asking.f_locals["self"].iterables
    if loaders is not loop._combined_loader.flattened or loader not in loaders:
        return None

    progress = schedule.progress
    if isinstance(trail := progress.reader, Trail):
        if asking.f_code.co_name == "__next__":  # A longer loader beside it has not ended.
            return trail.follow(schedule, start, loop)
        if progress.origin == "read":
            is_new_epoch = running.f_code.co_name == "on_run_start"
            progress.move_to(trail.place(is_over=is_new_epoch), "read")
    try:
        if not isinstance(loader.dataset, IterableDataset):
            schedule.require_policy()  # Only torch's loader is given a `DistributedSampler`.
        progress.reader = trail = _new_trail(loader, schedule, loop)
    except ValueError as error:
        return _raising(error)
    return trail.follow(schedule, start, loop)


def _raising(error: Exception) -> Iterator[Never]:
    """Lightning's clean-up hides an error from `iter()` behind one of its own."""
    yield from ()
    raise error


def _new_trail(loader: object, schedule: Schedule, loop: Any) -> Trail:
    """Put the loader where Lightning's next epoch begins."""
    # `estimated_stepping_batches` starts the loader before Lightning has restored its loops.
    stored = loop.trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    if stored:
        states = stored["state_dict"].get("combined_loader", [])
        steps = stored["epoch_loop.batch_progress"]["total"]["processed"]
        epoch = stored["epoch_progress"]["current"]["processed"]
    else:
        states = loop._combined_loader_states_to_load if loop.is_resuming else []
        steps = loop.epoch_loop.batch_progress.total.processed
        epoch = loop.epoch_progress.current.processed
    stateful = [
        each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict")
    ]
    if len(states) == len(stateful):
        _restore(schedule, states[stateful.index(loader)])
    elif schedule.progress.origin == "new":  # As under `reload_dataloaders_every_n_epochs`.
        schedule.set_epoch(epoch)
    return Trail(schedule.progress.upcoming, loop.epoch_loop.batch_progress, steps)


def _restore(schedule: Schedule, state: Any) -> None:
    """Load a state that Lightning has not loaded. Between epochs, the loader may have changed."""
    try:
        schedule.load(state)
    except ValueError:
        if schedule.progress.origin == "chosen":
            return
        if (place := read(state).epoch).has_begun:
            raise
        schedule.set_epoch(place.number)


class Trail:
    """The places after the last few batches that Lightning took in one of its epochs."""

    def __init__(self, start: EpochState, counts: Any, steps_before: int) -> None:
        self._counts, self._steps_before = counts, steps_before
        #: One batch may be in training while the next is already taken.
        self._places = deque([start], maxlen=3)
        self._taken = 0
        self._has_ended = False

    def place(self, *, is_over: bool = False) -> EpochState:
        """The place after the last batch trained on, or the next epoch if that was its last."""
        counts = self._counts
        trained = counts.total.processed - self._steps_before
        ahead = min(max(self._taken - trained, 0), len(self._places) - 1)
        place = self._places[-1 - ahead]
        is_last = counts.is_last_batch and counts.current.ready == counts.current.processed
        if (trained > 0 and (is_over or is_last)) or (self._has_ended and not ahead):
            return EpochState(place.number + 1)
        return place

    def follow[T](
        self, schedule: Schedule, start: Callable[[], Iterator[T]], loop: Any
    ) -> Iterator[T]:
        """Yield the loader's next epoch, and note the place after each batch."""
        fetcher, progress = loop._data_fetcher, schedule.progress
        if fetcher.length is not None and fetcher.fetched >= fetcher.length:
            return  # Lightning has resumed into an epoch that had ended, and would take one batch.
        schedule.set_epoch(progress.upcoming.number)  # Lightning has told the sampler its own.
        batches = start()
        state, progress.reader = progress.state, self
        if not self._taken:
            self._places[0] = state.copy()
        # A `training_step(dataloader_iter)` takes as many as it likes, and none ahead.
        is_one_a_step = hasattr(fetcher, "prefetch_batches")
        for batch in batches:
            self._places.append(state.copy())
            self._taken += is_one_a_step
            yield batch
        self._has_ended = len(loop._combined_loader.flattened) == 1
