"""Properties of pipelines that are put together at random."""

import json
import random
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import load, same
from loading.random_pipelines import (
    DRAWING,
    EVERY,
    FOLDERS,
    REORDERING,
    STEPS,
    build,
    write_folders,
)

from typedpipes import DataLoader2, runtime_validation_enabled
from typedpipes.core.run.settings import Settings, Shard
from typedpipes.core.run.starting import run_with


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("folders"))


def recipes(names):
    steps = st.tuples(st.sampled_from(list(names)), st.integers(1, 4))
    start = st.integers(0, 90) | st.sampled_from(list(FOLDERS))
    return st.tuples(start, st.lists(steps, max_size=5))


def disturb(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def loader_of(pipe, **options):
    return DataLoader2(pipe, **{"batch_size": 3, "collate_fn": same, "seed": 7} | options)


@settings(max_examples=80)
@given(recipe=recipes(STEPS), splits=st.integers(2, 5))
def test_splits_together_give_what_one_gives(root, recipe, splits):
    pipe = build(recipe, root)
    loader = load(pipe, splits=splits, seed=7)
    elements = list(iter(loader))
    assert sorted(elements) == sorted(iter(load(pipe, seed=7)))
    try:
        length = len(loader)
    except TypeError:
        return
    assert length == len(elements)


@settings(max_examples=50)
@given(recipe=recipes([*REORDERING, "shuffle", "prefetch"]), splits=st.integers(1, 4))
def test_code_that_draws_loses_and_repeats_nothing(root, recipe, splits):
    expected = sorted(iter(build((recipe[0], []), root)))
    assert sorted(iter(load(build(recipe, root), splits=splits))) == expected


@settings(max_examples=120)
@given(
    recipe=recipes(EVERY)
    | recipes([*DRAWING, "shuffle", "lapped", "cache", "pack", "mixing", "filter"]),
    options=st.fixed_dictionaries(
        {
            "splits": st.integers(1, 3),
            "drop_last": st.booleans(),
            "batch_outside_worker": st.booleans(),
        }
    ),
    data=st.data(),
)
def test_a_run_that_is_resumed_twice_is_the_uninterrupted_run(root, recipe, options, data):
    whole = list(iter(loader_of(build(recipe, root), **options)))
    pieces, state = [], None
    for stop in (data.draw(st.integers(0, len(whole))), data.draw(st.integers(0, 9)), None):
        disturb(len(pieces))
        loader = loader_of(build(recipe, root), **options)
        if state:
            loader.load_state_dict(state)
        pieces += islice(loader, stop if stop is None else min(stop, len(whole) - len(pieces)))
        state = json.loads(json.dumps(loader.state_dict()))
    assert pieces == whole


@settings(max_examples=12)
@given(recipe=recipes(EVERY), workers=st.permutations([0, 1, 2, 3]), stop=st.integers(0, 12))
def test_workers_only_carry_the_splits(root, recipe, workers, stop):
    whole = list(iter(loader_of(build(recipe, root), splits=3)))
    first = loader_of(build(recipe, root), splits=3, num_workers=workers[0])
    before = list(islice(first, min(stop, len(whole))))
    second = loader_of(build(recipe, root), num_workers=workers[1], seed=None)
    second.load_state_dict(first.state_dict())
    assert before + list(iter(second)) == whole


@settings(max_examples=80)
@given(recipe=recipes([*STEPS, "random_map"]), total=st.integers(1, 3), data=st.data())
def test_a_count_alone_gives_the_rest(root, recipe, total, data):
    def run(skip):
        settings = Settings(seed=7, ranks=Shard(total - 1, total), private=True, repeats="replay")
        return list(run_with(pipe, settings, skip))

    pipe = build(recipe, root)
    pipe = data.draw(st.sampled_from([pipe, pipe.batch(3), pipe.batch(2).shuffle(buffer_size=4)]))
    whole = run(0)
    skip = data.draw(st.integers(0, len(whole)))
    assert run(skip) == whole[skip:]


@settings(max_examples=40)
@given(recipe=recipes(EVERY), splits=st.integers(1, 2), stop=st.integers(0, 3))
def test_a_debug_run_gives_the_same_batches_from_the_same_state(root, recipe, splits, stop):
    plain, debugged = (loader_of(build(recipe, root), splits=splits) for _ in range(2))
    batches = iter(plain)
    if len(list(islice(batches, stop))) == stop:
        debugged.load_state_dict(plain.state_dict())
        with runtime_validation_enabled():
            assert list(iter(debugged)) == list(batches)
