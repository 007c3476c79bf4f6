"""Which epoch a loader runs next: from where, with which seed, and among which ranks."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
lazy from torch.distributed import ProcessGroup

from typedpipes.core.model.levels import current_level
from typedpipes.core.model.node import Node
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.rng import derive_seed, fresh_seed
from typedpipes.core.run.settings import FORMAT
from typedpipes.loading.checkpoints.keeper import Keeper
from typedpipes.loading.collectives import RankGroup, rank_in
from typedpipes.loading.fetching import Epoch
from typedpipes.loading.progress import EpochState, Layout, Progress, SplitState
from typedpipes.loading.ranks import POLICIES, Policy, compare_notes
from typedpipes.loading.sources import IterableSource


class Schedule:
    """All of a loader that decides its batches and outlasts an epoch."""

    def __init__(
        self,
        source: IterableSource,
        options: dict[str, Any],
        *,
        workers: int,
        splits: int | None,
        outside: bool,
        seed: int | None,
        generator: torch.Generator | None,
        policy: Policy | None,
        process_group: ProcessGroup | None,
        has_sampler: bool,
    ) -> None:
        self._source, self._shuffle = source, options["shuffle"]
        self._workers, self._splits, self._outside = max(1, workers), splits, outside
        self._seed, self._generator = seed, generator
        self._policy, self._process_group, self._has_sampler = policy, process_group, has_sampler
        self._keeper = Keeper(source, options, workers)
        self._loaded_layout: Layout | None = None
        #: Whether the seed is known to be that of the run which this one may be resuming.
        self.is_seeded = seed is not None
        self.group: RankGroup | None = None
        self.progress = Progress()
        self.layout(self._join_ranks().total)

    def _join_ranks(self) -> Shard:
        """This rank's shard. The first call among several ranks agrees on the seed."""
        if self.group is None and self._policy != "replicate":
            total = rank_in(self._process_group).total
            if total > 1 and self._policy is not None:
                self.group = RankGroup(self._process_group)
                mine = self._drawn_seed(), self._splits or total * self._workers
                seeds, splits = zip(*compare_notes(self.group, "join", mine), strict=True)
                if len(set(splits)) > 1:
                    raise ValueError(
                        f"`splits`, or else `num_workers`, must be equal on all ranks, but they "
                        f"have {splits} splits"
                    )
                self._seed = seeds[0]
            elif isinstance(self._source.dataset, Node):
                self.require_policy()
        return self.group.shard if self.group else WHOLE

    def require_policy(self) -> None:
        """Raise ValueError if there are several ranks, and nothing says how they share the data."""
        total = rank_in(self._process_group).total
        if total > 1 and self._policy is None and not self._has_sampler:
            raise ValueError(f"With {total} ranks, choose `ranks=` among:\n{POLICIES}")

    def _drawn_seed(self) -> int:
        self._seed = (fresh_seed(self._generator) if self._seed is None else self._seed) % 2**63
        return self._seed

    def layout(self, world: int) -> Layout:
        """How the stream is cut for so many ranks."""
        carriers = world * self._workers
        layout = self._loaded_layout or Layout(self._splits or carriers, FORMAT, self._outside)
        self._source.check_layout(layout, world, carriers)
        return layout

    def begin(self) -> tuple[Epoch, EpochState]:
        """The next epoch, and the state that its iterator keeps up to date."""
        state, ranks = self.progress.begin(), self._join_ranks()
        layout = self.layout(ranks.total)
        own = range(ranks.number, layout.splits, ranks.total)
        known = range(layout.splits) if self._policy in ("pad", "drop") else own
        state.splits = {split: state.splits.get(split, SplitState()) for split in known}
        epoch = Epoch(
            self._drawn_seed(),
            state.number,
            ranks,
            layout,
            current_level(),
            self._shuffle,
            self._source.joins_tails(layout, ranks.total),
            {split: state.splits[split] for split in own},
        )
        self._source.check(epoch)
        self._keeper.begin(state)
        if self.group:
            done = [each.delivered for each in state.splits.values()] if known is not own else []
            place = derive_seed(epoch.seed, epoch.number, *layout[:3], *done)
            self._keeper.agree(compare_notes(self.group, place, self._keeper.pipeline))
        return epoch, state

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, here and in the samplers."""
        self.progress.set_epoch(epoch)
        for sampler in (self._source.sampler, self._source.batch_sampler):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def save(self) -> dict[str, Any]:
        """The state to store."""
        world = self.group.shard.total if self.group else 1
        return self._keeper.save(self._drawn_seed(), self.layout(world), world, self.progress.used)

    def load(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Go on from a stored state, or raise ValueError."""
        ranks = self._join_ranks()
        saved = self._keeper.load(state, ranks, in_step=self._policy in ("pad", "drop"))
        self._seed, self._loaded_layout, self.is_seeded = saved.seed, saved.layout, True
        self.progress.move_to(saved.epoch, "loaded")
