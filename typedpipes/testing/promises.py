"""One call that holds a pipe to the promises that every op must keep."""

import copy
import gc
import io
import json
import os
import pickle
import textwrap
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any, Literal, get_args

import numpy as np
import torch

from typedpipes.core.model.chunk import DataChunk
from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.levels import runtime_validation_enabled
from typedpipes.core.model.node import (
    attributes_of,
    contract_of,
    graph_of,
    sources_of,
    with_pipes_replaced,
)
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.core.run.plan.marks import is_mark
from typedpipes.core.run.plan.planning import UnmarkedError
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import run_with
from typedpipes.hints import describe, printable
from typedpipes.iter.indexing import MapToIterConverter
from typedpipes.iter.splitting import ShardingFilter
from typedpipes.loading import DataLoader2

__all__ = ["Promise", "check_pipe"]

_INPUTS_TRIED = 30

type Promise = Literal[
    "types", "kind", "second_pass", "independent", "len", "pickle", "shards", "resume", "files"
]


def check_pipe(
    make_pipe: Callable[[], IterDataPipe[object] | MapDataPipe[object]],
    *,
    skip: Iterable[Promise] = (),
    limit: int = 10_000,
) -> None:
    """Raise AssertionError, naming the promise, unless the pipes that `make_pipe` builds keep all.

    >>> check_pipe(lambda: IterableWrapper(range(10)).shuffle().batch(3))

    - "types": the elements match the declared type, in a debug run.
    - "kind": each op does what its `kind` says.
    - "second_pass": a second pass gives the same elements.
    - "independent": two iterators don't disturb each other.
    - "len": a pipe that has a length yields that many elements.
    - "pickle": a pickled copy gives the same elements.
    - "shards": the shares of 2 and of 3 workers add up to the whole.
    - "resume": a loader resumed half-way gives the rest.
    - "files": stopping early leaves no file open.

    Name in `skip` those that can't apply. A pass is read up to `limit` elements, so an endless
    pipe need skip only "shards". Random ops are seeded for the check.

    Args:
        make_pipe: A function that builds the pipe.
        skip: The promises to leave out.
        limit: The most elements to read in one pass.
    """
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skipped - set(get_args(Promise.__value__)):
        raise ValueError(f"`skip` has unknown promises: {sorted(unknown)}")
    if not callable(make_pipe):
        raise TypeError("`make_pipe` must be a function that builds the pipe: `lambda: MyOp(...)`")
    trial = _Trial(make_pipe, limit)
    for promise in get_args(Promise.__value__):
        if promise not in skipped:
            try:
                getattr(trial, f"check_{promise}")()
            except Exception as error:
                cause = "" if isinstance(error, _Broken) else f"{type(error).__name__}: "
                raise AssertionError(
                    f'The pipe broke the promise "{promise}": {cause}{error}\n'
                    f'If that promise cannot apply to it, pass skip=["{promise}"].'
                ) from error


class _Broken(Exception):
    pass


class _Trial:
    def __init__(self, make_pipe: Callable[[], Any], limit: int) -> None:
        self._make_pipe, self._limit = make_pipe, limit

    def _pipe(self) -> IterDataPipe[object]:
        pipe = self._make_pipe()
        if not isinstance(pipe, IterDataPipe | MapDataPipe):
            raise _Broken(f"`make_pipe` must return a pipe but returned {describe(pipe)}")
        return MapToIterConverter(pipe) if isinstance(pipe, MapDataPipe) else pipe

    def _pass(self, pipe: IterDataPipe[object]) -> Iterator[Hashable]:
        return islice(map(_frozen, run_with(pipe, Settings(seed=0))), self._limit)

    def _loader(self, pipe: IterDataPipe[object], workers: int = 0) -> DataLoader2[Hashable]:
        return DataLoader2(pipe, None, collate_fn=_frozen, num_workers=workers, seed=0)

    def check_types(self) -> None:
        with runtime_validation_enabled():
            list(self._pass(self._pipe()))

    def check_kind(self) -> None:
        pipe = self._pipe()
        for op, sources in graph_of(pipe).values():
            terms = contract_of(op)
            if (
                terms.splittable
                and op._is_iter_pipe
                and [each._is_iter_pipe for each in sources] == [True]
            ):
                if terms.kind == "map":
                    self._check_one_for_one(op, sources[0])
                if not (terms.holds or terms.saves or terms.random or terms.fixed_input):
                    self._check_stateless(op, sources[0])

    def _check_one_for_one(self, op: Any, source: Any) -> None:
        read, made = (len(list(self._pass(each))) for each in (source, op))
        if read != made and not is_mark(op):
            raise _Broken(
                f'{stage_text(op)}, has kind="map" but made {made} elements of {read}. Declare '
                '"flat_map" if each input gives any number, or else "whole"'
            )

    def _check_stateless(self, op: Any, source: Any) -> None:
        def outputs(start: int, stop: int) -> list[Hashable]:
            inputs = IterableWrapper(
                lambda: islice(run_with(source, Settings(seed=0)), start, stop)
            )
            twin = copy.copy(op)
            for name, value in attributes_of(op).items():
                setattr(
                    twin,
                    name,
                    with_pipes_replaced(value, lambda pipe: inputs if pipe is source else pipe),
                )
            return list(self._pass(twin))

        count = min(len(list(self._pass(source))), _INPUTS_TRIED)
        if len(together := outputs(0, count)) < self._limit and together == outputs(0, count):
            apart = [each for start in range(count) for each in outputs(start, start + 1)]
            subject = (
                f"{stage_text(op)}, keeps state between inputs, so its kind is 'whole'. Given "
                "them one by one, it"
            )
            _compare(together, apart, subject)

    def check_second_pass(self) -> None:
        pipe = self._pipe()
        _compare(list(self._pass(pipe)), list(self._pass(pipe)), "the second pass")

    def check_independent(self) -> None:
        pipe = self._pipe()
        early = self._pass(pipe)
        first, second = list(islice(early, 1)), list[Hashable]()
        for element in self._pass(pipe):
            second.append(element)
            first += islice(early, 1)
        alone = list(self._pass(self._pipe()))
        _compare(alone, [*first, *early], "the first of two iterators")
        _compare(alone, second, "the second of two iterators")

    def check_len(self) -> None:
        pipe = self._pipe()
        try:
            length = len(pipe)
        except TypeError:
            return
        if (count := len(list(self._pass(pipe)))) != min(length, self._limit):
            raise _Broken(f"len() is {length} but a pass gave {count} elements")

    def check_pickle(self) -> None:
        pipe = self._pipe()
        twin = pickle.loads(pickle.dumps(pipe))
        _compare(list(self._pass(pipe)), list(self._pass(twin)), "the pickled copy")

    def check_shards(self) -> None:
        # Shards rightly batch and draw differently, so the test may move above our ops that do.
        faults = []
        for steps in _comparable_points(self._pipe()):
            if (fault := self._shard_fault(steps)) is None:
                return
            faults.append(fault)
        raise _Broken(faults[-1])

    def _shard_fault(self, steps: int) -> str | None:
        def pipe() -> IterDataPipe[object]:
            return _upstream(self._pipe())[steps]

        whole = _tally(islice(self._loader(pipe()), self._limit + 1), self._limit)
        for workers in (2, 3):
            try:
                batches = iter(self._loader(pipe(), workers))
            except UnmarkedError:
                batches = iter(self._loader(ShardingFilter(pipe()), workers))
            if (shared := _tally(islice(batches, 4 * self._limit), 4 * self._limit)) != whole:
                return (
                    f"{workers} workers lost {(whole - shared).total()} of {whole.total()} "
                    f"elements and added {(shared - whole).total()}"
                )
        return None

    def check_resume(self) -> None:
        whole = list(islice(self._loader(self._pipe()), self._limit))
        stopped, resumed = self._loader(self._pipe()), self._loader(self._pipe())
        before = list(islice(stopped, len(whole) // 2))
        resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
        _compare(whole, [*before, *islice(resumed, self._limit - len(before))], "the resumed run")

    def check_files(self) -> None:
        pipe = self._pipe()
        gc.collect()
        before = len(os.listdir("/dev/fd"))
        list(islice(self._pass(pipe), 1))
        if (extra := len(os.listdir("/dev/fd")) - before) > 0:
            raise _Broken(f"{extra} file(s) stayed open after the iterator was dropped")


def _upstream(pipe: Any) -> list[IterDataPipe[object]]:
    """The pipe, and then the source of each built-in op in the chain that it ends with."""
    chain = [pipe]
    while (
        contract_of(pipe).kind
        and len(sources := sources_of(pipe)) == 1
        and sources[0]._is_iter_pipe
    ):
        chain.append(pipe := sources[0])
    return chain


def _comparable_points(pipe: IterDataPipe[object]) -> list[int]:
    """How far up that chain to compare: at its end, or above an op that batches or draws."""
    terms = list(map(contract_of, _upstream(pipe)[:-1]))
    varies = [
        each.splittable and (each.random or each.holds) and not each.passes_through
        for each in terms
    ]
    return [0, *(steps for steps, differs in enumerate(varies, 1) if differs)]


def _compare(expected: list[Hashable], found: list[Hashable], subject: str) -> None:
    for index, (one, other) in enumerate(zip(expected, found, strict=False)):
        if one != other:
            place, was, now = _difference(one, other)
            raise _Broken(f"{subject} gave {now} for {was}, in element {index}{place}")
    if len(found) != len(expected):
        raise _Broken(f"{subject} gave {len(found)} elements for {len(expected)}")


def _difference(one: Any, other: Any) -> tuple[str, str, str]:
    """The path to the first part in which two snapshots differ, and that part of each."""
    if isinstance(one, tuple) and isinstance(other, tuple) and one[0] == other[0]:
        if (
            len(one) == 2 == len(other)
            and isinstance(one[1], frozendict)
            and one[1].keys() == other[1].keys()
        ):
            steps = [(f"[{key!r}]", one[1][key], other[1][key]) for key in one[1]]
        elif one[0] in ("list", "tuple", DataChunk.__name__) and len(one) == len(other):
            steps = [(f"[{n}]", one[n + 1], other[n + 1]) for n in range(len(one) - 1)]
        else:
            steps = []
        for step, mine, theirs in steps:
            if mine != theirs:
                place, was, now = _difference(mine, theirs)
                return f" at {step}{place.removeprefix(' at ')}", was, now
    return "", _shown(one), _shown(other)


def _shown(snapshot: Any) -> str:
    if not isinstance(snapshot, tuple):
        return describe(snapshot)
    kind, *parts = snapshot
    if parts and isinstance(parts[0], frozendict):
        return f"{kind} with the keys {list(parts[0])}"
    return printable(textwrap.shorten(" ".join(map(str, [kind, *parts])), 120, placeholder=" ..."))


def _tally(elements: Iterable[Any], most: int) -> Counter[Hashable]:
    """Count the elements, looking inside batches, since shards cut those differently."""
    pending = list(elements)
    if len(pending) > most:
        raise _Broken(f"it did not end within {most} elements; raise `limit` if it is finite")
    tally: Counter[Hashable] = Counter()
    for element in pending:
        if isinstance(element, tuple) and element[:1] == (DataChunk.__name__,):
            pending += element[1:]
        else:
            tally[element] += 1
    return tally


def _frozen(value: Any) -> Hashable:
    """A snapshot of an element that can be compared, hashed and sent between processes."""
    kind = type(value).__name__
    if isinstance(value, io.IOBase):
        return "stream", value.read()
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return kind, str(value.dtype), tuple(value.shape), repr(value.tolist())
    if isinstance(value, Mapping):
        return kind, frozendict({_frozen(key): _frozen(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return kind, *map(_frozen, value)
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(_frozen, value))
    if value is None or type(value) in (int, bool, str, bytes):
        plain: Hashable = value
        return plain
    with suppress(AttributeError):
        return kind, getattr(value, "size", None), value.tobytes()  # An image.
    state = {} if isinstance(value, Enum | PurePath) else attributes_of(value)
    fields = frozendict({name: _frozen(item) for name, item in state.items()})
    return kind, fields or repr(value).partition(" at 0x")[0]
