"""The life of a worker process."""

import pickle
import random
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from typedpipes.core.pipes import pickling
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Shard
from typedpipes.hints import describe
from typedpipes.loading.jobs import Failed, Job, Order
from typedpipes.loading.workers.packing import Packed, pack, unpack
from typedpipes.loading.workers.remote_errors import RemoteError
from typedpipes.loading.workers.transport import Channel


class Signal(Enum):
    """An answer that is not a batch."""

    END = "end"


@dataclass(frozen=True)
class Assignment:
    """All that a worker is given. It is pickled in one piece, so its parts stay linked."""

    job: Job
    dataset: Any
    init_fn: Callable[[int], object] | None

    def __reduce__(self) -> tuple[Any, ...]:
        last = getattr(self.job, "pipe", self.dataset)
        return _unpickled, pickling.dumps((self.job, self.dataset, self.init_fn), last)


def _unpickled(data: bytes, shared: list[object]) -> Assignment | Exception:
    try:
        return Assignment(*pickling.loads(data, shared))
    except Exception as error:  # Reported as the answer to the first request.
        return error


def serve(channel: Channel, assignment: Assignment | Exception, workers: Shard) -> None:
    """Give one answer to each request, until the loader closes its end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The loader gets Ctrl-C too, and stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    requests: list[object] = []
    answers: Iterator[Packed] = iter(())
    first_epoch = True
    try:
        while True:
            message = unpack(channel.receive())
            if isinstance(message, Order):
                pending = iter(requests.pop, Signal.END)
                answers = _answers(assignment, message, workers, pending, first_epoch)
                first_epoch = False
            else:
                requests[:] = [message]
                channel.send(next(answers, None) or pack(Signal.END))
    except EOFError, ConnectionError:
        del answers


def _answers(
    assignment: Assignment | Exception,
    order: Order,
    workers: Shard,
    requests: Iterator[object],
    first_epoch: bool,
) -> Iterator[Packed]:
    try:
        if isinstance(assignment, Exception):
            raise assignment
        _take_up(order, workers, assignment.dataset)
        if first_epoch and assignment.init_fn:
            assignment.init_fn(workers.number)
        for batch in assignment.job.answers(order, workers, requests):
            if type(batch) is Failed:
                batch = Failed([RemoteError(batch.errors.pop(), workers.number)])
            yield _packed(batch)
    except Exception as error:
        yield pack(RemoteError(error, workers.number))


def _take_up(order: Order, workers: Shard, dataset: Any) -> None:
    """Seed the global generators for this epoch, and make `get_worker_info()` answer."""
    seed = derive_seed(order.seed, order.epoch, *order.ranks.then(workers))
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    np.random.seed([seed >> 32, seed % 2**32])
    # As in torch, `seed - id` is common to the workers. Here it is common to the ranks too.
    common = derive_seed(order.seed, order.epoch) // 2
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=workers.number, num_workers=workers.total, seed=common + workers.number, dataset=dataset
    )


def _packed(batch: object) -> Packed:
    try:
        return pack(batch)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        error.add_note(
            f"A worker could not pickle {describe(batch)}. Yield tensors, arrays and other "
            "plain data, with classes that are defined at the top level of a module"
        )
        raise
