"""The list that batching ops yield."""

from collections.abc import Iterator
from typing import Any

from typedpipes.hints import Hint, signature_of, substitute


class DataChunk[T](list[T]):
    """A batch: a list whose type says that an op grouped it.

    >>> IterableWrapper(range(3)).batch(2).element_type == DataChunk[int]
    True
    """

    __slots__ = ()

    def as_str(self, indent: str = "") -> str:
        """Show the batch on one line.

        Args:
            indent: Text to put before it.
        """
        return f"{indent}[{', '.join(map(str, self))}]"

    def raw_iterator(self) -> Iterator[T]:
        """Iterate over the batch's elements."""
        return iter(self)


def batch_type(wrapper_class: Any, element: Hint) -> Hint:
    """The type of a batch that `wrapper_class` makes."""
    if wrapper_class in (DataChunk, list):
        return wrapper_class[element]
    if isinstance(wrapper_class, type):
        return wrapper_class
    return substitute(signature_of(wrapper_class).returns, {})


def batch_count(length: int, batch_size: int, drop_last: bool) -> int:
    """How many batches `length` elements make."""
    return length // batch_size if drop_last else -(-length // batch_size)
