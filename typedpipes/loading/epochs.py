"""One epoch on one rank: from the splits' batches to those that the training loop gets."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from typedpipes.core.run.opening import all_skipped
from typedpipes.core.run.rng import derive_seed
from typedpipes.loading.batching import Batching, tail_elements
from typedpipes.loading.collectives import RankGroup
from typedpipes.loading.fetching import Epoch
from typedpipes.loading.progress import Delivery, EpochState, Progress
from typedpipes.loading.ranks import compare_notes, compared_once, in_step
from typedpipes.loading.splits import Digests, Failed, RankSplits
from typedpipes.loading.stats import LoaderStats
from typedpipes.loading.workers.remote_errors import RemoteError


def steps(
    epoch: Epoch,
    splits: RankSplits,
    batching: Batching,
    digests: Digests,
    stats: LoaderStats,
    group: RankGroup | None,
    policy: str | None,
) -> Iterator[Delivery]:
    """A batch for each of this rank's steps."""
    seed = derive_seed(epoch.seed, epoch.number, "batching")
    is_in_step = group is not None and policy in ("pad", "drop")

    def note_dropped() -> None:
        stats.dropped += not is_in_step or epoch.layout.outside or epoch.ranks.number == 0

    def last_batches() -> Iterator[Delivery]:
        """The short batches that the splits held back, joined. In step, those of all ranks."""
        tails = splits.tails
        if not epoch.joins_tails:
            stats.dropped += sum(bool(elements) for elements, _ in tails.values())
            return
        if group and is_in_step:
            tails = {
                n: tail for each in compare_notes(group, "tails", tails) for n, tail in each.items()
            }
        yield from batching.of_deliveries(tail_elements(tails), seed, note_dropped)

    def alone(batches: Iterator[Delivery]) -> Iterator[Delivery]:
        yield from batches
        yield from last_batches()

    batches = splits.deliveries()
    if epoch.layout.outside:
        batches = batching.of_deliveries(batches, seed, note_dropped)
    if group is None:
        return alone(batches)
    if not is_in_step:
        return alone(compared_once(group, batches, digests))
    batches = ((raised(batch), states) for batch, states in batches)
    lend = epoch.layout.format > 1
    return in_step(
        group, batches, digests, stats, pad=policy == "pad", lend=lend, last_batches=last_batches
    )


def delivered(
    steps: list[Iterator[Delivery]],
    state: EpochState,
    progress: Progress,
    stats: LoaderStats,
    release: Callable[[], object],
    *,
    is_alone: bool,
) -> Iterator[Any]:
    """Hand out the batches, and keep `state` at the one that went last.

    The iterator comes in a list, so that no variable which a traceback would hold keeps it alive.
    """
    progress.note_read(state)
    update, began = state.splits.update, perf_counter()
    try:
        for batch, states in steps.pop():
            update(states)
            stats.wait_seconds += perf_counter() - began
            yield batch
            del batch
            began = perf_counter()
        if is_alone and stats.skipped and not (state.has_begun or stats.dropped):
            stage, count = max(stats.skipped.items(), key=lambda entry: entry[1])
            raise all_skipped(stage, count, [each.error for each in stats.errors[:1]])
        progress.finish(state)
    finally:
        release()


def raised(batch: Any) -> Any:
    """The batch, unless it stands for an error."""
    if type(batch) is Failed:
        errors = batch.errors
        raise errors.pop().rebuild() if type(errors[0]) is RemoteError else errors.pop()
    return batch
