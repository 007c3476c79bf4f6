from fsspec import AbstractFileSystem

class SimpleCacheFileSystem(AbstractFileSystem):
    compression: str | None
    fs: AbstractFileSystem
    storage: list[str]
    def hash_name(self, path: str) -> str: ...
