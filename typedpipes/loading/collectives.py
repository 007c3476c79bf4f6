"""Messages between the loaders of a job's ranks."""

import pickle
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from typedpipes.core.model.shard import WHOLE, Shard

#: Most messages fit in this many bytes, and then take one collective and not two.
_USUAL = 2048
_SIZE = 8

_connections: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def rank_in(group: Any) -> Shard:
    """This process's place in `group`, or in the default group."""
    if not (dist.is_available() and dist.is_initialized()):
        return WHOLE
    if dist.get_rank(group) < 0:
        raise ValueError("`process_group` must include this rank")
    return Shard(dist.get_rank(group), dist.get_world_size(group))


class RankGroup:
    """The ranks that share a dataset.

    They talk on a gloo connection of their own, which needs no GPU and never interleaves with the
    collectives of the model. It is made on the group's store, so no other rank takes part.
    """

    def __init__(self, group: Any) -> None:
        self.shard = rank_in(group)
        group = group or dist.group.WORLD
        if group not in _connections:
            store = PrefixStore("typedpipes", group.get_group_store())
            _connections[group] = dist.ProcessGroupGloo(store, *self.shard, _timeout_of(group))
        self._gloo = _connections[group]

    def gather(self, value: object) -> list[Any]:
        """Each rank's value."""
        data = pickle.dumps(value)
        data = len(data).to_bytes(_SIZE) + data
        parts = self._gather_bytes(data[:_USUAL], _USUAL)
        longest = _SIZE + max(int.from_bytes(part[:_SIZE]) for part in parts)
        if longest > _USUAL:
            rest = self._gather_bytes(data[_USUAL:], longest - _USUAL)
            parts = [head + tail for head, tail in zip(parts, rest, strict=True)]
        return [pickle.loads(part[_SIZE:]) for part in parts]

    def _gather_bytes(self, data: bytes, size: int) -> list[bytes]:
        mine = _tensor_of(data.ljust(size, b"\0"))
        everyone = [torch.empty_like(mine) for _ in range(self.shard.total)]
        self._gloo.allgather([everyone], [mine]).wait()
        return [each.numpy().tobytes() for each in everyone]

    def send(self, value: object, rank: int) -> None:
        """Hand a value to a rank that is calling `receive`."""
        data = pickle.dumps(value)
        for part in (len(data).to_bytes(_SIZE), data):
            self._gloo.send([_tensor_of(part)], rank, 0).wait()

    def receive(self, rank: int) -> Any:
        """The value that `rank` is sending."""
        return pickle.loads(
            self._receive_bytes(int.from_bytes(self._receive_bytes(_SIZE, rank)), rank)
        )

    def _receive_bytes(self, size: int, rank: int) -> bytearray:
        data = bytearray(size)
        self._gloo.recv([torch.frombuffer(data, dtype=torch.uint8)], rank, 0).wait()
        return data


def _tensor_of(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _timeout_of(group: Any) -> timedelta:
    """torch keeps a group's timeout only in the options of its backends."""
    options = getattr(group._get_backend(group._device_types[0]), "options", None)
    timeout: timedelta = getattr(options, "_timeout", dist.default_pg_timeout)
    return timeout
