"""A loader's state, as `state_dict` returns it.

Every state has the same keys, and what varies in shape is JSON text, because
`torch.distributed.checkpoint` loads only what a fresh loader's state has a place for.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from typedpipes.core.run.save_points import Position
from typedpipes.loading.checkpoints.fingerprint import Describe, Format2, matches, with_open_digests
from typedpipes.loading.checkpoints.format_1 import Format1, migrated
from typedpipes.loading.progress import EpochState, Layout, SplitState

NAME = "typedpipes.DataLoader2"
VERSION = 2

_PYTHON = "{}.{}".format(*sys.version_info)
_OPTIONS = ("batch_size", "drop_last", "shuffle")


@dataclass(frozen=True)
class Checkpoint:
    """All that a state holds."""

    seed: int
    layout: Layout
    epoch: EpochState
    #: The loader's arguments that must stay the same.
    options: dict[str, Any]
    pipeline: list[str]
    #: The numbers of the stages at which the stream is divided. Format 1 did not say.
    split_at: list[int] | None

    @property
    def describe(self) -> Describe:
        """What makes lines that can be compared with `pipeline`."""
        return Format1() if self.split_at is None else Format2()

    def to_state(self) -> dict[str, Any]:
        """The state, made of what JSON can hold."""
        splits = {
            n: [*each[:2], dict(each.draws), each.tail_used]
            for n, each in self.epoch.splits.items()
        }
        has_begun = self.epoch.has_begun
        return {
            "format": NAME,
            "version": VERSION,
            "python": _PYTHON,
            "pipeline": list(self.pipeline),
            "options": self.options | {"batch_outside_worker": self.layout.outside},
            "seed": self.seed,
            "epoch": self.epoch.number,
            "splits": self.layout.splits,
            "rules": self.layout.format,
            "split_at": _text(self.split_at),
            "positions": _text(splits if has_begun else {}),
            "digests": _text(self.epoch.digests if has_begun else {}),
            "files": _text(self.epoch.files if has_begun else None),
        }

    def differences(self, options: Mapping[str, Any], pipeline: Sequence[str]) -> list[str]:
        """How a loader with these options and lines differs from the one that was saved."""
        found = [
            f"{name} was {self.options.get(name)!r} and is now {options[name]!r}"
            for name in _OPTIONS
            if self.options.get(name) != options[name]
        ]
        changed = (
            f"stage {number} of the pipeline was {before} and is now {after}"
            for number, (before, after) in enumerate(
                zip_longest(self.pipeline, pipeline, fillvalue="absent")
            )
            if not matches(before, after)
        )
        return found + [*changed][:1]


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def read(states: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Checkpoint:
    """The checkpoint in a state, or in the states of ranks that each know their own splits."""
    first, *others = map(
        _read_one, states if isinstance(states, list | tuple) and states else [states]
    )
    for other in others:
        if (other.seed, other.layout[:3], other.epoch.number) != (
            first.seed,
            first.layout[:3],
            first.epoch.number,
        ):
            raise ValueError("These states are not from the ranks of one job in one epoch")
        first.epoch.splits.update(other.epoch.splits)
    return first


def _read_one(state: Any) -> Checkpoint:
    if not isinstance(state, Mapping) or state.get("format") != NAME:
        raise ValueError("`state` must be what `DataLoader2.state_dict()` returned")
    if state.get("version") not in (1, VERSION):
        raise ValueError(
            f"This state has format version {state.get('version')!r}, and this typedpipes reads up "
            f"to version {VERSION}; upgrade to load it"
        )
    try:
        pipeline, split_at = list(state["pipeline"]), None
        if state["version"] == 1:
            layout, epoch = migrated(state)
        else:
            layout, epoch = _position(state)
            split_at = json.loads(state["split_at"])
            if state["python"] != _PYTHON:  # Each version compiles a lambda differently.
                pipeline = [with_open_digests(line, after="code") for line in pipeline]
        if any(each.delivered < 0 or n >= layout.splits for n, each in epoch.splits.items()):
            raise ValueError("a split or its count is out of range")
        return Checkpoint(
            int(state["seed"]), layout, epoch, dict(state["options"]), pipeline, split_at
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"This state is damaged: {error!r}") from None


def _position(state: Mapping[str, Any]) -> tuple[Layout, EpochState]:
    outside = bool(state["options"]["batch_outside_worker"])
    splits = {
        int(number): SplitState(
            int(delivered), position and Position.from_json(position), draws, int(used)
        )
        for number, (delivered, position, draws, used) in json.loads(state["positions"]).items()
    }
    digests, files = json.loads(state["digests"]), json.loads(state["files"])
    layout = Layout(
        int(state["splits"]), int(state["rules"]), outside, tuple(json.loads(state["split_at"]))
    )
    return layout, EpochState(int(state["epoch"]), splits, digests, files)
