"""What an op declares about itself, in class keywords or through `declare`."""

from dataclasses import dataclass
from typing import Literal, TypedDict

type Kind = Literal["map", "flat_map", "whole"]
type Scope = Literal["stream", "split", "file"]


class Terms(TypedDict, total=False):
    """The fields of a `Contract`, as keywords."""

    kind: Kind | None
    scope: Scope
    holds: int
    random: bool
    passes_through: bool
    fixed_input: bool
    reads_files: bool
    endless: bool
    saves: bool
    draws: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Contract:
    """An op's promises, from which splitting, resuming and debug runs follow."""

    #: "map" gives one output for each input, and "flat_map" any number. Both give the same
    #: elements when each part of a stream is run by itself. "whole" does not. None is unknown.
    kind: Kind | None = None
    #: What a "whole" op must see whole: the stream, what a mark above leaves it, or each file.
    scope: Scope = "stream"
    #: The most inputs that it holds at once. With 0, each output comes from the input read last.
    holds: int = 0
    #: It draws from `running(self).rng(self.seed)`.
    random: bool = False
    #: It yields every input unchanged.
    passes_through: bool = False
    #: It must see the same input in every epoch, so the randomness above it is fixed.
    fixed_input: bool = False
    #: Each input is a file, and the outputs are that file's members or records.
    reads_files: bool = False
    #: It reads its input again and again, so its shards must be of one size.
    endless: bool = False
    #: It notes its own save points, through `running(self)`.
    saves: bool = False
    #: Its own loop may draw from the global generators of `random`, numpy and torch.
    draws: bool = True

    def __post_init__(self) -> None:
        if self.kind not in (None, "map", "flat_map", "whole"):
            raise ValueError(f'`kind` must be "map", "flat_map" or "whole" but got {self.kind!r}')
        if self.scope not in ("stream", "split", "file"):
            raise ValueError(f'`scope` must be "stream", "split" or "file" but got {self.scope!r}')

    @property
    def splittable(self) -> bool:
        """Whether a split may move above the op."""
        return self.kind in ("map", "flat_map")


#: All that can be said of a class that declares nothing.
UNDECLARED = Contract()
