"""Hashing data without using it up."""

import hashlib
from collections.abc import Iterator
from typing import IO

from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.locations import is_url
from typedpipes.formats.io.spooling import spool
from typedpipes.formats.io.streams import binary, consuming, is_seekable


def require_hash_type(name: str) -> str:
    """Return `name`, which must be that of a hash with a fixed length."""
    known = sorted(each for each in hashlib.algorithms_guaranteed if not each.startswith("shake"))
    if name not in known:
        raise ValueError(f"`hash_type` must be one of {', '.join(known)} but got {name!r}")
    return name


def digest_of[DataT: (IO[bytes], bytes, str)](
    data: DataT, name: str, hash_type: str, rewind: bool
) -> tuple[str, DataT]:
    """Return the hex digest of text, bytes or a stream, and the data to use in its place."""
    hasher = hashlib.new(hash_type, usedforsecurity=False)

    def hashed(chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            hasher.update(chunk)
            yield chunk

    if isinstance(data, str | bytes | bytearray):
        hasher.update(data.encode() if isinstance(data, str) else data)
    elif rewind and (is_url(name) or not is_seekable(data)):
        # A second download would take as long again, and need not give the bytes that were hashed.
        with consuming(data) as stream:
            data = spool(hashed(chunks_of(binary(stream))), name)
    else:
        start = data.tell() if rewind else 0
        for chunk in chunks_of(binary(data)):
            hasher.update(chunk)
        if rewind:
            data.seek(start)
    return hasher.hexdigest(), data
