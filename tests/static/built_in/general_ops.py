"""The type of each op that works on any kind of element."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypedDict, TypeGuard, TypeIs, assert_type

from torch import Tensor

from typedpipes import DataChunk, IterDataPipe, MapDataPipe


class Row(TypedDict):
    text: str
    label: int


class Columns(NamedTuple):
    text: list[str]
    label: Tensor


class Single(NamedTuple):
    image: Tensor


def show(number: int) -> str:
    return str(number)


def scale(number: int, factor: float) -> float:
    return number * factor


def over(number: int, limit: int) -> bool:
    return number > limit


def is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str)


def is_number(value: int | str) -> TypeIs[int]:
    return isinstance(value, int)


def total(batch: list[int], start: float = 0) -> float:
    return sum(batch, start)


def digits(number: int) -> Iterator[str]:
    yield from str(number)


def mapping(ints: IterDataPipe[int], rows: IterDataPipe[Row]) -> None:
    assert_type(ints.map(show), IterDataPipe[str])
    assert_type(ints.map(str), IterDataPipe[str])
    assert_type(ints.map(lambda n: n / 2), IterDataPipe[float])
    assert_type(rows.map(lambda row: row["label"]), IterDataPipe[int])
    assert_type(ints.map(show, on_error="skip"), IterDataPipe[str])
    assert_type(ints.map(scale, fn_args=(0.5,)), IterDataPipe[float])
    assert_type(ints.map(scale, fn_kwargs={"factor": 0.5}), IterDataPipe[float])
    assert_type(ints.random_map(lambda n, rng: n + rng.random()), IterDataPipe[float])
    assert_type(ints.threadpool_map(show, max_workers=2), IterDataPipe[str])
    assert_type(ints.flatmap(digits), IterDataPipe[str])
    assert_type(ints.flatmap(lambda n: [n, n]), IterDataPipe[int])
    assert_type(ints.batch(2).flatmap(), IterDataPipe[int])
    assert_type(ints.map_batches(lambda ns: [show(n) for n in ns], 2), IterDataPipe[str])


def columns(pairs: IterDataPipe[tuple[int, bytes]], rows: IterDataPipe[Row]) -> None:
    assert_type(pairs.map(show, input_col=0), IterDataPipe[tuple[str, bytes]])
    assert_type(pairs.map(len, input_col=1), IterDataPipe[tuple[int, int]])
    assert_type(pairs.map(show, input_col=0, output_col=-1), IterDataPipe[Any])
    assert_type(rows.map(show, input_col="label"), IterDataPipe[Any])
    assert_type(pairs.filter(bool, input_col=0), IterDataPipe[tuple[int, bytes]])
    assert_type(pairs.flatmap(digits, input_col=0), IterDataPipe[str])
    assert_type(pairs.flatmap(digits, 0), IterDataPipe[str])


def selecting(ints: IterDataPipe[int], mixed: IterDataPipe[int | str]) -> None:
    assert_type(ints.filter(lambda n: n > 0), IterDataPipe[int])
    assert_type(ints.filter(over, fn_args=(3,)), IterDataPipe[int])
    assert_type(ints.filter(over, fn_kwargs={"limit": 3}), IterDataPipe[int])
    assert_type(mixed.filter(is_text), IterDataPipe[str])
    assert_type(mixed.filter(is_number), IterDataPipe[int])
    assert_type(ints.header(3), IterDataPipe[int])


def validating(unknown: IterDataPipe[object], untyped: IterDataPipe[Any]) -> None:
    assert_type(unknown.validate(Row), IterDataPipe[Row])
    assert_type(untyped.validate(list[int]), IterDataPipe[list[int]])
    assert_type(unknown.validate(int | None), IterDataPipe[int | None])
    assert_type(unknown.validate(Literal["a", "b"]), IterDataPipe[Literal["a", "b"]])


def batching(ints: IterDataPipe[int], texts: IterDataPipe[str], rows: IterDataPipe[Row]) -> None:
    assert_type(ints.batch(2), IterDataPipe[DataChunk[int]])
    assert_type(ints.batch(2, wrapper_class=total), IterDataPipe[float])
    assert_type(ints.batch(2).unbatch(), IterDataPipe[int])
    assert_type(ints.batch(2).batch(2).unbatch(2), IterDataPipe[int])
    assert_type(ints.batch(2).unbatch(-1), IterDataPipe[Any])
    assert_type(ints.bucketbatch(2, sort_key=sorted), IterDataPipe[DataChunk[int]])
    assert_type(texts.max_token_bucketize(9), IterDataPipe[DataChunk[str]])
    assert_type(ints.batch(2).pack(8), IterDataPipe[list[int]])
    assert_type(rows.batch(2).rows2columnar(), IterDataPipe[dict[str, list[Any]]])


def collating(
    ints: IterDataPipe[int], rows: IterDataPipe[Row], images: IterDataPipe[Tensor]
) -> None:
    assert_type(ints.batch(2).collate(), IterDataPipe[Tensor])
    assert_type(images.batch(2).collate(), IterDataPipe[Tensor])
    assert_type(rows.batch(2).collate(), IterDataPipe[dict[str, Any]])
    assert_type(images.zip(ints).batch(2).collate(), IterDataPipe[list[Tensor]])
    assert_type(images.zip(rows).batch(2).collate(), IterDataPipe[Any])
    assert_type(images.map(lambda x: {"x": x}).batch(2).collate(), IterDataPipe[dict[str, Tensor]])
    assert_type(images.map(Single).batch(2).collate(), IterDataPipe[Any])
    assert_type(ints.batch(2).batch(2).collate(into=Tensor, pad=0), IterDataPipe[Tensor])
    assert_type(rows.batch(2).collate(into=Columns, pad={"label": -1}), IterDataPipe[Columns])
    assert_type(rows.batch(2).collate(into=Columns), IterDataPipe[Columns])
    assert_type(ints.batch(2).collate(total), IterDataPipe[float])
    assert_type(ints.batch(2).collate(collate_fn=total), IterDataPipe[float])
    assert_type(ints.batch(2).collate(collate_fn=total, fn_args=(1,)), IterDataPipe[float])


def an_unknown_sample_is_not_taken_for_a_number(untyped: IterDataPipe[Any]) -> None:
    assert_type(untyped.batch(2).collate(), IterDataPipe[Any])


def grouping(ints: IterDataPipe[int], files: IterDataPipe[tuple[str, bytes]]) -> None:
    assert_type(ints.groupby(lambda n: n % 2), IterDataPipe[DataChunk[int]])
    assert_type(
        ints.groupby(lambda n: f"{n}", keep_key=True), IterDataPipe[tuple[str, DataChunk[int]]]
    )
    assert_type(files.group_by_key(group_size=2), IterDataPipe[DataChunk[tuple[str, bytes]]])


def ordering(ints: IterDataPipe[int]) -> None:
    assert_type(ints.shuffle(buffer_size=8, seed=0), IterDataPipe[int])
    assert_type(ints.shuffle().set_shuffle(False).set_seed(0), IterDataPipe[int])
    assert_type(ints.batch(2).in_batch_shuffle(), IterDataPipe[DataChunk[int]])
    assert_type(ints.cycle(2), IterDataPipe[int])
    assert_type(ints.repeat(2), IterDataPipe[int])
    assert_type(ints.map(show).enumerate(), IterDataPipe[tuple[int, str]])
    assert_type(ints.set_length(3), IterDataPipe[int])
    assert_type(ints.prefetch(), IterDataPipe[int])
    assert_type(ints.in_memory_cache(), IterDataPipe[int])
    assert_type(ints.sharding_filter(), IterDataPipe[int])


def combining(a: IterDataPipe[int], b: IterDataPipe[str], c: IterDataPipe[bytes]) -> None:
    assert_type(a.concat(a, a), IterDataPipe[int])
    assert_type(a.concat(b), IterDataPipe[int | str])
    assert_type(a + a, IterDataPipe[int])
    assert_type(a.mux(a), IterDataPipe[int])
    assert_type(a.mux(b), IterDataPipe[int | str])
    assert_type(a.mux_longest(a), IterDataPipe[int])
    assert_type(a.mux_longest(b), IterDataPipe[int | str])
    assert_type(a.zip(b, strict=True), IterDataPipe[tuple[int, str]])
    assert_type(a.zip(b, c), IterDataPipe[tuple[int, str, bytes]])
    assert_type(a.zip(b, c, a), IterDataPipe[tuple[int, str, bytes, int]])
    assert_type(a.zip(b, c, a, b), IterDataPipe[tuple[int, str, bytes, int, str]])
    assert_type(a.zip(b, c, a, b, c), IterDataPipe[tuple[Any, ...]])
    assert_type(a.zip_longest(b), IterDataPipe[tuple[int | None, str | None]])
    assert_type(a.zip_longest(b, fill_value=b""), IterDataPipe[tuple[int | bytes, str | bytes]])


def joining(ints: IterDataPipe[int], texts: IterDataPipe[str], table: MapDataPipe[float]) -> None:
    assert_type(ints.zip_with_iter(texts, lambda n: n, int), IterDataPipe[tuple[int, str]])
    assert_type(ints.zip_with_iter(ints, show, merge_fn=lambda m, n: m / n), IterDataPipe[float])
    assert_type(
        ints.zip_with_iter(texts, show, keep_key=True), IterDataPipe[tuple[str, tuple[int, str]]]
    )
    assert_type(ints.zip_with_map(table, show), IterDataPipe[tuple[int, float]])
    assert_type(ints.zip_with_map(table, show, lambda n, x: n * x), IterDataPipe[float])
    assert_type(ints.zip_with_map(table, show, keep_key=True), IterDataPipe[Any])


def branching(ints: IterDataPipe[int], texts: IterDataPipe[str]) -> None:
    assert_type(ints.fork(2), list[IterDataPipe[int]])
    assert_type(ints.demux(2, lambda n: n % 2), list[IterDataPipe[int]])
    assert_type(ints.random_split({"a": 1, "b": 1}, seed=0), list[IterDataPipe[int]])
    assert_type(ints.random_split({"a": 1, "b": 1}, seed=0, target="a"), IterDataPipe[int])
    assert_type(ints.batch(4).unzip(4), list[IterDataPipe[int]])
    assert_type(ints.zip(texts).unzip(2), tuple[IterDataPipe[int], IterDataPipe[str]])
    first, second, third = ints.zip(texts, ints.batch(2)).unzip(3)
    assert_type(first, IterDataPipe[int])
    assert_type(second, IterDataPipe[str])
    assert_type(third, IterDataPipe[DataChunk[int]])


def indexing(ints: IterDataPipe[int], pairs: IterDataPipe[tuple[str, bytes]]) -> None:
    assert_type(pairs.to_map_datapipe(), MapDataPipe[bytes])
    assert_type(ints.to_map_datapipe(lambda n: (n, show(n))), MapDataPipe[str])


def one_variable_holds_a_whole_chain(pipe: IterDataPipe[int]) -> IterDataPipe[object]:
    chain = pipe.shuffle()
    chain = chain.filter(lambda n: n > 0)
    chain = chain.map(abs)
    return chain
