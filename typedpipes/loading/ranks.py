"""Keeping the ranks of a distributed job on one seed and in step."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal

from typedpipes.loading.collectives import RankGroup
from typedpipes.loading.progress import Delivery
from typedpipes.loading.splits import Digests
from typedpipes.loading.stats import LoaderStats

type Policy = Literal["pad", "drop", "uneven", "replicate"]

POLICIES = """\
  "pad"        equal step counts; the last step may repeat a batch, so nothing is lost
  "drop"       equal step counts; a last step that not every rank can take is dropped
  "uneven"     every element exactly once, for evaluation
  "replicate"  every rank reads everything"""

_OUT_OF_STEP = (
    "The ranks are at different places, so their shares would overlap. Make each call of `iter`, "
    "`set_epoch` and `load_state_dict`, and each `break`, on all ranks"
)


def compare_notes(group: RankGroup, occasion: object, notes: Any) -> list[Any]:
    """Each rank's notes. All ranks must have come here on the same occasion."""
    reports = group.gather((occasion, notes))
    occasions = [each for each, _ in reports]
    if "failed" in occasions and occasion != "failed":
        raise RuntimeError(f"The loader of rank {occasions.index('failed')} failed; see its log")
    if occasion != "failed" and any(each != occasion for each in occasions):
        raise RuntimeError(_OUT_OF_STEP)
    return [each for _, each in reports]


def _fetch(
    group: RankGroup, batches: Iterator[Delivery], count: int, digests: Digests
) -> tuple[list[Any], list[list[Any]]]:
    """Take up to `count` batches. Returns them, and for each rank the states that its bring."""
    try:
        found = list(islice(batches, count))
    except Exception:
        compare_notes(group, "failed", None)
        raise
    reports = compare_notes(group, "step", ([list(notes) for _, notes in found], digests.known))
    for _, theirs in reports:
        digests.check(theirs)
    return [batch for batch, _ in found], [notes for notes, _ in reports]


def compared_once(
    group: RankGroup, batches: Iterator[Delivery], digests: Digests
) -> Iterator[Delivery]:
    """The rank's own batches, once the ranks have seen that they divide the same stream."""
    first, notes = _fetch(group, batches, 1, digests)
    yield from zip(first, notes[group.shard.number], strict=True)
    yield from batches


def in_step(
    group: RankGroup,
    batches: Iterator[Delivery],
    digests: Digests,
    stats: LoaderStats,
    *,
    pad: bool,
    lend: bool,
    last_batches: Callable[[], Iterator[Delivery]],
) -> Iterator[Delivery]:
    """Yield a batch at each step at which every rank does, with the new states of all splits.

    With `lend`, a rank that has run out takes new batches from those that have not. When none has
    any, all call `last_batches`, which gives the same on each.
    """
    me, world = group.shard
    last: deque[Delivery] | None = None
    while True:
        mine, reports = _fetch(group, batches, 1, digests)
        states = [state for notes in reports for each in notes for state in each]
        needy = [rank for rank in range(world) if not reports[rank]]
        lenders = [rank for rank in range(world) if reports[rank] and lend]
        while needy and lenders:
            asked = {rank: len(needy[n :: len(lenders)]) for n, rank in enumerate(lenders)}
            spare, reports = _fetch(group, batches, asked.get(me, 0), digests)
            for lender in lenders:
                for notes in reports[lender]:
                    states += notes
                    borrower = needy.pop(0)
                    if me == lender:
                        group.send(spare.pop(0), borrower)
                    elif me == borrower:
                        mine.append(group.receive(lender))
            lenders = [rank for rank in lenders if len(reports[rank]) == asked[rank]]
        if needy and last is None:
            last = deque(last_batches() if lend else ())
        while needy and last:
            batch, notes = last.popleft()
            states += notes
            mine += [batch] if needy.pop(0) == me else []
        if len(needy) == world or (needy and not pad):
            stats.dropped += len(mine)
            return
        if needy:
            lender = next(rank for rank in range(world) if rank not in needy)
            if me == lender:
                for borrower in needy:
                    group.send(mine[0], borrower)
            elif me in needy:
                mine.append(group.receive(lender))
                stats.padded += 1
        yield mine.pop(), states
