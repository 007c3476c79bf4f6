"""Ranges of shards, such as `train-{000..127}.tar`."""

import math
import re
from collections.abc import Iterator

from typedpipes.hints.display.redaction import redact

MAX_SHARDS = 10_000_000
"""The most names that one pattern may stand for."""

_RANGE = re.compile(r"\{([0-9]{1,30})\.\.([0-9]{1,30})\}")


def expand_ranges(pattern: str) -> Iterator[str]:
    """Yield the names that `pattern` stands for. Its last range varies fastest.

    >>> list(expand_ranges("{9..10}-{00..01}"))
    ['9-00', '9-01', '10-00', '10-01']
    """
    bounds = _RANGE.findall(pattern)
    for low, high in bounds:
        if int(low) > int(high):
            raise ValueError(f"The range in {redact(pattern)} runs backwards: swap its ends")
        if len(low) != len(high) and any(end != str(int(end)) for end in (low, high)):
            raise ValueError(f"Pad both ends of the range in {redact(pattern)} to the same width")
    count = math.prod(int(high) - int(low) + 1 for low, high in bounds)
    if count > MAX_SHARDS:
        raise ValueError(
            f"{redact(pattern)} stands for more than the limit of {MAX_SHARDS:,} names"
        )
    return _expand(pattern)


def _expand(pattern: str) -> Iterator[str]:
    match = _RANGE.search(pattern)
    if match is None:
        yield pattern
        return
    low, high = match.groups()
    for number in range(int(low), int(high) + 1):
        start = pattern[: match.start()] + str(number).zfill(len(low))
        for rest in _expand(pattern[match.end() :]):
            yield start + rest
