"""Giving user code its own copy of the global `random`, numpy and torch generators.

Shards can divide a stream only if each of them sees the same one, whatever the code below the
split or the training loop draws in the meantime.
"""

import random
from collections.abc import Callable, Iterator
from itertools import islice
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
import torch

from typedpipes.formats.streams import holds_stream

T = TypeVar("T")

# A swap costs about as much as a hundred cheap elements, so those are read a block at a time.
_QUICK = 50e-6
_BLOCK = 64


class PrivateGenerators:
    """Inside each `with` block, the global generators go on from where the last block ended."""

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy: Any = np.random.MT19937(seed)
        self._torch = torch.Generator().manual_seed(seed).get_state()

    def _swap(self, *_: object) -> None:
        outer = random.getstate(), np.random.mtrand.get_bit_generator(), torch.get_rng_state()
        random.setstate(self._python)
        np.random.mtrand.set_bit_generator(self._numpy)
        torch.set_rng_state(self._torch)
        self._python, self._numpy, self._torch = outer

    __enter__ = __exit__ = _swap

    def snapshot(self) -> object:
        """A value that changes when any of the generators is used."""
        numpy = self._numpy.state["state"]
        return self._python, numpy["pos"], numpy["key"].tobytes(), self._torch.numpy().tobytes()


def isolated(start: Callable[[], Iterator[T]], seed: int, *, read_ahead: bool) -> Iterator[T]:
    """Run the iterator that `start` makes under private generators."""
    generators = PrivateGenerators(seed)
    with generators:
        elements = start()
    yield from _read_under(generators, elements, _BLOCK if read_ahead else 1)


def isolated_if_random(start: Callable[[], Iterator[T]], seed: int) -> Iterator[Iterator[T]]:
    """As `isolated`, in parts, but only for as long as the first element if it drew nothing."""
    generators = PrivateGenerators(seed)
    unused = generators.snapshot()
    with generators:
        elements = start()
        first = list(islice(elements, 1))
    if first:
        yield iter(first)
        yield elements if generators.snapshot() == unused else _read_under(generators, elements, 1)


def _read_under(generators: PrivateGenerators, elements: Iterator[T], most: int) -> Iterator[T]:
    while True:
        block: list[T] = []
        try:
            with generators:
                began = perf_counter()
                block += islice(elements, 1)
                # A source may close a stream as soon as it is asked for the next one.
                if block and perf_counter() - began < _QUICK and not holds_stream(block[0]):
                    block += islice(elements, most - 1)
        except Exception:
            yield from block
            raise
        if not block:
            return
        yield from block
