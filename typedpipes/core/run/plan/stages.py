"""A stage is a pipe with its place in one run: what it reads, keeps and draws from."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from typedpipes.core.model.arguments import OnError
from typedpipes.core.model.construction import name_of, stage_text
from typedpipes.core.model.contract import Contract
from typedpipes.core.model.node import Node, as_written, has_state_dict, with_pipes_replaced
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Settings


@dataclass(eq=False)
class Stage:
    """One pipe in one run."""

    pipe: Node
    contract: Contract
    settings: Settings
    #: The pipe's number in the graph.
    number: int
    inputs: dict[int, Stage] = field(default_factory=dict)
    #: The part of the data that the op sees.
    part: Shard = WHOLE
    #: The part of the op's output that the stage keeps.
    take: Shard = WHOLE
    #: The part of the data that leaves the stage.
    output_part: Shard = WHOLE
    #: Makes the part that it keeps a random one.
    shard_seed: int | None = None
    #: It is read again and again, and each time keeps the next shard's part.
    rotates: bool = False
    #: The part to ask of an op that has its own `apply_sharding`.
    told: Shard | None = None
    #: Its randomness depends on the epoch alone, or on nothing. With None, on the run's seed too.
    fixed: Literal["seed", "always"] | None = None
    #: How many stages lie above it, which is the same in every graph that it is part of.
    depth: int = 0
    #: It is split, and users' code runs in it or above it, under generators that shards share.
    isolated: bool = False
    #: It is isolated, or a stage below it is.
    above_split: bool = False
    #: Its functions are seeded for each element, if they draw.
    seeded: bool = False
    #: Its first elements must be the same in every split, and after a resume.
    digested: bool = False
    #: It joins branches that share a pass, which only a replay keeps in step.
    joins_branches: bool = False
    #: It reads a map-style pipe, whose shuffles take their seed from the current pass.
    indexes: bool = False
    #: State that the branches of one fork share, if all of them are in this run.
    shared: dict[str, Any] | None = None
    #: For a pipe that is built inside a user's op, on that op's source: the source.
    borrowed: Any = None
    #: Its length, or why that is not known.
    _length: int | str | None = None

    @property
    def in_place(self) -> bool:
        """Whether the op may keep state on `self`, and so runs as it is and not as a copy."""
        return self.contract.kind is None

    @cached_property
    def text(self) -> str:
        """The stage and its line, for messages."""
        return stage_text(self.pipe)

    @property
    def digest_key(self) -> str:
        """Names its stream in `Journal.digests`. Splits that have the same part share it."""
        return f"{self.number}:{self.part.number}/{self.part.total}{self.fixed or ''}"

    @property
    def skip_key(self) -> tuple[str, Shard]:
        """Names it in `Journal.skipped`. Splits that have the same part skip the same records."""
        return self.text, self.settings.outer_part if self.settings.nested else self.part

    @property
    def one_to_one(self) -> bool:
        """Whether an offset in its output is the same offset in its input."""
        return self.contract.kind == "map" and len(self.inputs) == 1 and not self.has_state_dict

    @cached_property
    def has_state_dict(self) -> bool:
        """Whether the op saves and loads its own position."""
        return has_state_dict(self.pipe)

    @property
    def stateless(self) -> bool:
        """Whether the op can start at any of its inputs."""
        terms = self.contract
        is_simple = terms.kind == "flat_map" and not (
            terms.holds or terms.saves or terms.fixed_input
        )
        return is_simple and len(self.inputs) == 1 and not self.has_state_dict

    @property
    def can_save(self) -> bool:
        """Whether a resume can do without replaying all that came into the stage."""
        can = self.one_to_one or self.stateless or self.has_state_dict or self.contract.saves
        return can and not self.joins_branches

    @property
    def keeps_points(self) -> bool:
        """Whether it notes save points in this run."""
        return self.settings.saves and self.can_save

    @property
    def on_error(self) -> OnError:
        """What becomes of a record that the op fails on."""
        own: OnError | None = None if self.in_place else vars(self.pipe).get("on_error")
        if own == "raise" and self.settings.on_error:
            return self.settings.on_error
        return own or "raise"

    def ended_early(self) -> Exception:
        """The error for a stream that no longer reaches a saved position."""
        *_, top = self.upstream()
        return RuntimeError(
            f"The data from {top.text}, now ends before the place where the checkpoint was saved. "
            "Restore the data, or start a new epoch with `set_epoch`"
        )

    def shard_in(self, lap: int) -> Shard:
        """The part of the op's output that the pass with this number keeps."""
        number, total = self.take
        return Shard((number + lap) % total, total) if self.rotates else self.take

    def common_seed(self, chosen: int | None = None, pipe: Node | None = None) -> int:
        """The seed that all shards have for this stage, or for a map-style pipe above it."""
        settings = self.settings
        fixed = "always" if pipe is not None and settings.seeds_differ else self.fixed
        epoch = 0 if fixed == "always" else settings.epoch or 0
        if chosen is not None:
            return derive_seed(chosen, epoch)
        key = settings.seed_keys.get(id(self.pipe if pipe is None else pipe), -1)
        if fixed and settings.format > 1:  # Other graphs with this pipe must come to this seed.
            return derive_seed(0, epoch, "fixed", self.depth)
        return derive_seed(0 if fixed else settings.drawn_seed(), epoch, key)

    def upstream(self) -> Iterator[Stage]:
        """This stage and all that it reads, each once."""
        stack, seen = [self], {self}
        while stack:
            yield (stage := stack.pop())
            stack += (fresh := [each for each in stage.inputs.values() if each not in seen])
            seen.update(fresh)

    def bound(self, connect: Callable[[Stage], object]) -> Node:
        """A shallow copy of the op, with `connect(stage)` in place of each source."""

        def swap(source: Node) -> object:
            stage = self.inputs.get(id(source))
            return source if stage is None else connect(stage)

        op = object.__new__(type(self.pipe))
        vars(op).update(vars(self.pipe))
        if self.contract.draws and (self.contract.kind == "whole" or self.contract.holds):
            for name, value in vars(self.pipe).items():  # Where a user's op may keep its state.
                if isinstance(value, list | dict | set | deque):
                    vars(op)[name] = copy.copy(value)
        if self.inputs:
            for name, value in vars(self.pipe).items():
                if isinstance(value, (Node, list, tuple, dict)):
                    vars(op)[name] = with_pipes_replaced(vars(op)[name], swap)
        return op

    def _whole_length(self) -> int:
        op: Any = self.pipe
        if not self.in_place:
            op = self.bound(lambda source: source)
            vars(op)["_part"] = self.part
            if self.contract.fixed_input and self.settings.ranks and self.settings.format > 1:
                op._forget()  # Splits and checkpoints must agree, whatever a cache holds by now.
        elif self.part != WHOLE:
            raise TypeError(f"The length of a shard of {name_of(op)} is not known")
        length: int = as_written(op, "__len__")
        return length

    def known_length(self) -> int | None:
        """The length before `take`. Measured from the top down, which needs no deep recursion."""
        stack = [self]
        while self._length is None:
            stage = stack[-1]
            if waiting := [each for each in stage.inputs.values() if each._length is None]:
                stack += waiting
                continue
            try:
                stage._length = stage._whole_length()
            except (TypeError, NotImplementedError) as error:
                stage._length = str(error)
            stack.pop()
        return self._length if isinstance(self._length, int) else None

    def __len__(self) -> int:
        if (length := self.known_length()) is None:
            raise TypeError(self._length)
        return self.take.size(length)

    def __bool__(self) -> bool:
        return True
