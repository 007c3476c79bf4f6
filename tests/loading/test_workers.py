"""Each element arrives once, under torch's loader and ours."""

import copy
import csv
import random
import re
import time
from itertools import groupby, islice

import numpy as np
import pytest
import torch
from core.test_debug_runs import Threaded
from kit import Doubler, Numbers, failure_of, load, run_script, same, write_tar
from torch.utils.data import ChainDataset, DataLoader, IterableDataset, get_worker_info

from typedpipes import IterDataPipe
from typedpipes.iter import FileLister, IterableWrapper, ShardingFilter

TEN = IterableWrapper(range(10))


def torchs(pipe, workers=0, **options):
    return DataLoader(pipe, batch_size=None, collate_fn=same, num_workers=workers, **options)


@pytest.fixture(params=[torchs, load], ids=["DataLoader", "DataLoader2"])
def loader(request):
    return request.param


def own_share(count):
    worker = get_worker_info()
    return range(count)[worker.id :: worker.num_workers] if worker else range(count)


class SplitsItself(IterDataPipe, splits_itself=True):
    def __iter__(self):
        return iter(own_share(10))


class Foreign(IterableDataset):
    def __init__(self, inner=None):
        self.inner = inner

    def __iter__(self):
        return iter(own_share(10) if self.inner is None else self.inner)


class TwoParameters(Doubler):
    share = (1, 0)

    def apply_sharding(self, num_of_instances, instance_id):
        self.share = num_of_instances, instance_id

    def __iter__(self):
        return islice(self.source, self.share[1], None, self.share[0])


class ThreeParameters(TwoParameters):
    def apply_sharding(self, num_of_instances, instance_id, sharding_group):
        self.share = num_of_instances, instance_id


class ShufflesItself(Numbers):
    def __init__(self, permute):
        self.permute = permute

    def __iter__(self):
        for start in (0, 100):
            yield from (start + int(n) for n in self.permute(100))


class OwnShuffler(Doubler):
    def set_seed(self, seed):
        self.seed = seed

    def __iter__(self):
        yield from random.Random(self.seed).sample(list(self.source), 10)


def draw_from_every_generator(element):
    for _ in range(element % 3):
        random.random(), np.random.rand(), torch.rand(1)
    return element


@pytest.mark.parametrize(
    "pipe",
    [
        TEN.map(str),
        TEN.shuffle().filter(bool),
        TEN.header(3),
        TEN.enumerate(),
        TEN.groupby(lambda n: n % 3),
        TEN.zip(TEN.map(str)),
        TEN.concat(TEN.header(3)),
        TEN.sharding_filter().zip(TEN.map(str).sharding_filter()),
        IterableWrapper(range(100)).batch(32, drop_last=True),
        IterableWrapper([1]),
        TEN.flatmap(lambda n: IterableWrapper(range(n)).sharding_filter()),
        TEN.flatmap(lambda _: TEN.map(str)),
        TEN.map(lambda n: n + sum(TEN)),
        Doubler(Numbers(10).sharding_filter()),
        Doubler(Numbers(10)).sharding_filter(),
        SplitsItself().map(str),
        IterableWrapper(Foreign(), splits_itself=True),
        TwoParameters(TEN.shuffle()),
        ThreeParameters(Numbers(10)),
    ],
    ids=repr,
)
def test_workers_give_what_one_process_gives(loader, pipe):
    expected = sorted(pipe)
    assert sorted(loader(pipe, 3)) == expected == sorted(pipe)


def test_the_split_goes_above_the_work(loader):
    pipe = TEN.map(lambda _: get_worker_info().id).batch(2).unbatch()
    assert list(loader(pipe, 2)) == [0, 1] * 5
    calls = torch.zeros(2).share_memory_()
    list(loader(TEN.map(lambda _: calls[get_worker_info().id].add_(1).item()).shuffle(), 2))
    assert calls.tolist() == [5, 5]


def test_samples_stay_whole(loader, tmp_path):
    members = {f"{n}.{extension}": b"1" for n in range(5) for extension in ("a", "b", "c")}
    for name in members:
        (tmp_path / name).touch()
    archive = IterableWrapper([write_tar(tmp_path / "shard.tar", members)])
    loose = FileLister(tmp_path, ["*.a", "*.b", "*.c"]).open_files("b")
    unpacked = archive.open_files("b").load_from_tar()
    for files in (loose, unpacked):
        assert list(loader(files.webdataset().map(len), 4)) == [4] * 5
        with pytest.raises(RuntimeError, match="Move the split"):
            list(load(files.sharding_filter().webdataset(), 2))


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (Numbers(10).map(str), r"Numbers\(10\).*sharding_filter.*splits_itself=True"),
        (Doubler(TEN), "Doubler.*sharding_filter"),
        (IterableWrapper(Foreign()), "IterableWrapper.*splits_itself=True"),
        (TEN.sharding_filter().map(str).sharding_filter(), "split twice"),
        (SplitsItself().sharding_filter(), "split twice"),
        (TEN.sharding_filter().zip(TEN), "Only some inputs of zip"),
        (TEN.concat(TEN.sharding_filter()), "Only some inputs of concat"),
        (Threaded(TEN.sharding_filter()), "a thread reads it"),
    ],
)
def test_what_could_go_wrong_is_refused(loader, pipe, message):
    assert len(list(pipe)) > 0
    assert re.search(message, str(failure_of(loader(pipe, 2), (RuntimeError, TypeError))))


def test_a_users_op_may_build_on_its_source_but_not_on_a_copy(loader):
    class Builds(Doubler):
        def __iter__(self):
            yield from self.source.map(str).shuffle()

    class Copies(Doubler):
        def __iter__(self):
            yield from copy.deepcopy(self.source)

    assert sorted(loader(Builds(TEN.sharding_filter()), 2)) == list("0123456789")
    assert sorted(loader(Threaded(TEN.shuffle()).sharding_filter(), 2)) == list(range(10))
    assert "in place of its own source" in str(
        failure_of(loader(Copies(TEN.sharding_filter()), 2), RuntimeError)
    )


def test_a_pipe_inside_another_dataset(loader):
    assert sorted(loader(Foreign(TEN.sharding_filter()), 2)) == list(range(10))
    assert sorted(loader(ChainDataset([TEN, TEN.header(1)]), 2)) == [0, *range(10)]
    assert "Foreign reads IterableWrapper" in str(failure_of(loader(Foreign(TEN), 2), RuntimeError))


@pytest.mark.parametrize(
    "permute", [lambda n: random.sample(range(n), n), np.random.permutation, torch.randperm]
)
@pytest.mark.parametrize("between", [same, lambda pipe: pipe.prefetch()])
def test_code_above_the_mark_sees_the_same_generators(loader, permute, between):
    pipe = between(ShufflesItself(permute)).sharding_filter().map(draw_from_every_generator)
    epochs = loader(pipe, 2)
    first = list(epochs)
    assert sorted(first) == list(range(200))
    assert first != list(epochs)


def test_code_below_the_mark_draws_differently_in_each_worker(loader):
    pipe = Numbers(4).sharding_filter().map(lambda _: (random.random(), np.random.rand()))
    assert len({draw for pair in loader(pipe, 2) for draw in pair}) == 8


def test_a_users_shuffler_is_given_a_common_seed(loader):
    assert sorted(loader(OwnShuffler(TEN).sharding_filter(), 2)) == list(range(10))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("mark", [same, lambda pipe: pipe.sharding_filter()])
def test_each_epoch_has_a_new_order_that_the_seed_repeats(loader, persistent, mark):
    def three_epochs():
        torch.manual_seed(0)
        pipe = mark(IterableWrapper(range(40)).shuffle())
        epochs = loader(pipe, 2, persistent_workers=persistent)
        return [list(epochs) for _ in range(3)]

    orders = three_epochs()
    assert all(sorted(order) == list(range(40)) for order in orders)
    assert len({frozenset(order[::2]) for order in orders}) == 3
    assert three_epochs() == orders


def test_a_shuffle_below_the_mark_differs_between_workers(loader):
    order = list(loader(IterableWrapper(range(80)).sharding_filter().shuffle(), 2))
    assert [n // 2 for n in order[::2]] != [n // 2 for n in order[1::2]]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_lambdas_closures_and_a_scripts_classes_reach_fresh_processes(tmp_path, method):
    script = """
        import sys
        from typing import NamedTuple
        from torch.utils.data import DataLoader
        from typedpipes import DataLoader2, IterDataPipe

        class Pair(NamedTuple):
            n: int
            text: str

        if __name__ == "__main__":
            OFFSET = 100

            class Source(IterDataPipe[int]):
                def __iter__(self):
                    yield from range(6)

            def adding(more):
                return lambda n: Pair(n + more + OFFSET, "a")

            pipe = Source().shuffle().sharding_filter().map(adding(10)).validate(Pair)
            for make in (DataLoader, DataLoader2):
                options = {"multiprocessing_context": sys.argv[1], "persistent_workers": True}
                loader = make(pipe, batch_size=None, num_workers=2, **options)
                for _ in range(2):
                    pairs = sorted(loader)
                    print([pair.n for pair in pairs], {type(pair) for pair in pairs} == {Pair})
    """
    lines = run_script(tmp_path, script, method).splitlines()
    assert lines == [f"{list(range(110, 116))} True"] * 4


def test_a_source_may_reuse_its_buffer_or_yield_lazy_groups(loader):
    def refilled():
        row = {}
        for row["n"] in range(200):
            yield row

    rows = IterableWrapper(refilled).sharding_filter().map(lambda row: row["n"])
    groups = IterableWrapper(lambda: groupby(range(200), lambda n: n // 3)).sharding_filter()
    for pipe in (rows, groups.flatmap(lambda pair: pair[1])):
        assert sorted(loader(pipe, 2)) == list(range(200))


def slow_draw(element):
    time.sleep(0.0002)
    return draw_from_every_generator(element)


@pytest.mark.parametrize(
    "build",
    [
        lambda p: p.sharding_filter().prefetch().map(slow_draw),
        lambda p: p.sharding_filter().threadpool_map(slow_draw, max_workers=4, scheduled_tasks=8),
        lambda p: p.threadpool_map(slow_draw, max_workers=4, scheduled_tasks=8).sharding_filter(),
    ],
)
def test_threads_leave_a_split_sources_generators_alone(loader, build):
    def blocks():
        for start in range(0, 200, 10):
            time.sleep(0.001)
            yield from random.sample(range(start, start + 10), 10)

    assert sorted(loader(build(IterableWrapper(blocks)), 2)) == list(range(200))


def test_an_iterator_over_an_open_file_is_refused(loader, tmp_path):
    (tmp_path / "rows").write_text("1\n2\n")
    with open(tmp_path / "rows") as file:
        for rows in (file, csv.reader(file), csv.DictReader(file), (int(line) for line in file)):
            assert "open file" in str(
                failure_of(loader(IterableWrapper(rows).sharding_filter(), 2))
            )
    assert sorted(loader(IterableWrapper(iter(range(4))).sharding_filter(), 2)) == [0, 1, 2, 3]


def test_a_subclass_of_the_mark_still_splits(loader):
    class Mark(ShardingFilter):
        def __iter__(self):
            yield from super().__iter__()

    assert sorted(loader(Mark(TEN), 2)) == list(range(10))


def test_persistent_workers_agree_on_the_epoch_after_a_break():
    chained = ChainDataset([IterableWrapper(range(21)), IterableWrapper(range(21, 60)).shuffle()])
    epochs = torchs(chained, 2, persistent_workers=True)
    for stop in range(15, 21):
        list(islice(epochs, stop))
        assert sorted(epochs) == list(range(60))


def test_a_scripts_functions_share_their_globals_in_a_fresh_process(tmp_path):
    script = """
        import threading
        from kit import load
        from typedpipes.iter import IterableWrapper

        LOCK, CONNECTION = threading.Lock(), None

        def connect(worker):
            global CONNECTION
            CONNECTION = 7

        def query(n):
            with LOCK:
                return n + CONNECTION

        def scaled(n):
            return n * FACTOR

        if __name__ == "__main__":
            FACTOR = 10
            pipe = IterableWrapper(range(2)).map(query).map(scaled).fork(2)[0]
            print(list(load(pipe, 1, worker_init_fn=connect, multiprocessing_context="spawn")))
    """
    assert run_script(tmp_path, script) == "[70, 80]\n"
