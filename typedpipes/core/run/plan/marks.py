"""The places that a pipeline's author chose for the split."""

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.node import Node
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.process import process_rank
from typedpipes.core.run.settings import Settings


def splits_itself(pipe: Node) -> bool | str:
    """What the pipe was declared to do with `splits_itself`."""
    declared: bool | str = getattr(pipe, "splits_itself", False)
    return declared


def is_mark(pipe: Node) -> bool:
    """Whether the pipe can be told which shard to yield."""
    return pipe._is_iter_pipe and hasattr(type(pipe), "apply_sharding")


def takes_shard(pipe: Node) -> bool:
    """Whether it is a mark that leaves it to its stage to take the shard."""
    return getattr(getattr(type(pipe), "apply_sharding", None), "leaves_it_to_the_run", False)


def declares_split(pipe: Node) -> bool:
    """Whether the pipe is a mark, or splits by itself."""
    return is_mark(pipe) or bool(splits_itself(pipe))


def own_rank_shard(pipe: Node, settings: Settings, *, splits: bool) -> Shard:
    """The shard that the pipe itself was told to take, by ranks that have no common seed."""
    choice = None if settings.nested else pipe._rank_share
    if isinstance(choice, Shard):
        if choice != WHOLE and settings.ranks not in (None, WHOLE):
            raise RuntimeError(
                f"{stage_text(pipe)}, would be split among ranks twice. Remove the call "
                'of `apply_sharding`, or give the loader `ranks="replicate"`'
            )
        return choice
    if settings.ranks is not None or choice is False or not splits:
        return WHOLE
    if choice is None and is_mark(pipe) and process_rank().total > 1:
        raise RuntimeError(
            f"{stage_text(pipe)}, cannot tell whether the {process_rank().total} ranks "
            "should share the data. Use `DataLoader2(ranks=...)`, or choose with "
            "`sharding_filter(ranks=True)`, `sharding_filter(ranks=False)` or, for a pipe that "
            "someone else built, `graph.apply_sharding(pipe, world_size, rank)`"
        )
    return process_rank() if choice else WHOLE
