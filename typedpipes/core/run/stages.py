"""A stage is a pipe with its place in one run. Opening it starts a pass.

A built-in op runs as a shallow copy whose sources are `Input`s, so its loop pays nothing for the
settings. A user's op may keep state on `self`, so it runs as it is, inside a context in which
`iter(source)` finds the same `Input`s.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress, islice, repeat
from operator import call
from types import GeneratorType
from typing import Any
from weakref import WeakValueDictionary

from typedpipes.core.model.arguments import OnError
from typedpipes.core.model.construction import name_of
from typedpipes.core.model.levels import Level, context_at
from typedpipes.core.model.node import Node, as_written, with_pipes_replaced
from typedpipes.core.model.traits import Traits
from typedpipes.core.run.dealing import hands
from typedpipes.core.run.hooks import prepare
from typedpipes.core.run.isolation import isolated, isolated_if_random
from typedpipes.core.run.passes import Pass, current_pass
from typedpipes.core.run.replay import replayed
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import WHOLE, Settings, Shard
from typedpipes.core.run.tracing import Receiver, traced

#: The sources of the users' ops that are running, by id, for threads that have no context.
awaited: WeakValueDictionary[int, Input] = WeakValueDictionary()


@dataclass(slots=True, eq=False)
class Stage:
    """One pipe in one run."""

    pipe: Node
    traits: Traits
    built_in: bool
    settings: Settings
    inputs: dict[int, Stage] = field(default_factory=dict)
    #: The part of the data that the op sees.
    part: Shard = WHOLE
    #: The part of the op's output that the stage keeps.
    take: Shard = WHOLE
    #: Makes that part a random one.
    deal_seed: int | None = None
    #: The part to ask of a user's op that has `apply_sharding`.
    told: Shard | None = None
    #: Its randomness depends on neither the run's seed nor the epoch.
    pinned: bool = False
    #: It is split, and user code runs in it or above it.
    isolated: bool = False
    #: A stage below it is isolated.
    guarded: bool = False
    #: It is `steered`, or a stage above it is.
    steered: bool = False
    #: State that the branches of one fork share, if all of them are in this run.
    shared: dict[str, Any] | None = None
    #: For a pipe that is built inside a user's op, on that op's source: the source.
    borrowed: Input | None = None
    #: Its length, or why that is not known.
    _length: int | str | None = None

    @property
    def output_part(self) -> Shard:
        """The part of the data that leaves the stage."""
        return self.part.then(self.take)

    @property
    def on_error(self) -> OnError:
        """What becomes of a record that the op fails on."""
        own: OnError | None = vars(self.pipe).get("on_error") if self.built_in else None
        if own == "raise" and self.settings.on_error:
            return self.settings.on_error
        return own or "raise"

    def common_seed(self, chosen: int | None = None, pipe: Node | None = None) -> int:
        """The seed that all shards have for this stage, or for a map-style pipe above it."""
        fixed = self.pinned or (pipe is not None and self.settings.seeds_differ)
        epoch = 0 if fixed else self.settings.epoch
        if chosen is not None:
            return derive_seed(chosen, epoch)
        number = self.settings.numbers.get(id(self.pipe if pipe is None else pipe), -1)
        return derive_seed(0 if fixed else self.settings.drawn_seed(), epoch, number)

    def open(self, run: Pass, skip: int = 0) -> Iterator[Any]:
        """Start the pass `run`, leaving out the first `skip` elements."""
        if self.isolated:
            # What the skipped calls drew from the global generators must be drawn again.
            again = skip if self.steered else 0
            return _dropping(again, isolated(partial(self._share, run, skip - again), run.seed()))
        if self.traits.steered and self.settings.ranks is not None and not self.guarded:
            # Code that shuffles or samples by itself must do the same when the loader resumes.
            start = partial(self._share, run, 0)
            return _dropping(skip, isolated_if_random(start, run.seed(), self.settings.generators))
        return self._share(run, skip)

    def _share(self, run: Pass, skip: int) -> Iterator[Any]:
        number, total = self.take
        elements = self._elements(run, skip * total)
        if total > 1 and self.deal_seed is not None:
            seed = derive_seed(self.deal_seed, run.turn)
            elements = compress(elements, hands(self.take, seed, skip, self._known_length()))
        elif total > 1:
            elements = islice(elements, number, None, total)
        return self.settings.watch(self, elements) if self.settings.watch else elements

    def _elements(self, run: Pass, skip: int) -> Iterator[Any]:
        traits = self.traits
        if skip and not run.tracing:
            if traits.seeks or traits.one_to_one:
                return self.body(Pass(self, run.turn, run.level, skip), skip_inputs=skip)
            if traits.batch_size:
                return self.body(run, skip_inputs=skip * traits.batch_size)
            if traits.reorders:
                return replayed(self, run, skip)
        elements = self.body(run)
        return _dropping(skip, traced(elements, run) if run.tracing else elements)

    def body(
        self, run: Pass, *, skip_inputs: int = 0, feed: Iterable[Any] | None = None
    ) -> Iterator[Any]:
        """Run the op's own loop, over its sources or over `feed`."""
        if self.borrowed is not None:
            return iter(self.borrowed)
        if self.built_in:
            op = self._bound(lambda source: Input(source, self, run, skip_inputs, feed))
            vars(op)["_bound_pass"] = run
        else:
            op = self.pipe
            run.inputs = {key: Input(each, self, run) for key, each in self.inputs.items()}
            awaited.update(run.inputs)
        start = partial(self._start, op, run)
        if (self.traits.opens_pipes or self.isolated) and current_pass.get() is not run:
            context = context_for(run)
            elements = within(context, context.run(start))
        else:
            elements = start()
        return run.skipped.with_total(elements) if run.skipped else elements

    def _start(self, op: Any, run: Pass) -> Iterator[Any]:
        if not self.built_in:
            prepare(op, run)
        elements: Iterator[Any] = as_written(op, "__iter__")
        if not hasattr(elements, "__next__"):
            found = type(elements).__name__
            raise TypeError(f"`{name_of(op)}.__iter__` must return an iterator, not a {found}")
        if self.traits.foreign and not isinstance(elements, GeneratorType):
            # A hand-written iterator may start again on `iter()`, or on `next()` after its end.
            return chain(map(call, repeat(elements.__next__)))
        return elements

    def _bound(self, connect: Callable[[Stage], object]) -> Node:
        def swap(source: Node) -> object:
            stage = self.inputs.get(id(source))
            return source if stage is None else connect(stage)

        op = object.__new__(type(self.pipe))
        vars(op).update(vars(self.pipe))
        if self.inputs:
            for name, value in vars(self.pipe).items():
                if isinstance(value, (Node, list, tuple, dict)):
                    vars(op)[name] = with_pipes_replaced(value, swap)
        return op

    def _whole_length(self) -> int:
        op: Any = self.pipe
        if self.part != WHOLE and (not self.built_in or self.traits.foreign):
            raise TypeError(f"The length of a shard of {name_of(op)} is not known")
        if self.built_in:
            op = self._bound(lambda source: source)
            vars(op)["_part"] = self.part
        length: int = as_written(op, "__len__")
        return length

    def _known_length(self) -> int | None:
        """The length before `take`. Measured from the top down, which needs no deep recursion."""
        stack = [self]
        while self._length is None:
            stage = stack[-1]
            if waiting := [each for each in stage.inputs.values() if each._length is None]:
                stack += waiting
                continue
            try:
                stage._length = stage._whole_length()
            except (TypeError, NotImplementedError) as error:
                stage._length = str(error)
            stack.pop()
        return self._length if isinstance(self._length, int) else None

    def __len__(self) -> int:
        if (length := self._known_length()) is None:
            raise TypeError(self._length)
        return self.take.size(length)

    def __bool__(self) -> bool:
        return True


class Input:
    """What an op iterates in place of a source."""

    def __init__(
        self,
        stage: Stage,
        reader: Stage,
        run: Pass,
        skip: int = 0,
        feed: Iterable[Any] | None = None,
    ) -> None:
        self.stage = stage
        self.level = run.level
        self.thread = threading.current_thread()
        self.times_opened = 0
        self._turn = run.turn
        self._skip = skip
        self._feed = feed
        self._receiver = run.trail and Receiver(run.trail, run.wanted, reader, stage)

    def __iter__(self) -> Iterator[Any]:
        return self.open(self.level) if self._feed is None else iter(self._feed)

    def open(self, level: Level) -> Iterator[Any]:
        """Start a pass of the source."""
        turn = derive_seed(self._turn, self.times_opened) if self.times_opened else self._turn
        self.times_opened += 1
        run = Pass(self.stage, turn, level)
        return self._receiver.open(run) if self._receiver else self.stage.open(run, self._skip)

    def __len__(self) -> int:
        return len(self.stage)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stage.pipe, name)


def context_for(run: Pass) -> Context:
    """A context in which pipes find the pass and its validation level."""
    context = context_at(run.level)
    context.run(current_pass.set, run)
    return context


def within[T](context: Context, elements: Iterator[T]) -> Iterator[T]:
    """Enter `context` for each step of the iterator."""
    return map(context.run, repeat(elements.__next__))


def _dropping[T](count: int, elements: Iterator[T]) -> Iterator[T]:
    return islice(elements, count, None) if count else elements
