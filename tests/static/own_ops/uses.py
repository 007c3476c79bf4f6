"""What the checkers must make of the methods in `ops`, once their stub is written."""

from typing import Any, assert_type

from records import Document

from typedpipes import DataChunk, IterDataPipe, MapDataPipe


def pad(text: str, width: int) -> bytes:
    return text.ljust(width).encode()


def accepted(ints: IterDataPipe[int], documents: IterDataPipe[Document]) -> None:
    assert_type(ints.windows(3), IterDataPipe[tuple[int, ...]])
    assert_type(ints.shuffle().windows().unbatch(), IterDataPipe[int])
    assert_type(documents.texts(), IterDataPipe[str])
    assert_type(documents.texts().words(), IterDataPipe[str])
    assert_type(documents.texts().words(nested=True), IterDataPipe[list[str]])
    assert_type(documents.texts().apply(pad, width=8), IterDataPipe[bytes])
    assert_type(ints.skip(count=2), IterDataPipe[Any])
    assert_type(ints.chunk(2), IterDataPipe[DataChunk[int]])
    assert_type(ints.score(lambda n: n + 1), IterDataPipe[float])
    assert_type(ints.clip(limit=3), IterDataPipe[int])
    assert_type(ints.take(2), IterDataPipe[int])
    assert_type(ints.list(), list[int])
    assert_type(ints.repeat(), IterDataPipe[tuple[int, int]])


def accepted_by_index(rows: MapDataPipe[list[int]]) -> None:
    assert_type(rows.firsts(), MapDataPipe[int])


def rejected(ints: IterDataPipe[int], texts: IterDataPipe[str]) -> None:
    ints.windows("3")  # rejected: arg-type
    ints.words()  # rejected: misc
    ints.texts()  # rejected: misc
    ints.skip(cuont=2)  # rejected: call-arg
    ints.score(str)  # rejected: arg-type
    texts.apply(pad, width="8")  # rejected: arg-type
    ints.batch(2).firsts()  # rejected: attr-defined
    ints.window()  # rejected: attr-defined
