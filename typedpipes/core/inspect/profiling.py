"""Measuring where a pipeline spends its time."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import Any

from typedpipes.core.inspect.explaining import shown_graph, stage_name, type_text
from typedpipes.core.inspect.layout import columns
from typedpipes.core.model.construction import site_of
from typedpipes.core.model.node import Node
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.settings import WHOLE, Settings
from typedpipes.core.run.starting import run_with

_BAR = 12


@dataclass
class StageProfile:
    """One stage's figures."""

    stage: str
    site: str
    element_type: str
    #: None for a source.
    elements_in: int | None = None
    elements_out: int = 0
    #: Without the time of its sources.
    own_seconds: float = 0


@dataclass(frozen=True)
class Profile:
    """The figures of each stage, sources first. It prints as a table."""

    stages: list[StageProfile]

    @property
    def seconds(self) -> float:
        """The time of all stages together."""
        return sum(stage.own_seconds for stage in self.stages)

    @property
    def bottleneck(self) -> StageProfile:
        """The stage with the most time of its own."""
        return max(self.stages, key=lambda stage: stage.own_seconds)

    def __repr__(self) -> str:
        total, worst = self.seconds or 1, self.bottleneck
        rows = [("stage", "in", "out", "own time", "", "", "yields")]
        for each in self.stages:
            share = each.own_seconds / total
            read = "" if each.elements_in is None else f"{each.elements_in:,}"
            figures = (read, f"{each.elements_out:,}", _duration(each.own_seconds), f"{share:.0%}")
            rows.append((each.stage, *figures, "█" * round(share * _BAR), each.element_type))
        each_takes = _duration(worst.own_seconds / max(1, worst.elements_out))
        verdict = (
            f"The bottleneck is {worst.stage}, added at {worst.site}: "
            f"{worst.own_seconds / total:.0%} of {_duration(self.seconds)}, "
            f"{each_takes} an element."
        )
        return "\n".join([*columns(rows, right={1, 2, 3, 4}), "", verdict])


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


class _Clock(threading.local):
    #: The time that this thread has spent inside stages and booked to them.
    booked = 0.0


def profile(root: Node, limit: int | None, step: Callable[[], object] = lambda: None) -> Profile:
    """Read `limit` elements in this process, calling `step` after each."""
    graph = {key: entry for key, entry in shown_graph(root).items() if entry[0]._is_iter_pipe}
    figures = {
        key: StageProfile(stage_name(pipe), site_of(pipe), type_text(pipe))
        for key, (pipe, _) in graph.items()
    }
    clock = _Clock()

    def timed(stage: Stage, elements: Iterator[Any]) -> Iterator[Any]:
        mine, end = figures.get(id(stage.pipe)) or StageProfile("", "", ""), object()
        while True:
            booked, began = clock.booked, perf_counter()
            element = next(elements, end)
            elapsed = perf_counter() - began
            mine.own_seconds += elapsed - (clock.booked - booked)
            clock.booked = booked + elapsed
            if element is end:
                return
            mine.elements_out += 1
            yield element

    for _ in islice(run_with(root, Settings(ranks=WHOLE, private=True, watch=timed)), limit):
        step()
    for key, (_, sources) in graph.items():
        if counts := [figures[id(each)].elements_out for each in sources if id(each) in figures]:
            figures[key].elements_in = sum(counts)
    return Profile(list(figures.values()))
