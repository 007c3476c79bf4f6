import copy
import io
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from kit import Numbers, load

from typedpipes.iter import Forker, IterableWrapper
from typedpipes.map import SequenceWrapper


def test_branches_share_one_pass_and_a_second_iter_starts_another():
    passes = []
    left, right = IterableWrapper(lambda: passes.append(1) or range(3)).shuffle().fork(2)
    assert list(left) == list(right)
    assert len(passes) == 1
    assert all(a == b for a, b in zip(left, right, strict=True))
    assert len(passes) == 2


def test_two_iterators_over_joined_branches_are_independent():
    left, right = Forker(range(3), 2)
    pipe = left.zip(right)
    assert list(zip(pipe, pipe, strict=True)) == [((n, n), (n, n)) for n in range(3)]


@pytest.mark.parametrize("split", [lambda p: p.fork(2), lambda p: p.demux(2, lambda b: b[0] % 2)])
def test_one_branch_alone_works_in_bounded_memory_and_the_other_then_raises(split):
    first, second = split(Numbers(20_000).map(lambda n: bytes([n % 2]) * 1000))
    tracemalloc.start()
    count = sum(1 for _ in first)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count >= 10_000
    assert peak < 3_000_000
    with pytest.raises(BufferError, match="buffer_size"):
        list(second)
    assert sum(1 for _ in second) >= 10_000


def test_a_branch_may_be_exactly_the_buffer_behind():
    for size in (5, -1):
        left, right = Numbers(5).fork(2, buffer_size=size)
        assert list(left) == list(right)
    left, right = Numbers(6).fork(2, buffer_size=5)
    with pytest.raises(BufferError):
        list(left.concat(right))


def test_a_failed_source_does_not_look_finished_to_the_other_branch():
    left, right = IterableWrapper([1, 0]).map(lambda n: 1 // n).fork(2)
    with pytest.raises(ZeroDivisionError):
        list(left)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        list(right)


def test_branches_can_be_read_from_threads():
    branches = Numbers(3000).fork(3, buffer_size=-1)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(list, branches)) == [list(range(3000))] * 3


def test_each_branch_and_repeat_gets_the_same_bytes(tmp_path):
    (tmp_path / "a").write_bytes(b"data")
    for files in (
        IterableWrapper([tmp_path / "a"]).open_files("b"),
        IterableWrapper(lambda: [("a", io.BytesIO(b"data"))]),
    ):
        left, right = files.fork(2)
        for pipe in (left.concat(right), files.repeat(2), files.in_memory_cache().cycle(2)):
            assert [data for _, data in pipe.read_from_stream()] == [b"data", b"data"]


def test_fork_copies_on_request():
    item = [[1]]
    (same,), (shallow,), (deep,) = (Forker([item], 2, copy=c)[0] for c in (None, "shallow", "deep"))
    assert same is item
    assert shallow is not item and shallow[0] is item[0]
    assert deep == item and deep[0] is not item[0]


def test_demux_refuses_a_class_that_has_no_branch():
    for verdict in (2, -1, None):
        with pytest.raises(ValueError, match="must return 0 to 1"):
            list(Numbers(1).demux(2, lambda _, verdict=verdict: verdict)[0])
    assert list(Numbers(3).demux(1, lambda n: None if n else 0, drop_none=True)[0]) == [0]


def test_unzip():
    rows = IterableWrapper([(1, 2, 3), (4, 5, 6)])
    assert [list(each) for each in rows.unzip(3, columns_to_skip=[1])] == [[1, 4], [3, 6]]
    with pytest.raises(ValueError, match="`sequence_length` is 2"):
        list(rows.unzip(2)[0])


def test_each_loader_makes_its_own_pass():
    evens, odds = IterableWrapper(range(5000)).demux(2, lambda n: n % 2)
    assert [len(list(load(each))) for each in (evens, odds)] == [2500, 2500]


def test_a_random_split_is_stable_across_epochs_and_workers():
    source = IterableWrapper(range(50)).shuffle()
    train, valid = source.random_split({"train": 0.75, "valid": 0.25}, seed=3)
    held_out = sorted(valid)
    assert sorted([*train, *held_out]) == list(range(50))
    assert len(valid) == len(held_out)
    for workers in (0, 2, 3):
        loader = load(valid.shuffle(), workers)
        assert sorted(loader) == sorted(loader) == held_out
    with pytest.raises(RuntimeError, match="Move the split below it"):
        list(load(source.sharding_filter().random_split({"a": 1}, 0, target="a"), 2))
    with pytest.raises(ValueError, match="more than `total_length`"):
        list(Numbers(3).random_split({"a": 1}, 0, total_length=2)[0])


def test_a_random_split_draws_as_torchdata_did():
    train, valid = IterableWrapper(range(10)).random_split({"train": 0.5, "valid": 0.5}, seed=0)
    assert (list(train), list(valid)) == ([2, 3, 5, 7, 8], [0, 1, 4, 6, 9])


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_branches_that_are_copied_together_stay_siblings(twin):
    left, right = IterableWrapper(range(20)).map(lambda n: (n, -n)).shuffle().unzip(2)
    left, right = twin((left, right.map(abs)))
    assert all(a == b for a, b in left.zip(right))
    assert list(left) == list(right)


def test_a_split_of_a_shuffled_map_style_pipe_is_stable():
    pipe = IterableWrapper(SequenceWrapper(range(30)).shuffle())
    part = pipe.random_split({"a": 1, "b": 1}, 0, target="a")
    assert list(part) == list(part) == list(load(part, 2))


def test_override_seed_draws_both_sides_again():
    train, valid = IterableWrapper(range(30)).random_split({"train": 2, "valid": 1}, seed=0)
    before = list(valid)
    train.override_seed(1)
    assert list(valid) != before
    assert sorted([*train, *valid]) == list(range(30))
