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

# Forking keeps hundreds of loaders quick. The tests of the other methods ask for them by name.
multiprocessing.set_start_method("fork", force=True)
