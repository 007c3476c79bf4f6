"""`DataLoader2`: workers, ranks, transport and resume."""

from typedpipes.loading.loader import DataLoader2

__all__ = ["DataLoader2"]
