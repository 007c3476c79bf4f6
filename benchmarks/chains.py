"""A chain of cheap ops, where all the time is overhead."""

import random
from collections.abc import Iterable, Iterator
from pathlib import Path

import webdataset as wds
from torch.utils.data import datapipes
from torchdata import nodes

from benchmarks.racing import OURS, Race
from typedpipes import IterDataPipe, runtime_validation, runtime_validation_disabled
from typedpipes.iter import IterableWrapper

COUNT, BUFFER, BATCH = 200_000, 1000, 32
SLOW = 10


def increment(n: int) -> int:
    return n + 1


def keep(n: int) -> bool:
    return n % 10 != 0


def double(n: int) -> int:
    return n * 2


def by_methods(source, shuffle):
    pipe = source.map(increment).filter(keep).map(double)
    return (pipe.shuffle(buffer_size=BUFFER) if shuffle else pipe).batch(BATCH)


def with_webdataset(shuffle):
    stages = [wds.map(increment), wds.select(keep), wds.map(double)]
    stages += [wds.shuffle(BUFFER, initial=BUFFER)] * shuffle
    return wds.DataPipeline(lambda: range(COUNT), *stages, wds.batched(BATCH, collation_fn=None))


def with_nodes():
    """It has no filter and no shuffle, so the filter is a generator."""
    mapped = nodes.Loader(nodes.Mapper(nodes.IterableWrapper(range(COUNT // SLOW)), increment))
    kept = nodes.IterableWrapper(filter(keep, mapped))
    return nodes.Loader(nodes.Batcher(nodes.Mapper(kept, double), BATCH, drop_last=False))


def by_hand():
    batch = []
    for n in range(COUNT):
        n = increment(n)
        if keep(n):
            batch.append(double(n))
            if len(batch) == BATCH:
                yield batch
                batch = []
    if batch:
        yield batch


def by_hand_with_shuffle():
    buffer, batch, draw = [], [], random.random
    for n in range(COUNT):
        n = increment(n)
        if keep(n):
            if len(buffer) < BUFFER:
                buffer.append(double(n))
                continue
            slot = int(draw() * BUFFER)
            batch.append(buffer[slot])
            buffer[slot] = double(n)
            if len(batch) == BATCH:
                yield batch
                batch = []
    random.shuffle(buffer)
    yield batch + buffer


def sorted_elements(batches: Iterable[list[int]]) -> list[int]:
    return sorted(n for batch in batches for n in batch)


class Plain(IterDataPipe[int]):
    def __iter__(self) -> Iterator[int]:
        yield from range(COUNT)


class Decorated(IterDataPipe[int]):
    @runtime_validation
    def __iter__(self) -> Iterator[int]:
        yield from range(COUNT)


def races(_: Path) -> Iterator[Race]:
    for shuffle in (True, False):
        theirs = datapipes.iter.IterableWrapper(range(COUNT // SLOW), deepcopy=False)
        contestants = {
            OURS: lambda s=shuffle: by_methods(IterableWrapper(range(COUNT)), s),
            "hand-written loop": by_hand_with_shuffle if shuffle else by_hand,
            "webdataset": lambda s=shuffle: with_webdataset(s),
            "torch DataPipes": lambda s=shuffle, source=theirs: by_methods(source, s),
        }
        name = f"map, filter, map, {'shuffle, ' * shuffle}batch"
        if not shuffle:
            contestants["torchdata.nodes"] = with_nodes
        shortened = dict.fromkeys(["torch DataPipes", "torchdata.nodes"], SLOW)
        yield Race(name, COUNT, "element", contestants, sorted_elements, shortened)

    switched_off = runtime_validation_disabled()(iter)
    contestants = {
        OURS: lambda: switched_off(Decorated()),
        "no decorator": lambda: switched_off(Plain()),
    }
    yield Race(
        "@runtime_validation, off",
        COUNT,
        "element",
        contestants,
    )
