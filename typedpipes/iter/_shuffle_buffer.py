"""Shuffling through a buffer, and filling that buffer again after a resume.

The draws alone say which input each slot holds. So a save point stores no elements, only a position
before the oldest of them, and a resume asks the source for just the ones that are held.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedpipes.core.run.passes import Pass
from typedpipes.core.run.rng import BLOCK, Rng

#: The state of a save point while inputs still come. After that, the state is their number.
_FLOWING = "flowing"


def shuffled[T](elements: Iterable[T], buffer_size: int, rng: Rng) -> Iterator[T]:
    """Shuffle a stream through a buffer, in which each new element displaces a drawn one."""

    def phases() -> Iterator[Iterator[T]]:
        inputs = iter(elements)
        buffer = list(islice(inputs, buffer_size))
        if len(buffer) == buffer_size:
            yield _displacing(buffer, inputs, rng.below(buffer_size))
        yield rng.shuffled(buffer)

    return chain.from_iterable(phases())


def _displacing[T](buffer: list[T], elements: Iterator[T], slots: Iterator[int]) -> Iterator[T]:
    for element, slot in zip(elements, slots, strict=False):
        yield buffer[slot]
        buffer[slot] = element


def resumably_shuffled[T](source: Iterable[T], size: int, rng: Rng, run: Pass) -> Iterator[T]:
    """As `shuffled`, from where the pass starts, and noting save points."""
    return chain.from_iterable(_phases(source, size, rng, run))


def _phases[T](source: Any, size: int, rng: Rng, run: Pass) -> Iterator[Iterable[T]]:
    marks = deque([run.position_of(source)])
    total, done = _progress(source, run)
    if total is not None and done >= total - size:
        steps = max(0, total - size)
        slots = _holders(rng, min(size, total), steps)
        owed = slots[_last_order(rng, len(slots), steps)[done - steps :]]
        rest, beyond = run.refetch(source, owed.tolist(), total)
        deque(islice(beyond, 1), 0)  # The source gets to its end, as in a run that never stopped.
        yield rest
        return

    if done:
        slots = _holders(rng, size, done)
        buffer, elements = run.refetch(source, slots.tolist(), size + done)
    else:
        elements = iter(source)
        buffer = list(islice(elements, size))
        slots = np.arange(len(buffer))
    drawn: Iterator[int] = iter(())

    def draws() -> Iterator[Iterator[int]]:
        """Called for a block of draws when the first input that needs one has been read."""
        nonlocal drawn
        while True:
            first = size + rng.drawn
            block = rng.array_below(size, max(32, size // 4))
            if run.saves:
                marks.append(run.position_of(source, reread=True))
                oldest = slots.min()
                while marks[1].offset <= oldest:
                    marks.popleft()
                run.save_point(_FLOWING, inputs=[marks[0]])
                slots[block] = np.arange(first, first + len(block))
            yield (drawn := iter(block.tolist()))

    rng.jump_to(done)
    if len(buffer) == size:
        yield _displacing(buffer, elements, chain.from_iterable(draws()))
    steps = rng.drawn - length_hint(drawn)
    run.save_point(steps + len(buffer), inputs=[marks[0]])
    yield map(buffer.__getitem__, _last_order(rng, len(buffer), steps).tolist())


def _progress(source: Any, run: Pass) -> tuple[int | None, int]:
    """The number of inputs if it is known, and the number of outputs to leave out."""
    if run.resumed == _FLOWING:  # Past the checkpoint, the inputs may have ended.
        return None, run.seek(past_checkpoint=False)
    total = run.resumed
    if total is None and run.start.first and not run.stage.in_place:
        total = source.stage.take.size(n) if (n := source.stage.known_length()) else None
    return total, 0 if total is None else run.seek()


def _holders(rng: Rng, size: int, steps: int) -> NDArray[np.int64]:
    """The offset of the input in each slot after so many steps, found from the last back."""
    slots, end = np.full(size, -1), steps
    while end and (slots < 0).any():
        start = max(0, end - 4 * size - BLOCK)
        latest = np.full(size, -1)
        latest[rng.jump_to(start).array_below(size, end - start)] = np.arange(start, end) + size
        slots, end = np.where(slots < 0, latest, slots), start
    return np.where(slots < 0, np.arange(size), slots)


def _last_order(rng: Rng, length: int, steps: int) -> NDArray[np.intp]:
    """The order in which the buffer is emptied. `shuffled` has drawn whole blocks by then."""
    return rng.jump_to(-(-steps // BLOCK) * BLOCK).permutation(length)
