"""The loaders of the stored checkpoints, and the script that records them.

    python tests/loading/stored_pipelines.py tests/loading/checkpoints/version-N

records with whichever typedpipes is on the path. Version 1 was recorded on Python 3.11, so this
file keeps to its syntax. Stored states name the functions, classes and arguments below: add cases,
but don't edit them. Only the cases named "lambda_..." give lambdas to their pipes.
"""

import argparse
import io
import json
import os
import random
import socket
import subprocess
import sys
import tarfile
import tempfile
from collections import namedtuple
from contextlib import chdir
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

from typedpipes import DataLoader2, IterDataPipe
from typedpipes.iter import FileLister, IterableWrapper, SampleMultiplexer
from typedpipes.map import SequenceWrapper

#: How many batches a resumed loader delivers before it is saved again.
BEFORE_SAVING_AGAIN = 2


def same(element):
    return element


def noisy(n, rng):
    return [n, rng.bit_generator.random_raw() % 100]


def parity(n):
    return n % 2


def tokens(n):
    return range(10 * n, 10 * n + n % 4 + 1)


def shuffled_tokens(n):
    return IterableWrapper(range(10 * n, 10 * n + 4)).shuffle()


def by_chance(_):
    return random.random() < 0.6


def key_and_label(sample):
    return [sample["__key__"], sample[".cls"]]


def drawn_order(items):
    """An order that depends on all three global generators."""
    items = random.sample(items, len(items))
    items = [items[index] for index in np.random.permutation(len(items))]
    return [items[index] for index in torch.randperm(len(items)).tolist()]


class DrawingSource(IterDataPipe):
    def __iter__(self):
        for start in range(0, 36, 12):
            yield from drawn_order(range(start, start + 12))


class DrawingOp(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        elements = iter(self.source)
        while block := list(islice(elements, 4)):
            yield from drawn_order(block)


class PlainDataset(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        share = range(30)[worker.id :: worker.num_workers] if worker else range(30)
        yield from drawn_order(share)


def write_files(folder):
    """Make the files that the cases read, by paths that are relative to `folder`."""
    (folder / "data").mkdir()
    for part, count in enumerate([17, 11]):
        lines = "".join(f"{100 * part + n}\n" for n in range(count))
        (folder / "data" / f"{part}.jsonl").write_text(lines)
        with tarfile.open(folder / "data" / f"{part}.tar", "w") as tar:
            for n in range(count):
                for suffix in ("cls", "txt"):
                    member = tarfile.TarInfo(f"{part}-{n}.{suffix}")
                    member.size = 1
                    tar.addfile(member, io.BytesIO(b"%d" % (n % 10)))
    write_tables(folder)


def write_tables(folder):
    """Files with several blocks or row groups, so that save points fall inside them."""
    (folder / "tables").mkdir()
    rows = [{"n": n, "text": "word " * 900} for n in range(48)]
    (folder / "tables" / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "tables" / "a.csv").write_text(
        "n,text\n" + "".join(f"{n},{'word ' * 900}\n" for n in range(48))
    )
    with tarfile.open(folder / "tables" / "a.tar", "w") as tar:
        for n in range(48):
            member = tarfile.TarInfo(f"{n}.cls")
            member.size = 1
            tar.addfile(member, io.BytesIO(b"%d" % (n % 10)))


def numbers(*bounds):
    return IterableWrapper(range(*bounds))


def shuffles():
    small = numbers(20).shuffle(buffer_size=4).random_map(noisy)
    seeded = numbers(20, 40).shuffle(buffer_size=3, seed=5).random_map(noisy, seed=6)
    return small.concat(seeded, numbers(40, 50).shuffle(), numbers(50, 60).shuffle(seed=7))


def buckets():
    options = {"batch_num": 2, "bucket_num": 2, "sort_key": sorted}
    first = numbers(40).bucketbatch(3, **options)
    second = numbers(40, 80).bucketbatch(3, use_in_batch_shuffle=False, **options)
    return first.concat(second, numbers(80, 100).batch(4).in_batch_shuffle())


def packed_mix():
    seeded = SampleMultiplexer({numbers(10, 15): 1, numbers(15, 20): 1}, seed=3)
    return SampleMultiplexer({numbers(10).shuffle(): 3, seeded: 1}).map(tokens).pack(3)


def split_and_indexed():
    train, _ = numbers(30).random_split({"train": 3, "valid": 1}, seed=4)
    indexed = SequenceWrapper(range(100, 112)).shuffle().to_iter_datapipe()
    seeded = SequenceWrapper(range(200, 208)).shuffle(seed=2).to_iter_datapipe()
    return train.shuffle().concat(indexed, seeded)


def endless():
    return numbers(7).shuffle().cycle().header(31)


def cycled():
    return numbers(14).shuffle().cycle(3)


def nested():
    return numbers(9).shuffle().sharding_filter().flatmap(shuffled_tokens)


def json_lines():
    return FileLister("data", "*.jsonl").shuffle().open_files("b").parse_jsonl().shuffle()


def archives():
    samples = FileLister("data", "*.tar").shuffle().open_files("b").load_from_tar().webdataset()
    return samples.decode().map(key_and_label).shuffle(buffer_size=5)


def branches():
    left, right = numbers(40).shuffle().fork(2)
    evens, odds = left.demux(2, parity)
    return evens.zip(odds.shuffle(buffer_size=3), right.map(str))


def drawing():
    return DrawingOp(DrawingSource().sharding_filter())


def sampled():
    return numbers(50).filter(by_chance).shuffle(buffer_size=4)


def marked():
    return numbers(32).shuffle().sharding_filter().shuffle(buffer_size=3).random_map(noisy)


def uneven_shares():
    return IterableWrapper([19, 7, 12, 9, 15]).shuffle().flatmap(range).shuffle(buffer_size=4)


def number_of(row):
    return int(row["n"])


def jittered(n):
    return [n, random.randrange(100), int(np.random.randint(100)), int(torch.randint(100, ()))]


def cropped(n):
    return [n] * random.randint(1, 4)


def tables():
    lines = FileLister("tables", "*.jsonl").open_files("b").parse_jsonl().map(number_of)
    table = FileLister("tables", "*.csv").open_files("b").parse_csv_as_dict().map(number_of)
    samples = FileLister("tables", "*.tar").open_files("b").load_from_tar().webdataset().decode()
    return SampleMultiplexer({lines: 1, table: 1, samples.map(key_and_label): 1})


def augmented():
    return numbers(40).filter(by_chance).map(jittered).shuffle(buffer_size=4)


def token_buckets():
    return numbers(60).map(cropped).max_token_bucketize(8, buffer_size=4)


def lambdas(*functions):
    """Apply each of the functions to the same numbers."""
    first, *others = (numbers(12).shuffle().map(function) for function in functions)
    return first.concat(*others)


def lambda_constants():
    return lambdas(
        lambda n: n * -1,
        lambda n: "".join(str(n)),
        lambda n: n > 3 or True,
        lambda n: n if n else None,
        lambda n: n * 0.5,
        lambda n: (n, (1, "a")),
    )


def lambda_tests():
    return lambdas(lambda n: n in (1, 2, 3), lambda n: n is None, lambda n: 0 if n is None else n)


def lambda_subscripts():
    return lambdas(
        lambda n: str(n)[1:],
        lambda n: str(n)[::-1],
        lambda n: str(n)[-1],
        lambda n: {"a": n}["a"],
    )


def lambda_strings_and_comprehensions():
    return lambdas(
        lambda n: f"{n:03d}-{n!r}",
        lambda n: [k * 2 for k in range(n % 3)],
        lambda n: {str(k): n for k in (1, 2)},
        lambda n: sum(k for k in range(n) if k % 2),
    )


Case = namedtuple("Case", ["dataset", "workers", "stop", "options"])


def case(dataset, workers, stop=4, **options):
    """A loader that is saved after `stop` batches of its second epoch."""
    return Case(dataset, workers, stop, {"batch_size": 2, "collate_fn": same, **options})


CASES = {
    "shuffles_0": case(shuffles, 0),
    "shuffles_3": case(shuffles, 3, 13),
    "buckets_0": case(buckets, 0, batch_size=None),
    "buckets_3": case(buckets, 3, 7, batch_size=None),
    "packed_mix_3": case(packed_mix, 3),
    "split_and_indexed_3": case(split_and_indexed, 3),
    "endless_3": case(endless, 3, 5),
    "cycled_outside_worker_3": case(cycled, 3, batch_size=4, batch_outside_worker=True),
    "nested_3": case(nested, 3, 7),
    "json_lines_3": case(json_lines, 3),
    "archives_3": case(archives, 3),
    "branches_3": case(branches, 3),
    "loader_shuffle_drop_last_3": case(
        lambda: numbers(41), 3, batch_size=3, shuffle=True, drop_last=True
    ),
    "map_style_3": case(lambda: list(range(25)), 3, shuffle=True, collate_fn=None),
    "plain_dataset_0": case(PlainDataset, 0),
    "plain_dataset_3": case(PlainDataset, 3),
    "drawing_0": case(drawing, 0),
    "drawing_3": case(drawing, 3),
    "sampled_0": case(sampled, 0),
    "sampled_3": case(sampled, 3),
    "lambda_constants": case(lambda_constants, 0, batch_size=6),
    "lambda_tests": case(lambda_tests, 0),
    "lambda_subscripts": case(lambda_subscripts, 0),
    "lambda_strings_and_comprehensions": case(lambda_strings_and_comprehensions, 0),
    "tables_in_splits": case(tables, 0, 45, splits=2),
    "augmented_in_splits": case(augmented, 2, splits=3, drop_last=True),
    "token_buckets": case(token_buckets, 0, 9, batch_size=None),
    "torchdata_0": case(marked, 0),
    "torchdata_3": case(marked, 3),
}

RANK_CASES = {
    "ranks_pad": case(uneven_shares, 2, 3, ranks="pad"),
    "ranks_drop": case(uneven_shares, 0, 3, ranks="drop"),
    "ranks_uneven": case(uneven_shares, 2, 3, ranks="uneven"),
}


def is_torchdata(name):
    return name.startswith("torchdata")


def fresh(name, seed):
    """A new loader, in a process whose generators were seeded with `seed`."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    dataset, workers, _, options = (CASES | RANK_CASES)[name]
    kind = StatefulDataLoader if is_torchdata(name) else DataLoader2
    context = "fork" if workers else None
    return kind(dataset(), num_workers=workers, multiprocessing_context=context, **options)


def through_json(value):
    return json.loads(json.dumps(value, default=torch.Tensor.tolist))


def following(name, loader, batches):
    """What is still to come. torchdata's state does not decide the next epoch."""
    rest = list(batches)
    return through_json({"rest": rest, "next_epoch": None if is_torchdata(name) else list(loader)})


def resumed(name, state):
    """What follows `state`."""
    loader = fresh(name, 101)
    loader.load_state_dict(through_json(state))
    return following(name, loader, loader)


def resumed_twice(name, state):
    """What follows `state`, if the run is saved and resumed once more on the way."""
    loader = fresh(name, 102)
    loader.load_state_dict(through_json(state))
    batches = iter(loader)
    first = through_json(list(islice(batches, BEFORE_SAVING_AGAIN)))
    state = loader.state_dict()
    del batches, loader
    later = resumed(name, state)
    return later | {"rest": first + later["rest"]}


def record(name, rank=0):
    """A state, and what follows it in a run that is not interrupted."""
    loader = fresh(name, rank)
    list(loader)
    batches = iter(loader)
    list(islice(batches, (CASES | RANK_CASES)[name].stop))
    state = through_json(loader.state_dict())
    expected = following(name, loader, batches)
    assert len(expected["rest"]) > BEFORE_SAVING_AGAIN, name
    assert resumed(name, state) == expected, name
    assert resumed_twice(name, state) == expected, name
    return {"state": state, "expected": expected}


def replay_on_rank(stored, name, rank):
    """Both ways to resume. Only under "uneven" does a rank need a state of its own."""
    saver = rank if RANK_CASES[name].options["ranks"] == "uneven" else 0
    state = stored[saver]["state"]
    return [resumed(name, state), resumed_twice(name, state)]


def write(folder, name, value):
    (folder / f"{name}.json").write_text(json.dumps(value, separators=(",", ":")) + "\n")


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def launch_ranks(output, stored=None):
    """Record the rank cases on two ranks, or replay those in the folder `stored`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", __file__, output, "--as-rank"]
    command += ["--replay", stored] if stored else []
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(command, cwd=output, env=env, check=True, timeout=200)


def run_as_rank(output, stored):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    for name in RANK_CASES:
        if stored is None:
            own = record(name, rank)
        elif (stored / f"{name}.json").exists():
            own = replay_on_rank(read(stored, name), name, rank)
        else:
            continue
        results = [None] * dist.get_world_size()
        dist.all_gather_object(results, own)
        if rank == 0:
            write(output, name, results)
    dist.barrier()
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description="Record the stored checkpoints.")
    parser.add_argument("output", type=Path, help="the folder to write to")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--replay", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    output = arguments.output.resolve()
    if arguments.as_rank:
        run_as_rank(output, arguments.replay)
        return
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_files(Path(folder))
        for name in CASES:
            write(output, name, record(name))
    launch_ranks(output)


if __name__ == "__main__":
    main()
