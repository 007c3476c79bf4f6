"""Running a pipe while every stage's elements are summarized."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, cast

from typedpipes.core.inspect.explaining import shown_graph
from typedpipes.core.inspect.observing.restoring import lent, restoring
from typedpipes.core.inspect.observing.summaries import Summary
from typedpipes.core.model.node import Node, contract_of, graph_of, with_pipes_replaced
from typedpipes.core.run.settings import WHOLE, Settings
from typedpipes.core.run.starting import run_with
from typedpipes.core.typecheck.element_types import binding_type_of
from typedpipes.hints import ValidationError, compile_check, mismatch

#: A stage that reads this many more inputs than it holds, and yields nothing, may never yield.
PATIENCE = 100_000


class _Stalled(BaseException):
    """Ends the sample. It is no `Exception`, so that no `on_error` takes it."""


@dataclass
class Watcher:
    """Takes in the elements of one stage."""

    pipe: Node
    sources: list[Watcher]
    readers: list[Watcher] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    #: The inputs that it has read since it last yielded.
    waited: int = 0
    contradictions: int = 0
    first_contradiction: ValidationError | None = None

    def __post_init__(self) -> None:
        self._declared = binding_type_of(self.pipe)
        self._fits = compile_check(self._declared)
        self._patience = PATIENCE + contract_of(self.pipe).holds
        for source in self.sources:
            source.readers.append(self)

    @property
    def is_stalled(self) -> bool:
        """Whether it has read too long without yielding."""
        return self.waited > self._patience

    def add(self, element: object) -> None:
        """Take in an element that the stage has yielded."""
        self.summary.add(element)
        if not self._fits(element):
            self.contradictions += 1
            self.first_contradiction = self.first_contradiction or mismatch(element, self._declared)
        self.waited = 0
        for reader in self.readers:
            reader.waited += 1
        if self.readers and all(reader.is_stalled for reader in self.readers):
            raise _Stalled


class _WatchedMap:
    """Stands in for a map-style pipe, which a run indexes and so has no stage for."""

    __getitems__ = None

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._pipe = watcher, cast(Any, watcher.pipe)

    def __getitem__(self, index: object) -> object:
        self._watcher.add(element := self._pipe[index])
        return lent(element, streams=False)

    def __len__(self) -> int:
        return len(self._pipe)

    def __getattr__(self, name: str) -> object:
        return getattr(self._pipe, name)


class Sample(NamedTuple):
    """What a watched run saw, and how it ended."""

    #: Sources first.
    watchers: list[Watcher]
    complete: bool = False
    error: Exception | None = None


def take_sample(root: Node, limit: int | None, step: Callable[[], object]) -> Sample:
    """Read `limit` elements in this process, calling `step` after each."""
    watchers, pipes = _watchers(root), [pipe for pipe, _ in graph_of(root).values()]

    def watch(stage: Any, elements: Iterator[object]) -> Iterator[object]:
        watcher, contract = watchers.get(id(stage.pipe)), contract_of(stage.pipe)
        may_keep_elements = not stage.inputs or contract.fixed_input
        for element in elements:
            if watcher:
                watcher.add(element)
            # An undeclared source opens its files anew, and copying each would be slow.
            yield lent(element, streams=bool(contract.kind)) if may_keep_elements else element

    def stand_in(source: Node) -> object:
        watcher = None if source._is_iter_pipe else watchers.get(id(source))
        return _WatchedMap(watcher) if watcher else source

    sample, count = Sample(list(watchers.values())), 0
    with restoring(pipes):
        for attributes in map(vars, pipes):
            attributes.update({k: with_pipes_replaced(v, stand_in) for k, v in attributes.items()})
        elements = run_with(root, Settings(ranks=WHOLE, private=True, watch=watch))
        try:
            for _ in islice(elements, limit):
                count += 1
                step()
        except _Stalled:
            return sample
        except Exception as error:  # What led up to an error is what its reader needs most.
            return sample._replace(error=error)
        finally:
            elements.close()
    return sample._replace(complete=count != limit)


def _watchers(root: Node) -> dict[int, Watcher]:
    """One for each stage. A stream that a map-style pipe loads is a run of its own, with none."""
    graph, reached = shown_graph(root), {id(root)}
    for key, (pipe, sources) in reversed(graph.items()):
        if key in reached:
            reached.update(id(s) for s in sources if pipe._is_iter_pipe or not s._is_iter_pipe)
    watchers: dict[int, Watcher] = {}
    for key, (pipe, sources) in graph.items():
        if key in reached:
            watchers[key] = Watcher(pipe, [watchers[id(s)] for s in sources if id(s) in reached])
    return watchers
