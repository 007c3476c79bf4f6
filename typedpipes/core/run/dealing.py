"""Dealing elements to shards at random, so that a split above a shuffle changes with the seed."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from typedpipes.core.run.rng import Rng
from typedpipes.core.run.settings import Shard


def hands(shard: Shard, seed: int, skip: int, length: int | None) -> Iterator[bool]:
    """Say of each element, after `skip` rounds, whether it falls to `shard`.

    Each round of `shard.total` elements gives one to every shard, starting at a drawn one.
    """
    rng = Rng(seed)
    seats = np.arange(shard.total, dtype=np.uint64)

    def blocks() -> Iterator[list[bool]]:
        first_round = 0
        while True:
            starts = rng.block_below(shard.total)
            # A last, short round is dealt in order, so that each shard's length is known.
            if length is not None and 0 <= length // shard.total - first_round < len(starts):
                starts[length // shard.total - first_round] = 0
            first_round += len(starts)
            yield ((starts[:, None] + seats) % shard.total == shard.number).ravel().tolist()

    return islice(chain.from_iterable(blocks()), skip * shard.total, None)
