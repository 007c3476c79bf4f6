from collections.abc import Callable

class BaseCache:
    fetcher: Callable[[int, int], bytes]
    def __init__(self, blocksize: int, fetcher: Callable[[int, int], bytes], size: int) -> None: ...

class ReadAheadCache(BaseCache): ...
