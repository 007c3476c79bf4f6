import pytest
from kit import Doubler, Numbers, load, show

from typedpipes import DataChunk, IterDataPipe
from typedpipes.graph import apply_sharding, find_dps, list_dps, remove_dp, replace_dp, traverse_dps
from typedpipes.iter import IterableWrapper, Mapper
from typedpipes.map import SequenceWrapper


class Holder(IterDataPipe):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __iter__(self):
        yield from self.named["a"]


def test_pipes_are_found_in_attributes_lists_tuples_and_dicts():
    pipes = [Numbers(n) for n in range(5)]
    holder = Holder(
        one=pipes[0], mixed=[0, pipes[1]], named={"a": pipes[2]}, keyed={pipes[3]: 1.0},
        weighted=[(pipes[4], 0.5)],
    )  # fmt: skip
    assert list_dps(traverse_dps(holder)) == [holder, *pipes]
    assert find_dps(traverse_dps(holder), Numbers) == pipes
    assert list_dps(traverse_dps(holder), exclude_dps=pipes[1:]) == [holder, pipes[0]]


def test_data_is_not_walked():
    class Watched(list):
        read = 0

        def __iter__(self):
            for self.read, item in enumerate(super().__iter__(), 1):
                yield item

    data = Watched(range(1000))
    traverse_dps(IterableWrapper(data).zip(Holder(data=data)))
    assert data.read <= 1
    assert len(list_dps(traverse_dps(IterableWrapper([Numbers(1)])))) == 1


def test_a_loop_in_the_graph_ends():
    source = Numbers(2)
    source.reader = pipe = Doubler(source)
    assert list_dps(traverse_dps(pipe)) == [pipe, source]
    assert list(pipe) == [0, 2]


def test_replacing_and_removing():
    source = IterableWrapper(range(3))
    shown = source.map(show)
    pipe = Holder(named={"a": shown}).concat(shown).batch(9)
    graph = remove_dp(traverse_dps(pipe), shown)
    assert (list(pipe), find_dps(graph, Mapper)) == ([[0, 1, 2] * 2], [])
    replace_dp(graph, source, source.header(1))
    assert list(pipe) == [[0, 0]]
    with pytest.raises(RuntimeError, match="one source"):
        remove_dp(traverse_dps(pipe), source)
    with pytest.raises(ValueError, match="not in this graph"):
        replace_dp(traverse_dps(pipe), shown, source)


def test_types_follow_an_edit():
    shown = IterableWrapper(range(3)).map(show)
    pipe = shown.header(2).batch(2)
    assert pipe.element_type == DataChunk[str]
    remove_dp(traverse_dps(pipe), shown)
    assert pipe.element_type == DataChunk[int]


@pytest.mark.parametrize(
    "make",
    [
        lambda: IterableWrapper(range(20)).shuffle(),
        lambda: IterableWrapper(range(20)).shuffle().header(20),
        lambda: IterableWrapper(range(20)).shuffle().sharding_filter(),
        lambda: Numbers(20).shuffle().header(20).shuffle().sharding_filter(),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_apply_sharding_needs_no_common_seed(make, workers):
    shares = [list(load(apply_sharding(make(), 3, rank), workers, seed=rank)) for rank in range(3)]
    assert sorted(n for share in shares for n in share) == list(range(20))
    assert [len(share) for share in shares] == [7, 7, 6]


def test_the_length_follows_apply_sharding():
    for pipe in (IterableWrapper(range(10)).sharding_filter(), IterableWrapper(range(10))):
        assert len(apply_sharding(pipe.batch(2), 3, 2)) == 2


def test_what_was_kept_of_a_replaced_source_is_forgotten():
    source = SequenceWrapper([1, 2])
    pipe = source.shuffle(seed=0).to_iter_datapipe().in_memory_cache().enumerate().to_map_datapipe()
    assert sorted(pipe) == [1, 2]
    replace_dp(traverse_dps(pipe), source, SequenceWrapper([7, 8, 9]))
    assert sorted(pipe) == [7, 8, 9]
