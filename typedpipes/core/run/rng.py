"""Seeded draws. A checkpoint replays them, so what they return must never change."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

#: How many numbers `below` draws at a time.
BLOCK = 512


def derive_seed(*parts: int | str) -> int:
    """Hash the parts into a 63-bit seed."""
    text = ",".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


def fresh_seed(generator: torch.Generator | None = None) -> int:
    """Draw a seed from torch's global generator, so that `torch.manual_seed` repeats a run."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator).item())


class Rng:
    """Draws made from PCG64's raw output, which numpy keeps stable, unlike its distributions."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64(seed)
        #: How many numbers it has drawn.
        self.drawn = 0

    def jump_to(self, drawn: int) -> Self:
        """Go on as if this many numbers had been drawn."""
        self._bits.advance((drawn - self.drawn) % 2**128)
        self.drawn = drawn
        return self

    def _raw(self, count: int) -> NDArray[np.uint64]:
        self.drawn += count
        return self._bits.random_raw(count)

    def array_below(self, bound: int, count: int = BLOCK) -> NDArray[np.uint64]:
        """Draw `count` integers in `range(bound)`."""
        return self._raw(count) % np.uint64(bound)

    def below(self, bound: int) -> Iterator[int]:
        """Draw integers in `range(bound)` without end."""
        return chain.from_iterable(map(np.ndarray.tolist, map(self.array_below, repeat(bound))))

    def permutation(self, length: int) -> NDArray[np.intp]:
        """Draw an order for `length` things."""
        keys = self._raw(length)
        # Ending each key with its index rules out ties, so any sort gives the same order.
        width = np.uint64(length.bit_length())
        return (keys << width | np.arange(length, dtype=np.uint64)).argsort()

    def shuffled[T](self, items: Sequence[T]) -> Iterator[T]:
        """Yield the items in a drawn order."""
        return map(items.__getitem__, self.permutation(len(items)).tolist())
