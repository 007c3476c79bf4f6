"""Each fix that an error about splitting recommends works when it is applied."""

import random

import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from typedpipes import DataLoader2, IterDataPipe
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.process import inherit_rank
from typedpipes.graph import apply_sharding
from typedpipes.iter import IterableWrapper as Wrap

ALL = list(range(12))


class Holder(IterableDataset):
    def __init__(self, source, splits=False):
        self.source, self.splits = source, splits

    def __iter__(self):
        worker = get_worker_info()
        elements = list(self.source)
        return iter(elements[worker.id :: worker.num_workers] if self.splits else elements)


class Undeclared(IterDataPipe):
    def __iter__(self):
        return iter(ALL)


class Declared(Undeclared, kind="whole"): ...


def ours(dataset, **options):
    return sorted(DataLoader2(dataset, None, **options or {"splits": 2}))


def theirs(dataset):
    return sorted(DataLoader(dataset, None, num_workers=2))


def marked(data=ALL):
    return Wrap(data).sharding_filter()


def drawn(seed):
    return Wrap(lambda: random.Random(seed).sample(ALL, 12)).sharding_filter()


def twice(pipe):
    return ours(pipe, splits=1) and ours(pipe, splits=1)


#: What a message says, with a call that raises it and the calls that follow it.
ADVICE = {
    "Add `.sharding_filter..` after it; or give its class a `kind=`": (
        lambda: ours(Undeclared()),
        lambda: ours(Undeclared().sharding_filter()),
        lambda: ours(Declared()),
    ),
    "declare `splits_itself=True` .a class keyword": (
        lambda: ours(Wrap(Holder(ALL, True)), num_workers=2),
        lambda: ours(Wrap(Holder(ALL, True), splits_itself=True), num_workers=2),
    ),
    "with no `.sharding_filter..` after it": (
        lambda: ours(marked(Holder(ALL, True)), num_workers=2),
        lambda: ours(Wrap(Holder(ALL, True), splits_itself=True), num_workers=2),
    ),
    "seed any generator": (lambda: ours(drawn(None)), lambda: ours(drawn(0))),
    "split twice.*Remove one": (lambda: ours(marked().sharding_filter()), lambda: ours(marked())),
    "on each input, or only on the result": (
        lambda: ours(marked(ALL[:5]) + Wrap(ALL[5:])),
        lambda: ours(marked(ALL[:5]) + marked(ALL[5:])),
        lambda: ours((Wrap(ALL[:5]) + Wrap(ALL[5:])).sharding_filter()),
    ),
    "Move the split below it": (
        lambda: ours(marked().random_split({"a": 1}, 0, 12, target="a")),
        lambda: ours(Wrap(ALL).random_split({"a": 1}, 0, 12, target="a").sharding_filter()),
    ),
    "Add `.sharding_filter..` to the pipe": (
        lambda: theirs(Holder(Wrap(ALL))),
        lambda: theirs(Holder(marked())),
        lambda: theirs(Wrap(Holder(Wrap(ALL), True), splits_itself=True)),
    ),
    "need a pipe": (
        lambda: ours(Holder(ALL), shuffle=True),
        lambda: ours(marked(Holder(ALL)), shuffle=True, splits=2),
        lambda: ours(Wrap(Holder(ALL, True), splits_itself=True), shuffle=True, num_workers=2),
    ),
    "Pass a function that makes it": (
        lambda: twice(Wrap(iter(ALL))),
        lambda: twice(Wrap(lambda: iter(ALL))),
    ),
}


@pytest.mark.parametrize("message", ADVICE)
def test_the_fix_gives_each_element_once(message):
    mistake, *fixes = ADVICE[message]
    with pytest.raises((RuntimeError, ValueError), match=message):
        mistake()
    assert [fix() for fix in fixes] == [ALL] * len(fixes)


def test_the_fixes_for_a_bare_mark_on_several_ranks():
    def on_ranks(make):
        elements = []
        for rank in (0, 1):
            inherit_rank(Shard(rank, 2))
            try:
                elements += DataLoader(make(rank), None)
            finally:
                inherit_rank(WHOLE)
        return sorted(elements)

    with pytest.raises(RuntimeError, match=r"ranks=True.*ranks=False.*apply_sharding"):
        on_ranks(lambda rank: marked())
    assert on_ranks(lambda rank: Wrap(ALL).sharding_filter(ranks=True)) == ALL
    assert on_ranks(lambda rank: Wrap(ALL).sharding_filter(ranks=False)) == sorted(ALL * 2)
    assert on_ranks(lambda rank: apply_sharding(marked(), 2, rank)) == ALL


def test_the_fixes_for_an_open_file_under_workers(tmp_path):
    (path := tmp_path / "lines").write_text("".join(f"{n}\n" for n in ALL))

    def lines():
        with path.open() as file:
            yield from file

    with path.open() as file, pytest.raises(TypeError, match="Pass a function that opens it"):
        ours(marked(file), num_workers=2)
    assert ours(marked(lines).map(int), num_workers=2) == ALL
    opened = Wrap([str(path)]).open_files().readlines(return_path=False)
    assert ours(opened.map(int), num_workers=2) == ALL
