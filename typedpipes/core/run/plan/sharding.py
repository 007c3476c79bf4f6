"""Keeping one shard of a stream, and making sure that all shards divide the same stream."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import chain, cycle, islice

import numpy as np

from typedpipes.core.model.digests import Contents
from typedpipes.core.model.shard import Shard
from typedpipes.core.run.rng import BLOCK, Rng

#: How many of a stream's first elements are compared.
COMPARED = 8


def shard_mask(shard: Shard, offset: int, seed: int | None, length: int | None) -> Iterator[bool]:
    """Say of each element from `offset` on whether it falls to `shard`.

    Each round of `shard.total` elements gives one to every shard. With a `seed`, a round starts at
    a drawn shard, so that a split above a shuffle changes from epoch to epoch.
    """
    number, total = shard
    if seed is None:
        return cycle([(offset + step) % total == number for step in range(total)])

    def blocks() -> Iterator[list[bool]]:
        rng, rounds = Rng(seed).jump_to(offset // total), 8
        steps = np.arange(total, dtype=np.uint64)
        while True:
            before = rng.drawn
            starts = rng.array_below(total, rounds)
            # A last, short round goes in order, so that each shard's length is known.
            if length is not None and 0 <= length // total - before < rounds:
                starts[length // total - before] = 0
            yield ((starts[:, None] + steps) % total == number).ravel().tolist()
            rounds = min(2 * rounds, BLOCK)

    return islice(chain.from_iterable(blocks()), offset % total, None)


def digested[T](elements: Iterator[T], note: Callable[[str], object]) -> Iterator[T]:
    """The same elements. `note` is given a digest that grows with each of the first."""

    def first_few() -> Iterator[T]:
        text, contents = "", Contents()
        for element in islice(elements, COMPARED):
            text += hashlib.blake2b(contents.of(element), digest_size=2).hexdigest()
            note(text)
            yield element
        note(text + ".")

    return chain(first_few(), elements)


def agree(one: str, other: str) -> bool:
    """Whether two digests, of which one may have got further, come from the same stream."""
    return one.startswith(other) or other.startswith(one)
