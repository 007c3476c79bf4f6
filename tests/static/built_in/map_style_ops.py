"""The type of each op on a map-style pipe."""

from typing import Any, assert_type

from typedpipes import DataChunk, IterDataPipe, MapDataPipe


def transforming(ints: MapDataPipe[int], unknown: MapDataPipe[object]) -> None:
    assert_type(ints[0], int)
    assert_type(list(ints), list[int])
    assert_type(ints.map(lambda n: n / 2), MapDataPipe[float])
    assert_type(ints.map(), MapDataPipe[int])
    assert_type(ints.batch(2), MapDataPipe[DataChunk[int]])
    assert_type(ints.shuffle().set_seed(0), MapDataPipe[int])
    assert_type(ints.shuffle(seed=0), MapDataPipe[int])
    assert_type(ints.to_iter_datapipe(), IterDataPipe[int])
    assert_type(unknown.validate(list[str]), MapDataPipe[list[str]])


def combining(a: MapDataPipe[int], b: MapDataPipe[str], c: MapDataPipe[bytes]) -> None:
    assert_type(a.concat(a), MapDataPipe[int])
    assert_type(a.concat(b), MapDataPipe[int | str])
    assert_type(a.zip(b), MapDataPipe[tuple[int, str]])
    assert_type(a.zip(b, c), MapDataPipe[tuple[int, str, bytes]])
    assert_type(a.zip(b, c, a), MapDataPipe[tuple[int, str, bytes, int]])
    assert_type(a.zip(b, c, a, b), MapDataPipe[tuple[int, str, bytes, int, str]])
    assert_type(a.zip(b, c, a, b, c), MapDataPipe[tuple[Any, ...]])
