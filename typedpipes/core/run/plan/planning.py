"""Choosing where a run is split among workers and ranks, before any element is read.

One sweep down the graph collects what lies above each pipe. One sweep up carries the shard that
is still to be taken as far as it may go. A last sweep down checks the result. A pipe that is asked
for different things by different readers becomes several stages.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from weakref import ref

from typedpipes.core.model.construction import name_of, stage_text
from typedpipes.core.model.contract import Contract
from typedpipes.core.model.node import Graph, Node, contract_of, has_functions
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.plan import format_1
from typedpipes.core.run.plan.marks import (
    declares_split,
    own_rank_shard,
    splits_itself,
    takes_shard,
)
from typedpipes.core.run.plan.record_splits import share_files_by_record
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Settings

_DEEPEST = 1000
_BORROWED = Contract(kind="whole", scope="split")


class UnmarkedError(RuntimeError):
    """Workers would run a pipe that may or may not split itself."""


@dataclass(slots=True, eq=False)
class _Vertex:
    """A pipe, with what is true of it and the pipes above it."""

    pipe: Any
    contract: Contract
    number: int
    inputs: list[_Vertex]
    #: It draws in this run.
    shuffles: bool
    #: It is a mark, or an op that splits when told to or by itself.
    splits: bool
    #: It runs its user's code.
    has_code: bool
    #: The nearest pipe that splits, here or above.
    mark: Node | None = None
    #: The first pipe that declares nothing, here or above.
    undeclared: Node | None = None
    depth: int = 1
    random_above: bool = False
    code_above: bool = False
    branch_above: bool = False
    #: The ops that read files, if a split from here lands between whole files.
    readers: list[Node] = field(default_factory=list)
    #: A mark has divided just these elements, one by one.
    divided: bool = False
    indexes: bool = False
    stages: dict[_Demand, Stage] = field(default_factory=dict)


class _Demand(NamedTuple):
    """What a reader asks of a source."""

    shard: Shard = WHOLE
    #: The ranks that divide the data have different seeds.
    seeds_differ: bool = False
    #: The shard only has to get above the shuffles.
    above_shuffles: bool = False
    #: The shards must stay of one size.
    evenly: bool = False
    rotates: bool = False
    shard_seed: int | None = None
    fixed: Literal["seed", "always"] | None = None
    above_split: bool = False


def plan(
    graph: Graph, settings: Settings, borrowed: Mapping[int, Any], count: Callable[[Node, int], int]
) -> Stage:
    """Build the stages of one run, and return the last. `count` reads up to so many elements."""
    settings.pipes = [ref(pipe) for pipe, _ in graph.values()]
    vertices = _survey(graph, settings, borrowed)
    _make_room(vertices[-1].depth)
    branches: defaultdict[int, list[_Vertex]] = defaultdict(list)
    for vertex in vertices:
        if vertex.pipe._siblings is not None and vertex.inputs:
            branches[id(vertex.pipe._siblings)].append(vertex)

    def ask(vertex: _Vertex, demand: _Demand) -> Stage:
        if demand not in vertex.stages:
            stage = vertex.stages[demand] = Stage(
                vertex.pipe, vertex.contract, settings, vertex.number
            )
            stage.borrowed = borrowed.get(id(vertex.pipe))
        return vertex.stages[demand]

    last = ask(vertices[-1], _first_demand(vertices[-1], settings))
    for vertex in reversed(vertices):
        group = branches.get(id(vertex.pipe._siblings), [vertex])
        if vertex is group[0]:  # By now every reader of every branch has made its demand.
            for each, stage, onward in _settle_together(group, settings):
                stage.inputs = {id(source.pipe): ask(source, onward) for source in each.inputs}
    stages = [stage for vertex in vertices for stage in vertex.stages.values()]
    for vertex in vertices:
        for stage in vertex.stages.values():
            _check_inputs(vertex, stage)
    if settings.format > 1 and last.output_part != WHOLE:
        share_files_by_record(stages, count)
    _join_branches(branches, settings)
    _choose_guards(vertices, settings)
    return last


def _make_room(depth: int) -> None:
    """Each stage's `next` is a few calls deeper than its reader's, which Python limits."""
    if depth > _DEEPEST:
        raise ValueError(f"A pipe may be {_DEEPEST} stages deep but this is {depth}; merge some")
    if depth > 50:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 500 + 12 * depth))


def _survey(graph: Graph, settings: Settings, borrowed: Mapping[int, Any]) -> list[_Vertex]:
    vertices: dict[int, _Vertex] = {}
    siblings = Counter(id(pipe._siblings) for pipe, _ in graph.values())
    number = random_ops = 0
    may_be_split = not settings.nested and (settings.private or settings.ranks is not None)
    for key, (pipe, sources) in graph.items():
        own = key not in borrowed
        terms = contract_of(pipe) if own else _BORROWED
        # An argument's check is there at some validation levels only, so it must shift nothing.
        number += name_of(pipe) != "argument_validation"
        settings.seed_keys[key] = random_ops if terms.random else f"stage {number}"
        random_ops += terms.random
        shuffles = terms.random and (settings.shuffle or vars(pipe).get("enabled", True))
        splits = own and not settings.nested and declares_split(pipe)
        vertex = vertices[key] = _Vertex(pipe, terms, number, [], shuffles, splits, False)
        may_be_split |= splits or terms.fixed_input or pipe._rank_share is not None
        vertex.random_above, vertex.divided = shuffles, takes_shard(pipe)
        vertex.mark = pipe if splits else None
        vertex.branch_above = pipe._siblings is not None and siblings[id(pipe._siblings)] > 1
        keeps_order = terms.splittable and not terms.random
        for source in sources:
            above = vertices[id(source)]
            vertex.depth = max(vertex.depth, above.depth + 1)
            if not (pipe._is_iter_pipe and source._is_iter_pipe):
                vertex.indexes = True
                continue
            vertex.inputs.append(above)
            vertex.mark = above.mark if vertex.mark is None else vertex.mark
            vertex.undeclared = above.undeclared if vertex.undeclared is None else vertex.undeclared
            vertex.random_above |= above.random_above
            vertex.branch_above |= above.branch_above
            vertex.divided |= terms.kind == "map" and above.divided
            keeps_order &= bool(above.readers)
        if terms.reads_files:
            vertex.readers = [pipe]
        elif keeps_order and vertex.inputs:
            found = {id(each): each for source in vertex.inputs for each in source.readers}
            vertex.readers = list(found.values())
        if terms.kind is None and vertex.undeclared is None:
            vertex.undeclared = pipe
    if may_be_split or settings.repeats:
        for key, (pipe, sources) in graph.items():
            vertex, above_it = vertices[key], [vertices[id(source)] for source in sources]
            indexed = (each.code_above for each in above_it if each not in vertex.inputs)
            vertex.has_code = key not in borrowed and (has_functions(pipe) or any(indexed))
            vertex.code_above = vertex.has_code or any(each.code_above for each in above_it)
    if settings.format == 1:
        settings.seed_keys = format_1.seed_keys(
            {k: v for k, v in graph.items() if k not in borrowed}
        )
    return [vertex for vertex in vertices.values() if vertex.pipe._is_iter_pipe]


def _first_demand(root: _Vertex, settings: Settings) -> _Demand:
    if root.mark is not None or settings.nested:
        return _Demand()
    if settings.workers.total > 1 and root.undeclared is not None:
        raise UnmarkedError(
            f"{stage_text(root.undeclared)}, may or may not split itself among workers, so "
            f"{settings.workers.total} workers could repeat or lose its elements. Add "
            '`.sharding_filter()` after it; or give its class a `kind=`, such as "map"; or, if it '
            "calls `get_worker_info()`, declare `splits_itself=True` (a class keyword, and an "
            "argument of `IterableWrapper`)"
        )
    return _Demand(_both(settings))


def _both(settings: Settings) -> Shard:
    return (settings.ranks or WHOLE).then(settings.workers)


def _settle_together(
    group: list[_Vertex], settings: Settings
) -> list[tuple[_Vertex, Stage, _Demand]]:
    """Settle the stages of one pipe, or of the branches of one fork, which must read one pass."""
    asked = [(vertex, *entry) for vertex in group for entry in vertex.stages.items()]
    siblings = group[0].pipe._siblings
    if siblings is None or settings.format == 1:
        return [(vertex, stage, _settle(vertex, stage, demand)) for vertex, demand, stage in asked]
    demands = [demand for _, demand, _ in asked]
    passes = len({demand._replace(shard_seed=None, fixed=None) for demand in demands}) == 1
    onward = [_settle(vertex, stage, demand, may_pass=passes) for vertex, demand, stage in asked]
    fixed = {each.fixed for each in onward}
    if siblings.aligned and settings.private and len(group) < siblings.count:
        fixed.add("seed")  # Another loader may be reading the other columns.
    common = max(onward, key=lambda each: each.shard_seed is not None)._replace(
        fixed="always" if "always" in fixed else "seed" if "seed" in fixed else None,
        above_split=any(each.above_split for each in onward),
    )
    if common.fixed:
        common = common._replace(shard_seed=None)
    return [(vertex, stage, common) for vertex, _, stage in asked]


def _settle(vertex: _Vertex, stage: Stage, demand: _Demand, *, may_pass: bool = True) -> _Demand:
    """Decide what the stage does about `demand`, and return what it asks of its sources."""
    settings, terms, pipe = stage.settings, vertex.contract, vertex.pipe
    ranks = own_rank_shard(pipe, settings, splits=vertex.splits)
    apart = ranks != WHOLE
    settings.seeds_differ |= apart
    if apart and not vertex.splits:
        demand = demand._replace(shard=ranks.then(demand.shard), seeds_differ=True, shard_seed=None)
    onward, fixes = _Demand(), apart

    if vertex.splits and (how := splits_itself(pipe)):
        all_ranks = ranks.then(settings.ranks or WHOLE)
        stage.part = all_ranks.then(settings.workers) if how == "ranks" else settings.workers
        stage.take = WHOLE if how == "ranks" else all_ranks
    elif vertex.splits and not takes_shard(pipe):
        stage.told = stage.part = ranks.then(_both(settings))
    elif vertex.splits and apart and vertex.random_above:
        stage.take, fixes = _both(settings), False
        onward = _Demand(ranks, seeds_differ=True, above_shuffles=True)
    elif vertex.splits:
        stage.take = ranks.then(_both(settings))
    elif demand.shard != WHOLE and may_pass and _lets_through(vertex, demand, settings):
        onward, fixes = demand._replace(evenly=demand.evenly or terms.endless), False
        if terms.passes_through and vertex.shuffles and not demand.seeds_differ:
            stage.fixed, stage.depth = demand.fixed, vertex.depth
            onward = onward._replace(shard_seed=derive_seed(stage.common_seed(pipe.seed), "deal"))
    else:
        stage.take, stage.shard_seed, fixes = demand.shard, demand.shard_seed, demand.seeds_differ

    stage.fixed, stage.depth = "always" if fixes else demand.fixed, vertex.depth
    stage.rotates, stage.indexes = demand.rotates, vertex.indexes
    stage.isolated = vertex.code_above and (stage.take != WHOLE or stage.told not in (None, WHOLE))
    stage.above_split = demand.above_split or stage.isolated
    stage.joins_branches = vertex.branch_above and (len(vertex.inputs) > 1 or bool(pipe._siblings))
    if terms.fixed_input:
        return onward._replace(
            shard_seed=None, fixed="always", rotates=False, above_split=stage.above_split
        )
    rotates = demand.rotates or (terms.endless and settings.format > 1)
    return onward._replace(fixed=stage.fixed, rotates=rotates, above_split=stage.above_split)


def _lets_through(vertex: _Vertex, demand: _Demand, settings: Settings) -> bool:
    terms = vertex.contract
    if vertex.number in settings.split_at and terms.fixed_input:
        return False  # A checkpoint's cache was full, as this one need not be.
    is_full = not settings.split_at and vertex.pipe._holds_everything()
    if is_full and demand.shard == settings.workers:
        return False  # Another rank's cache may be empty, but each worker has a copy of this one.
    if not vertex.inputs or (demand.above_shuffles and not vertex.random_above):
        return False
    if demand.evenly and not (terms.kind == "map" or terms.passes_through):
        return False
    readers = [reader for each in vertex.inputs for reader in each.readers]
    if settings.format == 1 and format_1.stops_split(vertex.pipe, readers):
        return False
    if terms.kind == "whole" and terms.scope == "file":
        return all(each.readers for each in vertex.inputs)
    return terms.splittable


def _check_inputs(vertex: _Vertex, stage: Stage) -> None:
    """Pass the inputs' part of the data on, if the op gives the right result on it."""
    parts = {each.output_part for each in stage.inputs.values()}
    if not parts <= {WHOLE}:
        terms, marks = (
            vertex.contract,
            [each.mark for each in vertex.inputs if each.mark is not None],
        )
        there = stage_text(marks[0]) if marks else "`apply_sharding`"
        if vertex.splits and marks:
            raise RuntimeError(
                f"The data would be split twice, at {there}, and at {stage.text}. Remove one"
            )
        if len(parts) > 1:
            raise RuntimeError(
                f"Only some inputs of {stage.text}, are split (at {there}). Call "
                "`.sharding_filter()` on each input, or only on the result"
            )
        torn = terms.scope == "file" and any(each.divided for each in vertex.inputs)
        if torn or (terms.kind == "whole" and terms.scope == "stream"):
            raise RuntimeError(
                f"{stage.text}, would see only part of its input, because of {there}. Move the "
                f"split below it{', or up to where the elements are whole files' * torn}"
            )
        (stage.part,) = parts
    stage.output_part = stage.part.then(stage.take)


def _join_branches(branches: Mapping[int, list[_Vertex]], settings: Settings) -> None:
    """Give the branches of a fork a pass of their own, unless one is read outside this run."""
    for group in branches.values():
        if settings.private or len(group) == group[0].pipe._siblings.count:
            shared: defaultdict[object, dict[str, Any]] = defaultdict(dict)
            for stage in (stage for vertex in group for stage in vertex.stages.values()):
                stage.shared = shared[tuple(stage.inputs.values())]


def _choose_guards(vertices: list[_Vertex], settings: Settings) -> None:
    """Say which stages are seeded and which are digested, and draw the seed if one is needed."""
    pairs = [(vertex, stage) for vertex in vertices for stage in vertex.stages.values()]
    pairs[-1][1].isolated |= settings.repeats == "replay" and vertices[-1].code_above
    settings.swaps |= any(stage.isolated or format_1.is_watched(stage) for _, stage in pairs)
    for vertex, stage in pairs:
        if vertex.has_code and settings.format > 1:
            decides_order = not stage.one_to_one
            stage.seeded = (
                settings.repeats == "anywhere"
                or (decides_order and stage.fixed is not None)
                or (not decides_order and settings.swaps and bool(stage.contract.holds))
            )
        if settings.saves and (stage.take != WHOLE or (vertex.has_code and not stage.inputs)):
            top = stage
            while top.one_to_one:  # What a map adds may differ, and has no bearing on the split.
                (top,) = top.inputs.values()
            top.digested = True
            if stage.take != WHOLE:
                facts = derive_seed(str(stage.shard_seed), str(stage.known_length()))
                settings.journal.digests[f"{stage.digest_key} order"] = f"{facts % 2**16:04x}."
        if vertex.shuffles or stage.isolated or (stage.seeded and stage.fixed is None):
            settings.drawn_seed()  # Now, and not whenever some thread first needs it.
