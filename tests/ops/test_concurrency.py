import threading
import time

import pytest
import torch
from kit import Numbers, eventually, load, resources

from typedpipes.iter import IterableWrapper

OPS = [lambda p: p.prefetch(3), lambda p: p.threadpool_map(lambda n: n, scheduled_tasks=3)]


@pytest.mark.parametrize("op", OPS)
def test_exceptions_are_data_and_a_failure_arrives_in_order(op):
    errors = [ValueError(), StopIteration()]
    assert list(op(IterableWrapper(errors))) == errors
    elements = iter(op(IterableWrapper([1, 1, 0]).map(lambda n: 1 // n)))
    assert [next(elements), next(elements)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(elements)


@pytest.mark.parametrize("op", OPS)
def test_reading_ahead_is_bounded_and_leaves_no_thread(op):
    before, read = resources(), []
    for _ in op(Numbers(1000).map(read.append)):
        assert eventually(lambda: len(read) >= 3)
        break
    assert len(read) <= 5
    assert resources() == before
    with pytest.raises(ZeroDivisionError):
        list(op(Numbers(1000)).map(lambda n: 1 // n))
    assert resources() == before


def test_closing_does_not_wait_for_a_blocked_source():
    release = threading.Event()
    elements = iter(Numbers(2).map(lambda n: n and release.wait(60)).prefetch())
    before = threading.active_count()
    next(elements)
    elements.close()
    assert threading.active_count() == before + 1
    release.set()
    assert eventually(lambda: threading.active_count() == before)


def test_threadpool_map_runs_calls_together_and_keeps_the_order():
    together = threading.Barrier(3, timeout=30)

    def slow(n):
        together.wait()
        time.sleep(0.01 * (2 - n % 3))
        return n

    assert list(Numbers(6).threadpool_map(slow, max_workers=3)) == list(range(6))


def test_the_cache_keeps_only_a_complete_pass():
    calls = []
    cached = Numbers(3).map(lambda n: calls.append(n) or n).in_memory_cache()
    assert list(cached.header(1)) == [0]
    assert list(cached) == list(cached) == [0, 1, 2]
    assert (calls, len(cached)) == ([0, 0, 1, 2], 3)


def test_a_cache_that_is_too_small_keeps_nothing_and_loses_nothing():
    calls = []
    cached = Numbers(3).map(lambda n: calls.append(n) or bytes(2**19)).in_memory_cache(size=1)
    assert len(list(cached)) == len(list(cached)) == 3
    assert len(calls) == 6


def test_workers_use_a_filled_cache_or_fill_their_own():
    stamped = IterableWrapper(range(8)).map(lambda n: (n, time.monotonic_ns()))
    own = load(stamped.in_memory_cache().shuffle(), 2, persistent_workers=True)
    first = sorted(own)
    assert sorted(own) == first and [n for n, _ in first] == list(range(8))
    filled = stamped.in_memory_cache()
    assert list(filled) == list(load(filled, 2))


def test_a_break_does_not_wait_for_a_blocked_call():
    release = threading.Event()
    before = threading.active_count()
    for _ in Numbers(2).threadpool_map(lambda n: n and release.wait(600)):
        time.sleep(0.05)
        break
    assert threading.active_count() > before
    release.set()
    assert eventually(lambda: threading.active_count() == before)


@pytest.mark.parametrize(
    ("source", "thread"),
    [
        (IterableWrapper(range(40)), "typedpipes-prefetch"),
        (IterableWrapper(range(40)).map(lambda _: torch.rand(())), "MainThread"),
        (Numbers(40), "MainThread"),
    ],
)
def test_under_a_loader_prefetch_has_its_thread_unless_the_code_above_may_draw(source, thread):
    names = load(source.map(lambda _: threading.current_thread().name).prefetch())
    assert list(names)[-1] == thread
