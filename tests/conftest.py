import multiprocessing

from hypothesis import HealthCheck, settings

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
