"""Streams inside elements: finding them, and giving each reader its own."""

import copy
import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any, AnyStr, Self, cast

from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.lazy_streams import LazyStream, TextStream
from typedpipes.formats.io.locations import path_text
from typedpipes.formats.io.spooling import spool

_CONTAINERS = (tuple, list, dict)

if TYPE_CHECKING:
    _Proxy = Any  # A checker then accepts the wrapper wherever it would accept the file.
else:
    _Proxy = object


@io.IOBase.register
class StreamWrapper(_Proxy):  # type: ignore[misc]
    """Stand in for a file object, and close it when dropped.

    >>> file = io.BytesIO(b"abc")
    >>> StreamWrapper(file).read(), file.closed
    (b'abc', True)

    This is for ops written for torchdata. Built-in ops take any file object, and the streams that
    they yield close themselves.

    Args:
        file_obj: The file, or any other object.
        parent_stream: A stream to keep alive as long as this one is open.
        name: A name to use in place of the file's own.
    """

    def __init__(self, file_obj: Any, parent_stream: Any = None, name: str | None = None) -> None:
        self.file_obj = file_obj
        self.parent_stream = parent_stream
        if name is not None:
            self.name = name

    def __getattr__(self, name: str) -> Any:
        if name in ("file_obj", "__deepcopy__", "__setstate__"):  # An array's would not fit us.
            raise AttributeError(name)
        found = getattr(self.file_obj, name)
        if not callable(found):
            return found
        # Holding `self` keeps the file open during `StreamWrapper(file).read()`.
        return lambda *args, **kwargs: getattr(self.file_obj, name)(*args, **kwargs)

    def close(self) -> None:
        """Close the file, and let go of its parent."""
        if hasattr(vars(self).get("file_obj"), "close"):
            self.file_obj.close()
        self.parent_stream = None

    def autoclose(self) -> None:
        """Do nothing: the file is closed once neither a child nor anything else refers to it."""

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        yield from self.file_obj

    def __next__(self) -> Any:
        return next(self.file_obj)

    def __reduce__(self) -> tuple[object, ...]:
        inner = duplicate(self.file_obj) if hasattr(self.file_obj, "read") else self.file_obj
        state = vars(self) | {"file_obj": inner, "parent_stream": None}
        return object.__new__, (type(self),), state

    def __repr__(self) -> str:
        return f"StreamWrapper({self.file_obj!r})"


def _is_stream_or_container(cls: type) -> bool:
    return issubclass(cls, (*_CONTAINERS, io.IOBase))


# IOBase is an abstract class, which makes asking it slow.
_may_hold_stream: Callable[[type], bool] = lru_cache(maxsize=256)(_is_stream_or_container)


def holds_stream(element: object) -> bool:
    """Tell whether `element` is a stream, or has one in its tuples, lists and dicts.

    >>> holds_stream(("a.txt", io.BytesIO())), holds_stream({"a.txt": b""})
    (True, False)
    """
    return _may_hold_stream(type(element)) and _search(element, set())


def _search(value: object, seen: set[int]) -> bool:
    if not isinstance(value, _CONTAINERS):
        return True
    items = value.values() if isinstance(value, dict) else value
    suspects = set(filter(_may_hold_stream, set(map(type, items))))
    if not suspects or id(value) in seen:
        return False
    seen.add(id(value))
    return any(_search(item, seen) for item in items if type(item) in suspects)


def with_own_streams[T](element: T) -> T:
    """Return `element` with each stream replaced by an independent one with the same bytes.

    >>> pair = ("a.txt", io.BytesIO(b"abc"))
    >>> with_own_streams(pair)[1].read(), pair[1].read()
    (b'abc', b'abc')

    An element with no stream is returned as it is.
    """
    if not holds_stream(element):
        return element
    result: Any
    if isinstance(element, tuple):
        result = getattr(element, "_make", type(element))(map(with_own_streams, element))
    elif isinstance(element, list):
        result = copy.copy(element)
        result[:] = map(with_own_streams, element)
    elif isinstance(element, dict):
        result = copy.copy(element)
        result.update((key, with_own_streams(value)) for key, value in element.items())
    else:
        result = duplicate(cast("IO[Any]", element))
    return cast(T, result)


def duplicate(stream: IO[Any]) -> IO[Any]:
    """Return an independent stream with what `stream` has left, and leave `stream` as it is."""
    if isinstance(stream, LazyStream):
        return stream.copy()
    if isinstance(stream, io.BytesIO):
        twin = io.BytesIO(stream.getvalue())  # The two share their bytes until one is written to.
        twin.seek(stream.tell())
        return twin
    if isinstance(stream, (TextStream, io.StringIO, StreamWrapper)):
        return copy.copy(stream)
    if not is_seekable(stream):
        raise TypeError(
            f"Can't give a {type(stream).__name__} to two readers, because it can be read only "
            "once. Read it first, with .read_from_stream()"
        )
    start = stream.tell()
    try:
        if isinstance(stream, io.TextIOBase):
            return io.StringIO(stream.read(), newline="")
        return spool(chunks_of(stream), "a copy")
    finally:
        stream.seek(start)


def named[T](pair: tuple[str, T]) -> tuple[str, T]:
    """Return `pair`, which must be a path and its content, with the path as a `str`."""
    if type(pair) is tuple and len(pair) == 2 and type(pair[0]) is str:
        return pair
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(
            f"Expected a (path, stream) pair, but found {type(pair).__name__}. "
            "To open paths, add .open_files()"
        )
    return path_text(pair[0]), pair[1]


def consuming[AnyStr: (bytes, str)](stream: IO[AnyStr]) -> AbstractContextManager[IO[AnyStr]]:
    """Return a context in which to read `stream`, and which then closes it.

    A stream in memory holds nothing open, so it is read through a copy and can be read again.
    """
    if not hasattr(stream, "read"):
        raise TypeError(
            f"Expected a stream, but found {type(stream).__name__}. "
            "Get one from .open_files(), or wrap bytes in io.BytesIO"
        )
    return closing(duplicate(stream) if type(stream) in (io.BytesIO, io.StringIO) else stream)


def binary(stream: IO[bytes]) -> IO[bytes]:
    """Return `stream`, or raise if it is a text stream."""
    if isinstance(stream, LazyStream) or not isinstance(cast(object, stream.read(0)), str):
        return stream
    raise TypeError('Expected a binary stream, but found a text one. Use .open_files("b")')


def read_all[AnyStr: (bytes, str)](stream: IO[AnyStr]) -> AnyStr:
    """Return what `stream` has left, as `consuming` reads it."""
    if type(stream) is io.BytesIO:  # As most archive members are.
        return stream.getvalue()[stream.tell() :]
    with consuming(stream) as file:
        return file.read()


def read_bytes(stream: IO[bytes]) -> bytes:
    """As `read_all`, for a stream that must be binary."""
    return read_all(stream if type(stream) is io.BytesIO else binary(stream))


def stored_size(stream: IO[Any]) -> int | None:
    """Return the size of the whole file behind `stream`, if that takes no reading to find.

    A server tells it with its first reply, so ask after the first read.
    """
    if isinstance(stream, io.TextIOWrapper):
        stream = stream.buffer
    if isinstance(stream, LazyStream):
        return stream.known_size()
    if isinstance(stream, io.BytesIO):
        return len(stream.getvalue())
    if isinstance(getattr(stream, "raw", stream), io.FileIO) and stream.seekable():
        return os.fstat(stream.fileno()).st_size
    return None


def is_seekable(stream: IO[Any]) -> bool:
    """Tell whether `stream` can seek, even if it has only a `read` method."""
    try:
        return stream.seekable()
    except AttributeError:
        return False
