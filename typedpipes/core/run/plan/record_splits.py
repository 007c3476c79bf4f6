"""With fewer files than splits, letting several splits share a file by record."""

from collections import defaultdict
from collections.abc import Callable

from typedpipes.core.model.node import Node, has_functions
from typedpipes.core.model.shard import WHOLE, Shard
from typedpipes.core.run.plan.stages import Stage


def share_files_by_record(stages: list[Stage], count: Callable[[Node, int], int]) -> None:
    """Divide each split of files in two: a file for a group, and its records within the group."""
    if not any(stage.contract.reads_files for stage in stages):
        return
    readers: defaultdict[Stage, list[Stage]] = defaultdict(list)
    for stage in stages:
        for source in stage.inputs.values():
            readers[source].append(stage)
    #: The stages below which it does not matter how the records are divided.
    free: set[Stage] = set()
    for stage in reversed(stages):
        if all(each in free and _takes_any_records(each) for each in readers[stage]):
            free.add(stage)

    for top in [stage for stage in stages if stage.take != WHOLE and stage.part == WHOLE]:
        path = _path_to_records(top, readers)
        number, total = top.take
        if path and path[-1] in free and 0 < (files := _file_count(top, total, count)) < total:
            group = number % files
            top.take = top.output_part = Shard(group, files)
            for stage in path:
                stage.part = stage.output_part = top.take
            records = path[-1]
            records.take = Shard(number // files, len(range(group, total, files)))
            records.output_part, records.rotates = Shard(number, total), False
            records.isolated = records.take != WHOLE and any(
                has_functions(stage.pipe)
                for stage in path
                if not stage.one_to_one or stage is not records
            )


def _takes_any_records(stage: Stage) -> bool:
    terms = stage.contract
    return terms.splittable or (
        terms.kind == "whole" and terms.scope == "split" and not terms.holds
    )


def _path_to_records(top: Stage, readers: dict[Stage, list[Stage]]) -> list[Stage]:
    """The stages below `top`, down to the last one that makes records of a file."""
    path: list[Stage] = []
    end, stage = 0, top
    while len(readers[stage]) == 1 and len((stage := readers[stage][0]).inputs) == 1:
        terms = stage.contract
        is_reader = terms.reads_files or (end > 0 and terms.scope == "file")
        if stage.take != WHOLE or stage.pipe._siblings or not (is_reader or terms.splittable):
            break
        path.append(stage)
        end = len(path) if is_reader else end
    return path[:end]


def _file_count(top: Stage, most: int, count: Callable[[Node, int], int]) -> int:
    """How many files there are, or 0 if unknown. Any number that all splits agree on is safe."""
    stage = top
    while (length := stage.known_length()) is None:
        if not any(has_functions(each.pipe) for each in stage.upstream()):
            is_listing = not any(each.contract.reads_files for each in stage.upstream())
            return count(stage.pipe, most) if is_listing else 0
        if len(stage.inputs) != 1 or stage.in_place:
            return 0
        (stage,) = stage.inputs.values()
    return length
