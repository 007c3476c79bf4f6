"""Typed, runtime-validated DataPipes for PyTorch."""

from typedpipes import iter as iter
from typedpipes import map as map
from typedpipes import writing as writing
from typedpipes.core.model.chunk import DataChunk
from typedpipes.core.model.levels import runtime_validation_disabled, runtime_validation_enabled
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.decorators import argument_validation, runtime_validation
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.run.passes import running
from typedpipes.hints import Finite, Shape, ValidationError, issubinstance, issubtype
from typedpipes.loading import DataLoader2
lazy from typedpipes.core.inspect.observing import Observation, PeakAbove

__all__ = [
    "DataChunk",
    "DataLoader2",
    "Finite",
    "IterDataPipe",
    "MapDataPipe",
    "Observation",
    "PeakAbove",
    "Shape",
    "ValidationError",
    "argument_validation",
    "functional_datapipe",
    "issubinstance",
    "issubtype",
    "running",
    "runtime_validation",
    "runtime_validation_disabled",
    "runtime_validation_enabled",
]
