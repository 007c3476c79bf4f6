"""Read JSON Lines text, and batch texts of a similar length so that little padding is needed.

    python examples/bucketed_text.py [FILE.jsonl ...]

Each line needs a "text". With no files, it uses docstrings from Python's standard library.
"""

import importlib
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypedDict

import torch
from annotated_types import MinLen
from torch.nn.utils.rnn import pad_sequence

from typedpipes import IterDataPipe, Shape
from typedpipes.iter import IterableWrapper

MAX_LENGTH = 1024
TOKENS_IN_A_BATCH = 4096


class Document(TypedDict):
    """One line of a file. Its other keys are left out."""

    text: Annotated[str, MinLen(1)]


class Batch(TypedDict):
    """Padded texts, and the length of each."""

    tokens: Annotated[torch.Tensor, Shape("n length"), torch.int64]
    lengths: Annotated[torch.Tensor, Shape("n"), torch.int64]


def tokenize(document: Document) -> torch.Tensor:
    """Take a text's first bytes as its tokens."""
    return torch.tensor(list(document["text"].encode()[:MAX_LENGTH]))


def pad(texts: Sequence[torch.Tensor]) -> Batch:
    """Pad each text to the length of the longest."""
    return {
        "tokens": pad_sequence(list(texts), batch_first=True),
        "lengths": torch.tensor([len(text) for text in texts]),
    }


def write_docstrings(path: Path) -> str:
    """Write a small corpus to `path`, and return its name."""
    with path.open("w", encoding="utf-8") as file:
        for module in ("argparse", "collections", "inspect", "logging", "statistics", "zipfile"):
            for name, member in vars(importlib.import_module(module)).items():
                if callable(member) and isinstance(member.__doc__, str) and member.__doc__:
                    print(json.dumps({"name": name, "text": member.__doc__}), file=file)
    return str(path)


def report(title: str, batches: IterDataPipe[Batch]) -> None:
    """Print how much of the batches is padding."""
    texts = tokens = cells = 0
    for batch in batches:
        texts += len(batch["lengths"])
        tokens += int(batch["lengths"].sum())
        cells += batch["tokens"].numel()
    print(f"{title}: {texts} texts, {1 - tokens / cells:.0%} padding")


def main(paths: Sequence[str]) -> None:
    """Compare batches of a fixed size with batches by length."""
    texts = IterableWrapper(paths).open_files().parse_jsonl(into=Document).map(tokenize)
    by_length = texts.max_token_bucketize(TOKENS_IN_A_BATCH, include_padding=True).shuffle()
    report("in file order", texts.batch(16).map(pad).validate(Batch))
    report("by length", by_length.map(pad).validate(Batch))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:] or [write_docstrings(Path(folder, "docstrings.jsonl"))])
