"""What the readers of other libraries' datasets have in common."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, ClassVar

from torch.utils.data._utils import worker as torch_worker

from typedpipes.core.model.node import Node, attributes_of
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.global_rng import PrivateRng, lazily
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.plan.sharding import digested
from typedpipes.core.run.rng import derive_seed


class Reader(ABC):
    """Reads one kind of dataset, and never edits it."""

    #: The methods by which the dataset's class is known.
    offers: ClassVar[tuple[str, ...]]
    #: Whether it can start at any element.
    seeks: ClassVar[bool] = False

    def __init__(self, source: Any) -> None:
        self.source = source

    @classmethod
    def reads(cls, source: object) -> bool:
        """Whether `source` is of this reader's kind."""
        kind = type(source)
        return not isinstance(source, Node) and all(hasattr(kind, name) for name in cls.offers)

    def runs_code(self) -> bool:
        """Whether reading may run its user's functions."""
        return True

    def has_even_shares(self) -> bool:
        """Whether its shares are as long as if the elements were taken in turn."""
        return False

    @abstractmethod
    def elements(self, run: Pass) -> Iterator[Any]:
        """The outputs of the pass."""

    def as_it_is(self, run: Pass) -> Iterator[Any]:
        """The outputs of a pass whose user has declared that the dataset divides itself."""
        elements: Iterator[Any] = iter(self.source)
        return elements


class StreamReader(Reader):
    """Reads an iterable dataset, whose shares are replayed on a resume."""

    @abstractmethod
    def most_parts(self, run: Pass) -> int | None:
        """Into how many parts the dataset can divide itself, if there is a limit."""

    @abstractmethod
    def part(self, run: Pass, part: Shard) -> Iterator[Any]:
        """The elements of one of those parts."""

    def elements(self, run: Pass) -> Iterator[Any]:
        """The outputs of the pass. With fewer parts than splits, splits share a part by record."""
        share, part, within = claim_share(run), WHOLE, WHOLE
        if share != WHOLE:
            parts = max(1, min(self.most_parts(run) or share.total, share.total))
            part = Shard(share.number % parts, parts)
            within = Shard(share.number // parts, part.size(share.total))
        elements = lazily(partial(self.part, run, part))
        if part != WHOLE:  # The generators that the run provides are the same in every split.
            elements = PrivateRng(derive_seed(run.seed(), *part)).reading_if_used(elements)
        if run.stage.settings.saves:
            elements = digested(elements, partial(compare, run, f"part {part.number}"))
        return islice(elements, within.number, None, within.total)


def claim_share(run: Pass) -> Shard:
    """The share that the reader alone must yield. Its first output is number `run.tally.base`."""
    share = WHOLE if run.stage.take == WHOLE else run.take_share()
    if share != WHOLE and run.start.first and not run.start.position.offset:
        # With no position to go on from, the run has counted the other shares' elements too.
        run.tally.base = run.start.first - run.start.first // share.total
        run.note(run.tally.base, None, [])
    return share


def compare(run: Pass, what: str, digest: str) -> None:
    """Have the loader check that `digest` is the same in each split and rank, and on a resume."""
    if not run.turn:
        run.stage.settings.journal.digests[f"{run.stage.digest_key} {what}"] = digest


def is_loading(run: Pass) -> bool:
    """Whether the pass feeds a loader or is divided, and so is more than a plain loop."""
    settings = run.stage.settings
    return settings.private or settings.seeds_differ or settings.epoch is not None


def divides_ranks(run: Pass) -> bool:
    """Whether the run divides the data among ranks, which the dataset must then leave to it."""
    settings = run.stage.settings
    return settings.seeds_differ or settings.ranks not in (None, WHOLE)


def linked(holder: object, is_link: Callable[[object], bool]) -> list[Any]:
    """The objects of one kind that `holder` has in its attributes, or in lists there."""
    found: list[object] = []
    for value in attributes_of(holder).values():
        items = value if isinstance(value, list | tuple) else [value]
        if items and is_link(items[0]):
            found += filter(is_link, items)
    return found


def reachable(root: object, is_link: Callable[[object], bool]) -> list[Any]:
    """`root` and all that it is linked to, each once."""
    found, stack = {}, [root]
    while stack:
        if id(each := stack.pop()) not in found:
            found[id(each)] = each
            stack += linked(each, is_link)
    return list(found.values())


#: `get_worker_info()` has one answer for the whole process.
_worker_lock = threading.RLock()


def _renew_lock() -> None:
    global _worker_lock
    _worker_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def as_worker(worker: Shard, dataset: Any) -> Iterator[Any]:
    """Iterate `dataset`, to which `get_worker_info()` says that it runs in this worker."""
    real = torch_worker.get_worker_info()
    info = torch_worker.WorkerInfo(
        id=worker.number, num_workers=worker.total, seed=real.seed if real else 0, dataset=dataset
    )
    elements = lazily(partial(iter, dataset))
    while True:
        with _worker_lock:
            real, torch_worker._worker_info = torch_worker._worker_info, info
            try:
                found = list(islice(elements, 1))
            finally:
                torch_worker._worker_info = real
        if not found:
            return
        yield found.pop()
