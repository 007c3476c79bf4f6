import pytest
from kit import load

from typedpipes import IterDataPipe, running
from typedpipes.iter import IterableWrapper
from typedpipes.testing import check_pipe

N = IterableWrapper([n % 7 for n in range(21)])


class Op(IterDataPipe):
    def __init__(self, source):
        self.source = source


class Negated(Op, kind="map"):
    calls = 0

    def __iter__(self):
        for number in self.source:
            Negated.calls += 1
            yield -number


class Unique(Op, kind="whole"):
    def __iter__(self):
        seen = set()
        for number in self.source:
            if number not in seen:
                seen.add(number)
                yield number


def test_a_map_needs_no_mark_and_is_called_once_for_each_element_also_on_resume():
    loader, Negated.calls = load(Negated(N), splits=3), 0
    batches = iter(loader)
    first = [next(batches) for _ in range(15)]
    assert Negated.calls == 15
    assert sorted([*first, *batches]) == sorted(-n for n in N) and Negated.calls == 21


def test_the_split_stays_below_an_op_that_needs_the_whole_stream():
    assert sorted(load(Unique(N), 2)) == list(range(7))
    with pytest.raises(RuntimeError, match=r"Unique.*only part of its input"):
        list(load(Unique(N.sharding_filter()), 2))


def test_a_subclass_with_another_loop_promises_nothing_until_it_says_so():
    class Other(Negated):
        def __iter__(self):
            yield from list(self.source)[:3]

    with pytest.raises(RuntimeError, match="kind="):
        list(load(Other(N), 2))


def test_ops_that_a_class_applies_to_its_source_see_the_same_shard():
    class Strings(Op, kind="map"):
        def __iter__(self):
            yield from self.source.map(str)

    assert sorted(load(Strings(N), 2)) == sorted(map(str, N))


def test_a_users_op_draws_and_saves_with_the_tools_of_the_built_in_ones():
    class Pairs(Op, kind="flat_map", random=True, holds=2, saves=True):
        seed = None

        def __iter__(self):
            run, elements = running(self), iter(self.source)
            rng = run.rng(self.seed).jump_to(run.resumed or 0)
            pairs = iter(lambda: [n for _, n in zip(range(2), elements, strict=False)], [])
            for pair in run.saving(pairs, lambda: rng.drawn):
                yield from rng.shuffled(pair)

    check_pipe(lambda: Pairs(N))
    assert "replays" not in Pairs(N).explain()


def test_bad_terms_are_refused():
    with pytest.raises(ValueError, match="`kind` must be"):

        class Typo(Op, kind="flatmap"): ...

    with pytest.raises(RuntimeError, match="inside `__iter__`"):
        running(N)


@pytest.mark.parametrize(
    ("kind", "message"), [("map", "made 7 elements of 21"), ("flat_map", "keeps state")]
)
def test_check_pipe_tests_the_declared_kind(kind, message):
    class Claimed(Unique, kind=kind): ...

    with pytest.raises(AssertionError, match=f'promise "kind".*{message}'):
        check_pipe(lambda: Claimed(N))
    check_pipe(lambda: Negated(Unique(N)))


def test_check_pipe_shows_where_records_differ():
    class Counting(IterDataPipe):
        passes = 0

        def __iter__(self):
            self.passes += 1
            yield {"text": "same", "ids": [0, self.passes]}

    with pytest.raises(
        AssertionError, match=r"gave int 2 for int 1, in element 0 at \['ids'\]\[1\]"
    ):
        check_pipe(Counting)


def test_a_loader_calls_a_classs_set_epoch_unless_its_user_does():
    class Epochs(IterDataPipe, kind="whole"):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            yield self.epoch

    loader = load(pipe := Epochs())
    assert [*loader, *loader] == [0, 1]
    assert list(pipe.map(abs).set_epoch(4)) == [4]
    pipe.set_epoch(7)
    assert list(load(pipe)) == [7]
