"""Giving user code its own copy of the global `random`, numpy and torch generators.

Shards can divide a stream only if each of them sees the same one, and a stream can be resumed only
if it comes again, whatever the code below it or the training loop draws in the meantime.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

#: How many elements code gets to show that it draws. A swap costs a hundred cheap elements.
_TRIAL = 16


@dataclass(slots=True)
class GeneratorUse:
    """The generators belong to the process, so a run may swap them or have threads, not both."""

    swappers: int = 0
    has_threads: bool = False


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

    def reading[T](self, elements: Iterator[T]) -> Iterator[T]:
        """Read each element under these generators. Never ahead: a source may reuse a buffer."""
        while True:
            with self:
                found = list(islice(elements, 1))
            if not found:
                return
            yield found.pop()


def isolated[T](start: Callable[[], Iterator[T]], seed: int) -> Iterator[T]:
    """Run the iterator that `start` makes under private generators."""
    return PrivateGenerators(seed).reading(_started_lazily(start))


def isolated_if_random[T](
    start: Callable[[], Iterator[T]], seed: int, use: GeneratorUse
) -> Iterator[T]:
    """As `isolated`, but only for the first few elements if nothing is drawn for those."""

    def parts() -> Iterator[Iterator[T]]:
        elements = _started_lazily(start)
        if not use.has_threads:
            generators = PrivateGenerators(seed)
            unused, private = generators.snapshot(), generators.reading(elements)
            use.swappers += 1
            try:
                yield islice(private, _TRIAL)
                if generators.snapshot() != unused:
                    yield private
            finally:
                use.swappers -= 1
        yield elements

    return chain.from_iterable(parts())


def _started_lazily[T](start: Callable[[], Iterator[T]]) -> Iterator[T]:
    return chain.from_iterable(each() for each in [start])
