"""The DataPipes of torch and of torchdata."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from typedpipes.core.foreign.reader import StreamReader, as_worker, is_loading, linked, reachable
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.rng import derive_seed

_DEFAULT_GROUP = 1


def _is_pipe(value: object) -> bool:
    return hasattr(type(value), "register_datapipe_as_function")


def _is_free_mark(pipe: Any) -> bool:
    """Whether it can be told its part, and has not been told one by hand."""
    return hasattr(type(pipe), "apply_sharding") and vars(pipe).get("num_of_instances", 1) == 1


def _marks(pipe: object) -> list[Any]:
    """The nearest marks, if every element of the pipe passes one of them."""
    if _is_free_mark(pipe):
        return [pipe]
    above = [_marks(source) for source in linked(pipe, _is_pipe)]
    return [mark for marks in above for mark in marks] if all(above) else []


def _copied(root: object) -> Any:
    """The graph with state of its own, since each of these pipes allows one iterator at a time."""
    pipes = reachable(root, _is_pipe)
    twins: dict[int, Any] = {id(pipe): object.__new__(type(pipe)) for pipe in pipes}
    for pipe in pipes:
        state = vars(twins[id(pipe)])
        state.update(vars(pipe))
        for name, value in vars(pipe).items():
            if _is_pipe(value) or not (callable(value) or name in ("iterable", "sequence")):
                with suppress(TypeError):  # A lock or a generator, which can only be shared.
                    state[name] = copy.deepcopy(value, twins)
    return twins[id(root)]


class TorchPipe(StreamReader):
    """Does for a copy of the graph what torch's loader does: seeds it and tells its marks."""

    offers = ("__iter__", "register_datapipe_as_function")

    @classmethod
    def reads(cls, source: object) -> bool:
        """Whether `source` is an `IterDataPipe` of torch's. A map-style one has no `reset`."""
        return super().reads(source) and hasattr(type(source), "reset")

    def has_even_shares(self) -> bool:
        """Whether it is divided by element, and keeps its length from there on."""
        return all(len(mark) == len(self.source) for mark in _marks(self.source))

    def most_parts(self, run: Pass) -> int | None:
        """Any number, if it has a `sharding_filter`."""
        return None if _marks(self.source) else 1

    def part(self, run: Pass, part: Shard) -> Iterator[Any]:
        """The elements that its marks keep."""
        if not is_loading(run):
            return as_worker(WHOLE, self.source)
        twin = _copied(self.source)
        for number, pipe in enumerate(reachable(twin, _is_pipe)):
            if hasattr(type(pipe), "set_seed"):
                pipe.set_seed(derive_seed(run.seed(), number))
        for mark in _marks(twin) if part != WHOLE else []:
            takes_group = len(inspect.signature(mark.apply_sharding).parameters) > 2
            vars(mark).get("groups", {}).clear()
            mark.apply_sharding(part.total, part.number, *[_DEFAULT_GROUP] * takes_group)
        return as_worker(WHOLE, twin)
