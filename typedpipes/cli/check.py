"""`typedpipes check`: a debug run that goes on past bad records, and groups them by cause."""

import json
import re
import textwrap
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from rich.console import Console

from typedpipes.cli.targets import WrongCall, load_target
from typedpipes.cli.terminal import progress
from typedpipes.core.inspect.explaining import lost_type, shown_graph
from typedpipes.core.inspect.layout import error_text, many
from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.levels import runtime_validation_enabled
from typedpipes.core.model.node import Node
from typedpipes.core.run.settings import WHOLE, Settings
from typedpipes.core.run.starting import run_with
from typedpipes.core.typecheck.element_types import binding_type_of, element_type_of
from typedpipes.hints import Hint, ValidationError, format_hint, printable
from typedpipes.hints.model.syntax import walk

_SHOWN = 10
_KEPT = 10_000
_CAUSES_SHOWN = 20
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*[/\\]\S*|-?(\d[\d.,]*(e[-+]?\d+)?|\binf\b)""")


@dataclass
class Problem:
    """The bad records that have one cause."""

    stage: str | None
    error: str
    #: In full, for the first of them.
    message: str
    count: int = 0
    records: list[dict[str, str | None]] = field(default_factory=list)


@dataclass
class Report:
    """What a check found."""

    elements: int = 0
    #: The error that the run could not go on from.
    stopped_by: Problem | None = None
    problems: dict[object, Problem] = field(default_factory=dict)
    #: The run ended at the limit, so there may be more elements.
    limited: bool = False
    #: The stages whose type is `Any`, wholly or in part, which any element passes.
    unchecked: list[dict[str, str]] = field(default_factory=list)
    #: Where the type was lost, and how to keep it.
    advice: str | None = None

    def note_unchecked(self, pipe: Node) -> None:
        """Note what the pipe's types leave open."""
        stages = [each for each, _ in shown_graph(pipe).values()]
        self.unchecked = [
            {"stage": stage_text(each), "yields": printable(format_hint(binding_type_of(each)))}
            for each in stages
            if _holds_any(binding_type_of(each))
        ]
        if _holds_any(element_type_of(pipe)):  # As a batch of `Any` does.
            self.advice = next(filter(None, map(lost_type, reversed(stages))), None)

    def add(self, error: Exception) -> Problem:
        """Count a bad record."""
        facts = getattr(error, "typedpipes_facts", {})
        key = facts.get("stage"), type(error), _cause(error)
        if key not in self.problems:
            self.problems[key] = Problem(key[0], type(error).__name__, error_text(error))
        problem = self.problems[key]
        problem.count += 1
        if len(problem.records) < _KEPT and facts.keys() & {"source", "index"}:
            problem.records.append({"source": facts.get("source"), "index": facts.get("index")})
        return problem

    @property
    def ranked(self) -> list[Problem]:
        """The problems, the commonest first."""
        return sorted(self.problems.values(), key=lambda problem: -problem.count)


def _holds_any(hint: Hint) -> bool:
    return any(part is Any for part in walk(hint))


def _cause(error: Exception) -> object:
    """What is wrong, without what differs from one record to the next."""
    if isinstance(error, ValidationError):
        steps = (step for step in error.path if not isinstance(step, int))
        kind = _PARTICULARS.sub("", error.found.partition(" ")[0])
        return tuple(steps), format_hint(error.expected), kind
    return _PARTICULARS.sub("", str(error).partition("\n")[0])


def check(target: str, limit: int | None, *, as_json: bool) -> int:
    """Check the target's data, print the report, and return the exit status."""
    report = Report()
    with runtime_validation_enabled():
        try:
            pipe = load_target(target)
            report.note_unchecked(pipe)
            elements = run_with(pipe, Settings(ranks=WHOLE, private=True, on_error=report.add))
            with progress("checking", pipe, limit) as step:
                for _ in islice(elements, limit):
                    report.elements += 1
                    step()
            report.limited = report.elements == limit
        except WrongCall:
            raise
        except Exception as error:
            report.stopped_by = report.add(error)
    if as_json:
        result = {
            "ok": not report.problems,
            "elements": report.elements,
            "finished": report.stopped_by is None,
            "limited": report.limited,
            "problems": list(map(asdict, report.ranked)),
            "unchecked": report.unchecked,
            "advice": report.advice,
        }
        print(json.dumps(result, indent=2))
    else:
        _print(report)
    return 1 if report.problems else 0


def _print(report: Report) -> None:
    say = Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print
    for problem in report.ranked[:_CAUSES_SHOWN]:
        is_last = problem is report.stopped_by
        say("The run stopped at:" if is_last else f"{many(problem.count, 'record')}:", style="bold")
        say(textwrap.indent(problem.message, "  "))
        if problem.count > 1:
            say("  found at")
            for record in problem.records[:_SHOWN]:
                say(f"    {printable(record['source'] or 'index ' + str(record['index']))}")
            if problem.count > _SHOWN:
                say(f"    and {problem.count - _SHOWN:,} more; --json lists up to {_KEPT:,}")
        say()
    gaps = [f"{each['stage']}, which yields {each['yields']}" for each in report.unchecked]
    if len(gaps) > _SHOWN:
        gaps[_SHOWN:] = [f"{len(gaps) - _SHOWN:,} more stages; --json lists them"]
    if report.limited:
        gaps.append(f"whatever follows the first {many(report.elements, 'element')}")
    if gaps:
        say("Not checked:", style="bold")
        say(textwrap.indent("\n".join(gaps), "  "), end="\n\n")
    if report.advice:
        say(textwrap.fill(report.advice, 80), end="\n\n")
    delivered = f"{many(report.elements, 'element')} came through"
    if report.problems:
        count = sum(problem.count for problem in report.problems.values())
        causes = many(len(report.problems), "cause")
        say(f"{many(count, 'problem')} with {causes}; {delivered}.", style="bold red")
    elif gaps:
        say(f"No problems in what was checked; {delivered}.", style="bold yellow")
    else:
        say(f"No problems; {delivered}.", style="bold green")
