"""Fine-tuning a text classifier, with a tokenizer and a collator from transformers."""

# transformers' decorators hide the types of a tokenizer and its methods.
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false

from pathlib import Path
from typing import Annotated, Literal, TypedDict

import torch
from annotated_types import Len
from pydantic import BaseModel
from torch import Tensor
from transformers import AutoTokenizer, DataCollatorWithPadding, PreTrainedTokenizerBase

from typedpipes import DataLoader2, Shape
from typedpipes.iter import FileLister


class Review(BaseModel):
    text: str
    label: Literal[0, 1]


class Encoded(TypedDict):
    input_ids: Annotated[list[int], Len(1, 16)]
    label: int


class Batch(TypedDict):
    input_ids: Annotated[Tensor, Shape("b t"), torch.int64]
    attention_mask: Annotated[Tensor, Shape("b t"), torch.int64]
    labels: Annotated[Tensor, Shape("b"), torch.int64]


def tidy(text: str) -> str:
    return " ".join(text.split())


def loader(root: Path) -> DataLoader2[Batch]:
    tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(root / "tokenizer")
    collator = DataCollatorWithPadding(tokenizer)

    def encode(text: str) -> list[int]:
        ids: list[int] = tokenizer.encode(text, truncation=True, max_length=16)
        return ids

    def pad(rows: list[Encoded]) -> Batch:
        batch = collator([dict(row) for row in rows])
        ids, mask, labels = batch["input_ids"], batch["attention_mask"], batch["labels"]
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}

    batches = (
        FileLister(root, "reviews.jsonl")
        .open_files()
        .parse_jsonl(into=Review)
        .into(Review)
        .map(tidy, input_col="text")
        .into(Encoded)
        .map(lambda review: {"input_ids": encode(review.text), "label": review.label})
        .max_token_bucketize(64, len_fn=lambda encoded: len(encoded["input_ids"]))
        .into(Batch)
        .map(pad)
    )
    return DataLoader2(batches, None)


def train(root: Path) -> None:
    model = torch.nn.Embedding(64, 2)
    for batch in loader(root):
        logits = (model(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(1)
        torch.nn.functional.cross_entropy(logits, batch["labels"])
