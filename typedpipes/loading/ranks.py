"""Keeping the ranks of a distributed job on one seed and in step."""

from collections.abc import Iterator
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from typedpipes.core.run.settings import WHOLE, Shard

type Policy = Literal["pad", "drop", "uneven", "replicate"]

POLICIES = """\
  "pad"        equal step counts; short ranks repeat batches, so nothing is lost
  "drop"       equal step counts; the surplus is dropped
  "uneven"     every element exactly once, for evaluation
  "replicate"  every rank reads everything"""

_STARTING, _FAILED, _EMPTY, _READY = range(4)

_OUT_OF_STEP = (
    "The ranks are at different places, so their shares would overlap. Make each call of `iter`, "
    "`set_epoch` and `load_state_dict`, and each `break`, on all ranks"
)

_side_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def rank_in(group: Any) -> Shard:
    """This process's place in `group`, or in the default group."""
    if not (dist.is_available() and dist.is_initialized()):
        return WHOLE
    if dist.get_rank(group) < 0:
        raise ValueError("`process_group` must include this rank")
    return Shard(dist.get_rank(group), dist.get_world_size(group))


class Team:
    """The ranks that share a dataset.

    They talk on a gloo group of their own, which needs no GPU and never interleaves with the
    collectives of the model.
    """

    def __init__(self, group: Any) -> None:
        self.shard = rank_in(group)
        group = group or dist.group.WORLD
        self._members = dist.get_process_group_ranks(group)
        if group not in _side_groups:
            _side_groups[group] = dist.new_group(
                self._members,
                backend="gloo",
                use_local_synchronization=group is not dist.group.WORLD,
            )
        self._group = _side_groups[group]

    def gather(self, numbers: list[int]) -> list[list[int]]:
        """Each rank's numbers."""
        mine = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        everyone = [torch.empty_like(mine) for _ in self._members]
        dist.all_gather(everyone, mine, group=self._group)
        return [each.tolist() for each in everyone]

    def begin(self, mark: int, mine: list[int]) -> None:
        """Make sure that all ranks start the same epoch, which `mark` stands for."""
        reports = self.gather([_STARTING, mark, *mine])
        if any(report[:2] != [_STARTING, mark] for report in reports):
            raise RuntimeError(_OUT_OF_STEP)

    def in_step(
        self, batches: Iterator[Any], delivered: dict[int, list[int]], *, pad: bool
    ) -> Iterator[Any]:
        """Yield as many batches as the longest rank has, or else as the shortest.

        Each rank learns the positions of all, so any rank's state can resume the whole job.
        """
        mine = delivered[self.shard.number]
        while True:
            try:
                batch = [next(batches)]
            except StopIteration:
                batch = []
            except Exception:
                self.gather([_FAILED, 0, *mine])
                raise
            reports = self.gather([_READY if batch else _EMPTY, 0, *mine])
            states = [report[0] for report in reports]
            if _STARTING in states:
                raise RuntimeError(_OUT_OF_STEP)
            if _FAILED in states:
                raise RuntimeError(
                    f"The loader of rank {states.index(_FAILED)} failed; see its log"
                )
            if _READY not in states or (_EMPTY in states and not pad):
                return
            for rank, report in enumerate(reports):
                delivered.setdefault(rank, [])[:] = report[2:]
            if _EMPTY in states:
                # Borrowing works for a rank that has nothing at all, and needs no state to resume.
                lender = states.index(_READY)
                lent = batch[:] if lender == self.shard.number else [None]
                dist.broadcast_object_list(
                    lent, self._members[lender], self._group, torch.device("cpu")
                )
                batch = batch or lent
            yield batch[0]
