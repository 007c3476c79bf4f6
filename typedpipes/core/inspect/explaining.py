"""Showing a graph of pipes, as text and as a Mermaid diagram."""

import re
import textwrap
from collections.abc import Container
from typing import Any

from typedpipes.core.inspect.layout import columns
from typedpipes.core.model.construction import constructor_of, label_of, site_of, stage_text
from typedpipes.core.model.node import Graph, Node, graph_of
from typedpipes.core.run.plan.stages import Stage
from typedpipes.core.run.settings import WHOLE, Settings, Shard
from typedpipes.core.run.starting import planned
from typedpipes.core.typecheck.element_types import element_type_of
from typedpipes.hints import format_hint, printable

# An underscore is plain only inside a word.
_MARKUP = re.compile(r"[^\w ,.=()\[\]']|(?<![^\W_])_|_(?![^\W_])")


def type_text(pipe: Node) -> str:
    """The pipe's element type."""
    return printable(format_hint(element_type_of(pipe)))


def stage_name(pipe: Node) -> str:
    """The pipe's label, with its number if it is one of several branches."""
    branch = vars(pipe).get("instance_id" if pipe._siblings else "side")
    return label_of(pipe) + (f"[{branch}]" if isinstance(branch, int) else "")


def shown_graph(root: Node, keep: Container[int] = ()) -> Graph:
    """The graph without the wrappers that ops put around iterables, but for those to `keep`."""
    graph = graph_of(root)
    hidden = {
        key for key, (pipe, _) in graph.items() if "_implied" in vars(pipe) and key not in keep
    }
    return {
        key: (pipe, [source for source in sources if id(source) not in hidden])
        for key, (pipe, sources) in graph.items()
        if key not in hidden or pipe is root
    }


def _survey(root: Node) -> tuple[set[int], list[str]]:
    """The ids of the pipes whose output workers divide, and remarks on how a loader would fare."""
    if not root._is_iter_pipe:
        return set(), ["A loader divides the indices among its workers."]
    remarks = []
    try:
        last = planned(root, Settings(seed=0, workers=Shard(0, 2), ranks=WHOLE, private=True))
    except (RuntimeError, OSError) as error:
        remarks.append(f"Workers cannot run this pipe. {error}")
        last = planned(root, Settings(seed=0, ranks=WHOLE, private=True))
    places = {
        id(stage.pipe)
        for stage in last.upstream()
        if stage.take != WHOLE
        or (
            stage.part != WHOLE and all(each.output_part == WHOLE for each in stage.inputs.values())
        )
    }
    if slow := _replaying(last):
        remarks.append(f"A resume replays the epoch up to {slow.text}, which keeps no save points.")
    return places, remarks


def _replaying(last: Stage) -> Stage | None:
    """The lowest stage that can't save, unless all it does is to name files."""
    stack = [last]
    while stack:
        if not (stage := stack.pop()).can_save:
            return stage
        stack += [] if stage.contract.reads_files else stage.inputs.values()
    return None


def lost_type(root: Node) -> str | None:
    """Where the element type became `Any` for good, and how to keep it."""
    pipe = root
    if element_type_of(pipe) is not Any:
        return None
    graph = shown_graph(root)
    while untyped := [each for each in graph[id(pipe)][1] if element_type_of(each) is Any]:
        pipe = untyped[0]
    if vars(pipe).get("fn") is not None:
        fix = "annotate the function's result, or put `.into(Type)` before the call"
    elif "into" in constructor_of(type(pipe))[2].parameters:
        fix = "pass `into=Type`"
    elif type(pipe)._contract.kind is None:
        fix = "derive the class from `IterDataPipe[Type]`, or add `.validate(Type)` after it"
    else:
        fix = "add `.validate(Type)` after it"
    return (
        f"The type becomes Any at {stage_text(pipe)}. To keep it, {fix}; `observe()` suggests one."
    )


def explain(root: Node) -> str:
    """A line for each stage, sources first."""
    places, remarks = _survey(root)
    graph = shown_graph(root, keep=places)
    numbers = {key: number for number, key in enumerate(graph, 1)}
    rows = [("#", "stage", "yields", "added at")]
    for key, (pipe, sources) in graph.items():
        above = [numbers[id(source)] for source in sources]
        reads = f" <- {', '.join(map(str, above))}" * (above not in ([], [numbers[key] - 1]))
        rows.append((str(numbers[key]), stage_name(pipe) + reads, type_text(pipe), site_of(pipe)))
    header, *lines = columns(rows, right={0})
    text = [header]
    for key, line in zip(graph, lines, strict=True):
        text.append(line)
        if key in places:
            text.append(f"{'':{len(str(len(graph)))}}  -- work is split here --")
    for remark in filter(None, [*remarks, lost_type(root)]):
        text += textwrap.wrap(remark, 100)
    return printable_lines(text)


def printable_lines(lines: list[str]) -> str:
    """Join lines that may hold users' text."""
    return "\n".join(map(printable, lines))


def to_mermaid(root: Node) -> str:
    """A flowchart with a node for each stage, and the element type on each arrow."""
    places, _ = _survey(root)
    graph = shown_graph(root, keep=places)
    names = {key: f"s{number}" for number, key in enumerate(graph, 1)}
    lines = ["flowchart TD"]
    for key, (pipe, sources) in graph.items():
        note = "<br/><i>work is split here</i>" * (key in places)
        lines.append(f'    {names[key]}["{_quoted(stage_name(pipe))}{note}"]')
        for source in sources:
            lines.append(
                f'    {names[id(source)]} -->|"{_quoted(type_text(source))}"| {names[key]}'
            )
    lines.append(f'    {names[id(root)]} --> result(["{_quoted(type_text(root))}"])')
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """Write all but the plainest characters as entities, so that a label is never markup."""
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", text)
