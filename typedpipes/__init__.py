"""Typed, runtime-validated DataPipes for PyTorch."""

import gc as _gc

# Defining classes makes no garbage, but can start a walk over all of torch's objects that takes
# three times as long as this import.
_was_collecting = _gc.isenabled()
_gc.disable()
try:
    from typedpipes import iter as iter
    from typedpipes import map as map
    from typedpipes.core.chunk import DataChunk
    from typedpipes.core.contracts import argument_validation, runtime_validation
    from typedpipes.core.levels import runtime_validation_disabled, runtime_validation_enabled
    from typedpipes.core.pipes import IterDataPipe, MapDataPipe
    from typedpipes.core.registry import functional_datapipe
    from typedpipes.hints import Finite, Shape, ValidationError, issubinstance, issubtype
    from typedpipes.loading import DataLoader2
finally:
    if _was_collecting:
        _gc.enable()

__all__ = [
    "DataChunk",
    "DataLoader2",
    "Finite",
    "IterDataPipe",
    "MapDataPipe",
    "Shape",
    "ValidationError",
    "argument_validation",
    "functional_datapipe",
    "issubinstance",
    "issubtype",
    "runtime_validation",
    "runtime_validation_disabled",
    "runtime_validation_enabled",
]
