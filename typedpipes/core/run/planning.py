"""Choosing where a run is split among workers and ranks, before any element is read.

One sweep down the graph collects what lies above each pipe. One sweep up carries the share that
is still to be taken as far as it may go. A last sweep down builds the stages. A pipe that is
asked for different things by different readers becomes several stages.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.node import Graph, Node, traits_of
from typedpipes.core.model.traits import Traits
from typedpipes.core.run.process import process_rank
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import WHOLE, Settings, Shard
from typedpipes.core.run.stages import Input, Stage

_DEEPEST = 1000


class UnmarkedError(RuntimeError):
    """Workers would run a pipe that may or may not split itself."""


@dataclass(slots=True)
class _Place:
    """A pipe, with what is true of it and the pipes above it."""

    pipe: Any
    traits: Traits
    built_in: bool
    inputs: list[_Place]
    shuffles: bool
    #: It is a mark, or a user's op that splits when told to or by itself.
    splits: bool
    #: The nearest such place, here or above.
    mark: Node | None = None
    #: The first pipe, here or above, whose workings we don't know.
    foreign: Node | None = None
    depth: int = 1
    random: bool = False
    user_code: bool = False
    steered: bool = False
    #: A split from here lands between whole archives.
    archives: bool = False
    #: A mark has dealt out just these elements, one by one.
    dealt: bool = False


class _Demand(NamedTuple):
    """What a reader asks of a source."""

    share: Shard = WHOLE
    #: The ranks that divide the data have different seeds.
    seeds_differ: bool = False
    #: The share only has to get above the shuffles.
    above_shuffles: bool = False
    deal_seed: int | None = None
    pinned: bool = False
    guarded: bool = False


def splits_by_itself(pipe: Node) -> bool | str:
    """What the pipe was declared to do with `splits_itself`."""
    declared: bool | str = getattr(pipe, "splits_itself", False)
    return declared


def is_mark(pipe: Node) -> bool:
    """Whether the pipe is a place that its author chose for the split."""
    return pipe._is_iter_pipe and hasattr(type(pipe), "apply_sharding")


def declares_split(pipe: Node) -> bool:
    """Whether the pipe is a mark, or splits by itself."""
    return is_mark(pipe) or bool(splits_by_itself(pipe))


def plan(graph: Graph, settings: Settings, borrowed: Mapping[int, Input]) -> Stage:
    """Build the stages of one run, and return the last."""
    places = _survey(graph, settings, borrowed)
    root = places[-1]
    _make_room(root.depth)
    stages: defaultdict[int, dict[_Demand, Stage]] = defaultdict(dict)
    asked: dict[Stage, _Demand] = {}

    def ask(place: _Place, demand: _Demand) -> Stage:
        if demand not in stages[id(place)]:
            stage = Stage(place.pipe, place.traits, place.built_in, settings)
            stage.borrowed = borrowed.get(id(place.pipe))
            stages[id(place)][demand] = stage
        return stages[id(place)][demand]

    last = ask(root, _first_demand(root, settings))
    for place in reversed(places):
        for demand, stage in stages[id(place)].items():
            asked[stage] = _settle(place, stage, demand)
            stage.inputs = {id(each.pipe): ask(each, asked[stage]) for each in place.inputs}
    for place in places:
        for stage in stages[id(place)].values():
            _check_inputs(place, stage)
    _join_branches(list(asked), settings)
    swappers = sum(stage.isolated for stage in asked)
    settings.generators.swappers += swappers
    if swappers or any(place.random for place in places):
        settings.drawn_seed()  # Now, and not whenever some thread first needs it.
    return last


def _make_room(depth: int) -> None:
    """Each stage's `next` is a few calls deeper than its reader's, which Python limits."""
    if depth > _DEEPEST:
        raise ValueError(f"A pipe may be {_DEEPEST} stages deep but this is {depth}; merge some")
    if depth > 100:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 500 + 5 * depth))


def _survey(graph: Graph, settings: Settings, borrowed: Mapping[int, Input]) -> list[_Place]:
    places: dict[int, _Place] = {}
    for key, (pipe, sources) in graph.items():
        own = key not in borrowed
        traits = traits_of(pipe) if own else Traits()
        if traits.random or traits.foreign or traits.opens_pipes:
            settings.numbers[key] = len(settings.numbers)
        shuffles = traits.random and (settings.shuffle or not traits.dormant)
        splits = own and not settings.nested and declares_split(pipe)
        place = places[key] = _Place(pipe, traits, pipe._built_in or not own, [], shuffles, splits)
        place.random, place.dealt, place.steered = shuffles, traits.marks_split, traits.steered
        place.mark = place.pipe if splits else None
        place.user_code = traits.foreign or any(map(_is_function, vars(pipe).values()))
        keeps_order = traits.splittable and not traits.random and bool(sources)
        for source in sources:
            above = places[id(source)]
            place.depth = max(place.depth, above.depth + 1)
            place.user_code |= above.user_code
            if pipe._is_iter_pipe and source._is_iter_pipe:
                place.inputs.append(above)
                place.mark = above.mark if place.mark is None else place.mark
                place.foreign = above.foreign if place.foreign is None else place.foreign
                place.random |= above.random
                place.steered |= above.steered
                place.dealt |= traits.one_to_one and above.dealt
                keeps_order &= above.archives
        place.archives = traits.unpacks_archives or keeps_order
        if traits.foreign and place.foreign is None:
            place.foreign = pipe
    return [place for place in places.values() if place.pipe._is_iter_pipe]


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def _first_demand(root: _Place, settings: Settings) -> _Demand:
    if root.mark is not None or settings.nested:
        return _Demand()
    if settings.workers.total > 1 and root.foreign is not None:
        raise UnmarkedError(
            f"{stage_text(root.foreign)}, may or may not split itself among workers, so "
            f"{settings.workers.total} workers could repeat or lose its elements. Add "
            "`.sharding_filter()` after it, or, if it calls `get_worker_info()`, declare "
            "`splits_itself=True` (a class keyword, and an argument of `IterableWrapper`)"
        )
    return _Demand(_both(settings))


def _both(settings: Settings) -> Shard:
    return (settings.ranks or WHOLE).then(settings.workers)


def _own_rank_share(place: _Place, settings: Settings) -> Shard:
    """The share that the pipe itself was told to take, by ranks that have no common seed."""
    choice = None if settings.nested else place.pipe._rank_share
    if isinstance(choice, Shard):
        if choice != WHOLE and settings.ranks not in (None, WHOLE):
            raise RuntimeError(
                f"{stage_text(place.pipe)}, would be split among ranks twice. Remove the call "
                'of `apply_sharding`, or give the loader `ranks="replicate"`'
            )
        return choice
    if settings.ranks is not None or choice is False or not place.splits:
        return WHOLE
    if choice is None and is_mark(place.pipe) and process_rank().total > 1:
        raise RuntimeError(
            f"{stage_text(place.pipe)}, cannot tell whether the {process_rank().total} ranks "
            "should share the data. Use `DataLoader2(ranks=...)`, or choose with "
            "`sharding_filter(ranks=True)`, `sharding_filter(ranks=False)` or, for a pipe that "
            "someone else built, `graph.apply_sharding(pipe, world_size, rank)`"
        )
    return process_rank() if choice else WHOLE


def _settle(place: _Place, stage: Stage, demand: _Demand) -> _Demand:
    """Decide what the stage does about `demand`, and return what it asks of its sources."""
    settings, traits = stage.settings, place.traits
    ranks = _own_rank_share(place, settings)
    apart = ranks != WHOLE
    settings.seeds_differ |= apart
    if apart and not place.splits:
        demand = demand._replace(share=ranks.then(demand.share), seeds_differ=True, deal_seed=None)
    stage.pinned, stage.guarded = demand.pinned, demand.guarded
    onward = _Demand()

    if place.splits and splits_by_itself(place.pipe):
        all_ranks = ranks.then(settings.ranks or WHOLE)
        by_ranks_too = splits_by_itself(place.pipe) == "ranks"
        stage.part = all_ranks.then(settings.workers) if by_ranks_too else settings.workers
        stage.take = WHOLE if by_ranks_too else all_ranks
        stage.pinned |= apart
    elif place.splits and not traits.marks_split:
        stage.told = stage.part = ranks.then(_both(settings))
        stage.pinned |= apart
    elif place.splits and apart and place.random:
        stage.take = _both(settings)
        onward = _Demand(ranks, seeds_differ=True, above_shuffles=True)
    elif place.splits:
        stage.take = ranks.then(_both(settings))
        stage.pinned |= apart
    elif demand.share != WHOLE and _lets_through(place, demand, settings):
        onward = demand
        if traits.reorders and place.shuffles and not demand.seeds_differ:
            onward = demand._replace(
                deal_seed=derive_seed(stage.common_seed(place.pipe.seed), "deal")
            )
    else:
        stage.take, stage.deal_seed = demand.share, demand.deal_seed
        stage.pinned |= demand.seeds_differ

    is_split = stage.take != WHOLE or stage.told not in (None, WHOLE)
    stage.isolated = is_split and place.user_code
    stage.steered = place.steered
    if traits.pins_input:
        onward = onward._replace(deal_seed=None)
    return onward._replace(
        pinned=stage.pinned or traits.pins_input, guarded=stage.guarded or stage.isolated
    )


def _lets_through(place: _Place, demand: _Demand, settings: Settings) -> bool:
    if place.traits.has_everything and demand.share == settings.workers:
        return False  # Another rank's cache may be empty, but each worker has a copy of this one.
    if not place.inputs or (demand.above_shuffles and not place.random):
        return False
    if place.traits.joins_neighbours:
        return all(each.archives for each in place.inputs)
    return place.traits.splittable


def _check_inputs(place: _Place, stage: Stage) -> None:
    """Pass the inputs' part of the data on, if the op gives the right result on it."""
    parts = {each.output_part for each in stage.inputs.values()}
    if parts <= {WHOLE}:
        return
    here = stage_text(place.pipe)
    marks = [each.mark for each in place.inputs if each.mark is not None]
    there = stage_text(marks[0]) if marks else "`apply_sharding`"
    if place.splits and marks:
        raise RuntimeError(f"The data would be split twice, at {there}, and at {here}. Remove one")
    if len(parts) > 1:
        raise RuntimeError(
            f"Only some inputs of {here}, are split (at {there}). Call `.sharding_filter()` on "
            "each input, or only on the result"
        )
    torn = place.traits.joins_neighbours and any(each.dealt for each in place.inputs)
    if torn or place.traits.needs_whole_input:
        raise RuntimeError(
            f"{here}, would see only part of its input, because of {there}. Move the mark "
            f"below it{', or up to where the elements are whole files' * torn}"
        )
    (stage.part,) = parts


def _join_branches(stages: list[Stage], settings: Settings) -> None:
    """Give the branches of a fork a pass of their own, unless one is read outside this run."""
    branches = [stage for stage in stages if stage.traits.siblings is not None]
    if not branches:
        return
    pipes = {id(stage.pipe): stage.traits.siblings for stage in branches}
    present = Counter(map(id, pipes.values()))
    shared: defaultdict[object, dict[str, Any]] = defaultdict(dict)
    for stage in branches:
        siblings: Any = stage.traits.siblings
        if settings.private or present[id(siblings)] == siblings.count:
            stage.shared = shared[id(siblings), *stage.inputs.values()]
