"""`into`, `starmap` and modules: the ways in which a function keeps the element type."""

from typing import Any, TypedDict, assert_type

from torch import Tensor, nn

from typedpipes import IterDataPipe, MapDataPipe


class Doc(TypedDict):
    text: str


class Tokens(Doc):
    ids: list[int]


class Measure(nn.Module):
    def forward(self, image: Tensor) -> float:
        return image.sum().item()


def encode(text: str) -> list[int]:
    return list(text.encode())


def repeat(text: str, times: int) -> bytes:
    return text.encode() * times


def declared(docs: IterDataPipe[Doc], pairs: IterDataPipe[tuple[str, int]]) -> None:
    to_tokens = docs.into(Tokens)
    for tokens in [
        to_tokens.map(lambda doc: {**doc, "ids": encode(doc["text"])}),
        to_tokens.map(encode, input_col="text", output_col="ids"),
        to_tokens.flatmap(lambda doc: [{"text": doc["text"], "ids": [n]} for n in range(2)]),
        to_tokens.random_map(lambda doc, rng: {**doc, "ids": [int(rng.random())]}),
        to_tokens.map_batches(lambda batch: [{**doc, "ids": []} for doc in batch], 8),
        to_tokens.threadpool_map(lambda doc: {**doc, "ids": []}, max_workers=2),
        pairs.into(Tokens).starmap(lambda text, n: {"text": text, "ids": [n]}),
    ]:
        assert_type(tokens, IterDataPipe[Tokens])
    assert_type(docs.into(int | None).map(lambda doc: None), IterDataPipe[int | None])


def declared_by_index(docs: MapDataPipe[Doc]) -> None:
    assert_type(docs.into(Tokens).map(lambda doc: {**doc, "ids": []}), MapDataPipe[Tokens])


def unpacked(pairs: IterDataPipe[tuple[str, int]], rows: IterDataPipe[list[str]]) -> None:
    assert_type(pairs.starmap(repeat), IterDataPipe[bytes])
    assert_type(pairs.starmap(lambda text, n: (n, text.upper())), IterDataPipe[tuple[int, str]])
    assert_type(rows.starmap(encode), IterDataPipe[list[int]])


def modules(images: IterDataPipe[Tensor], untyped: IterDataPipe[Any]) -> None:
    assert_type(images.map(Measure()), IterDataPipe[float])
    assert_type(images.map(nn.ReLU()), IterDataPipe[Tensor])
    assert_type(images.threadpool_map(Measure()), IterDataPipe[float])
    assert_type(images.enumerate().to_map_datapipe().map(Measure()), MapDataPipe[float])
    assert_type(untyped.map(Measure()), IterDataPipe[float])


def rejected(docs: IterDataPipe[Doc], pairs: IterDataPipe[tuple[int, str]]) -> None:
    docs.into(Tokens).map(lambda doc: {**doc, "idz": [1]})  # rejected: typeddict-item
    docs.into(Tokens).map(lambda doc: {**doc, "ids": "1"})  # rejected: typeddict-item
    docs.into(Tokens).map(lambda doc: doc)  # rejected: arg-type
    docs.into(int).flatmap(lambda doc: doc["text"])  # rejected: arg-type
    docs.into(Tokens).batch(2)  # rejected: attr-defined
    pairs.starmap(repeat)  # rejected: arg-type
    pairs.starmap(encode)  # rejected: arg-type
    pairs.into(bytes).starmap(repeat)  # rejected: arg-type
    docs.starmap(encode)  # rejected: misc
