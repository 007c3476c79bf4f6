"""Dividing a dataset by a hash of each element's key.

Users' validation sets are defined by this module's arithmetic, so it must never change.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from hashlib import blake2b
from itertools import accumulate, pairwise
from pathlib import PurePath
from typing import SupportsIndex
from uuid import UUID

from typedpipes.core.model.arguments import at_least, function
from typedpipes.core.model.node import WHOLE_ELEMENT, Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import needs_of
from typedpipes.hints import describe

__all__ = ["KeySplitter"]

type KeyPart = str | bytes | SupportsIndex | UUID | PurePath
type Key = KeyPart | tuple[KeyPart, ...]


@functional_datapipe("split_by_key")
class KeySplitter[T](IterDataPipe[T], kind="flat_map", draws=False):
    """Divide the elements into a pipe for each name in `weights`, by a stable hash of their keys.

    >>> users = IterableWrapper(["ann", "bob", "cy", "dee", "eve", "ann"])
    >>> train, valid = users.split_by_key(str.lower, {"train": 0.7, "valid": 0.3})
    >>> list(train), list(valid)
    (['ann', 'bob', 'cy', 'dee', 'ann'], ['eve'])

    An element's side depends only on its key, the weights and the seed. It stays the same when the
    data is edited, reordered or extended, and in every release. Elements with equal keys are on one
    side. The sizes follow the weights only on average. Each pipe reads the source by itself.

    Args:
        key_fn: Gives an element's key: a string, bytes, an integer, a UUID, a path, or a tuple
            of those.
        weights: Each side's name and relative size. The pipes are returned in this order.
        seed: Another seed gives another division.
    """

    source_datapipe: IterDataPipe[T]
    key_fn: Callable[[T], Key]
    side: str
    _salt: bytes
    _hashes: range

    def __new__(  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[T],
        key_fn: Callable[[T], Key],
        weights: Mapping[str, float],
        seed: int = 0,
    ) -> list[IterDataPipe[T]]:
        shared = {
            "source_datapipe": as_pipe(source_datapipe),
            "key_fn": function("key_fn", key_fn),
            "_salt": b"%d:" % at_least("seed", seed, 0),
        }
        hashes = _hash_ranges(weights)
        parts: list[IterDataPipe[T]] = [object.__new__(cls) for _ in weights]
        for name, part in zip(weights, parts, strict=True):
            vars(part).update(shared, side=name, _hashes=hashes[name])
        return parts

    def _needs(self) -> list[Need]:
        return needs_of(self.key_fn, (self.source_datapipe, WHOLE_ELEMENT))

    def __iter__(self) -> Iterator[T]:
        run, key_fn, salt = running(self), self.key_fn, self._salt
        low, high = self._hashes.start, self._hashes.stop
        for element in self.source_datapipe:
            try:
                digest = blake2b(salt + _key_bytes(key_fn(element)), digest_size=8).digest()
            except Exception as error:
                run.fail(error, element)
            else:
                if low <= int.from_bytes(digest) < high:
                    yield element


def _hash_ranges(weights: Mapping[str, float]) -> dict[str, range]:
    """Share out the 64-bit hashes in the order of the names, which reordering a dict keeps."""
    if not isinstance(weights, Mapping) or not all(isinstance(name, str) for name in weights):
        raise TypeError(
            f'`weights` must be like {{"train": 0.9, "valid": 0.1}} but got {describe(weights)}'
        )
    if not any(weights.values()) or not all(0 <= each < math.inf for each in weights.values()):
        raise ValueError(f"`weights` must be >= 0 and not all 0 but got {dict(weights)}")
    names = sorted(weights)
    sums = list(accumulate((Fraction(float(weights[name])) for name in names), initial=Fraction()))
    borders = pairwise(2**64 * each // sums[-1] for each in sums)
    return {name: range(*pair) for name, pair in zip(names, borders, strict=True)}


def _key_bytes(key: Key) -> bytes:
    """A key as its text, so that an id keeps its side whether it is read as `7` or as `"7"`."""
    match key:
        case str():
            return key.encode("utf-8", "surrogatepass")
        case bytes():
            return key
        case tuple():
            return b"\0".join(map(_key_bytes, key))
        case PurePath():
            return _key_bytes(key.as_posix())
        case UUID():
            return _key_bytes(str(key))
    try:
        return b"%d" % operator.index(key)
    except TypeError:
        raise TypeError(
            "`key_fn` must return a string, bytes, an integer, a UUID, a path or a tuple of those, "
            f"but returned {describe(key)}"
        ) from None
