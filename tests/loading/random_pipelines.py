"""Pipelines that are put together at random, for property tests here and under `torchrun`."""

import json
import random
from functools import reduce
from itertools import batched

import numpy as np
import torch
from kit import Doubler

from typedpipes import IterDataPipe
from typedpipes.iter import FileLister, IterableWrapper, SampleMultiplexer
from typedpipes.map import SequenceWrapper


class Twice(IterDataPipe, kind="flat_map"):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for number in self.source:
            yield from (number, -number)


class RunningSum(IterDataPipe, kind="whole"):
    def __init__(self, source):
        self.source, self.total = source, 0

    def __iter__(self):
        for number in self.source:
            self.total += number
            yield self.total

    def state_dict(self):
        return {"total": (self.total,)}

    def load_state_dict(self, state):
        (self.total,) = state["total"]


class OwnShuffle(Doubler):
    def __iter__(self):
        for block in batched(self.source, 3, strict=False):
            yield from random.sample(block, len(block))


class LateShuffle(IterDataPipe, kind="whole"):
    def __init__(self, source):
        self.source, self.held = source, []

    def __iter__(self):
        self.held += self.source
        yield from self.held[:10]
        yield from random.sample(self.held[10:], len(self.held[10:]))


class Noisy(Twice, kind="map"):
    def __iter__(self):
        for number in self.source:
            yield number + draw(2)


def draw(k):
    """A number below 5, from one of the three global generators."""
    if k % 3 == 0:
        return random.randrange(5)
    return int(np.random.randint(5)) if k % 3 == 1 else int(torch.randint(5, ()))


def shuffled_branch(pipe, k, classify):
    left, right = pipe.demux(2, classify, buffer_size=-1)
    return left.shuffle(buffer_size=k).mux_longest(right)


#: The elements are the same however these are split.
LOOKUP = SequenceWrapper(range(7)).shuffle()

# Each takes a pipe of integers and a small number, and gives a pipe of integers.
STEPS = {
    "map": lambda p, k: p.map(lambda n: n * 3 + k),
    "skipping": lambda p, k: p.map(lambda n: n + 0 // ((n + 1) % (k + 30)), on_error="skip"),
    "threadpool_map": lambda p, k: p.threadpool_map(lambda n: n + 1, scheduled_tasks=k),
    "validate": lambda p, k: p.validate(int),
    "filter": lambda p, k: p.filter(lambda n: n % (k + 1) > 0),
    "flatmap": lambda p, k: p.flatmap(lambda n: IterableWrapper(range(n, n + n % 3)).shuffle()),
    "map_batches": lambda p, k: p.map_batches(reversed, k),
    "shuffle": lambda p, k: p.shuffle(buffer_size=k * k),
    "batch": lambda p, k: p.batch(k).map(list).shuffle(buffer_size=3).in_batch_shuffle().unbatch(),
    "drop_last": lambda p, k: p.batch(k, drop_last=True).map(sum),
    "bucketbatch": lambda p, k: p.bucketbatch(k, batch_num=2, sort_key=sorted).unbatch(),
    "max_token": lambda p, k: p.max_token_bucketize(9, lambda n: n % 5, buffer_size=k).unbatch(),
    "header": lambda p, k: p.header(k * 5),
    "enumerate": lambda p, k: p.enumerate().map(sum),
    "groupby": lambda p, k: p.groupby(lambda n: n % k).map(sum),
    "pack": lambda p, k: p.map(lambda n: [n, n]).pack(k).unbatch(),
    "cycle": lambda p, k: p.cycle(2),
    "endless": lambda p, k: p.cycle().header(k * 7),
    "repeat": lambda p, k: p.repeat(2),
    "concat": lambda p, k: p.concat(p.header(k)),
    "zip": lambda p, k: p.zip(p.map(abs)).map(sum),
    "zip_longest": lambda p, k: p.zip_longest(p.header(k), fill_value=0).map(sum),
    "mux": lambda p, k: p.mux(IterableWrapper(range(k * 4))),
    "mux_longest": lambda p, k: p.mux_longest(IterableWrapper(range(k))),
    "mixing": lambda p, k: SampleMultiplexer({p: 1, IterableWrapper(range(k)): 1}),
    "fork": lambda p, k: IterDataPipe.concat(*p.fork(2, buffer_size=-1)),
    "demux": lambda p, k: p.demux(2, lambda n: n % 2)[k % 2],
    "zip_with_map": lambda p, k: p.zip_with_map(LOOKUP, lambda n: n % 7).map(sum),
    "prefetch": lambda p, k: p.prefetch(k),
    "branch_shuffle": lambda p, k: shuffled_branch(p, k, lambda n: n % 2),
    "declared": lambda p, k: Twice(p),
    "state_dict": lambda p, k: RunningSum(p),
    "cache": lambda p, k: p.in_memory_cache(),
    "lapped": lambda p, k: p.shuffle(buffer_size=k * k).map(abs).cycle(3),
    "user": lambda p, k: Doubler(p),
}
#: These draw, but keep the elements.
REORDERING = {
    "drawn_batches": lambda p, k: p.map_batches(lambda ns: random.sample(ns, len(ns)), k + 1),
    "drawn_demux": lambda p, k: shuffled_branch(p, k, lambda n: draw(k) % 2),
    "drawn_sort": lambda p, k: p.bucketbatch(
        k, batch_num=2, sort_key=lambda ns: sorted(ns, key=lambda n: draw(k))
    ).unbatch(),
    "drawn_length": lambda p, k: (
        p.map(lambda n: (n, draw(k)))
        .max_token_bucketize(6, lambda pair: pair[1], buffer_size=3)
        .unbatch()
        .map(lambda pair: pair[0])
    ),
    "declared_shuffle": lambda p, k: LateShuffle(p),
    "own_shuffle": lambda p, k: OwnShuffle(p),
}
#: These draw the elements or their values.
DRAWING = {
    "random_map": lambda p, k: p.random_map(lambda n, rng: n + int(rng.integers(99))),
    "drawn_map": lambda p, k: p.map(lambda n: n + draw(k)),
    "drawn_threads": lambda p, k: p.threadpool_map(lambda n: n + draw(k), scheduled_tasks=k),
    "drawn_filter": lambda p, k: p.filter(lambda n: draw(k) > 0),
    "drawn_flatmap": lambda p, k: p.flatmap(lambda n: (n + draw(k + j) for j in range(draw(k)))),
    "declared_noise": lambda p, k: Noisy(p),
    "late_draw": lambda p, k: p.filter(lambda n: n < 25 or draw(k) > 1),
}
EVERY = STEPS | REORDERING | DRAWING
#: How many lines each file of a folder has.
FOLDERS = {"one": [40], "uneven": [3, 4, 33], "many": [5, 0, 9, 1, 7, 12, 6]}


def write_folders(root):
    for name, sizes in FOLDERS.items():
        (root / name).mkdir(exist_ok=True)
        numbers = iter(range(sum(sizes)))
        for part, size in enumerate(sizes):
            lines = [f"{json.dumps(next(numbers))}\n" for _ in range(size)]
            (root / name / f"{part}.jsonl").write_text("".join(lines))
    return root


def build(recipe, root):
    """A recipe is a count or the name of a folder, and then the names and numbers of steps."""
    start, steps = recipe
    if isinstance(start, int):
        source = IterableWrapper(range(start))
    else:
        source = FileLister(root / start).shuffle().open_files().parse_jsonl()
    pipe = reduce(lambda pipe, step: EVERY[step[0]](pipe, step[1]), steps, source)
    needs_mark = any(name in ("user", "own_shuffle") for name, _ in steps)
    return pipe.sharding_filter() if needs_mark else pipe
