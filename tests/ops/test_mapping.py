from collections import namedtuple

import numpy as np
import pytest
import torch
from kit import Numbers, load

from typedpipes.iter import IterableWrapper, Mapper
from typedpipes.map import SequenceWrapper

Point = namedtuple("Point", "x y")


def stop(*_):
    raise StopIteration


@pytest.mark.parametrize(
    "op",
    [
        lambda p: p.map(stop),
        lambda p: p.map(stop).batch(2),
        lambda p: p.filter(stop),
        lambda p: p.flatmap(stop),
        lambda p: p.map_batches(stop, 2),
        lambda p: p.random_map(stop),
        lambda p: p.threadpool_map(stop),
        lambda p: p.batch(1).collate(stop),
        lambda p: p.groupby(stop),
        lambda p: p.group_by_key(1, stop),
        lambda p: p.demux(1, stop)[0],
        lambda p: p.bucketbatch(1, sort_key=stop),
        lambda p: p.max_token_bucketize(1, stop),
        lambda p: p.zip_with_iter(p, stop),
        lambda p: p.zip_with_map(SequenceWrapper([1]), stop),
        lambda p: p.to_map_datapipe(stop),
        lambda p: SequenceWrapper([1]).map(stop),
        lambda p: load(SequenceWrapper([1]).map(stop)),
    ],
)
def test_a_leaked_stop_iteration_is_an_error(op):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(op(IterableWrapper(range(3))))


def test_none_is_data():
    pipe = Numbers(2).map(lambda _: None)
    for each in (pipe, pipe.shuffle().prefetch(), pipe.fork(2)[0], pipe.mux_longest(Numbers(0))):
        assert list(each) == [None, None]
    assert list(load(pipe.sharding_filter(), 2)) == [None, None]


def test_a_generator_is_read_once_but_its_function_any_number_of_times():
    once = IterableWrapper(n for n in range(2)).map(str)
    assert list(once) == ["0", "1"]
    with pytest.raises(RuntimeError, match="Pass a function that makes it"):
        list(once)
    assert list(IterableWrapper(lambda: (n for n in range(2))).cycle(2)) == [0, 1, 0, 1]


def test_nothing_is_copied_unless_asked():
    data = [[1]]
    assert next(iter(IterableWrapper(data))) is SequenceWrapper(data)[0] is data[0]
    assert next(iter(IterableWrapper(data, deepcopy=True))) is not data[0]
    assert SequenceWrapper(data, deepcopy=True)[0] is not data[0]


def test_input_col_never_edits_the_input():
    cached = IterableWrapper([{"n": 1}, [1], np.array([1])]).in_memory_cache()
    by_key = cached.header(1).map(lambda n: n + 1, input_col="n")
    assert [list(by_key) for _ in range(3)] == [[{"n": 2}]] * 3
    rest = cached.filter(lambda row: not isinstance(row, dict)).map(lambda n: n + 1, input_col=0)
    assert [[row[0] for row in rest] for _ in range(3)] == [[2, 2]] * 3


def test_input_col_keeps_a_named_tuple():
    (point,) = IterableWrapper([Point(1, 2)]).map(str, input_col=1)
    assert (type(point), point) == (Point, (1, "2"))


def test_several_columns_may_count_from_the_end():
    assert list(IterableWrapper([(1, 2, 3, 4)]).map(max, input_col=[0, -1, -2])) == [(4, 2)]


def test_extra_arguments():
    def scale(n, factor, *, offset=0):
        return n * factor + offset

    numbers = IterableWrapper([1, 2])
    assert list(numbers.map(scale, fn_args=(10,), fn_kwargs={"offset": 1})) == [11, 21]
    assert list(numbers.filter(lambda n, low: n > low, fn_args=[1])) == [2]
    assert list(numbers.batch(2).collate(sum, fn_kwargs={"start": 10})) == [13]


def test_filter_takes_any_bool_and_nothing_else():
    numbers = IterableWrapper(range(3))
    assert list(numbers.filter(lambda n: np.int64(n) > 0)) == [1, 2]
    assert list(numbers.filter(lambda n: torch.tensor(n) > 1)) == [2]
    with pytest.raises(ValueError, match="must return a bool but returned None"):
        list(numbers.filter(lambda n: None))


def test_flatmap_and_map_batches():
    pairs = IterableWrapper([("ab", 1), ("c", 2)])
    assert list(pairs.flatmap()) == ["ab", 1, "c", 2]
    assert list(pairs.flatmap(input_col=0)) == ["a", "b", "c"]
    assert list(pairs.flatmap(lambda text, n: [text] * n, input_col=[0, 1])) == ["ab", "c", "c"]
    assert list(pairs.map_batches(lambda ns: [sum(ns)], 2, input_col=1)) == [3]
    assert list(pairs.map_batches(list, 2, input_col=[1, 0])) == [[1, "ab"], [2, "c"]]


def test_random_map_draws_differ_by_element_epoch_and_worker_and_repeat_with_the_seed():
    pipe = IterableWrapper([0] * 8).random_map(lambda _, rng: rng.random())
    loader = load(pipe, 2, seed=1)
    epochs = [list(loader), list(loader)]
    assert len({*epochs[0], *epochs[1]}) == 16
    assert list(load(pipe, 2, seed=1)) == epochs[0]


def test_any_iterable_is_a_source():
    theirs = torch.utils.data.datapipes.iter.IterableWrapper([1, 2]).map(abs)
    for source in ([1, 2], iter([1, 2]), theirs, SequenceWrapper([1, 2]), {1: 0, 2: 0}):
        assert list(Mapper(source, str)) == ["1", "2"]


P = IterableWrapper(range(3))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: IterableWrapper(3), "iterable"),
        (lambda: SequenceWrapper({1}), "sequence"),
        (lambda: Mapper(3, str), "source"),
        (lambda: P.map(3), "fn"),
        (lambda: P.map(str, output_col=0), "output_col"),
        (lambda: P.map(lambda a: a, input_col=[0, 1]), "input_col"),
        (lambda: P.filter("x"), "filter_fn"),
        (lambda: P.batch(0), "batch_size"),
        (lambda: P.batch(1.5), "batch_size"),
        (lambda: P.unbatch(-2), "unbatch_level"),
        (lambda: P.collate(3), "collate_fn"),
        (lambda: P.shuffle(buffer_size=0), "buffer_size"),
        (lambda: P.set_seed(1), "set_seed"),
        (lambda: P.bucketbatch(2, batch_num=0), "batch_num"),
        (lambda: P.max_token_bucketize(2, max_len=3), "max_token_count"),
        (lambda: P.zip([1]), "zip"),
        (lambda: P.concat([1]), "concat"),
        (lambda: P.mux(SequenceWrapper([1])), "mux"),
        (lambda: SequenceWrapper([1]).zip(P), "zip"),
        (lambda: P.fork(0), "num_instances"),
        (lambda: P.fork(2, copy="yes"), "copy"),
        (lambda: P.unzip(1, columns_to_skip=[0]), "columns_to_skip"),
        (lambda: P.groupby(str, group_size=5, buffer_size=4), "buffer_size"),
        (lambda: P.groupby(str, guaranteed_group_size=2), "group_size"),
        (lambda: P.header(-1), "limit"),
        (lambda: P.cycle(-1), "count"),
        (lambda: P.pack(0), "length"),
        (lambda: P.prefetch(0), "buffer_size"),
        (lambda: P.threadpool_map(str, max_workers=0), "max_workers"),
        (lambda: P.random_split({"a": 0}, 0), "weights"),
        (lambda: Numbers(1).random_split({"a": 1}, 0), "total_length"),
        (lambda: P.sharding_filter(ranks="pad"), "ranks"),
    ],
)
def test_a_bad_argument_fails_at_the_call_and_is_named(call, name):
    with pytest.raises((TypeError, ValueError), match=name):
        call()


def test_a_dataset_is_read_up_to_its_length_and_no_error_ends_it():
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return ["a", "", "c"][index][0]

    with pytest.raises(IndexError):
        list(IterableWrapper(Rows()))
    assert len(list(IterableWrapper(torch.utils.data.Subset("abc", [0, 1])))) == 2


def test_input_col_leaves_a_custom_mapping_alone():
    class Row:
        def __init__(self):
            self.cells = {"n": 1}

        def __getitem__(self, key):
            return self.cells[key]

        def __setitem__(self, key, value):
            self.cells[key] = value

    pipe = IterableWrapper([Row()]).map(lambda n: n + 1, input_col="n")
    assert [row["n"] for row in pipe.cycle(2)] == [2, 2]
