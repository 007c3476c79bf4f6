"""Runs under `torchrun`, and writes what each rank saw in each scenario."""

import json
import random
import sys
from datetime import timedelta
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from kit import Numbers, load, same
from loading.random_pipelines import EVERY, FOLDERS, build, write_folders
from torch.utils.data import DataLoader, get_worker_info

from typedpipes import DataLoader2
from typedpipes.graph import apply_sharding
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


class ShufflesItself(Numbers):
    def __iter__(self):
        yield from random.sample(range(self.count), self.count)


class SplitsItself(Numbers, splits_itself=True):
    def __iter__(self):
        worker = get_worker_info()
        yield from (
            range(self.count)[worker.id :: worker.num_workers] if worker else range(self.count)
        )


PIPES = {
    "five": lambda: IterableWrapper(range(5)),
    "shuffled": lambda: IterableWrapper(range(31)).shuffle(),
    "marked": lambda: IterableWrapper(range(31)).shuffle().sharding_filter(),
    "filtered": lambda: IterableWrapper(range(31)).filter(lambda n: n % 6 == 0 or n == 1),
    "one_shard": lambda: IterableWrapper([4]).flatmap(range),
    "self_shuffling": lambda: ShufflesItself(31).sharding_filter(),
    "self_splitting": lambda: SplitsItself(31),
    "map_style": lambda: SequenceWrapper(range(31)).shuffle(),
}


def train(loader, group=None):
    seen = []
    for batch in loader:
        dist.all_reduce(torch.ones(1), group=group)
        seen.append(batch)
    return seen


def length(loader):
    try:
        return len(loader)
    except TypeError:
        return None


def error_of(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def policies():
    results = {}
    for name, make in PIPES.items():
        for policy in ("pad", "drop", "uneven", "replicate"):
            for workers in (0, 2) if name in ("shuffled", "self_splitting") else (0,):
                splits = None if workers or name == "self_splitting" else 6
                loader = load(make(), workers, ranks=policy, splits=splits)
                read = list if policy == "uneven" else train
                results[f"{name} {policy} {workers}"] = [read(loader), read(loader), length(loader)]
    return results


def resuming(policy):
    def fresh():
        pipe = IterableWrapper([9, 2, 5, 1]).shuffle().flatmap(range).map(abs).shuffle()
        return DataLoader2(pipe, 2, collate_fn=same, splits=6, ranks=policy)

    loader = fresh()
    steps = [(batch, loader.state_dict()) for batch in loader]
    later = list(loader)
    fewest = torch.tensor(len(steps))
    dist.all_reduce(fewest, dist.ReduceOp.MIN)
    outcomes = []
    for position, (_, state) in enumerate(steps[:fewest], 1):
        states = [json.loads(json.dumps(state))]
        if policy != "uneven":
            dist.broadcast_object_list(states)  # As if only rank 0 had saved it.
        resumed = fresh()
        resumed.load_state_dict(states[0])
        expected = [batch for batch, _ in steps[position:]]
        outcomes.append(list(resumed) == expected and list(resumed) == later)
    return outcomes


def under_torchs_loader(rank, world):
    def read(pipe, **options):
        return list(DataLoader(pipe, batch_size=None, **{"num_workers": 2, **options}))

    shuffled = IterableWrapper(range(31)).shuffle()
    shared = shuffled.sharding_filter(ranks=True)
    spawned = {"num_workers": 1, "multiprocessing_context": "spawn"} if world == 2 else {}
    return {
        "whole": [read(shuffled), read(shuffled.sharding_filter(ranks=False)), list(shuffled)],
        "shared": [
            list(shared),
            read(shared),
            read(shared, **spawned),
            read(ShufflesItself(31).sharding_filter(ranks=True)),
            read(shuffled.header(31).sharding_filter(ranks=True)),
            read(apply_sharding(shuffled.sharding_filter(), world, rank)),
        ],
        "length": len(shared),
        "bare": error_of(lambda: list(shuffled.sharding_filter())),
    }


def refusals(rank):
    pipe = IterableWrapper(range(9))
    alone = load(pipe, ranks="replicate").state_dict()
    uneven = load(pipe, ranks="uneven")
    list(islice(uneven, 1))
    states = [uneven.state_dict()]
    dist.broadcast_object_list(states)
    apart = load(pipe, ranks="uneven")
    apart.set_epoch(rank)
    world = dist.get_world_size()
    by_rank = [
        IterableWrapper(range(600)).shuffle(seed=rank),
        IterableWrapper(list(range(600))[rank::world]),
        IterableWrapper(lambda: range(rank, 600, world), splits_itself=True),
    ]
    return {
        "by_rank": [
            error_of(lambda pipe=pipe, policy=policy: list(load(pipe, ranks=policy)))
            for pipe in by_rank
            for policy in ("pad", "uneven")
        ],
        "epochs": error_of(lambda: list(apart)),
        "no_policy": error_of(lambda: load(pipe)),
        "world_size": error_of(lambda: load(pipe, ranks="pad").load_state_dict(alone)),
        "other_rank": error_of(lambda: uneven.load_state_dict(states[0])),
        "one_fails": error_of(lambda: train(load(pipe.map(lambda n: 1 // n), ranks="pad"))),
        "workers": error_of(lambda: load(pipe, 2 * rank, ranks="pad")),
    }


def in_a_subgroup(rank, world):
    members = [world - 2, world - 1]
    dist.new_group([0])  # The ranks now belong to different numbers of groups.
    group = dist.new_group(members[::-1], sort_ranks=False, timeout=timedelta(seconds=77))
    if rank not in members:
        return None
    loader = load(IterableWrapper(range(5)), ranks="pad", process_group=group)
    assert loader._group._gloo.options._timeout.seconds == 77
    return train(loader, group)


def on_other_ranks(rank, world):
    """Random pipelines, saved on all ranks, and resumed both on those and on one rank alone."""
    root = Path(sys.argv[1], f"data-{rank}")
    root.mkdir()
    write_folders(root)
    choose, results = random.Random(world), []
    for _ in range(15):
        steps = [
            (choose.choice(list(EVERY)), choose.randint(1, 4)) for _ in range(choose.randint(0, 4))
        ]
        recipe, stop = (choose.choice([60, *FOLDERS]), steps), choose.randint(0, 6)
        options = {"collate_fn": same, "splits": 6, "seed": 0, "drop_last": choose.random() < 0.5}

        def fresh(policy, recipe=recipe, options=options):
            return DataLoader2(build(recipe, root), 2, ranks=policy, **options)

        padded, again, alone = fresh("pad"), fresh("pad"), fresh("replicate")
        whole = list(iter(fresh("replicate")))
        batches = iter(padded)
        before = list(islice(batches, min(stop, len(whole) // world)))
        states = [json.loads(json.dumps(padded.state_dict()))]
        dist.broadcast_object_list(states)
        rest = list(batches)
        again.load_state_dict(states[0])
        alone.load_state_dict(states[0])
        assert list(iter(again)) == rest, recipe
        results.append(
            {
                "before": before,
                "rest": rest[: len(rest) - padded.stats.padded],
                "alone": list(iter(alone)),
                "whole": whole,
            }
        )
    return results


def main():
    torch.multiprocessing.set_start_method("fork")
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    random.seed(rank)
    results = {
        "policies": policies(),
        "resume": {policy: resuming(policy) for policy in ("pad", "drop", "uneven")},
        "torch": under_torchs_loader(rank, world),
        "refusals": refusals(rank),
        "elastic": on_other_ranks(rank, world),
        "subgroup": in_a_subgroup(rank, world),
    }
    Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
