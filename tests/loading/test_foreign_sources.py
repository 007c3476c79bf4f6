"""Other libraries' datasets give each element once, with no mark and no advice."""

import io
import json
import random
import tarfile
from itertools import islice

import datasets
import pytest
import torch
import webdataset
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, get_worker_info
from torch.utils.data.datapipes import iter as torch_pipes

from typedpipes import DataLoader2
from typedpipes.core.model.shard import Shard
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import run_with
from typedpipes.graph import apply_sharding
from typedpipes.iter import IterableWrapper

pytestmark = pytest.mark.filterwarnings("ignore")

ALL = list(range(60))


def table():
    return datasets.Dataset.from_dict({"n": ALL})


def with_noise(rows):
    return {**rows, "noise": [random.random() for _ in rows["n"]]}


def sample_row(sample):
    return {"n": int(sample["cls"])}


def row(n):
    return {"n": n}


class TorchPipeThatSplitsItself(torch.utils.data.IterDataPipe):
    def __iter__(self):
        worker = get_worker_info()
        yield from ALL[worker.id :: worker.num_workers] if worker else ALL


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    paths = [str(tmp_path_factory.mktemp("web") / f"{n}.tar") for n in range(3)]
    for number, path in enumerate(paths):
        with tarfile.open(path, "w") as archive:
            for n in ALL[number::3]:
                member = tarfile.TarInfo(f"{n}.cls")
                member.size = 2
                archive.addfile(member, io.BytesIO(b"%02d" % n))
    return paths


def web(paths, **options):
    return webdataset.WebDataset(paths, shardshuffle=3, **options).shuffle(9).map(sample_row)


SOURCES = {
    "table": lambda _: table(),
    "transformed table": lambda _: table().shuffle(seed=0).with_transform(with_noise),
    "stream": lambda _: table().to_iterable_dataset(6).shuffle(0, None, 9, 2),
    "stream of one shard": lambda _: table().to_iterable_dataset().shuffle(seed=0),
    "stream of two shards": lambda _: table().to_iterable_dataset(2).map(with_noise, batched=True),
    "web": web,
    "web by node": lambda paths: web(paths, nodesplitter=webdataset.split_by_node),
    "web, not split": lambda paths: web(paths, workersplitter=None),
    "torch": lambda _: torch_pipes.IterableWrapper(ALL).shuffle().map(row),
    "torch, marked": lambda _: (
        torch_pipes.IterableWrapper(ALL).shuffle().sharding_filter().map(row)
    ),
    "torch, split by hand": lambda _: TorchPipeThatSplitsItself().map(row),
}


@pytest.fixture(params=SOURCES)
def make(request, shards):
    return lambda: SOURCES[request.param](shards)


def numbers(rows):
    return [int(each["n"]) for each in rows]


def on_ranks(pipe_for, world=2, workers=2):
    """What the splits of each rank read, run as a loader runs them."""
    return [
        n
        for rank in range(world)
        for worker in range(workers)
        for n in numbers(
            run_with(
                pipe_for(rank),
                Settings(
                    seed=0,
                    epoch=1,
                    ranks=Shard(rank, world),
                    workers=Shard(worker, workers),
                    private=True,
                ),
            )
        )
    ]


@pytest.mark.parametrize("name", ["table", "stream", "web", "torch", "torch, split by hand"])
def test_each_element_comes_once_from_real_workers(name, shards):
    source = SOURCES[name](shards)
    assert sorted(numbers(source)) == ALL
    assert sorted(numbers(DataLoader2(source, None, num_workers=2))) == ALL
    pipe = IterableWrapper(source).sharding_filter()
    assert sorted(numbers(DataLoader(pipe, None, num_workers=2))) == ALL


def test_each_element_comes_once_from_any_splits_and_ranks(make):
    pipe = IterableWrapper(make())
    assert sorted(numbers(pipe)) == ALL
    assert sorted(numbers(DataLoader2(pipe.shuffle(), None, splits=7))) == ALL
    assert len(set(numbers(DataLoader2(pipe.header(9), None, splits=2)))) == 9
    assert sorted(on_ranks(lambda rank: IterableWrapper(make()))) == ALL


def test_a_resume_is_exact(make):
    def loader():
        pipe = IterableWrapper(make()).shuffle(buffer_size=3)
        return DataLoader2(pipe, None, splits=2, seed=1, collate_fn=str)

    expected, seen, state = list(loader()), [], None
    for count in (35, 7, None):
        fresh = loader()
        if state:
            fresh.load_state_dict(state)
        seen += islice(fresh, count)
        state = json.loads(json.dumps(fresh.state_dict()))
    assert seen == expected


def test_a_share_can_start_with_no_position(make):
    def run(skip=0, position=None):
        settings = Settings(seed=0, epoch=0, workers=Shard(1, 3), private=True, saves=True)
        return run_with(IterableWrapper(make()), settings, skip, position)

    expected, midway = list(run()), run(5)
    assert list(islice(midway, 4)) == expected[5:9]
    assert list(run(9, midway.position())) == expected[9:]


@pytest.mark.parametrize("name", ["stream", "stream of one shard", "web", "torch, marked"])
def test_each_epoch_has_a_new_order_that_a_seed_repeats(name, shards):
    def epochs(workers):
        loader = DataLoader2(SOURCES[name](shards), None, num_workers=workers, splits=2, seed=0)
        return numbers(loader), numbers(loader)

    first, second = epochs(0)
    assert first != second
    assert epochs(1) == (first, second)


def test_the_epoch_is_forwarded_and_one_set_by_hand_is_kept():
    stream = SOURCES["stream"](None)
    forwarded = numbers(IterableWrapper(stream).set_epoch(3))
    assert stream.epoch == 0
    loader = DataLoader2(stream, None)
    loader.set_epoch(3)
    loaded = numbers(loader)
    stream.set_epoch(3)
    assert numbers(stream) == forwarded
    assert numbers(DataLoader2(stream, None)) == loaded


@pytest.mark.parametrize("count", [1, 3, 4])
@pytest.mark.parametrize("marked", [False, True])
def test_a_stream_that_is_split_by_node_is_not_split_twice(count, marked):
    def pipe_for(rank):
        stream = table().to_iterable_dataset(count)
        pipe = IterableWrapper(split_dataset_by_node(stream, rank, 2))
        return pipe.sharding_filter() if marked else pipe

    assert sorted(on_ranks(pipe_for)) == ALL
    alone = [n for r in (0, 1) for n in numbers(DataLoader2(pipe_for(r), None, splits=3))]
    assert sorted(alone) == ALL
    told = [apply_sharding(pipe_for(rank), 2, rank) for rank in (0, 1)]
    assert sorted(numbers([*told[0], *told[1]])) == ALL


def test_take_and_skip_choose_the_same_elements_for_any_splits():
    stream = table().to_iterable_dataset(4)
    assert sorted(numbers(DataLoader2(stream.take(9), None, splits=2))) == ALL[:9]
    assert sorted(numbers(DataLoader2(stream.skip(9), None, splits=4))) == ALL[9:]


@pytest.mark.parametrize("stream", [False, True])
def test_a_shuffle_with_no_seed_is_noticed(stream):
    def loader():
        source = table().to_iterable_dataset(6) if stream else table()
        return DataLoader2(IterableWrapper(source.shuffle()), None, splits=2)

    stopped, resumed = loader(), loader()
    list(islice(stopped, 5))
    resumed.load_state_dict(stopped.state_dict())
    with pytest.raises(RuntimeError, match="seed any generator"):
        list(resumed)


def test_a_table_is_fetched_in_batches_from_where_it_stopped(monkeypatch):
    big, fetches = datasets.Dataset.from_dict({"n": range(4000)}), []
    stopped, resumed = (DataLoader2(IterableWrapper(big), 100, splits=2) for _ in range(2))
    assert len(stopped) == 40
    list(islice(stopped, 38))
    resumed.load_state_dict(stopped.state_dict())
    fetch = datasets.Dataset.__getitems__
    monkeypatch.setattr(
        datasets.Dataset, "__getitems__", lambda self, at: fetches.append(at) or fetch(self, at)
    )
    assert sorted(n for batch in resumed for n in batch["n"].tolist()) == list(range(3800, 4000))
    assert len(fetches) < 20
    assert sum(map(len, fetches)) < 1000


@pytest.mark.parametrize("format", [None, "numpy", "torch", "pandas"])
def test_a_table_gives_the_rows_of_its_own_loop(format):
    source = datasets.Dataset.from_dict({"n": [1, None], "ids": [[1], [2, 3]]}).with_format(format)
    assert repr(list(IterableWrapper(source))) == repr(list(source))


@pytest.mark.parametrize("name", ["transformed table", "stream of two shards"])
def test_splits_do_not_draw_alike(name):
    rows = DataLoader2(IterableWrapper(SOURCES[name](None)), None, splits=2)
    assert len({float(each["noise"]) for each in rows}) == len(ALL)


def test_a_torch_pipe_does_the_work_below_its_mark_once_and_is_left_as_it_was():
    calls = []
    mark = torch_pipes.IterableWrapper(ALL).sharding_filter()
    loader = DataLoader2(mark.map(lambda n: calls.append(n) or n), 10, splits=3)
    assert len(list(loader)) == len(loader) == 6
    assert sorted(calls) == list(mark) == ALL


def test_a_torch_pipe_with_a_mark_in_one_branch_only():
    halves = torch_pipes.IterableWrapper(ALL).demux(2, lambda n: n % 2)
    assert sorted(DataLoader2(halves[0].sharding_filter().concat(halves[1]), None, splits=2)) == ALL
