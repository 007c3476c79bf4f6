"""Observing a sample of a pipe's elements, and inferring a type from data."""

from typedpipes.core.inspect.observing.observation import DEFAULT_LIMIT, Observation, observe
from typedpipes.core.inspect.observing.ranges import PeakAbove

__all__ = ["DEFAULT_LIMIT", "Observation", "PeakAbove", "observe"]
