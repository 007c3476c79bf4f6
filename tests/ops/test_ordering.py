from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import Numbers, load
from torch.utils.data import RandomSampler

from typedpipes.iter import IterableWrapper, SampleMultiplexer, Sampler

HUNDRED = IterableWrapper(range(100))


@given(st.integers(0, 60), st.integers(1, 70))
def test_a_shuffle_is_a_permutation(count, buffer_size):
    assert sorted(Numbers(count).shuffle(buffer_size=buffer_size)) == list(range(count))


def test_a_full_buffer_gives_each_order_equally_often():
    counts = Counter(map(tuple, IterableWrapper("abc").shuffle(seed=0).batch(3).cycle(3000)))
    assert len(counts) == 6
    assert all(400 < count < 600 for count in counts.values())


def test_each_pass_has_a_new_order_that_torchs_seed_repeats():
    pipe = HUNDRED.shuffle()
    torch.manual_seed(0)
    first, second = list(pipe), list(pipe)
    torch.manual_seed(0)
    assert first == list(pipe) != second
    assert len(set(map(tuple, pipe.cycle(3).batch(100)))) == 3


def test_a_seed_fixes_the_order_of_an_epoch():
    order = list(HUNDRED.shuffle(seed=5))
    assert order == list(HUNDRED.shuffle().set_seed(5)) != list(HUNDRED.shuffle(seed=6))
    assert order == list(HUNDRED.shuffle().map(int).set_seed(5))
    loader = load(HUNDRED.shuffle(seed=5))
    assert list(loader) == order != list(loader)


def test_two_shuffles_draw_differently_but_one_stays_aligned_with_itself():
    shuffled = HUNDRED.shuffle()
    assert any(a != b for a, b in shuffled.zip(HUNDRED.shuffle()))
    assert all(str(a) == b for a, b in shuffled.zip(shuffled.map(str)))


def test_a_switched_off_shuffle_wakes_only_for_a_loader_that_asks():
    pipe = HUNDRED.shuffle().set_shuffle(False).sharding_filter()
    woken = list(load(pipe, 2, shuffle=True))
    assert sorted(woken) == list(pipe) == list(load(pipe, 2)) != woken


def test_shuffle_false_leaves_the_pipe_shuffling():
    pipe = HUNDRED.shuffle()
    assert list(load(pipe, shuffle=False)) != list(HUNDRED) != list(pipe)


def test_sampler():
    assert sorted(Sampler(HUNDRED, RandomSampler)) == list(range(100))
    assert len(Sampler(HUNDRED, RandomSampler, sampler_kwargs={"num_samples": 5})) == 5
    with pytest.raises(TypeError, match="must have a length"):
        Sampler(Numbers(3))


def test_sample_multiplexer_follows_the_weights():
    weights = {IterableWrapper("a").cycle(): 3, IterableWrapper("b").cycle(): 1}
    assert 2850 < list(SampleMultiplexer(weights, seed=0).header(4000)).count("a") < 3150
    with pytest.raises(ValueError, match="weight"):
        SampleMultiplexer({HUNDRED: 0})


def test_cycle_of_an_empty_pipe_ends():
    assert list(Numbers(0).cycle()) == []


def test_header_reads_no_further_than_it_must():
    assert list(IterableWrapper([1, 0]).map(lambda n: 1 // n).header(1)) == [1]


def test_strict_zip():
    with pytest.raises(ValueError, match="shorter") as caught:
        list(Numbers(2).zip(Numbers(1), strict=True))
    assert "zip(strict=True)" in caught.value.__notes__[0]
