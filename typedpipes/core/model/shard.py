"""A part of a stream."""

from typing import NamedTuple


class Shard(NamedTuple):
    """Part `number` of `total` parts."""

    number: int
    total: int

    def then(self, inner: Shard) -> Shard:
        """The part that is left when this one is split again."""
        return Shard(self.number + self.total * inner.number, self.total * inner.total)

    def size(self, length: int) -> int:
        """How many of `length` elements, taken in turn, fall to this part."""
        return len(range(self.number, length, self.total))


WHOLE = Shard(0, 1)


def checked_shard(number: int, total: int) -> Shard:
    """The shard that a user has named."""
    if not 0 <= number < total:
        raise ValueError(f"The rank must be from 0 to {total - 1}, of {total}, but got {number}")
    return Shard(number, total)
