"""This process's place among ranks, also in a spawned worker, which has no process group."""

import torch.distributed as dist

from typedpipes.core.run.settings import WHOLE, Shard

_inherited = WHOLE


def process_rank() -> Shard:
    """The rank of this process, or of the one that spawned it."""
    if dist.is_available() and dist.is_initialized():
        return Shard(dist.get_rank(), dist.get_world_size())
    return _inherited


def inherit_rank(rank: Shard) -> None:
    """Take over the rank of the parent process."""
    global _inherited
    _inherited = rank
