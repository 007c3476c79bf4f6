"""The pool of worker processes, apart from any loader."""

import os
import signal
import sys
import time

import pytest
import torch
from kit import resources, same

from typedpipes.loading.workers.processes import Workers


def workers_for(handler, count=1, **options):
    defaults = {"context": None, "prefetch": 2, "timeout": 0, "pin_memory": False}
    return Workers(handler, count, **defaults | options)


def ask(workers, request=None):
    workers.submit(0, request)
    return workers.result(0)


@pytest.mark.parametrize("size", [1, 10_000, 500_000])
def test_answers_and_errors_come_in_turn_and_held_ones_never_change(size):
    before = resources()
    workers = workers_for(lambda n: torch.full((size,), 60 // n), 2)
    held = []
    for n in range(1, 6):
        for number in (0, 1):
            workers.submit(number, 0)
            workers.submit(number, n)
        for number in (1, 0):
            with pytest.raises(ZeroDivisionError):
                workers.result(number)
            held.append(workers.result(number))
    workers.submit(0, 1)
    assert workers.settle()
    assert ask(workers, 60)[0] == 1
    del workers
    assert [each.unique().item() for each in held[::2]] == [60, 30, 20, 15, 12]
    assert resources() == before


@pytest.mark.parametrize("size", [1, 500_000])
@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9.*memory"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "signal 15.*Another process"),
        (lambda: sys.exit(3), "exit code 3. Look for a call of `exit`"),
        (lambda: time.sleep(600), "timed out"),
    ],
)
def test_a_lost_worker_closes_the_pool_and_names_the_cause(end, message, size):
    before = resources()
    timeout = 1 if message == "timed out" else 0
    workers = workers_for(lambda last: end() if last else torch.ones(size), timeout=timeout)
    ask(workers, False)
    with pytest.raises(RuntimeError, match=message):
        ask(workers, True)
    assert not workers.settle()
    assert resources() == before
    with pytest.raises(RuntimeError, match="closed"):
        ask(workers)


def test_a_request_may_be_large():
    assert ask(workers_for(same), list(range(200_000))) == list(range(200_000))
