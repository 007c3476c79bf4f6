"""Taking the batches of a rank's splits in turn, from its workers or from its own process."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from typedpipes.core.model.shard import Shard
from typedpipes.core.run.plan.sharding import agree
from typedpipes.loading.fetching import END, FAILED, Answer, Epoch, Fetcher
from typedpipes.loading.progress import Delivery, SplitState
from typedpipes.loading.stats import LoaderStats


class Failed(NamedTuple):
    """Stands for a batch that could not be made, in an epoch that can go on."""

    #: A list, so that raising the error can take it out and leave no reference cycle.
    errors: list[Any]


class Server(Protocol):
    """Workers, or what stands in for them."""

    def submit(self, number: int, request: object) -> None: ...

    def result(self, number: int) -> Any: ...


class InProcess:
    """Runs each request in this process, once its answer is wanted."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher, self._requests = fetcher, deque[object]()

    def submit(self, number: int, request: object) -> None:
        self._requests.append(request)

    def result(self, number: int) -> Any:
        return self._fetcher(self._requests.popleft())


class Digests:
    """Compares what splits, ranks and a checkpoint have seen of the streams that they share."""

    def __init__(self, known: dict[str, str], describe: Callable[[int], str]) -> None:
        self.known, self._describe = known, describe
        self._saved = frozenset(known)

    def check(self, others: dict[str, str]) -> None:
        """Raise RuntimeError, naming the source, if `others` differ from what is known."""
        for key, digest in others.items():
            if not agree(mine := self.known.get(key, ""), digest):
                raise self._differ(key)
            self.known[key] = max(mine, digest, key=len)

    def _differ(self, key: str) -> Exception:
        stage = self._describe(int(key.partition(":")[0]))
        if key in self._saved:
            return RuntimeError(
                f"{stage}, gives other elements than when the checkpoint was saved. Restore the "
                "data and seed any generator of the source's own, or start a new epoch with "
                "`set_epoch`"
            )
        return RuntimeError(
            f"{stage}, gives other elements, or another order, in different splits or ranks, so "
            "dividing it would lose some and repeat others. Make it the same everywhere: seed any "
            "generator of its own, sort what comes from a set, and neither seed nor slice it by "
            "rank. If it divides itself, declare `splits_itself=True` (among workers) or "
            '`splits_itself="ranks"` (among ranks too), with no `.sharding_filter()` after it'
        )


class RankSplits:
    """The batches of one rank in one epoch. The split that has delivered the fewest comes next."""

    def __init__(
        self,
        epoch: Epoch,
        server: Server,
        workers: int,
        prefetch: int,
        digests: Digests,
        stats: LoaderStats,
        indices: Iterator[tuple[int, Any]] | None,
        taken_over: list[bool],
    ) -> None:
        """`indices` are the numbered batches of a sampler, for a map-style dataset."""
        self._server, self._prefetch = server, prefetch if workers else 1
        self._digests, self._stats, self._taken_over = digests, stats, taken_over
        self._states = dict(epoch.states)
        #: The elements that each split has left over, with its final state.
        self.tails: dict[int, tuple[list[Any], SplitState]] = {}
        #: The worker and the split of each unanswered request. The first have no split.
        self._pending: deque[tuple[int, int | None]] = deque()
        count = max(1, workers)
        self._load = [0] * count
        carriers = {split: number % count for number, split in enumerate(epoch.states)}
        for number in range(count):
            own = {split: epoch.states[split] for split in carriers if carriers[split] == number}
            server.submit(
                number, epoch._replace(states=own, worker=Shard(number, count) if workers else None)
            )
            self._pending.append((number, None))
        if indices is None:
            self._requests = _in_turn(epoch.states, carriers, self.tails)
        else:
            self._requests = _undelivered(indices, epoch, count)
        self._next = next(self._requests, None)
        self._ask()

    def _ask(self) -> None:
        while self._next and self._load[self._next[0]] < self._prefetch:
            worker, split, request = self._next
            self._server.submit(worker, request)
            self._pending.append((worker, split))
            self._load[worker] += 1
            self._next = next(self._requests, None)

    def deliveries(self) -> Iterator[Delivery]:
        """The batches, each with its split's new state."""
        pending, states, result = self._pending, self._states, self._server.result
        while pending:
            if self._taken_over:
                raise RuntimeError(
                    "This iterator has ended: a newer iterator took over the workers"
                )
            worker, split = pending.popleft()
            answer: Answer = result(worker)
            if split is None:
                continue
            outcome, batch, report = answer
            self._load[worker] -= 1
            delivered, position, draws, _ = state = states[split]
            if report is not None:
                position, journal = report
                if journal is not None:
                    self._digests.check(journal.digests)
                    self._stats.add(journal.skipped, journal.errors)
                    draws = journal.draws
            if outcome == END:
                self.tails.setdefault(split, (batch, state))
                self._ask()
                continue
            self._ask()
            state = states[split] = SplitState(delivered + 1, position, draws)
            yield Failed(batch) if outcome == FAILED else batch, ((split, state),)
            del answer, batch


type _Request = tuple[int, int, object]


def _in_turn(
    states: dict[int, SplitState], carriers: dict[int, int], ended: dict[int, Any]
) -> Iterator[_Request]:
    turns = sorted((state.delivered, split) for split, state in states.items())
    while turns:
        delivered, split = turns[0]
        if split in ended:
            heapq.heappop(turns)
        else:
            heapq.heapreplace(turns, (delivered + 1, split))
            yield carriers[split], split, split


def _undelivered(
    indices: Iterator[tuple[int, Any]], epoch: Epoch, workers: int
) -> Iterator[_Request]:
    """Batch k belongs to split k modulo their number, and any worker can fetch it."""
    for request in indices:
        earlier, split = divmod(request[0], epoch.layout.splits)
        if split in epoch.states and earlier >= epoch.states[split].delivered:
            yield request[0] // epoch.ranks.total % workers, split, request
