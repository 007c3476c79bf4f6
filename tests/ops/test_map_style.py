import pytest
from kit import load
from torch.utils.data import DataLoader

from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper

KEYED = SequenceWrapper({"a": 1, "b": 2, "c": 3})


def test_indices_count_from_either_end():
    left, right = SequenceWrapper([1, 2]), SequenceWrapper([3, 4, 5])
    for pipe in (left.concat(right), left.zip(right), right.batch(2), right.shuffle(seed=1)):
        elements = list(pipe)
        assert [pipe[n] for n in range(-len(pipe), len(pipe))] == elements * 2
        for index in (len(pipe), -len(pipe) - 1):
            with pytest.raises(IndexError):
                pipe[index]


def test_string_keys_can_be_iterated_through_every_op():
    assert list(KEYED.map(str)) == ["1", "2", "3"]
    assert list(KEYED.batch(2)) == [[1, 2], [3]]
    assert list(KEYED.zip(KEYED)) == [(1, 1), (2, 2), (3, 3)]
    assert list(KEYED.concat(KEYED)) == [1, 2, 3] * 2
    assert sorted(KEYED.shuffle()) == list(KEYED.to_iter_datapipe()) == list(load(KEYED, 2))


def test_an_index_error_in_a_function_does_not_end_the_epoch():
    pipe = SequenceWrapper([[1], []]).map(lambda row: row[0])
    for each in (pipe, pipe.batch(2), pipe.to_iter_datapipe()):
        with pytest.raises(IndexError):
            list(each)


@pytest.mark.parametrize(
    "make",
    [
        lambda pipe: pipe,
        lambda pipe: load(pipe, 2, persistent_workers=True),
        lambda pipe: load(pipe.to_iter_datapipe(), 2),
        lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2),
    ],
)
def test_a_shuffle_gives_each_element_once_in_a_new_order(make):
    epochs = make(SequenceWrapper(range(40)).shuffle().map(int))
    first, second = list(epochs), list(epochs)
    assert sorted(first) == sorted(second) == list(range(40))
    assert first != second


def test_plain_indexing_of_a_shuffle_is_stable():
    pipe = SequenceWrapper(range(40)).shuffle()
    assert [pipe[n] for n in range(40)] == [pipe[n] for n in range(40)] != list(range(40))
    assert list(pipe.set_shuffle(False)) == list(range(40))


def test_to_map_datapipe():
    pipe = IterableWrapper(["a1", "b2"]).sharding_filter().to_map_datapipe(tuple)
    assert (len(pipe), pipe["b"], list(load(pipe, 2))) == (2, "2", ["1", "2"])
    with pytest.raises(IndexError, match="'c'"):
        pipe["c"]
    with pytest.raises(ValueError, match="comes twice"):
        len(IterableWrapper(["a1", "a2"]).to_map_datapipe(tuple))
