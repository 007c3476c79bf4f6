from fsspec import AbstractFileSystem

class SimpleCacheFileSystem(AbstractFileSystem):
    storage: list[str]
