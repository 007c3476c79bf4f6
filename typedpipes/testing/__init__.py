"""Tools for testing a pipe or a model."""

from typedpipes.testing.fakes import fake
from typedpipes.testing.promises import Promise, check_pipe

__all__ = ["Promise", "check_pipe", "fake"]
