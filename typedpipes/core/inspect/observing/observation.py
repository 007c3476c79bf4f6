"""Running a sample of a pipe, and the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from typedpipes.core.inspect.explaining import shown_graph, stage_name
from typedpipes.core.inspect.observing.fields import StageObservation, fields_in
from typedpipes.core.inspect.observing.inference import Inference
from typedpipes.core.inspect.observing.mistakes import flag_dropping, flag_mistakes
from typedpipes.core.inspect.observing.rendering import as_html, as_json, as_text
from typedpipes.core.inspect.observing.restoring import sandbox
from typedpipes.core.inspect.observing.source import source_of
from typedpipes.core.inspect.observing.summaries import Summary
from typedpipes.core.model.arguments import none_or_at_least
from typedpipes.core.model.construction import site_of
from typedpipes.core.model.node import Node, contract_of, graph_of
from typedpipes.core.run.settings import WHOLE, Settings
from typedpipes.core.run.starting import run_with
from typedpipes.core.typecheck.element_types import element_type_of
from typedpipes.hints import Hint, ValidationError, compile_check, mismatch

DEFAULT_LIMIT = 200

#: A stage that reads this many more inputs than it holds, and yields nothing, may never yield.
_PATIENCE = 100_000


@dataclass(frozen=True, repr=False)
class Observation:
    """What each stage yielded, sources first. It prints as a table, in a notebook too."""

    stages: list[StageObservation]
    #: Whether the pipe ended within the limit.
    complete: bool
    #: What the pipe raised, if that is what ended the sample.
    error: Exception | None
    _elements: Summary
    _batched: bool
    #: The sizes of the batches that may be followed by a shorter one.
    _batch_sizes: frozenset[int]

    @property
    def warnings(self) -> list[str]:
        """What looks like a mistake, each after the stage that made it."""
        return [f"{each.stage}: {text}" for each in self.stages for text in each.warnings]

    @property
    def element_type(self) -> Hint:
        """A hint for `validate`, which holds later data to these keys, shapes and ranges."""
        return self._inferred[0]

    @property
    def name(self) -> str:
        """What `source` calls the type."""
        return "Batch" if self._batched else "Sample"

    @property
    def source(self) -> str:
        """Python source that defines `element_type`."""
        hint, classes = self._inferred
        return source_of(hint, self.name, classes)

    @cached_property
    def _inferred(self) -> tuple[Hint, list[type]]:
        if self.error is not None:
            raise self.error
        if not self._elements.count:
            raise ValueError("The pipe yielded nothing, so there is no type to infer")
        inference = Inference(strict=True, complete=self.complete)
        return inference.hint(self._elements, self.name, self._batch_sizes), inference.classes

    def to_dict(self) -> dict[str, Any]:
        """The same facts as JSON values."""
        return as_json(self.stages, self.complete, self.error)

    def __repr__(self) -> str:
        return as_text(self.stages, self.complete, self.error)

    def _repr_html_(self) -> str:
        return as_html(self.stages, self.complete, self.error)


class _Stalled(BaseException):
    """Ends the sample. It is no `Exception`, so that no `on_error` takes it."""


@dataclass
class _Watcher:
    """Takes in the elements of one stage."""

    pipe: Node
    sources: list[_Watcher]
    readers: list[_Watcher] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    #: The inputs that it has read since it last yielded.
    waited: int = 0
    contradictions: int = 0
    first_contradiction: ValidationError | None = None

    def __post_init__(self) -> None:
        self._declared = element_type_of(self.pipe)
        self._fits = compile_check(self._declared)
        self.patience = _PATIENCE + contract_of(self.pipe).holds
        for source in self.sources:
            source.readers.append(self)

    def add(self, element: object) -> None:
        self.summary.add(element)
        if not self._fits(element):
            self.contradictions += 1
            self.first_contradiction = self.first_contradiction or mismatch(element, self._declared)
        self.waited = 0
        for reader in self.readers:
            reader.waited += 1
        if self.readers and all(reader.waited > reader.patience for reader in self.readers):
            raise _Stalled


def observe(
    pipe: Node, limit: int | None = DEFAULT_LIMIT, step: Callable[[], object] = lambda: None
) -> Observation:
    """Read `limit` elements in this process, calling `step` after each."""
    limit = none_or_at_least("limit", limit, 1)
    watchers: dict[int, _Watcher] = {}
    for key, (each, sources) in shown_graph(pipe).items():
        if each._is_iter_pipe:
            watchers[key] = _Watcher(each, [watchers[id(s)] for s in sources if id(s) in watchers])

    def watch(stage: Any, elements: Iterator[object]) -> Iterator[object]:
        watcher = watchers.get(id(stage.pipe))
        keeps_elements = not stage.inputs or contract_of(stage.pipe).fixed_input
        for element in elements:
            if watcher:
                watcher.add(element)
            yield box.lend(element) if keeps_elements else element

    count, complete, error = 0, False, None
    with sandbox(each for each, _ in graph_of(pipe).values()) as box:
        elements = run_with(pipe, Settings(ranks=WHOLE, private=True, watch=watch))
        try:
            for _ in islice(elements, limit):
                count += 1
                step()
            complete = count != limit
        except _Stalled:
            pass
        except Exception as raised:  # What led up to an error is what its reader needs most.
            error = raised
        finally:
            elements.close()
    return _observation(list(watchers.values()), complete, error)


def _observation(watchers: list[_Watcher], complete: bool, error: Exception | None) -> Observation:
    stages: dict[int, StageObservation] = {}
    numbers = {id(watcher): number for number, watcher in enumerate(watchers, 1)}
    for watcher in watchers:
        pipe, above = watcher.pipe, [stages[id(source)] for source in watcher.sources]
        stage = stages[id(watcher)] = StageObservation(
            stage_name(pipe),
            site_of(pipe),
            sources=[numbers[id(source)] for source in watcher.sources],
            elements_in=sum(each.elements_out for each in above) if above else None,
            elements_out=watcher.summary.count,
            fields=list(fields_in(watcher.summary)),
        )
        if above:
            stage.mark_changes([each for source in above for each in source.fields])
        if contract_of(pipe).kind in ("map", "flat_map") and not contract_of(pipe).holds:
            flag_dropping(stage)
        if watcher.waited > watcher.patience:
            stage.warnings.append(
                f"It read {watcher.waited:,} elements without yielding one, so the sample ends."
            )
        first = watcher.first_contradiction
        if first and not any(source.contradictions for source in watcher.sources):
            stage.warnings.append(
                f"{watcher.contradictions:,} of its elements contradict its declared type. {first}"
            )

    batchers = [each for each in watchers if "drop_last" in vars(each.pipe)]
    flag_mistakes(found := list(stages.values()), complete=complete, batched=bool(batchers))
    batch_sizes = frozenset(
        each.summary.length.high
        for each in batchers
        if each.summary.length and not vars(each.pipe)["drop_last"]
    )
    return Observation(found, complete, error, watchers[-1].summary, bool(batchers), batch_sizes)
