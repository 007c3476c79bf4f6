"""Language modelling on documents that are tokenized and packed into rows of one length."""

# transformers' decorators hide the types of a tokenizer and its methods.
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false

from pathlib import Path
from typing import Annotated, TypedDict

import torch
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from typedpipes import DataLoader2, Shape
from typedpipes.iter import FileLister


class Doc(TypedDict):
    text: str


class Tokens(Doc):
    ids: list[int]


class Row(TypedDict):
    inputs: list[int]
    targets: list[int]


class Batch(TypedDict):
    inputs: Annotated[Tensor, Shape("b 8"), torch.int32]
    targets: Annotated[Tensor, Shape("b 8"), torch.int64]


def loader(root: Path) -> DataLoader2[Batch]:
    tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(root / "tokenizer")
    rows = (
        FileLister(root, "reviews.jsonl")
        .shuffle()
        .open_files()
        .parse_jsonl(into=Doc)
        .into(Tokens)
        .map(lambda doc: {**doc, "ids": tokenizer.encode(doc["text"])})
        .into(list[int])
        .map(lambda tokens: tokens["ids"])
        .pack(9, drop_last=True)
        .into(Row)
        .map(lambda ids: {"inputs": ids[:-1], "targets": ids[1:]})
    )
    return DataLoader2(rows, 4, into=Batch)


def train(root: Path) -> None:
    model = torch.nn.Embedding(64, 64)
    for batch in loader(root):
        torch.nn.functional.cross_entropy(model(batch["inputs"]).mT, batch["targets"])
