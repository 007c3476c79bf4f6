"""`split_by_key`, whose sides are a stored format."""

import hashlib
import random
from operator import itemgetter
from pathlib import PurePosixPath, PureWindowsPath
from uuid import UUID

import numpy as np
import pytest
import torch

from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper
from typedpipes.testing import check_pipe

WEIGHTS = {"train": 0.9, "valid": 0.1}
DIGITS = dict.fromkeys("0123456789", 1)


def same(key):
    return key


def side_of(key, weights=DIGITS, seed=0):
    parts = IterableWrapper([key]).split_by_key(same, weights, seed)
    [name] = [name for name, part in zip(weights, parts, strict=True) if list(part)]
    return name


def test_the_sides_never_change():
    """If this fails, users' validation rows have moved into training. Do not edit the values."""
    _, valid = IterableWrapper(range(100)).split_by_key(same, WEIGHTS)
    assert list(valid) == [1, 15, 58, 72, 76, 80, 83, 86, 93]
    keys = ["", "a", "naïve", "日本", "\udcff", b"\xff", -1, 2**70, ("a", 1), UUID(int=5)]
    assert "".join(side_of(key) for key in keys) == "2747457564"
    assert "".join(side_of(key, seed=7) for key in keys) == "8400187521"


def test_the_sides_follow_the_documented_formula():
    for key in map(str, range(200)):
        digest = hashlib.blake2b(f"3:{key}".encode(), digest_size=8).digest()
        assert side_of(key, seed=3) == str(int.from_bytes(digest, "big") * 10 // 2**64)


def test_a_key_is_its_text():
    for n in range(20):
        spellings = [n, str(n), b"%d" % n, np.int32(n), torch.tensor(n), (n,)]
        assert len(set(map(side_of, spellings))) == 1
        paths = [f"a/{n}", PurePosixPath("a", str(n)), PureWindowsPath("a", str(n))]
        assert len(set(map(side_of, paths))) == 1


def test_an_element_keeps_its_side_when_the_data_changes():
    def valid_ids(rows, weights=WEIGHTS):
        parts = IterableWrapper(rows).split_by_key(itemgetter("id"), weights)
        return {row["id"] for row in parts[list(weights).index("valid")]}

    rows = [{"id": n, "text": "old"} for n in range(5000)]
    before = valid_ids(rows)
    assert 430 < len(before) < 570
    changed = [{"id": n, "text": "new"} for n in range(100, 6000)]
    random.Random(0).shuffle(changed)
    assert valid_ids(changed) & set(range(5000)) == before - set(range(100))
    assert valid_ids(rows, {"valid": 10, "train": 90}) == before
    assert valid_ids(rows, {"train": 0.8, "valid": 0.2}) > before
    assert valid_ids(rows, {"train": 1, "valid": 0}) == set()


def test_workers_share_the_work(tmp_path):
    def key(n):
        with (tmp_path / "calls").open("a") as calls:
            print(n, file=calls)
        return n

    train, valid = IterableWrapper(range(60)).shuffle().split_by_key(key, WEIGHTS)
    loaded = list(DataLoader2(train, None, num_workers=2))
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(60))
    assert sorted([*loaded, *valid]) == list(range(60))
    assert valid.element_type is int


def test_it_keeps_the_promises_of_an_op():
    check_pipe(lambda: IterableWrapper(range(30)).split_by_key(same, WEIGHTS)[0])


def test_a_checkpoint_belongs_to_one_side():
    train, valid = IterableWrapper(range(30)).split_by_key(same, WEIGHTS)
    with pytest.raises(ValueError, match="split_by_key"):
        DataLoader2(valid).load_state_dict(DataLoader2(train).state_dict())


@pytest.mark.parametrize("key", [None, 1.0, ("a", None), ["a"], torch.ones(2)])
def test_a_key_with_no_stable_text_is_refused(key):
    with pytest.raises(TypeError, match="`key_fn` must return a string"):
        side_of(key)


@pytest.mark.parametrize(
    "weights", [{}, {"a": 0}, {"a": 1, "b": -1}, {"a": float("nan")}, [0.9, 0.1], {0: 1}]
)
def test_bad_weights_fail_at_the_call(weights):
    with pytest.raises((TypeError, ValueError), match="`weights` must be"):
        IterableWrapper([]).split_by_key(same, weights)
