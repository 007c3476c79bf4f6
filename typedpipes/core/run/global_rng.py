"""Making the draws of users' code from `random`, numpy and torch come out the same again.

Those generators belong to the process. A stage that is seen to draw is seeded for each element
(`SeededCalls`), which a resume can repeat anywhere. Any other draw comes from a `PrivateRng`, which
only a replay from the start repeats.
"""

import _random
import ctypes
import random
import threading
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch

#: For how many elements a stage is watched to learn which generators it draws from.
_TRIAL = 8
_LONGEST_LAG = 4096
#: The trial of `PrivateRng.reading_if_used`. Stored checkpoints depend on all three.
_FIRST_ELEMENTS = 16
#: Flags in a stage's entry of `Journal.draws`: a bit for each generator, and the trial's end.
DREW, TRIED = 0b0111, 0b1000


class _Global(NamedTuple):
    """How to swap one of the global generators."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    #: Makes of a state a value that changes with each draw.
    snapshot: Callable[[Any], object]


def _memory_of(generator: random.Random) -> memoryview:
    """The twister inside a living object. `getstate` would take as long as a small batch."""
    start, end = object.__basicsize__, _random.Random.__basicsize__
    return memoryview((ctypes.c_char * (end - start)).from_address(id(generator) + start)).cast("B")


_PYTHON: Any = vars(random)["_inst"]
_PYTHON_MEMORY = _memory_of(_PYTHON)


def _set_python(state: tuple[bytes, float | None]) -> None:
    _PYTHON_MEMORY[:], _PYTHON.gauss_next = state


def _numpy_snapshot(bits: np.random.BitGenerator) -> object:
    if type(bits) is np.random.MT19937:  # Its `state` is slow too: 624 words and a position.
        return ctypes.string_at(bits.ctypes.state_address, 625 * 4)
    return str(bits.state)


_GLOBALS = (
    _Global(
        lambda: (_PYTHON_MEMORY.tobytes(), _PYTHON.gauss_next), _set_python, lambda state: state
    ),
    _Global(
        np.random.mtrand.get_bit_generator, np.random.mtrand.set_bit_generator, _numpy_snapshot
    ),
    _Global(
        torch.default_generator.get_state,
        torch.default_generator.set_state,
        lambda state: ctypes.string_at(state.data_ptr(), state.nbytes),
    ),
)


def _keep_initial_seed(state: torch.Tensor, outer: torch.Tensor) -> torch.Tensor:
    """Leave `torch.initial_seed()`, with which a state begins, as users expect it in a worker."""
    state.numpy()[:8] = outer.numpy()[:8]
    return state


def seed_globals(seed: int) -> None:
    """Seed the process's own generators."""
    random.seed(seed)
    np.random.seed([seed >> 32, seed % 2**32])
    torch.default_generator.manual_seed(seed)


def reseed_globals(seed: int) -> None:
    """Seed the process's own generators for one batch, which is not to show as their first seed."""
    outer = torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    state = torch.default_generator.manual_seed(seed).get_state()
    torch.set_rng_state(_keep_initial_seed(state, outer))


def global_snapshot() -> list[object]:
    """A value that changes when any of the global generators is drawn from or seeded."""
    return [each.snapshot(each.get()) for each in _GLOBALS]


class PrivateRng:
    """Inside each `with` block, the global generators go on from where the last block ended."""

    def __init__(self, seed: int) -> None:
        python = random.Random(seed)
        self._states: list[Any] = [
            (_memory_of(python).tobytes(), None),
            np.random.MT19937(seed),
            torch.Generator().manual_seed(seed).get_state(),
        ]
        self._inside = False
        self._unused = self._snapshot()

    @classmethod
    def like_a_worker(cls, seed: int, initial_seed: int) -> Self:
        """Generators as `seed_globals(seed)` leaves them, but for `torch.initial_seed()`."""
        rng = cls(seed)
        with rng:
            seed_globals(seed)
        _keep_initial_seed(rng._states[2], torch.Generator().manual_seed(initial_seed).get_state())
        rng._unused = rng._snapshot()
        return rng

    def swap(self, *_exception: object) -> None:
        """Go in, or come out."""
        states = self._states
        for number, (get, set_, _) in enumerate(_GLOBALS):
            state, states[number] = states[number], get()
            set_(state)
        self._inside = not self._inside

    __enter__ = __exit__ = swap

    def _snapshot(self) -> list[object]:
        if self._inside:
            return global_snapshot()
        return [each.snapshot(state) for each, state in zip(_GLOBALS, self._states, strict=True)]

    def was_used(self) -> bool:
        """Whether anything has drawn from these generators."""
        return self._snapshot() != self._unused

    def reading[T](self, elements: Iterator[T]) -> Iterator[T]:
        """Read each element under these generators. Never ahead: a source may reuse a buffer."""
        while True:
            with self:
                found = list(islice(elements, 1))
            if not found:
                return
            yield found.pop()

    def reading_if_used[T](self, elements: Iterator[T]) -> Iterator[T]:
        """As `reading`, but only for the first elements if nothing is drawn for those."""

        def parts() -> Iterator[Iterator[T]]:
            private = self.reading(elements)
            yield islice(private, _FIRST_ELEMENTS)
            yield private if self.was_used() else elements

        return chain.from_iterable(parts())


def lazily[T](start: Callable[[], Iterator[T]]) -> Iterator[T]:
    """The iterator that `start` makes, which is called at the first `next`."""
    return chain.from_iterable(each() for each in [start])


class SeededCalls:
    """Seeds the global generators whenever control enters an op, and restores them as it leaves.

    The seed depends on how many elements have gone in and come out. After a trial, only the
    generators that the op drew from are seeded, and an op that drew from none pays nothing more.
    """

    def __init__(
        self,
        seed: int,
        draws: dict[str, int],
        key: str,
        positions: Iterator[int],
        outputs: int | None,
        holds: int,
    ) -> None:
        self._seed, self._draws, self._key = seed, draws, key
        self._positions, self._position = positions, -1
        #: None for an op with one output for each input, whose position says it all.
        self._outputs = outputs
        #: How many inputs it may read before it first calls its function.
        self._lag = 0 if outputs is None else min(holds, _LONGEST_LAG)
        self._outer: dict[int, Any] = {}
        self._seeded: dict[int, object] = {}
        self._bits: Any = None
        self._thread: int | None = None

    @property
    def _is_needed(self) -> bool:
        return self._draws.get(self._key) != TRIED

    def _enter(self, position: int, outputs: int) -> None:
        self._thread = threading.get_ident()
        flags = self._draws.get(self._key, 0)
        if max(position - self._lag, outputs) >= _TRIAL:
            flags = self._draws[self._key] = flags | TRIED
        # The odd factors spread neighbouring elements over the 32 bits that numpy and torch use.
        seed = (self._seed + position * 0x9E3779B1 + outputs * 0x85EBCA6B) % 2**32
        for number, each in enumerate(_GLOBALS):
            has_drawn = flags >> number & 1
            if has_drawn or not flags & TRIED:
                self._outer[number] = each.get()
                self._reseed(number, seed)
                if not has_drawn:
                    self._seeded[number] = each.snapshot(each.get())

    def _reseed(self, number: int, seed: int) -> None:
        if number == 0:
            random.seed(seed)
        elif number == 1:
            self._bits = self._bits or np.random.MT19937(0)
            np.random.mtrand.set_bit_generator(self._bits)
            np.random.seed(seed)
        else:
            state = torch.default_generator.manual_seed(seed).get_state()
            torch.set_rng_state(_keep_initial_seed(state, self._outer[number]))

    def _leave(self) -> None:
        while self._outer:
            number, outer = self._outer.popitem()
            each, seeded = _GLOBALS[number], self._seeded.pop(number, None)
            if seeded is not None and each.snapshot(each.get()) != seeded:
                self._draws[self._key] = self._draws.get(self._key, 0) | 1 << number
            each.set(outer)

    def inputs[T](self, elements: Iterator[T]) -> Iterator[T]:
        """What the op reads in place of `elements`."""

        def seeded() -> Iterator[T]:
            # A thread of the op's own must leave the generators to the thread that runs the op.
            while self._is_needed and self._thread == threading.get_ident():
                self._leave()
                found = list(islice(elements, 1))
                self._position = next(self._positions, self._position + 1)
                self._enter(self._position, self._outputs or 0)
                if not found:
                    return
                yield found.pop()

        return chain(seeded(), elements)

    def outputs[T](self, start: Callable[[], Iterator[T]], position: int) -> Iterator[T]:
        """Run the op whose iterator `start` makes, which has read the input at `position` last."""
        self._position = position
        self._enter(-2, 0)
        try:
            elements = start()
        finally:
            self._leave()

        def seeded() -> Iterator[T]:
            while self._is_needed:
                self._thread = threading.get_ident()
                if self._outputs is not None:
                    self._enter(self._position, self._outputs)
                try:
                    found = list(islice(elements, 1))
                finally:
                    self._leave()
                if not found:
                    return
                if self._outputs is not None:
                    self._outputs += 1
                yield found.pop()

        return chain(seeded(), elements)
