"""The `WebDataset` and `DataPipeline` of the `webdataset` library."""

import copy
from collections.abc import Iterator
from itertools import islice
from typing import Any

from typedpipes.core.foreign.reader import StreamReader, as_worker, divides_ranks, is_loading
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.rng import derive_seed


def _name(step: object) -> str:
    """The name of a step's function or class. A step with arguments holds its function in `f`."""
    function = getattr(step, "f", step)
    return getattr(function, "__name__", type(function).__name__)


class WebPipeline(StreamReader):
    """Runs a copy of the pipeline, whose splitter and shuffles follow the run."""

    offers = ("__iter__", "compose", "with_epoch", "stage")

    def most_parts(self, run: Pass) -> int | None:
        """Its shards, if it has a place where it divides them."""
        steps = self.source.pipeline
        if "split_by_worker" not in map(_name, steps):
            return 1
        keeps_node_split = "split_by_node" in map(_name, steps) and not divides_ranks(run)
        is_list = _name(steps[0]) == "SimpleShardList" and not keeps_node_split
        return len(steps[0]) if is_list else None

    def part(self, run: Pass, part: Shard) -> Iterator[Any]:
        """The samples of some shards."""
        if not is_loading(run):
            return as_worker(WHOLE, self.source)
        left_out = {"split_by_node"} if divides_ranks(run) else set()
        if divides_ranks(run) or run.stage.settings.ranks is not None:
            left_out.add("single_node_only")
        if part != WHOLE:
            left_out.add("check_empty")
        twin, seen = copy.copy(self.source), WHOLE
        twin.pipeline = []
        for number, step in enumerate(self.source.pipeline):
            if _name(step) == "split_by_worker" and seen == WHOLE:
                twin.pipeline.append(lambda shards: islice(shards, part.number, None, part.total))
                seen = part
            elif _name(step) not in left_out:
                twin.pipeline.append(self._seeded(step, run, number, *seen))
        return as_worker(WHOLE, twin)

    def _seeded(self, step: Any, run: Pass, *place: int) -> Any:
        """The step, with a seed from the run if it is a shuffle. Its own is from the clock."""

        def seed(own: int | None) -> int:
            # A `WebDataset` hands its shuffle a seed that it may have drawn in this process.
            is_drawn = own == getattr(self.source, "seed", None)
            return derive_seed(run.seed(None if is_drawn else own), *place)

        if _name(step) == "_shuffle":
            step = copy.copy(step)
            step.kw = step.kw | {"rng": None, "seed": seed(step.kw.get("seed"))}
        elif _name(step) == "detshuffle":
            step = copy.copy(step)
            step.seed, step.epoch = seed(step.seed), -1
        return step
