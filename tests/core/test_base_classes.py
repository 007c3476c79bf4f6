import copy
import gc
import pickle
import sys
import traceback
import weakref
from collections.abc import Iterator

import pytest
import torch
from kit import Doubler, Numbers, load, same, show
from torch.utils.data import DataLoader, Dataset, IterableDataset

from typedpipes import (
    DataChunk,
    IterDataPipe,
    MapDataPipe,
    functional_datapipe,
    runtime_validation_enabled,
)
from typedpipes.core.pipes.registry import registered
from typedpipes.iter import IterableWrapper, Mapper
from typedpipes.map import SequenceWrapper


@pytest.fixture(autouse=True)
def _forget_new_methods():
    before = dict(registered)
    yield
    for owner, name in registered.keys() - before.keys():
        delattr(owner, name)
        del registered[owner, name]


def test_pipes_are_torch_datasets_and_not_torch_datapipes():
    assert isinstance(Numbers(1), IterableDataset)
    assert isinstance(SequenceWrapper([1]), Dataset)
    assert not isinstance(Numbers(1), torch.utils.data.IterDataPipe)
    assert IterDataPipe[int].__origin__ is IterDataPipe
    assert issubclass(DataChunk, list)


def test_a_pipe_is_lazy():
    calls = []
    pipe = IterableWrapper(range(3)).map(calls.append)
    elements = iter(pipe)
    assert calls == []
    next(elements)
    assert calls == [0]


def test_iterators_are_independent():
    pipe = Numbers(3).map(same)
    assert list(pipe.zip(pipe.map(str))) == [(0, "0"), (1, "1"), (2, "2")]
    assert [(a, b) for a in pipe for b in pipe] == [(a, b) for a in range(3) for b in range(3)]


def test_length_is_given_exactly_when_known():
    assert len(IterableWrapper(range(5)).map(str).batch(2)) == 3
    for pipe in (Numbers(5), Numbers(5).map(str), IterableWrapper([1]).filter(bool)):
        with pytest.raises(TypeError, match="does not know its length"):
            len(pipe)
        assert pipe


def test_a_misspelt_method_suggests_the_near_one():
    with pytest.raises(AttributeError) as caught:
        Numbers(1).shufle()
    shown = "".join(traceback.format_exception_only(caught.value))
    assert shown.count("Did you mean") == 1 and "shuffle" in shown


def test_indexing_a_stream_names_the_way_to_its_first_elements():
    with pytest.raises(TypeError, match="header"):
        Numbers(1)[0]


def test_an_attribute_error_inside_a_property_is_not_masked():
    class Broken(Numbers):
        @property
        def size(self):
            return self.count.missing

    with pytest.raises(AttributeError, match="'int' object has no attribute 'missing'"):
        Broken(1).size  # noqa: B018


def test_built_ins_can_be_subclassed():
    class Logged(Mapper):
        def __iter__(self):
            self.passes = getattr(self, "passes", 0) + 1
            yield from super().__iter__()

    class Twice(Mapper):
        def __iter__(self):
            return (self.fn(self.fn(each)) for each in self.datapipe)

    pipe = Logged(IterableWrapper(range(4)).sharding_filter(), show)
    assert (list(pipe), pipe.passes) == (["0", "1", "2", "3"], 1)
    assert sorted(load(pipe, 2)) == ["0", "1", "2", "3"]
    assert list(Twice([1, 2], lambda n: n * 3)) == [9, 18]


def test_a_pipe_may_be_its_own_iterator_or_use_slots():
    class Countdown(IterDataPipe[int]):
        def __iter__(self):
            self.left = 3
            return self

        def __next__(self):
            if not self.left:
                self.left = 3  # Ready for the next epoch, as many hand-written iterators are.
                raise StopIteration
            self.left -= 1
            return self.left

    class Slotted(Doubler):
        __slots__ = ("source",)

    assert runtime_validation_enabled()(list)(Countdown()) == list(load(Countdown())) == [2, 1, 0]
    assert list(Countdown().batch(2)) == [[2, 1], [0]]
    assert list(Countdown().map(str)) == ["2", "1", "0"]
    assert sorted(load(Slotted(Numbers(4).sharding_filter()), 2)) == [0, 2, 4, 6]


def test_an_iter_that_returns_no_iterator_is_named():
    class Listy(IterDataPipe):
        def __iter__(self):
            return [1]

    with pytest.raises(TypeError, match=r"Listy.__iter__` must return an iterator"):
        list(Listy())


def test_reset_is_called_before_each_pass():
    class Buffered(Doubler):
        def reset(self):
            self.seen = []

        def __iter__(self):
            for each in self.source:
                self.seen.append(each)
                yield len(self.seen)

    assert list(Buffered(Numbers(2)).cycle(2)) == [1, 2, 1, 2]


def test_pipe_and_add():
    assert list(Numbers(2).pipe(Doubler).pipe(Mapper, fn=str)) == ["0", "2"]
    assert list(Numbers(1) + Numbers(2)) == [0, 0, 1]


def test_registering_classes_and_functions():
    @functional_datapipe("twice")
    class Twice(Doubler):
        pass

    @functional_datapipe("scaled")
    def scaled(source, factor=1):
        return source.map(lambda n: n * factor)

    @functional_datapipe("backwards")
    def backwards(source: MapDataPipe[int]):
        return SequenceWrapper(list(source)[::-1])

    assert list(Numbers(3).twice().scaled(factor=5)) == [0, 10, 20]
    assert list(SequenceWrapper([1, 2]).backwards()) == [2, 1]
    assert not hasattr(IterDataPipe, "backwards")
    assert "twice" not in torch.utils.data.IterDataPipe.functions


def test_two_classes_from_one_factory_cannot_share_a_name():
    def factory():
        class Made(Doubler):
            pass

        return Made

    functional_datapipe("made")(factory())
    with pytest.raises(ValueError, match="override=True"):
        functional_datapipe("made")(factory())


def test_a_taken_name_is_refused_but_a_rerun_is_not():
    def cell(factor):
        source = f"def scaled(source): return source.map(lambda n: n * {factor})"
        exec(source, notebook := {"__name__": "notebook"})
        functional_datapipe("scaled")(notebook["scaled"])

    class Other(Doubler):
        pass

    cell(2)
    cell(3)
    assert list(Numbers(2).scaled()) == [0, 3]
    for name in ("scaled", "map", "explain"):
        with pytest.raises(ValueError, match="override=True"):
            functional_datapipe(name)(Other)
    functional_datapipe("scaled", override=True)(Other)
    assert list(Numbers(2).scaled()) == [0, 2]
    with pytest.raises(TypeError, match="subclass of IterDataPipe"):
        functional_datapipe("number")(int)
    with pytest.raises(TypeError, match="method name"):
        functional_datapipe(Doubler)


@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_copies_keep_elements_types_and_labels(twin):
    offset = 10
    pipe = IterableWrapper(range(3)).map(lambda n: n + offset).map(show).batch(2)
    other = twin(pipe)
    assert list(other) == [["10", "11"], ["12"]]
    assert (other.element_type, repr(other)) == (DataChunk[str], repr(pipe))


def test_an_argument_that_the_pipe_dropped_need_not_pickle():
    class FromGenerator(Numbers):
        def __init__(self, numbers):
            super().__init__(sum(numbers))

    assert list(pickle.loads(pickle.dumps(FromGenerator(n for n in (1, 1))))) == [0, 1]


def test_a_large_argument_is_not_kept_alive():
    class Size(Numbers):
        def __init__(self, data):
            super().__init__(len(data))

    data = torch.zeros(100)
    pipe, reference = Size(data), weakref.ref(data)
    del data
    assert (reference(), pipe.count) == (None, 100)


@pytest.mark.parametrize(
    "step", [lambda p: p.map(same), Doubler, lambda p: p.header(9), lambda p: p.shuffle()]
)
def test_long_chains(step):
    pipe = IterableWrapper([0, 0])
    for _ in range(350):
        pipe = step(pipe)
    assert list(pipe) == list(pickle.loads(pickle.dumps(pipe))) == [0, 0]
    assert pipe.element_type is not None
    assert list(load(pipe.sharding_filter(), 2)) == [0, 0]
    with runtime_validation_enabled():
        assert list(pipe) == [0, 0]


def test_a_chain_past_the_limit_is_refused():
    pipe = IterableWrapper([0])
    for _ in range(1000):
        pipe = pipe.map(same)
    assert list(pipe.datapipe) == [0]
    with pytest.raises(ValueError, match="1000 stages deep"):
        iter(pipe)


def test_a_chain_of_diamonds_starts_in_linear_time():
    def calls_for(depth):
        pipe = IterableWrapper(range(3))
        for _ in range(depth):
            left, right = pipe.fork(2)
            pipe = left.zip(right).map(min)
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            result = list(pipe), pipe.element_type, len(load(pipe))
        finally:
            sys.setprofile(None)
        assert (result[0], result[2]) == ([0, 1, 2], 3)
        return len(events)

    calls_for(1)
    assert calls_for(40) < 2.5 * calls_for(20)


def test_dropping_an_iterator_closes_its_sources_without_the_collector():
    closed = []

    class Source(IterDataPipe[int]):
        def __iter__(self) -> Iterator[int]:
            try:
                yield from range(100)
            finally:
                closed.append(True)

    left, right = Source().fork(2)
    pipe = Doubler(left.zip(right).map(min).shuffle(buffer_size=2).prefetch(2)).batch(2)
    gc.disable()
    try:
        for _ in pipe:
            break
        with runtime_validation_enabled():
            for _ in pipe:
                break
        for _ in load(pipe):
            break
        elements = iter(pipe)
        next(elements)
        elements.close()
        assert list(elements) == []
        with pytest.raises(ZeroDivisionError):
            list(pipe.map(lambda batch: 1 / 0))
        assert len(closed) == 5
    finally:
        gc.enable()


def test_iterating_a_plain_pipe_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    list(Doubler(Numbers(3)).batch(2))
    assert torch.equal(before, torch.get_rng_state())


def test_torchs_loader_reads_both_kinds():
    assert [b.tolist() for b in DataLoader(Numbers(3), batch_size=2)] == [[0, 1], [2]]
    assert [b.tolist() for b in DataLoader(SequenceWrapper(range(3)), batch_size=2)] == [
        [0, 1],
        [2],
    ]


def test_common_names_and_mixins_do_not_collide_with_the_base_class():
    class Table(MapDataPipe):
        def __init__(self):
            self._keys = self._origin = self._streams = ["a"]

        def __getitem__(self, index):
            return self._keys[index]

        def __len__(self):
            return 1

    class Embedder(IterDataPipe, torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Identity()

        def reset(self):
            super().reset()

        def __iter__(self):
            yield self.layer(IterDataPipe.getstate_hook)

    assert (list(Table().shuffle().set_seed(0)), list(Embedder())) == (["a"], [None])
    with pytest.raises(AttributeError, match="to_iter_datapipe"):
        Table().sharding_filter()
