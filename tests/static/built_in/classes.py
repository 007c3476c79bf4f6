"""Ops that are called as classes, and the methods that are not ops."""

from collections.abc import Iterator
from typing import IO, Any, assert_type

from torch import Tensor
from torch.utils.data import RandomSampler

from typedpipes import (
    DataChunk,
    DataLoader2,
    IterDataPipe,
    MapDataPipe,
    argument_validation,
    runtime_validation,
)
from typedpipes.iter import (
    Batcher,
    FileLister,
    FileLoader,
    FileOpener,
    Filter,
    Forker,
    IterableAsDataPipe,
    IterableWrapper,
    Mapper,
    SampleMultiplexer,
    Sampler,
    UnZipper,
    Zipper,
)
from typedpipes.map import SequenceWrapper


def show(number: int) -> str:
    return str(number)


def sources(ints: IterDataPipe[int], names: IterDataPipe[str]) -> None:
    assert_type(list(IterableWrapper(range(3))), list[int])
    assert_type(list(IterableWrapper(lambda: map(show, ints))), list[str])
    assert_type(list(IterableAsDataPipe(range(3))), list[int])
    assert_type(SequenceWrapper([1.5])[0], float)
    assert_type(SequenceWrapper({"a": 1.5})["a"], float)
    assert_type(list(FileLister("shards", "*.tar")), list[str])
    assert_type(list(FileOpener(names)), list[tuple[str, IO[str]]])
    assert_type(list(FileLoader(names)), list[tuple[str, IO[bytes]]])
    assert_type(Sampler(names), Sampler[int])
    assert_type(Sampler(names, RandomSampler), Sampler[int])
    assert_type(SampleMultiplexer({ints: 1, ints.cycle(): 2}), SampleMultiplexer[int])


def one_variable_holds_a_source_and_what_follows() -> None:
    numbers = IterableWrapper([1, 2])
    numbers = numbers.shuffle()
    names = FileLister("shards")
    names = names.shuffle()
    files = FileOpener(names, "b")
    files = files.load_from_tar()
    table = SequenceWrapper([1, 2])
    table = table.shuffle()
    IterableWrapper(3)  # rejected: arg-type


class Digits(IterableWrapper[int]):
    def __init__(self, base: int) -> None:
        super().__init__(range(base))


assert_type(Digits(10), Digits)


def ops(ints: IterDataPipe[int], names: IterDataPipe[str]) -> None:
    assert_type(Mapper(ints, show), Mapper[str])
    assert_type(Mapper([1, 2], lambda n: n / 2), Mapper[float])
    assert_type(Filter(ints, lambda n: n > 0), Filter[int])
    assert_type(Batcher(ints, 2).unbatch(), IterDataPipe[int])
    assert_type(Zipper(ints, names), Zipper[tuple[int, str]])
    assert_type(Forker(ints, 2), list[IterDataPipe[int]])
    assert_type(UnZipper(ints.zip(names), 2), tuple[IterDataPipe[int], IterDataPipe[str]])


class Labels(IterDataPipe[str]):
    @argument_validation
    def __init__(self, source: IterDataPipe[int], prefix: str) -> None:
        self.source, self.prefix = source, prefix

    @runtime_validation
    def __iter__(self) -> Iterator[str]:
        return (f"{self.prefix}{number}" for number in self.source)


def other_methods(ints: IterDataPipe[int], table: MapDataPipe[int]) -> None:
    assert_type(ints.pipe(Labels, "#"), Labels)
    assert_type(ints.pipe(Labels, "#").batch(2), IterDataPipe[DataChunk[str]])
    assert_type(list(ints.pipe(Batcher, 2)), list[DataChunk[int]])
    assert_type(ints.reinforce_type(bool), IterDataPipe[int])
    assert_type(table.check_types(), MapDataPipe[int])
    assert_type(ints.explain(), str)
    assert_type(ints.to_mermaid(), str)


def loaders(ints: IterDataPipe[int], table: MapDataPipe[str]) -> None:
    assert_type(list(DataLoader2(ints, batch_size=None)), list[int])
    assert_type(list(DataLoader2(table, batch_size=None)), list[str])
    assert_type(list(DataLoader2(ints, batch_size=4)), list[Tensor])
    assert_type(list(DataLoader2(table, batch_size=4)), list[Any])
    assert_type(list(DataLoader2(ints, batch_size=4, collate_fn=len)), list[int])


def batches(pairs: IterDataPipe[tuple[Tensor, int]], untyped: IterDataPipe[Any]) -> None:
    assert_type(list(DataLoader2(pairs, 4)), list[list[Tensor]])
    assert_type(list(DataLoader2(untyped, 4)), list[Any])
    assert_type(list(DataLoader2(untyped, 4, into=Tensor, pad=0, num_workers=2)), list[Tensor])
