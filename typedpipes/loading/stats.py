"""What a loader counts during an epoch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from typedpipes.core.model.shard import Shard
from typedpipes.core.run.settings import SkippedRecord

_ERRORS_KEPT = 10


@dataclass
class LoaderStats:
    """The counts of this rank's current or last epoch, across its workers."""

    #: For each stage with an `on_error`, how many records it has left out.
    skipped: dict[str, int] = field(default_factory=dict)
    #: The first few of those, each with its `stage`, `source` and `error`.
    errors: list[SkippedRecord] = field(default_factory=list)
    #: The batches that were repeated to fill the last step.
    padded: int = 0
    #: The batches, whole or short, that `ranks="drop"` or `drop_last` left out.
    dropped: int = 0
    #: The time that the training loop has spent waiting for batches.
    wait_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._by_stream: dict[object, int] = {}

    def add(self, counts: Mapping[tuple[str, Shard], int], errors: Sequence[SkippedRecord]) -> None:
        """Take in a split's running totals. Splits that read the same part count it once."""
        for key, count in counts.items():
            if (more := count - self._by_stream.get(key, 0)) > 0:
                self._by_stream[key] = count
                self.skipped = dict(Counter(self.skipped) + Counter({key[0]: more}))
        fresh = [each for each in errors if each not in self.errors]
        self.errors += fresh[: _ERRORS_KEPT - len(self.errors)]
