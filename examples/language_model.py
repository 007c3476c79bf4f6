"""Go from raw text to packed, typed, resumable batches, and train a tiny language model on them.

    python examples/language_model.py [FILE.jsonl ...]

Each line needs a "text". With no files, it uses the topics of Python's `help()`. The text is
tokenized once and kept as Parquet. Training then stops, and a new loader goes on from its state.
"""

import json
import sys
import tempfile
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from typedpipes import DataLoader2, IterDataPipe, Shape
from typedpipes.iter import IterableWrapper

EOS = 256  # The other tokens are the 256 bytes.
LENGTH = 128
STEPS = 20


class Document(TypedDict):
    """One line of a raw file."""

    text: str


class Tokens(TypedDict):
    """One row of a prepared file."""

    input_ids: Annotated[NDArray[np.int64], Shape("n")]


class Batch(TypedDict):
    """Full blocks of tokens, and each token's position in its document."""

    input_ids: Annotated[Tensor, Shape("b t"), torch.int64]
    position_ids: Annotated[Tensor, Shape("b t"), torch.int64]


def tokenize(document: Document) -> Tokens:
    """Take a text's bytes as its tokens."""
    return {"input_ids": np.frombuffer(document["text"].encode(), np.uint8).astype(np.int64)}


def prepare(documents: IterDataPipe[Document], folder: Path) -> tuple[list[str], list[str]]:
    """Tokenize the documents, and write training and validation shards."""
    # With the text as the key, a document that occurs twice can't be on both sides.
    train, valid = documents.split_by_key(lambda doc: doc["text"], {"train": 0.95, "valid": 0.05})
    return (
        train.map(tokenize).write_parquet(folder / "train-%05d.parquet", max_count=500),
        valid.map(tokenize).write_parquet(folder / "valid-%05d.parquet"),
    )


def batches(shards: list[str]) -> DataLoader2[Batch]:
    """Shuffle the documents, and pack them into batches that need no padding."""
    documents = IterableWrapper(shards).shuffle().open_files("b").parse_parquet(into=Tokens)
    blocks = documents.shuffle(buffer_size=200).pack(
        LENGTH, drop_last=True, eos=EOS, positions="position_ids"
    )
    return DataLoader2(blocks, 8, into=Batch, num_workers=2, seed=0)


class Model(nn.Module):
    """One layer of attention, which stays inside each document."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.tokens = nn.Embedding(EOS + 1, width)
        self.positions = nn.Embedding(LENGTH, width)
        self.attention = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, EOS + 1)

    def forward(self, batch: Batch) -> Tensor:
        """Return the loss of predicting each next token."""
        ids, positions = batch["input_ids"], batch["position_ids"]
        document = (positions == 0).cumsum(1)
        visible = (document[:, :, None] == document[:, None, :]).tril()
        hidden = self.tokens(ids) + self.positions(positions)
        query, key, value = self.attention(hidden).chunk(3, dim=-1)
        hidden = hidden + nn.functional.scaled_dot_product_attention(query, key, value, visible)
        return nn.functional.cross_entropy(self.head(hidden[:, :-1]).mT, ids[:, 1:])


def train(model: Model, optimizer: torch.optim.Optimizer, loader: Iterable[Batch]) -> None:
    """Take `STEPS` steps."""
    for batch in islice(loader, STEPS):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()


@torch.no_grad()
def report(title: str, model: Model, loader: Iterable[Batch]) -> None:
    """Print the validation loss."""
    losses = [model(batch).item() for batch in loader]
    print(f"{title}: validation loss {sum(losses) / len(losses):.2f}")


def main(paths: Sequence[str], folder: Path) -> None:
    """Prepare the text, train, and resume."""
    if not paths:
        paragraphs = [{"text": text} for topic in topics.values() for text in topic.split("\n\n")]
        paths = IterableWrapper(paragraphs).write_jsonl(folder / "raw.jsonl")
    documents = IterableWrapper(paths).open_files().parse_jsonl(into=Document)
    train_shards, valid_shards = prepare(documents, folder)

    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    report("untrained", model, batches(valid_shards))

    with batches(train_shards) as loader:
        train(model, optimizer, loader)
        saved = json.dumps(loader.state_dict())
    report(f"after {STEPS} steps", model, batches(valid_shards))

    with batches(train_shards) as loader:
        loader.load_state_dict(json.loads(saved))
        train(model, optimizer, loader)
    report(f"resumed, after {2 * STEPS} steps", model, batches(valid_shards))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1:], Path(temporary))
