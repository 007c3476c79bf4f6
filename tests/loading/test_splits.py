import random
from collections import Counter
from itertools import islice

import pytest
import torch
from kit import Numbers, load, same, write_tar
from loading.random_pipelines import write_folders
from torch.utils.data import DataLoader, get_worker_info

from typedpipes import DataLoader2, IterDataPipe
from typedpipes.core.run.settings import Settings, Shard
from typedpipes.core.run.starting import planned
from typedpipes.iter import FileLister, IterableWrapper, SampleMultiplexer, ShardingFilter
from typedpipes.map import SequenceWrapper


def numbers(*bounds):
    return IterableWrapper(range(*bounds))


def corpus(folder, letter, files, lines):
    (folder / letter).mkdir()
    for part in range(files):
        (folder / letter / f"{part}.txt").write_text(
            "".join(f"{letter}{part}-{n}\n" for n in range(lines))
        )
    return FileLister(folder / letter)


def lines(paths):
    return paths.open_files().readlines(return_path=False)


@pytest.mark.parametrize("dataset", [numbers(50).shuffle(), SequenceWrapper(range(50)).shuffle()])
def test_any_workers_give_the_same_batches_and_resume_them(dataset):
    def fresh(workers, **options):
        noisy = dataset.map(lambda n: n + random.random())
        return DataLoader2(noisy, 3, collate_fn=same, num_workers=workers, **options)

    whole = list(fresh(0, splits=4, seed=1))
    for workers in (1, 3, 5):
        loader = fresh(workers, splits=4, seed=1)
        assert list(islice(loader, 6)) == whole[:6]
        resumed = fresh(5 - workers, splits=workers)
        resumed.load_state_dict(loader.state_dict())
        assert list(resumed) == whole[6:]


@pytest.mark.parametrize("kind", [None, "whole"])
def test_each_split_has_its_own_copy_of_a_class_that_keeps_state(kind):
    class Cursor(IterDataPipe, kind=kind):
        def __init__(self):
            self.seen = []

        def __iter__(self):
            self.seen.clear()
            while len(self.seen) < 20:
                self.seen.append(len(self.seen))
                yield self.seen[-1]

    assert list(load(Cursor().sharding_filter(), splits=4)) == list(range(20))


@pytest.mark.parametrize("name", ["one", "uneven"])
@pytest.mark.parametrize("mark", [same, ShardingFilter])
def test_splits_share_few_files_by_record(tmp_path, name, mark):
    pipe = mark(FileLister(write_folders(tmp_path) / name)).open_files().parse_jsonl()
    batches = list(DataLoader2(pipe, 100, splits=6, collate_fn=same))
    assert len(batches) == 6
    assert sorted(n for batch in batches for n in batch) == list(range(40))


def test_splits_share_one_archive_by_sample(tmp_path):
    write_tar(tmp_path / "a.tar", {f"{n}.{ext}": b"1" for n in range(9) for ext in ("cls", "txt")})
    samples = FileLister(tmp_path).open_files("b").load_from_tar().webdataset()
    batches = list(DataLoader2(samples.map(len), 9, splits=3, collate_fn=same))
    assert batches == [[3, 3, 3]] * 3


@pytest.mark.parametrize("endless", [False, True])
def test_a_mix_is_tokenized_once_and_keeps_its_weights(tmp_path, endless):
    calls = Counter()

    def tokenized(paths):
        pipe = lines(paths).map(lambda line: calls.update([line]) or [line[0]] * 3)
        return pipe.cycle() if endless else pipe

    many, one = corpus(tmp_path, "a", 8, 100), corpus(tmp_path, "b", 1, 800)
    blocks = SampleMultiplexer({tokenized(many): 1, tokenized(one): 1}).pack(6)
    tokens = Counter(
        token for block in islice(load(blocks, splits=4, seed=0), 400) for token in block
    )
    assert set(calls.values()) == {1}
    assert 0.45 < tokens["a"] / tokens.total() < 0.55


def test_a_marked_mix_keeps_its_weights(tmp_path):
    sources = [corpus(tmp_path, "a", 8, 50), corpus(tmp_path, "b", 1, 50)]
    mix = SampleMultiplexer({lines(each.sharding_filter()).cycle(): 1 for each in sources})
    tiny = SampleMultiplexer(
        {IterableWrapper(each).sharding_filter().cycle(): 1 for each in ("aaaa", "b")}
    )
    for pipe in (mix, tiny):
        letters = Counter(line[0] for line in islice(load(pipe, 3, seed=0), 900))
        assert 0.44 < letters["a"] / 900 < 0.56


@pytest.mark.parametrize(("count", "size", "splits"), [(30, 16, 2), (47, 4, 5), (3, 4, 2)])
def test_drop_last_drops_less_than_a_batch(count, size, splits):
    loader = DataLoader2(numbers(count), size, drop_last=True, num_workers=2, splits=splits)
    batches = [batch.tolist() for batch in loader]
    assert len(batches) == len(loader) == count // size
    assert len({n for batch in batches for n in batch}) == count // size * size


def test_a_stated_length_gives_the_loader_its_length(tmp_path):
    pipe = FileLister(write_folders(tmp_path) / "many").open_files().parse_jsonl().set_length(40)
    loader = DataLoader2(pipe.shuffle().map(abs), 6, num_workers=2)
    batches = [batch.tolist() for batch in loader]
    assert len(batches) == len(loader) == 7
    assert sorted(n for batch in batches for n in batch) == list(range(40))


@pytest.mark.parametrize(
    "loader",
    [load, lambda pipe, n: DataLoader(pipe, None, num_workers=n, multiprocessing_context="fork")],
)
def test_branches_of_a_random_demux_share_their_pass(loader):
    cropped = numbers(200).map(lambda n: (n, random.random()))
    short, long = cropped.demux(2, lambda pair: int(pair[1] > 0.5), buffer_size=-1)
    assert sorted(n for n, _ in loader(short.shuffle().concat(long), 2)) == list(range(200))


def test_chained_branches_make_one_stage_each():
    pipe = numbers(40)
    for _ in range(14):
        left, right = pipe.demux(2, lambda n: n % 2, buffer_size=-1)
        pipe = left.shuffle().concat(right)
    last = planned(pipe, Settings(seed=0, workers=Shard(0, 2), private=True))
    assert len(list(last.upstream())) == 1 + 14 * 4
    assert sorted(load(pipe, splits=2)) == list(range(40))


def test_the_columns_of_unzip_stay_aligned_in_two_loaders():
    left, right = numbers(30).map(lambda n: (n, n)).shuffle().unzip(2)
    loaders = load(left, 2, seed=1), load(right, 2, seed=2)
    first, second = ([*zip(*loaders, strict=True)] for _ in range(2))
    assert all(a == b for a, b in first + second) and first != second


class Sampling(Numbers):
    def __iter__(self):
        yield from random.sample(range(self.count), self.count)


def test_random_split_below_a_source_that_draws_does_not_leak():
    train, valid = Sampling(100).random_split({"train": 4, "valid": 1}, 0, total_length=100)
    sides = [list(load(train.sharding_filter(), 2)), list(load(valid.sharding_filter(), 2))]
    assert sorted(sides[0] + sides[1]) == list(range(100))
    assert sorted(valid) == sorted(sides[1])


class OwnGenerator(Numbers):
    def __iter__(self):
        yield from random.Random().sample(range(self.count), self.count)


class SplitsQuietly(Numbers):
    def __iter__(self):
        yield from range(self.count)[get_worker_info().id :: 2]


@pytest.mark.parametrize("source", [OwnGenerator, SplitsQuietly])
def test_a_stream_that_differs_between_splits_is_an_error_that_names_it(source):
    with pytest.raises(RuntimeError, match=rf"{source.__name__}\(500\).*other elements"):
        list(load(source(500).map(abs).sharding_filter(), 2))


def test_what_a_map_adds_above_the_mark_may_differ():
    pipe = numbers(20).map(lambda n: (n, random.Random().random())).sharding_filter()
    assert [n for n, _ in load(pipe, 2)] == list(range(20))


def test_a_source_that_splits_itself_fixes_the_splits():
    source = IterableWrapper(SplitsQuietly(10), splits_itself=True)
    with pytest.raises(ValueError, match="has 2 splits and not 4"):
        load(source, 2, splits=4)
    with pytest.raises(ValueError, match="num_workers was 2 and is now 3"):
        load(source, 3).load_state_dict(load(source, 2).state_dict())


def test_a_subclass_of_the_mark_is_told_its_shard():
    class Noting(ShardingFilter):
        def apply_sharding(self, num_of_instances, instance_id, sharding_group=None):
            self.told = instance_id
            super().apply_sharding(num_of_instances, instance_id)

        def __iter__(self):
            return ((self.told, n) for n in super().__iter__())

    assert list(load(Noting(numbers(4)), 2)) == [(0, 0), (1, 1), (0, 2), (1, 3)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: numbers(30).shuffle(seed=3),
        lambda: SampleMultiplexer({numbers(15): 1, numbers(15, 30): 1}, seed=0),
        lambda: SequenceWrapper(range(30)).shuffle(seed=3),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_set_epoch_gives_a_new_repeatable_order_under_torchs_loader(make, workers):
    def epochs():
        context = "fork" if workers else None
        loader = DataLoader(
            pipe := make(), None, num_workers=workers, multiprocessing_context=context
        )
        return [list(loader) for epoch in range(2) if pipe.set_epoch(epoch)]

    first, second = epochs()
    assert [first, second] == epochs() and first != second
    assert sorted(first) == list(range(30))


def test_torchs_loader_with_no_workers_counts_epochs_and_uses_its_generator():
    def epochs(pipe, seed):
        loader = DataLoader(pipe, None, generator=torch.Generator().manual_seed(seed))
        return list(loader), list(loader)

    first, second = epochs(numbers(30).shuffle(seed=3), 0)
    assert (first, second) == epochs(numbers(30).shuffle(seed=3), 1) and first != second
    assert (
        epochs(numbers(30).shuffle(), 0)
        == epochs(numbers(30).shuffle(), 0)
        != epochs(numbers(30).shuffle(), 1)
    )
