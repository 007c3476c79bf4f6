"""Packing token sequences into blocks of one length."""

from collections.abc import Iterable, Iterator

from typedpipes.core.model.arguments import at_least
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe

__all__ = ["Packer"]


@functional_datapipe("pack")
class Packer[T](IterDataPipe[list[T]], kind="whole", scope="split", holds=1):
    """Join token sequences end to end, and cut them into blocks of `length`.

    >>> list(IterableWrapper([[1, 2, 3], [4, 5]]).pack(2))
    [[1, 2], [3, 4], [5]]

    The last block may be short, unless `drop_last` drops it. The blocks are the same for any
    number of workers, which therefore each read everything above; put a `sharding_filter` above
    to have each worker pack its own share.
    """

    def __init__(
        self, datapipe: Iterable[Iterable[T]], length: int, drop_last: bool = False
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.length = at_least("length", length, 1)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[T]]:
        length = self.length
        tokens: list[T] = []
        for sequence in self.datapipe:
            tokens.extend(sequence)
            if len(tokens) >= length:
                end = len(tokens) - len(tokens) % length
                for start in range(0, end, length):
                    yield tokens[start : start + length]
                del tokens[:end]
        if tokens and not self.drop_last:
            yield tokens
