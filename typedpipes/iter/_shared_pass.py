"""The one pass over a source that the branches of `fork`, `demux` and `unzip` share."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import chain
from typing import Any, Self

from typedpipes.core.model.arguments import at_least
from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.provenance import Provenance, Trail
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import Pass, running

#: Hands an element of the source to the branches, given a function for each that takes a value.
type Route = Callable[[Any, list[Callable[[Any], None]]], None]

_END: Any = sentinel("_END")

#: The lengths found so far by the outermost `len()`, which would else double at each diamond.
_lengths: ContextVar[dict[int, int]] = ContextVar("lengths")


class Siblings:
    """What the branches of one op have in common."""

    def __init__(self, count: int, buffer_size: int, aligned: bool) -> None:
        self.count = count
        #: The n-th elements of all branches belong together.
        self.aligned = aligned
        self.buffer_size = at_least("buffer_size", buffer_size, -1)
        #: Holds the pass for branches that are iterated separately.
        self.shared: dict[str, Any] = {}
        self.joining = threading.Lock()

    def __reduce__(self) -> tuple[type[Siblings], tuple[int, int, bool]]:
        return Siblings, (self.count, self.buffer_size, self.aligned)


class _TracedQueue(deque[Any]):
    """In a debug run, a queue that keeps the source of each value."""

    source: Provenance = None

    def __init__(self, trail: Trail) -> None:
        super().__init__()
        self._trail = trail

    def append(self, value: object, /) -> None:
        super().append((value, self._trail.last))

    def popleft(self) -> object:
        value, self.source = super().popleft()
        return value


class _SharedPass:
    def __init__(self, source: Iterable[Any], siblings: Siblings, trail: Trail | None) -> None:
        self.elements = iter(source)
        self.queues = [
            _TracedQueue(trail) if trail else deque[Any]() for _ in range(siblings.count)
        ]
        self.puts = [queue.append for queue in self.queues]
        self.limit = siblings.buffer_size
        #: How many elements can be read before any queue could be over the limit.
        self.room = self.limit
        self.joined: set[int] = set()
        self.overrun: set[int] = set()
        self.failure: str | None = None
        self.lock = threading.Lock()

    def read(self, index: int, route: Route, run: Pass) -> Iterator[Any]:
        queue, puts, lock = self.queues[index], self.puts, self.lock
        traced = isinstance(queue, _TracedQueue)
        while True:
            with lock:
                while not queue:
                    if self.failure or index in self.overrun:
                        run.fail(self._lost_place(index, run))
                    try:
                        if (element := next(self.elements, _END)) is _END:
                            return
                        try:
                            route(element, puts)
                        except Exception as error:
                            run.fail(error, element)
                    except BaseException as error:
                        self.failure = repr(error)
                        raise
                    self.room -= 1
                    if self.room < 0 <= self.limit:
                        self._check_queues(index)
                value = queue.popleft()
            if traced:
                run.source = queue.source  # type: ignore[attr-defined]
            yield value

    def _check_queues(self, reader: int) -> None:
        """Stop keeping elements for a branch that is far behind, and may never be read at all."""
        for index, queue in enumerate(self.queues):
            if index != reader and len(queue) > self.limit:
                self.overrun.add(index)
                queue.clear()
                self.puts[index] = deque[Any](maxlen=0).append
        self.room = self.limit - max(map(len, self.queues))

    def _lost_place(self, index: int, run: Pass) -> Exception:
        if index in self.overrun:
            return BufferError(
                f"Branch {index} of {stage_text(run.stage.pipe)}, fell more than {self.limit} "
                "elements behind. Read the branches together, or raise `buffer_size` (-1 sets no "
                "limit)"
            )
        return RuntimeError(f"The shared source failed while another branch read: {self.failure}")


class Branch[T](IterDataPipe[T], kind="flat_map", draws=False):
    """One of the pipes that a branching op returns."""

    datapipe: IterDataPipe[Any]
    instance_id: int
    _siblings: Siblings

    @classmethod
    def _branches(
        cls, source: Iterable[Any], count: int, buffer_size: int, **settings: object
    ) -> list[Self]:
        shared = {
            "datapipe": as_pipe(source),
            "_siblings": Siblings(count, buffer_size, "columns" in settings),
        }
        branches = [object.__new__(cls) for _ in range(count)]
        for index, branch in enumerate(branches):
            vars(branch).update(shared, instance_id=index, **settings)
        return branches

    def _route(self) -> Route:
        raise NotImplementedError

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        slot = self._siblings.shared if run.stage.shared is None else run.stage.shared
        with self._siblings.joining:
            shared: _SharedPass | None = slot.get("pass")
            if shared is None or self.instance_id in shared.joined:
                shared = slot["pass"] = _SharedPass(
                    _lazily(self.datapipe), self._siblings, run.trail
                )
            shared.joined.add(self.instance_id)
            if len(shared.joined) == self._siblings.count:
                del slot["pass"]  # From here on it lives only as long as its readers.
        return shared.read(self.instance_id, self._route(), run)

    def _source_length(self) -> int:
        lengths = _lengths.get({})
        token = _lengths.set(lengths)
        try:
            if id(self._siblings) not in lengths:
                lengths[id(self._siblings)] = len(self.datapipe)
            return lengths[id(self._siblings)]
        finally:
            _lengths.reset(token)


def _lazily[T](source: Iterable[T]) -> Iterator[T]:
    return chain.from_iterable([source])
