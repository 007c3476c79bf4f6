"""What a built-in op tells the planner, the replay and the debug run about itself."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """An op's promises. Each default is the safe answer for an op that streams one input."""

    #: Running it on each part of its input gives the same elements, so a split may move above it.
    splittable: bool = False
    #: It unpacks archives, so a split above it keeps the files of a sample together.
    unpacks_archives: bool = False
    #: It joins adjacent elements, so a split moves above it only to fall between whole archives.
    joins_neighbours: bool = False
    #: It marks the place to split.
    marks_split: bool = False
    #: Its result depends on positions in the whole stream, so a mark above it is an error.
    needs_whole_input: bool = False
    #: It must see the same input in every epoch, so the randomness above it is fixed.
    pins_input: bool = False
    #: It holds its whole input already, so workers do best to split below it.
    has_everything: bool = False

    #: Output k is made from input k alone, so a resumed run need not feed it skipped elements.
    #: An `on_error` other than "raise" withdraws this promise.
    one_to_one: bool = False
    #: It starts at `running(self).skip` by itself.
    seeks: bool = False
    #: It yields each input once, in an order that depends only on the seed.
    reorders: bool = False
    #: It yields lists of this many consecutive inputs.
    batch_size: int = 0

    #: It draws from `running(self).rng(self.seed)`.
    random: bool = False
    #: It shuffles only when a loader asks for that.
    dormant: bool = False
    #: It reads an iterable that we know nothing about, or is itself written by a user.
    foreign: bool = False
    #: User code decides which elements there are, and may draw from the global generators to do so.
    steered: bool = False
    #: The user's code that it calls is likely to iterate pipes of its own.
    opens_pipes: bool = False

    #: The most inputs that it holds at once. 0 says that each output comes from the input read
    #: last; otherwise a debug run finds an output's source by identity.
    holds: int = 0
    #: It yields every input unchanged, so what is asked of its outputs can be asked of its inputs.
    forwards: bool = False
    #: User code makes its outputs, so a debug run checks them against the element type.
    unverified: bool = False
    #: Branches that share one pass over their source have the same object here.
    siblings: object = None


#: A reader: each input gives any number of outputs.
EXPANDS = Traits(splittable=True)
#: A conversion: each input gives one output.
CONVERTS = Traits(splittable=True, one_to_one=True)
#: All that can be said of a class that brings its own `__iter__`.
USER_WRITTEN = Traits(foreign=True, steered=True, opens_pipes=True, unverified=True)
