"""The pool of worker processes, apart from any loader."""

import os
import signal
import sys
import time
from dataclasses import make_dataclass

import pytest
import torch
from kit import resources, same
from torchvision import tv_tensors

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


def tagged(tensor):
    tensor.tag = "kept"
    return tensor


VIEWS = {
    "strided bfloat16": lambda big: big.view(torch.bfloat16)[:10:2],
    "one strided bfloat16": lambda big: big.view(torch.bfloat16)[3:4:7],
    "bfloat16 column": lambda big: big.view(torch.bfloat16).view(-1, 4)[:1, 2],
    "bfloat16 scalar": lambda big: big.view(torch.bfloat16)[5],
    "float8": lambda big: big.view(torch.float8_e4m3fn)[8:20].view(3, 4).T,
    "empty uint16": lambda big: torch.empty(0, 3, dtype=torch.uint16),
    "empty slice": lambda big: big[5:5],
    "expanded": lambda big: big[:3].expand(2, 3),
    "conjugate": lambda big: big.view(torch.complex64)[:3].conj(),
    "negated": lambda big: big.view(torch.complex64)[:3].conj().imag,
    "with a gradient": lambda big: big[:3].requires_grad_(),
    "with an attribute": lambda big: tagged(big[:3]),
    "image": lambda big: tv_tensors.Image(big[:12].view(3, 2, 2)),
    "boxes": lambda big: tv_tensors.BoundingBoxes(big[:4], format="XYXY", canvas_size=(2, 2)),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_arrives_as_only_its_own_bytes(view):
    big = torch.arange(100_000.0)
    sent, found = view(big), ask(workers_for(lambda _: view(big)))
    assert repr(found) == repr(sent)
    assert (type(found), found.shape, vars(found)) == (type(sent), sent.shape, vars(sent))
    assert found.untyped_storage().nbytes() == sent.numel() * sent.element_size()


def test_tensors_that_are_more_than_their_bytes_arrive_too():
    sent = [torch.nn.Parameter(torch.ones(2)), torch.eye(2).to_sparse(), torch.ones(2).to("meta")]
    assert repr(ask(workers_for(lambda _: sent))) == repr(sent)


def record_class(field):
    return make_dataclass("Row", [field])


def test_classes_from_one_factory_come_back_as_themselves():
    one, other = record_class("a"), record_class("b")
    workers = workers_for(lambda new: record_class("c")(3) if new else [one(1), other(2)])
    with pytest.raises(LookupError, match="Row, which was created inside a worker"):
        ask(workers, True)
    assert ask(workers, False) == [one(1), other(2)]


def test_a_worker_closes_its_handler(tmp_path):
    class Handler:
        def close(self):
            (tmp_path / "closed").touch()

    workers_for(Handler()).close()
    assert (tmp_path / "closed").exists()


def test_an_answer_may_hold_more_buffers_than_one_system_call_takes():
    rows = torch.arange(1100 * 4096, dtype=torch.int32).view(1100, -1)
    assert torch.equal(torch.stack(ask(workers_for(list), rows)), rows)
