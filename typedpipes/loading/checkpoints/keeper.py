"""Saving a loader's position, and making sure that a saved one fits the loader."""

from collections.abc import Sequence
from typing import Any

from typedpipes.core.model.shard import Shard
from typedpipes.loading.checkpoints.files import changed_file, file_digests, files_of
from typedpipes.loading.checkpoints.fingerprint import Format2, with_open_digests
from typedpipes.loading.checkpoints.state import Checkpoint, read
from typedpipes.loading.progress import EpochState, Layout
from typedpipes.loading.sources import IterableSource


class Keeper:
    """What one loader's checkpoints say about it."""

    def __init__(self, source: IterableSource, options: dict[str, Any], workers: int) -> None:
        self._source, self._workers = source, workers
        # A dataset that splits itself behaves as it does for just these workers.
        self._options = options | {"num_workers": workers if source.splits_itself else None}
        self._pipeline: list[str] | None = None
        self._split_at: list[int] | None = None

    @property
    def pipeline(self) -> list[str]:
        """The fingerprint, which is taken once an epoch."""
        self._pipeline = self._pipeline or self._source.fingerprint(Format2())
        return self._pipeline

    def begin(self, state: EpochState) -> None:
        """Note the files as an epoch begins, since it reads those whatever is added later."""
        self._pipeline = self._split_at = None
        state.files = state.files or file_digests(files_of(self._source.dataset))

    def agree(self, pipelines: Sequence[list[str]]) -> None:
        """Leave open what differs among ranks, such as a device, so that any can load the state."""
        self._pipeline = [
            line if all(line in each for each in pipelines) else with_open_digests(line)
            for line in self.pipeline
        ]

    def save(self, seed: int, layout: Layout, world: int, state: EpochState) -> dict[str, Any]:
        """The state to store."""
        if state.has_begun and self._split_at is None:
            self._split_at = self._source.split_places(layout, world)
        split_at = (self._split_at or []) if state.has_begun else []
        return Checkpoint(seed, layout, state, self._options, self.pipeline, split_at).to_state()

    def load(self, state: Any, ranks: Shard, *, in_step: bool) -> Checkpoint:
        """The checkpoint in `state`, or ValueError if this loader can't go on from it."""
        saved, source, self._split_at = read(state), self._source, None
        found = saved.differences(self._options, source.fingerprint(saved.describe))
        if source.splits_itself and saved.options.get("num_workers") != self._workers:
            found.append(
                f"num_workers was {saved.options.get('num_workers')} and is now {self._workers}, "
                "and the dataset splits itself among workers"
            )
        if saved.epoch.files and (
            change := changed_file(saved.epoch.files, files_of(source.dataset))
        ):
            found.insert(0, change)
        if not found:
            source.check_layout(saved.layout, ranks.total, ranks.total * max(1, self._workers))
            is_placed = saved.split_at is not None and saved.epoch.has_begun
            if is_placed and saved.split_at != (
                now := source.split_places(saved.layout, ranks.total)
            ):
                found.append(f"the stream was divided after stages {saved.split_at}, and now {now}")
        if found:
            raise ValueError(
                "This state was saved by a different loader, or with other data. Restore them, or "
                "start a new epoch with `set_epoch`:\n  " + "\n  ".join(found)
            )
        if source.has_own_generator:
            raise ValueError(
                "A sampler with its own `generator` can't be replayed; leave that out, and give "
                "the loader a `seed`"
            )
        every = range(saved.layout.splits)
        needed = every if in_step else every[ranks.number :: ranks.total]
        if saved.epoch.splits and (missing := sorted(set(needed) - saved.epoch.splits.keys())):
            raise ValueError(
                f"This state was saved by another rank, and lacks split {missing[0]}. With "
                '`ranks="uneven"`, each rank loads its own state, or a list of those of all ranks. '
                "`torch.distributed.checkpoint` keeps one copy of each key, so put the rank in the "
                'key. Under Lightning or the `Trainer`, train with `ranks="pad"`'
            )
        return saved
