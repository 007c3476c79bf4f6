"""Running a sample of a pipe, and the result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from typedpipes.core.inspect.explaining import stage_name
from typedpipes.core.inspect.observing.fields import StageObservation, fields_in
from typedpipes.core.inspect.observing.inference import Inference
from typedpipes.core.inspect.observing.mistakes import flag_dropping, flag_mistakes
from typedpipes.core.inspect.observing.rendering import as_html, as_json, as_text
from typedpipes.core.inspect.observing.source import source_of
from typedpipes.core.inspect.observing.summaries import Summary
from typedpipes.core.inspect.observing.watching import Watcher, take_sample
from typedpipes.core.model.arguments import none_or_at_least
from typedpipes.core.model.construction import site_of
from typedpipes.core.model.node import Node, contract_of
from typedpipes.hints import Hint

DEFAULT_LIMIT = 200


@dataclass(frozen=True, repr=False)
class Observation:
    """What each stage yielded, sources first. It prints as a table, in a notebook too.

    >>> observation = IterableWrapper(range(8)).map(lambda n: {"share": n / 8}).observe()
    >>> observation.stages[-1]["share"].range
    (0.0, 0.875)
    >>> issubinstance({"share": -1.0}, observation.element_type)
    False

    `stages` has each stage's counts, fields and warnings. `element_type` is a hint that fits the
    sample, and `source` is that hint as Python to paste. If the pipe raised an error, it is in
    `error`, and those two raise it again.
    """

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


def observe(
    pipe: Node, limit: int | None = DEFAULT_LIMIT, step: Callable[[], object] = lambda: None
) -> Observation:
    """Read `limit` elements in this process, calling `step` after each."""
    watchers, complete, error = take_sample(pipe, none_or_at_least("limit", limit, 1), step)
    numbers = {id(watcher): number for number, watcher in enumerate(watchers, 1)}
    stages: list[StageObservation] = []
    for watcher in watchers:
        stages.append(_stage(watcher, [numbers[id(each)] for each in watcher.sources], stages))

    batchers = [each for each in watchers if "drop_last" in vars(each.pipe)]
    flag_mistakes(stages, complete=complete, batched=bool(batchers))
    batch_sizes = frozenset(
        each.summary.length.high
        for each in batchers
        if each.summary.length and not vars(each.pipe)["drop_last"]
    )
    return Observation(stages, complete, error, watchers[-1].summary, bool(batchers), batch_sizes)


def _stage(
    watcher: Watcher, sources: list[int], earlier: list[StageObservation]
) -> StageObservation:
    above, contract = [earlier[number - 1] for number in sources], contract_of(watcher.pipe)
    stage = StageObservation(
        stage_name(watcher.pipe),
        site_of(watcher.pipe),
        sources,
        elements_in=sum(each.elements_out for each in above) if above else None,
        elements_out=watcher.summary.count,
        fields=list(fields_in(watcher.summary)),
    )
    if above:
        stage.mark_changes([each for source in above for each in source.fields])
    if contract.kind in ("map", "flat_map") and not contract.holds:
        flag_dropping(stage)
    if watcher.is_stalled:
        stage.warnings.append(
            f"It read {watcher.waited:,} elements without yielding one, so the sample ends."
        )
    if watcher.contradictions and not any(each.contradictions for each in watcher.sources):
        stage.warnings.append(
            f"{watcher.contradictions:,} of its elements contradict its declared type. "
            f"{watcher.first_contradiction}"
        )
    return stage
