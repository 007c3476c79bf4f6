"""The methods that torch's DataPipes taught their authors to write, and when they are called."""

import inspect
from typing import Any

from typedpipes.core.model.node import is_ours, local_facts
from typedpipes.core.run.passes import Pass
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import WHOLE
from typedpipes.hints import written_signature

_DEFAULT_SHARDING_GROUP = 1


def prepare(op: Any, run: Pass) -> None:
    """Get a user's op ready for a pass: `apply_sharding`, `set_seed`, then `reset`."""
    stage, local = run.stage, local_facts(op)
    # An earlier run's split is undone, but not one that the user set by hand.
    if stage.told is not None and (stage.told.total > 1 or local.get("told")):
        local["told"] = stage.told.total > 1
        parameters = list(written_signature(op.apply_sharding).parameters.values())
        needs_group = len(parameters) == 3 and parameters[2].default is parameters[2].empty
        group = [_DEFAULT_SHARDING_GROUP] if needs_group else []
        op.apply_sharding(stage.told.total, stage.told.number, *group)
    if stage.settings.private and not is_ours(type(op).set_seed):
        part = WHOLE if stage.told else stage.part
        op.set_seed(derive_seed(stage.common_seed(), run.turn, *part) % 2**32)
    if inspect.ismethod(op.reset):
        op.reset()
