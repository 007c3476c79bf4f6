"""The `Dataset` and `IterableDataset` of Hugging Face's `datasets`."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched, compress
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from typedpipes.core.foreign.reader import (
    Reader,
    StreamReader,
    as_worker,
    claim_share,
    compare,
    divides_ranks,
    is_loading,
    reachable,
)
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.global_rng import PrivateRng, reseed_globals
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.plan.sharding import COMPARED, digested, shard_mask
from typedpipes.core.run.rng import derive_seed

_ROWS_PER_FETCH = 64


class HuggingFaceTable(Reader):
    """Fetches the rows of one share by index."""

    offers = ("__getitems__", "__len__", "with_format", "format")
    seeks = True

    def runs_code(self) -> bool:
        """Whether it has a transform."""
        return bool(self.source.format["type"] == "custom")

    def has_even_shares(self) -> bool:
        """It has."""
        return True

    def elements(self, run: Pass) -> Iterator[Any]:
        """The outputs of the pass, from the first that is wanted."""
        stage, length, share = run.stage, len(self.source), claim_share(run)
        origin = run.tally.base
        first = (run.seek() - origin) * share.total
        indices: Iterable[int] = range(first, length)
        if share != WHOLE:
            seed = None if stage.shard_seed is None else derive_seed(stage.shard_seed, run.turn)
            indices = compress(indices, shard_mask(share, first, seed, length))
        if stage.settings.saves:
            rows = self._rows(run, range(min(COMPARED, length)))
            deque(digested(rows, partial(compare, run, "rows")), maxlen=0)
        return self._rows(run, indices)

    def _rows(self, run: Pass, indices: Iterable[int]) -> Iterator[Any]:
        source = self.source
        if source.format["type"] is None:
            for some in batched(indices, _ROWS_PER_FETCH, strict=False):
                yield from source.__getitems__(list(some))
        elif self.runs_code() and is_loading(run):
            seed = run.seed()
            rng = PrivateRng(seed)
            for index in indices:
                with rng:
                    reseed_globals(derive_seed(seed, index))
                    row = source[index]
                yield row
        else:  # In a batch, a row's dtype and padding would depend on its neighbours.
            yield from map(source.__getitem__, indices)


class HuggingFaceStream(StreamReader):
    """Reads some of the dataset's shards, in the order of the run's epoch."""

    offers = ("__iter__", "set_epoch", "num_shards", "with_format")

    def _steps(self) -> list[Any]:
        return reachable(self.source, lambda each: hasattr(type(each), "shard_data_sources"))

    def _in_epoch(self, run: Pass) -> Any:
        """A copy with an epoch of its own. `copy.copy` would share the attributes."""
        twin = object.__new__(type(self.source))
        vars(twin).update(vars(self.source), _epoch=0)
        epoch = 0 if run.stage.fixed == "always" else run.stage.settings.epoch or 0
        twin.set_epoch(self.source.epoch + epoch)
        return twin

    def as_it_is(self, run: Pass) -> Iterator[Any]:
        """The dataset's own share, in the order of the run's epoch."""
        elements: Iterator[Any] = iter(self._in_epoch(run))
        return elements

    def _for_pass(self, run: Pass) -> Any:
        twin = self._in_epoch(run)
        if self._is_split_like(run):
            twin._distributed = None
        return twin

    def _is_split_like(self, run: Pass) -> bool:
        """Whether `split_dataset_by_node` has asked for what the run does anyway."""
        by_node, settings = self.source._distributed, run.stage.settings
        if by_node is None or not divides_ranks(run):
            return False
        return settings.seeds_differ or settings.ranks == (by_node.rank, by_node.world_size)

    def most_parts(self, run: Pass) -> int:
        """Its shards. But `take` and `skip` would choose other elements from parts."""
        if any(getattr(step, "split_when_sharding", False) for step in self._steps()):
            return 1
        return int(self._for_pass(run).num_shards)

    def part(self, run: Pass, part: Shard) -> Iterator[Any]:
        """The elements of some shards."""
        twin = self._for_pass(run)
        if run.stage.settings.saves and run.stage.part == WHOLE:
            # Splits that read different shards can't tell from the elements that a shuffle with no
            # seed has put the shards in different orders.
            rngs = [getattr(step, "generator", None) for step in self._steps()]
            states = [str(r.bit_generator.state) for r in rngs if type(r) is np.random.Generator]
            compare(run, "seeds", f"{derive_seed(str(twin._distributed), *states):x}.")
        is_plain_loop = part == WHOLE and not (run.stage.settings.private or get_worker_info())
        return iter(twin) if is_plain_loop else as_worker(part, twin)
