"""Resuming below a shuffle without evaluating the elements that were already delivered.

The stages above the shuffle that only convert, reorder or batch form a chain. First the chain is
rehearsed on positions alone, to learn which of its inputs are still owed. Then it runs for real,
with a placeholder for each input that is not. The shuffles make the same draws both times.
"""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any

from typedpipes.core.run.passes import Pass
from typedpipes.core.run.settings import WHOLE

if TYPE_CHECKING:
    from typedpipes.core.run.stages import Stage

_DELIVERED = object()


def replayed(last: Stage, run: Pass, skip: int) -> Iterator[Any]:
    """The elements of the shuffle `last` that follow the first `skip`."""
    stages, source = _chain_above(last)
    if not any(stage.traits.one_to_one for stage in stages):
        return islice(last.body(run), skip, None)

    def fresh(stage: Stage) -> Pass:
        return Pass(stage, run.turn, run.level)

    def parts() -> Iterator[Iterator[Any]]:
        inputs = source.open(fresh(source))
        owed: dict[int, Any] = {}
        read = 0

        def positions() -> Iterator[int]:
            nonlocal read
            for owed[read] in inputs:
                read += 1
                yield read - 1

        rehearsal: Iterator[Any] = positions()
        for stage in stages:
            if not stage.traits.one_to_one:
                rehearsal = stage.body(fresh(stage), feed=rehearsal)
        for delivered in islice(rehearsal, skip):
            _strike(delivered, owed)

        elements: Iterator[Any] = chain(map(owed.pop, range(read), repeat(_DELIVERED)), inputs)
        for stage in stages:
            elements = _with_placeholders(stage, fresh(stage), elements)
        yield islice(elements, skip, None)

    return chain.from_iterable(parts())


def _chain_above(last: Stage) -> tuple[list[Stage], Stage]:
    """The chain that ends in `last`, from the top, and the stage that feeds it."""
    stages = [last]
    while True:
        (source,) = stages[-1].inputs.values()
        traits = source.traits
        fits = traits.one_to_one or traits.reorders or traits.batch_size
        if not fits or len(source.inputs) != 1 or source.take != WHOLE:
            return stages[::-1], source
        stages.append(source)


def _strike(delivered: Any, owed: dict[int, Any]) -> None:
    if isinstance(delivered, list):
        for member in delivered:
            _strike(member, owed)
    else:
        del owed[delivered]


def _with_placeholders(stage: Stage, run: Pass, inputs: Iterator[Any]) -> Iterator[Any]:
    if stage.traits.one_to_one:
        return _around(stage, run, inputs)
    outputs = stage.body(run, feed=inputs)
    if stage.traits.batch_size:
        return (_DELIVERED if batch[0] is _DELIVERED else batch for batch in outputs)
    return outputs


def _around(stage: Stage, run: Pass, inputs: Iterator[Any]) -> Iterator[Any]:
    """Feed the op only real inputs, and put the placeholders back among its outputs."""
    gaps: deque[int] = deque()
    position = 0

    def real_inputs() -> Iterator[Any]:
        nonlocal position
        gap = 0
        for position, element in enumerate(inputs):  # noqa: B007
            if element is _DELIVERED:
                gap += 1
            else:
                gaps.append(gap)
                gap = 0
                yield element
        gaps.append(gap)

    run.positions = iter(lambda: position, None)
    for output in stage.body(run, feed=real_inputs()):
        if gap := gaps.popleft():
            yield from repeat(_DELIVERED, gap)
        yield output
    yield from repeat(_DELIVERED, sum(gaps))
