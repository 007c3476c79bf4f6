import multiprocessing

import pytest
from hypothesis import HealthCheck, settings

from typedpipes.core.run import save_points
from typedpipes.loading import fetching

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# This keeps torch's loaders quick. It moves the platform's default and chooses no start method, so
# DataLoader2 picks its own, as it does for users.
multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")


@pytest.fixture
def often(monkeypatch):
    """Keep a save point at every element, and not as the clock allows."""
    monkeypatch.setattr(save_points, "_MOST_ELEMENTS_APART", 1)
    monkeypatch.setattr(fetching, "_SECONDS_BETWEEN_REPORTS", 0)
