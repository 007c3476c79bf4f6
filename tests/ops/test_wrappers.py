"""What the wrappers do for data that is edited, unordered or changed between passes."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


@dataclass
class Row:
    ids: list


def doubled(row):
    row["ids"] += row["ids"]
    return len(row["ids"])


def all_doubled(rows):
    return sum(map(doubled, rows)) // len(rows)


@pytest.mark.parametrize(
    "build",
    [
        lambda data: IterableWrapper(data).map(doubled),
        lambda data: IterableWrapper(data).shuffle(buffer_size=99).batch(40).map(all_doubled),
        lambda data: DataLoader2(IterableWrapper(data), 50, collate_fn=all_doubled),
        lambda data: SequenceWrapper(data).shuffle().map(doubled),
        lambda data: SequenceWrapper(data).to_iter_datapipe().map(doubled),
        lambda data: DataLoader2(SequenceWrapper(data), 600, collate_fn=all_doubled),
    ],
)
def test_an_edit_in_place_does_not_compound(build):
    data = [{"ids": [n]} for n in range(700)]
    pipe = build(data)
    assert set(pipe) == set(pipe) == {2}
    assert data == [{"ids": [n]} for n in range(700)]


@pytest.mark.parametrize(
    ("element", "edit"),
    [
        (np.ones(2), lambda array: array.fill(0)),
        (("label", torch.ones(2)), lambda pair: pair[1].zero_()),
        (Row([1]), lambda row: row.ids.clear()),
        ({"a": 1}, lambda row: row.pop("a")),
    ],
)
def test_each_kind_of_element_is_protected(element, edit):
    data = [copy.deepcopy(element) for _ in range(40)]
    list(IterableWrapper(data).map(edit))
    assert set(map(repr, data)) == {repr(element)}


@pytest.mark.parametrize("wrapper", [IterableWrapper, SequenceWrapper])
def test_copying_stops_if_nothing_is_edited(wrapper):
    data = [{"ids": [n]} for n in range(700)]
    assert list(wrapper(data).map(lambda row: row))[-1] is data[-1]


def test_a_frozendict_is_a_mapping():
    data = frozendict(a=1, b=2)
    assert list(IterableWrapper(data)) == ["a", "b"]
    assert SequenceWrapper(data).element_type == SequenceWrapper(dict(data)).element_type
    assert list(DataLoader2(SequenceWrapper(data), None)) == [1, 2]


def test_the_keys_of_a_dict_may_change_between_passes():
    data = {"a": 1, "b": 2, "c": 3}
    pipe = SequenceWrapper(data)
    assert list(pipe) == [1, 2, 3]
    data["x"], data["c"] = data.pop("b") * 10, data.pop("c")
    assert list(pipe.to_iter_datapipe()) == list(pipe) == [1, 20, 3]
    data["a"] = data.pop("a")
    assert pipe.batch(3)[0] == [20, 3, 1]


@pytest.mark.parametrize("items", [set("abcdefgh"), {"a", 1, None, (2, "b")}])
def test_a_set_is_split_in_an_order_that_every_process_has(items):
    pipe = IterableWrapper(items)
    loaded = list(DataLoader2(pipe, None, splits=3, collate_fn=repr))
    assert sorted(loaded) == sorted(map(repr, items))
    assert list(DataLoader(pipe.sharding_filter(), None, num_workers=2, collate_fn=repr)) == loaded


def test_the_advice_for_a_set_that_has_no_order():
    items = {object(), object()}
    with pytest.raises(TypeError, match=r"sorted\(items, key="):
        list(DataLoader2(IterableWrapper(items), None, splits=2))
    assert set(DataLoader2(IterableWrapper(sorted(items, key=id)), None, splits=2)) == items


def test_a_loader_as_a_pipe_follows_its_batch_sampler():
    loader = DataLoader2([5, 6, 7], batch_sampler=[[2, 0], [1]])
    assert [batch.tolist() for batch in loader.as_pipe()] == [[7, 5], [6]]


def test_the_data_is_kept_when_only_the_iterator_holds_the_pipe():
    rows = [{"n": n} for n in range(40)]
    batches = iter(IterableWrapper(rows).map(lambda row: row.update(n=-1) or row).batch(4))
    assert len(list(batches)) == 10
    assert rows == [{"n": n} for n in range(40)]
