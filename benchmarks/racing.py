"""Timing several ways to do the same work, in turns, after checking that they agree."""

import gc
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import torch

OURS = "typedpipes"


def plain(value: Any) -> Any:
    """A value in a form that does not depend on which library made it."""
    if isinstance(value, torch.Tensor | np.ndarray):
        array = np.asarray(value)
        return str(array.dtype), array.shape, hash(array.tobytes())
    if isinstance(value, Mapping):
        return sorted((key, plain(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.read() if hasattr(value, "read") else value


def in_order(elements: Iterable[Any]) -> Any:
    return list(map(plain, elements))


@dataclass
class Race:
    """Some work, and each contestant's way to start it."""

    name: str
    #: How many of `unit` one run handles.
    count: int
    unit: str
    contestants: dict[str, Callable[[], Iterable[Any]]]
    #: What must be equal among the contestants, given their elements.
    outcome: Callable[[Iterable[Any]], Any] = in_order
    #: Contestants that get fewer elements, because they are too slow for all: by what factor.
    shortened: dict[str, int] = field(default_factory=dict)


@dataclass
class Result:
    race: Race
    #: Seconds for one `unit`, in each round.
    times: dict[str, list[float]]

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def spread(self, name: str) -> float:
        """The interquartile range, as a share of the median."""
        low, _, high = statistics.quantiles(self.times[name], method="inclusive")
        return (high - low) / self.median(name)

    def ratio(self, name: str) -> float:
        """How many times as long as ours the contestant takes."""
        return self.median(name) / self.median(OURS)


def run(race: Race, rounds: int) -> Result:
    expected = race.outcome(race.contestants[OURS]())
    for name, start in race.contestants.items():
        found = race.outcome(start())
        if found != (expected[: len(found)] if name in race.shortened else expected) or not found:
            raise AssertionError(f"{name} gives another output in {race.name!r}")
    del expected, found
    times: dict[str, list[float]] = {name: [] for name in race.contestants}
    gc.collect()
    gc.freeze()  # Or the collector would bill each contestant for the imports of all.
    for _ in range(rounds):
        for name, start in race.contestants.items():
            began = perf_counter()
            deque(start(), maxlen=0)
            times[name].append((perf_counter() - began) / race.count * race.shortened.get(name, 1))
    gc.unfreeze()
    return Result(race, times)


def duration(seconds: float) -> str:
    scale, unit = next(
        each for each in [(1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]
        if seconds * each[0] >= 1 or each[1] == "ns"
    )  # fmt: skip
    return f"{seconds * scale:.3g} {unit}"
