"""Start-up costs, as shares of the time that `import torch` takes."""

import os
import statistics
import subprocess
import sys

SCRIPT = """
from time import perf_counter as now
began = now()
import torch
torch_imported = now()
import typedpipes
imported = now()
data = list(range(5_000_000))
ready = now()
next(iter(typedpipes.iter.IterableWrapper(data).map(str).batch(32)))
first = now()
next(iter(torch.utils.data.datapipes.iter.IterableWrapper(data).map(str).batch(32)))
print(torch_imported - began, imported - torch_imported, first - ready, now() - first)
"""

NAMES = ("import torch", "import typedpipes", "first element of 5M", "the same, torch DataPipes")


def medians(rounds: int) -> dict[str, float]:
    """Seconds for each step in a fresh process, with bytecode cached as it is after an install."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    runs = [
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=env).split()
        for _ in range(rounds + 1)
    ]
    columns = zip(*runs[1:], strict=True)
    return {
        name: statistics.median(map(float, each)) for name, each in zip(NAMES, columns, strict=True)
    }
