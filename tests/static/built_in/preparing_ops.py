from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, assert_type

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from typedpipes import IterDataPipe, MapDataPipe


class Tokens(TypedDict):
    input_ids: list[int]


class Block(Tokens):
    position_ids: list[int]


class Pair(NamedTuple):
    ids: list[int]
    mask: list[int]


@dataclass
class Encoded:
    ids: Tensor


def packing(
    tensors: IterDataPipe[Tensor],
    arrays: IterDataPipe[NDArray[np.uint16]],
    words: IterDataPipe[Iterator[str]],
    tokens: IterDataPipe[Tokens],
    pairs: IterDataPipe[Pair],
    encoded: IterDataPipe[Encoded],
    columns: IterDataPipe[dict[str, list[int]]],
) -> None:
    assert_type(tensors.pack(8, eos=0), IterDataPipe[Tensor])
    assert_type(arrays.pack(8, cut=False, pad=1), IterDataPipe[NDArray[np.uint16]])
    assert_type(words.pack(8, eos="</s>"), IterDataPipe[list[str]])
    assert_type(tokens.pack(8, eos={"input_ids": 0}), IterDataPipe[Tokens])
    assert_type(pairs.pack(8), IterDataPipe[Pair])
    assert_type(encoded.pack(8, True), IterDataPipe[Encoded])
    assert_type(columns.pack(8), IterDataPipe[dict[str, list[int]]])
    assert_type(tokens.pack(8, positions="position_ids"), IterDataPipe[dict[str, Any]])
    assert_type(tokens.pack(8, positions="position_ids", into=Block), IterDataPipe[Block])
    tensors.pack(8, positions="position_ids")  # rejected: call-overload


def splitting_and_writing(tokens: IterDataPipe[Tokens], items: MapDataPipe[Tokens]) -> None:
    train, _ = tokens.split_by_key(lambda each: each["input_ids"][0], {"train": 9, "valid": 1})
    assert_type(train, IterDataPipe[Tokens])
    assert_type(train.write_tar("a-%d.tar", max_count=5), list[str])
    assert_type(items.write_parquet(Path("a.parquet"), overwrite=True), list[str])
    train.write_jsonl("a-%d.jsonl", max_size="1GB")  # rejected: arg-type
