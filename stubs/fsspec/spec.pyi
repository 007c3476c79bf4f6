from typing import BinaryIO

from fsspec.caching import BaseCache

class AbstractBufferedFile(BinaryIO):  # type: ignore[misc]
    blocksize: int
    cache: BaseCache
    size: int | None
