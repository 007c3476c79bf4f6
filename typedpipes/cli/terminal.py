"""What the commands show besides their results."""

import sys
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, nullcontext, redirect_stdout
from time import monotonic

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_REFRESH_SECONDS = 0.1


@contextmanager
def progress(doing: str, pipe: Sized, limit: int | None) -> Iterator[Callable[[], None]]:
    """Give a function to call for each element, which moves a bar if there is a terminal."""
    try:
        total: int | None = min(len(pipe), limit or sys.maxsize)
    except TypeError:
        total = limit
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    count, shown_at = 0, 0.0

    def step() -> None:
        nonlocal count, shown_at
        count += 1
        if monotonic() - shown_at > _REFRESH_SECONDS:
            shown_at = monotonic()
            bar.update(task, completed=count)

    with bar if sys.stderr.isatty() else nullcontext(), redirect_stdout(sys.stderr):
        task = bar.add_task(doing, total=total)
        yield step
