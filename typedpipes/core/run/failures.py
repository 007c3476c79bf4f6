"""Saying where an error happened, and logging the records that are skipped."""

import contextlib
import logging
from collections.abc import Iterator
from time import monotonic

from torch.utils.data import get_worker_info

from typedpipes.core.model.construction import label_of, stage_text
from typedpipes.core.model.node import Node
from typedpipes.core.typecheck.edges import MISSING, explanation
from typedpipes.hints import ValidationError, format_rows, printable

logger = logging.getLogger("typedpipes")

_BURST = 20
_SECONDS_APART = 10


def as_failure(error: Exception) -> Exception:
    """The error itself, unless a loop would take it for the end of the data."""
    if not isinstance(error, StopIteration):
        return error
    failure = RuntimeError("A function raised StopIteration, which would end the epoch early")
    failure.__cause__ = error
    return failure


def located(
    error: Exception,
    pipe: Node,
    *,
    index: object = None,
    source: str | None = None,
    reader: Node | None = None,
    element: object = MISSING,
) -> Exception:
    """Add the stage, the index, the source and the worker to an error that is about to be raised.

    The same facts are left on it as `typedpipes_facts`, for `on_error` functions and reports.
    If the stage failed on an `element` that its annotations rule out, a note says so.
    """
    error = as_failure(error)
    facts = {"stage": stage_text(pipe)}
    if reader is not None:
        facts["next"] = stage_text(reader)
    if index is not None:
        facts["index"] = repr(index)
    if source is not None:
        facts["source"] = source
    rows = dict(facts)
    if element is not MISSING and not isinstance(error, ValidationError):
        with contextlib.suppress(Exception):  # Nothing may take the place of the user's error.
            rows |= {"note": note} if (note := explanation(pipe, element)) else {}
    if worker := get_worker_info():
        if source is None:
            rows["worker"] = str(worker.id)
        else:
            rows["source"] += f", worker {worker.id}"
    if isinstance(error, ValidationError) and error.stage is None:
        error.stage = label_of(pipe)
        error.details.update(rows)
    else:
        # Not `add_note`, which a frozen dataclass refuses.
        vars(error).setdefault("__notes__", []).append(format_rows(rows))
    vars(error).setdefault("typedpipes_facts", facts)
    return error


class SkipLog:
    """Logs the first skipped records of a pass, then one now and then, and at last the total."""

    def __init__(self, pipe: Node) -> None:
        self._pipe = pipe
        self._count = 0
        self._logged_at = 0.0

    def wants_details(self) -> bool:
        """Count a skipped record, and say whether to `log` it."""
        self._count += 1
        return self._count <= _BURST or monotonic() - self._logged_at >= _SECONDS_APART

    def log(self, error: Exception) -> None:
        """Log one record."""
        self._logged_at = monotonic()
        lines = "\n".join([str(error), *getattr(error, "__notes__", ())]).split("\n")
        text = "\n".join(map(printable, lines))
        logger.warning("Skipped a record: %s: %s", type(error).__name__, text)

    def with_total[T](self, elements: Iterator[T]) -> Iterator[T]:
        """Log the total when the pass ends, however it ends."""
        try:
            yield from elements
        finally:
            if self._count:
                plural = "s" * (self._count > 1)
                stage = stage_text(self._pipe)
                logger.warning("Skipped %d record%s in all at %s", self._count, plural, stage)
