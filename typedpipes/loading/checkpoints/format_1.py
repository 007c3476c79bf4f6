"""Reading checkpoints of format 1. Nothing here may change."""

import dis
import functools
import os
import re
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

from typedpipes.core.model.construction import Summary
from typedpipes.core.model.node import Node
from typedpipes.loading.checkpoints.files import listed_by
from typedpipes.loading.checkpoints.fingerprint import ANY_DIGEST, NUMBERS, SAMPLES, digest
from typedpipes.loading.progress import EpochState, Layout, SplitState

#: The instructions whose operands every version of Python that saved format 1 agrees on.
_NAMING = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SMALL_INT", "COMPARE_OP")
_PLAIN = re.compile(r"RESUME|RETURN_VALUE|CALL|PUSH_NULL|COPY_FREE_VARS|LOAD_DEREF|LOAD_FAST\w*")


def migrated(state: Mapping[str, Any]) -> tuple[Layout, EpochState]:
    """Worker `w` of rank `r` was split `r + world * w`, and a position was a count."""
    options = state["options"]
    world, workers = options["world_size"], max(1, options["num_workers"])
    splits = {}
    for rank, counts in state["delivered"].items():
        if len(counts) != workers:
            raise ValueError(f"{workers} counts were due for rank {rank}")
        for worker, count in enumerate(counts):
            splits[int(rank) + world * worker] = SplitState(int(count), None)
    layout = Layout(world * workers, 1, bool(options["batch_outside_worker"]))
    return layout, EpochState(int(state["epoch"]), splits)


class Format1:
    """How format 1 put a stage's arguments into words, leaving open what can't be made again."""

    def text(self, value: Any, depth: int = 2) -> str:
        if isinstance(value, Summary):
            return value.text
        if type(value) in (*NUMBERS, range):
            return repr(value)
        if isinstance(value, str | os.PathLike):
            text = os.fsdecode(value)
            was_redacted = "://" in text and re.search("[@?#]", text)
            return ANY_DIGEST if was_redacted else digest([text])
        if isinstance(value, functools.partial):
            return f"{self.text(value.func)}{self.text([*value.args, *value.keywords.items()])}"
        if getattr(value, "__name__", None) == "<lambda>" and hasattr(value, "__code__"):
            return "lambda" + _code_digest(value.__code__)
        if isinstance(name := getattr(value, "__name__", None), str):
            return name
        if isinstance(value, list | tuple | dict) and depth:
            items: Sequence[Any] = list(value.items()) if isinstance(value, dict) else value
            texts = [self.text(item, depth - 1) for item in items[:: len(items) // SAMPLES + 1]]
            is_open = any(ANY_DIGEST in text for text in texts)
            return f"<{len(items)} items {ANY_DIGEST if is_open else digest(texts)}>"
        if isinstance(shape := getattr(value, "shape", None), tuple):
            return f"<{type(value).__name__} {tuple(shape)}>"
        return f"<{type(value).__name__}>"

    def adjust(self, pipe: Node, facts: dict[str, str], lists_folders: bool) -> None:
        if (paths := listed_by(pipe)) is not None:
            facts["files"] = self.text(sorted(map(os.path.basename, paths)))


def _code_digest(code: CodeType) -> str:
    """The digest of a lambda's names, constants and operators, if it has only the plainest."""
    tokens = set()
    for step in dis.get_instructions(code):
        if step.opname in _NAMING:
            tokens.add(str(step.argval))
        elif step.opname == "BINARY_OP" and step.argrepr != "[]":
            tokens.add(step.argrepr)
        elif not _PLAIN.fullmatch(step.opname):
            return ANY_DIGEST
    return digest(sorted(tokens))
