"""Seeded draws. A checkpoint replays them, so what they return must never change."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray

_BLOCK = 512


def derive_seed(*parts: int | str) -> int:
    """Hash the parts into a 63-bit seed."""
    text = ",".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


class Rng:
    """Draws made from PCG64's raw output, which numpy keeps stable, unlike its distributions."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64(seed)

    def block_below(self, bound: int) -> NDArray[np.uint64]:
        """Draw an array of integers in `range(bound)`."""
        return self._bits.random_raw(_BLOCK) % np.uint64(bound)

    def below(self, bound: int) -> Iterator[int]:
        """Draw integers in `range(bound)` without end."""
        return chain.from_iterable(map(np.ndarray.tolist, map(self.block_below, repeat(bound))))

    def permutation(self, length: int) -> NDArray[np.intp]:
        """Draw an order for `length` things."""
        keys = self._bits.random_raw(length)
        # Ending each key with its index rules out ties, so any sort gives the same order.
        width = np.uint64(length.bit_length())
        return (keys << width | np.arange(length, dtype=np.uint64)).argsort()

    def shuffled[T](self, items: Sequence[T]) -> Iterator[T]:
        """Yield the items in a drawn order."""
        return map(items.__getitem__, self.permutation(len(items)).tolist())
