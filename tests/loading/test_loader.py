import gc
import inspect
import os
import random
import signal
import threading
import time
from typing import Annotated, Any, TypedDict

import numpy as np
import psutil
import pytest
import torch
from kit import Numbers, eventually, load, resources, run_python, same
from numpy.typing import NDArray
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SequentialSampler,
    TensorDataset,
    get_worker_info,
)

from typedpipes import DataLoader2, IterDataPipe, Shape, ValidationError
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper

TEN = IterableWrapper(range(10))
ROWS = [{"x": np.full(2, n), "pair": (n, str(n))} for n in range(11)]


class Plain(IterableDataset):
    def __iter__(self):
        return iter(ROWS)


@pytest.mark.parametrize(
    "dataset", [IterableWrapper(ROWS), SequenceWrapper(ROWS), ROWS, Plain()], ids=type
)
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options", [{}, {"batch_size": None}, {"batch_size": 4, "drop_last": True}, {"collate_fn": len}]
)
def test_it_yields_the_batches_of_torchs_loader(dataset, workers, options):
    if isinstance(dataset, IterDataPipe) and "drop_last" in options:
        workers = 0  # With workers, torch's loader drops a short batch for each.
    ours = DataLoader2(dataset, num_workers=workers, **options)
    batches = list(ours)
    assert repr(batches) == repr(list(DataLoader(dataset, num_workers=workers, **options)))
    assert isinstance(dataset, Plain) or len(ours) == len(batches)


def test_samplers_of_a_map_style_dataset():
    data = TensorDataset(torch.arange(6))
    by_batch = {"batch_sampler": BatchSampler(SequentialSampler(data), 4, False)}
    for options in ({"sampler": [5, 0, 5]}, by_batch):
        ours = DataLoader2(data, num_workers=2, **options)
        assert repr(list(ours)) == repr(list(DataLoader(data, **options)))
    shuffled = load(list(range(30)), 2, shuffle=True)
    first = list(shuffled)
    assert sorted(first) == list(range(30)) != first != list(shuffled)


def test_batching_outside_the_workers():
    loader = DataLoader2(TEN, 4, num_workers=2, batch_outside_worker=True)
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert len(loader) == 3


def test_shuffling_at_loader_level_and_set_epoch():
    loader = load(IterableWrapper(range(30)), 2, shuffle=True, seed=0)
    first, second = list(loader), list(loader)
    assert sorted(first) == list(range(30)) and first != second
    loader.set_epoch(0)
    assert [list(loader), list(loader)] == [first, second]
    assert list(loader.dataset) == list(range(30))


def test_length_is_exact_or_an_error():
    assert len(DataLoader2(TEN.shuffle(), 4, num_workers=3)) == 3
    for pipe in (TEN.filter(bool), Numbers(3).sharding_filter()):
        with pytest.raises(TypeError):
            len(DataLoader2(pipe, num_workers=2))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"sampler": [0]}, "sampler"),
        ({"batch_sampler": [[0]]}, "batch_sampler"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": None, "drop_last": True}, "drop_last"),
        ({"num_workers": -1}, "num_workers"),
        ({"persistent_workers": True}, "num_workers"),
        ({"timeout": -1}, "timeout"),
        ({"ranks": "all"}, "replicate"),
    ],
)
def test_bad_arguments(options, name):
    with pytest.raises(ValueError, match=name):
        DataLoader2(TEN, **options)


def test_torchs_other_arguments():
    def order(seed):
        generator = torch.Generator().manual_seed(seed)
        return list(load(TEN.shuffle(), generator=generator, in_order=False, pin_memory_device=""))

    assert order(0) == order(0) != order(1)
    ours, theirs = (list(inspect.signature(kind).parameters) for kind in (DataLoader2, DataLoader))
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("dataset", [TEN, SequenceWrapper(range(10))])
def test_a_workers_seed_is_torchs_initial_seed(dataset):
    def report(_):
        worker = get_worker_info()
        return worker.seed - worker.id, torch.initial_seed() - worker.id

    ((seed, initial),) = set(load(dataset.map(report), 2))
    assert seed == initial


def test_a_persistent_worker_keeps_the_seed_that_its_init_function_gave():
    dataset = SequenceWrapper(range(3)).map(lambda _: random.random())
    with load(dataset, 1, persistent_workers=True, worker_init_fn=random.seed) as loader:
        expected = random.Random(0)
        assert [*loader, *loader] == [expected.random() for _ in range(6)]


class Tokens(TypedDict):
    ids: Annotated[torch.Tensor, Shape("b t"), torch.int32]


@pytest.mark.parametrize("wrap", [IterableWrapper, SequenceWrapper, list])
def test_a_declared_type_builds_the_batch(wrap):
    rows = wrap([{"ids": [1, 2], "text": "ab"}, {"ids": [3], "text": "c"}])
    loader = DataLoader2(rows, 2, into=Tokens, pad=0, num_workers=1)
    (batch,) = loader
    assert batch.keys() == {"ids"} and batch["ids"].dtype is torch.int32
    assert batch["ids"].tolist() == [[1, 2], [3, 0]]
    assert loader.element_type is Tokens
    with pytest.raises(ValidationError, match="ids"):
        list(DataLoader2(rows, 2, into=Tokens, collate_fn=lambda rows: rows[0]))
    with pytest.raises(ValueError, match="`pad` needs `into`"):
        DataLoader2(rows, pad=0)


@pytest.mark.parametrize(
    ("element", "batch"),
    [
        (Tokens, Tokens),
        (list[int], list[int]),
        (NDArray[np.float32], torch.Tensor),
        (tuple[int], Any),
    ],
)
def test_the_type_with_no_batch_size(element, batch):
    assert DataLoader2(IterableWrapper([]).validate(element), None).element_type == batch


def test_batches_arrive_on_the_device():
    assert [batch.is_meta for batch in DataLoader2(TEN, 5, device="meta")] == [True, True]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("on_error", ["skip", same])
def test_stats_count_across_workers(workers, on_error):
    rows = IterableWrapper([{"__key__": f"row {n}", "n": n % 4} for n in range(12)])
    inverse = rows.map(lambda row: 1 / row["n"], on_error=on_error)
    for pipe in (inverse, inverse.sharding_filter()):
        loader = DataLoader2(pipe, 2, num_workers=workers, drop_last=True)
        for _ in range(2):
            assert len(list(loader)) == 4
            ((stage, count),) = loader.stats.skipped.items()
            assert stage.startswith("map(<lambda>") and count == 3
        assert sorted(each.source for each in loader.stats.errors) == ["row 0", "row 4", "row 8"]
        assert loader.stats.errors[0].error.startswith("ZeroDivisionError")
        assert (loader.stats.dropped, loader.stats.padded) == (1, 0)
        assert loader.stats.wait_seconds > 0


@pytest.mark.parametrize("workers", [0, 2])
def test_skipping_every_record_is_an_error(workers):
    with pytest.raises(RuntimeError, match=r"skipped every record \(10 in all\)"):
        list(load(TEN.validate(str, on_error="skip"), workers))


def test_workers_know_who_they_are():
    def remember(number):
        get_worker_info().dataset.number = number

    def report(_):
        worker = get_worker_info()
        return worker.dataset.number, worker.id, worker.num_workers

    loader = load(TEN.map(report), 2, worker_init_fn=remember)
    assert set(loader) == {(0, 0, 2), (1, 1, 2)}


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("size", [0, 3, 5000, 100_000])
def test_values_cross_unchanged_and_stay_so(size):
    def values(n):
        base = torch.arange(2 * size).view(2, size) + n
        tensors = [base, base.T, base[:, ::2], base.bfloat16(), base > 3, (base * 1j).conj()]
        arrays = [base.numpy(), base.numpy().T, np.frombuffer(bytes([n]) * size, np.uint8)]
        return [*tensors, *arrays, torch.tensor(n), torch.ones(1, requires_grad=True)]

    held = list(load(IterableWrapper(range(7)).map(values), 2))
    for n, found in enumerate(held):
        assert list(map(type, found)) == list(map(type, values(n)))
        torch.testing.assert_close(found, values(n))
    assert held[0][-1].requires_grad
    held[0][0].add_(1)


class TwoArguments(Exception):
    def __init__(self, code, place):
        super().__init__(f"{code} at {place}", code)
        self.lock = threading.Lock()


@pytest.mark.parametrize("dataset", [TEN, SequenceWrapper([1])])
def test_a_workers_exception_keeps_its_type_arguments_and_notes(dataset):
    class Local(KeyError):
        pass

    for error in (
        TwoArguments(3, "here"),
        Local("a", 1),
        FileNotFoundError(2, "gone", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
    ):

        def fail(_, error=error):
            raise error

        with pytest.raises(type(error)) as caught:
            list(load(dataset.map(fail), 2))
        assert (caught.value.args, str(caught.value)) == (error.args, str(error))
        assert "map(fail)" in caught.value.__notes__[0]
        assert "in fail" in str(caught.value.__cause__)


def test_a_validation_error_keeps_its_facts():
    with pytest.raises(ValidationError) as caught:
        list(load(IterableWrapper([[1], [1, "a"]]).validate(list[int]), 2))
    assert (caught.value.path, caught.value.expected) == ((1,), int)


@pytest.mark.parametrize(
    ("fn", "options", "kind", "message"),
    [
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "killed by signal 9"),
        (lambda _: os._exit(3), {}, RuntimeError, "exit code 3"),
        (lambda _: threading.Lock(), {}, TypeError, "could not pickle"),
        (lambda _: time.sleep(600), {"timeout": 0.3}, RuntimeError, "timed out"),
        (same, {"worker_init_fn": lambda _: 1 / 0}, ZeroDivisionError, "division"),
        (lambda n: os._exit(1) if n else time.sleep(600), {}, RuntimeError, "worker 1"),
    ],
)
def test_a_failing_worker_is_reported_and_nothing_is_left(fn, options, kind, message):
    before = resources()
    with pytest.raises(kind, match=message):
        list(load(TEN.map(fn), 2, **options))
    assert resources() == before


@pytest.mark.parametrize("persistent", [False, True])
def test_a_second_iter_starts_a_fresh_epoch(persistent):
    with load(TEN, 2, persistent_workers=persistent) as loader:
        old = iter(loader)
        next(old)
        assert list(loader) == list(range(10))
        if persistent:
            with pytest.raises(RuntimeError, match="newer iterator"):
                next(old)
        else:
            assert list(old) == list(range(1, 10))


def test_persistent_workers_stay_through_breaks_and_errors():
    with load(
        TEN.map(lambda n: os.getpid() // (9 - n and 1)), 2, persistent_workers=True
    ) as loader:
        first = next(iter(loader))
        with pytest.raises(ZeroDivisionError):
            list(loader)
        assert next(iter(loader)) == first


@pytest.mark.parametrize("persistent", [False, True])
def test_nothing_is_left_after_a_break_with_a_blocked_producer(persistent):
    gc.collect()
    before = resources()
    gc.disable()
    try:
        loader = load(TEN.map(lambda n: n and time.sleep(600)), 2, persistent_workers=persistent)
        for _ in loader:
            break
        unread = iter(loader)
        del loader, unread
        assert resources() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("how", ["os.killpg(0, signal.SIGINT)", "os.kill(os.getpid(), 9)"])
def test_workers_end_with_their_parent(tmp_path, how):
    (tmp_path / "job.py").write_text(f"""if __name__ == "__main__":
        import os, signal
        from kit import load
        from typedpipes.iter import IterableWrapper
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pids = iter(load(IterableWrapper([0, 1]).cycle().map(lambda _: os.getpid()), 2))
        print(next(pids), next(pids), flush=True)
        {how}
        list(pids)
    """)
    result = run_python("job.py", cwd=tmp_path)
    assert result.stderr.count("Traceback") <= 1

    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    one, other = map(int, result.stdout.split())
    assert eventually(lambda: is_gone(one) and is_gone(other))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("workers", [0, 2])
def test_pin_memory(workers):
    pipe = IterableWrapper(range(64)).map(lambda n: {"big": torch.full((500_000,), n), "n": n})
    copies = []
    for batch in DataLoader2(pipe, 2, num_workers=workers, pin_memory=True):
        assert batch["big"].is_pinned() and batch["n"].is_pinned()
        torch.cuda._sleep(20_000_000)  # The copies below then finish long after the batch is freed.
        copies.append([batch[key].cuda(non_blocking=True) for key in ("big", "n")])
    assert all((big == n[:, None]).all() for big, n in copies)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_pin_memory_without_a_gpu_warns():
    with pytest.warns(UserWarning, match="pin_memory"):
        assert len(list(DataLoader2(TEN, pin_memory=True))) == 10


@pytest.mark.parametrize("workers", [0, 2])
def test_a_map_style_epoch_goes_on_after_a_caught_error(workers):
    batches = iter(load(SequenceWrapper([1, 0, 2]).map(lambda n: 2 // n), workers))
    assert next(batches) == 2
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [1]


def test_set_epoch_reaches_a_distributed_sampler_which_ranks_refuses():
    sampler = DistributedSampler(range(40), num_replicas=2, rank=0)
    loader = load(range(40), sampler=sampler)
    loader.set_epoch(3)
    assert (loader.sampler, sampler.epoch) == (sampler, 3)
    with pytest.raises(ValueError, match="DistributedSampler"):
        load(range(40), sampler=sampler, ranks="pad")


def test_a_memory_layout_survives():
    images = torch.rand(2, 3, 40, 50).contiguous(memory_format=torch.channels_last)
    (found,) = load(IterableWrapper([images]), 1)
    assert torch.equal(found, images) and found.stride() == images.stride()
