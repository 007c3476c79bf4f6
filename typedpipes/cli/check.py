"""`typedpipes check`: a debug run that goes on past bad records, and groups them by cause."""

import json
import re
import textwrap
from dataclasses import asdict, dataclass, field
from itertools import islice

from rich.console import Console

from typedpipes.cli.targets import WrongCall, load_target
from typedpipes.cli.terminal import progress
from typedpipes.core.inspect.layout import error_text, many
from typedpipes.core.model.levels import runtime_validation_enabled
from typedpipes.core.run.settings import WHOLE, Settings
from typedpipes.core.run.starting import run_with
from typedpipes.hints import ValidationError, format_hint, printable

_SHOWN = 10
_KEPT = 10_000
_CAUSES_SHOWN = 20
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*[/\\]\S*|\d+""")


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


def _cause(error: Exception) -> object:
    """What is wrong, without what differs from one record to the next."""
    if isinstance(error, ValidationError):
        path = tuple(step for step in error.path if not isinstance(step, int))
        return path, format_hint(error.expected), error.found.partition(" ")[0]
    return _PARTICULARS.sub("", str(error).partition("\n")[0])


def check(target: str, limit: int | None, *, as_json: bool) -> int:
    """Check the target's data, print the report, and return the exit status."""
    report = Report()
    with runtime_validation_enabled():
        try:
            pipe = load_target(target)
            elements = run_with(pipe, Settings(ranks=WHOLE, private=True, on_error=report.add))
            with progress("checking", pipe, limit) as step:
                for _ in islice(elements, limit):
                    report.elements += 1
                    step()
        except WrongCall:
            raise
        except Exception as error:
            report.stopped_by = report.add(error)
    if as_json:
        result = {
            "ok": not report.problems,
            "elements": report.elements,
            "finished": report.stopped_by is None,
            "problems": list(map(asdict, report.ranked)),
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
    delivered = f"{many(report.elements, 'element')} came through"
    if report.problems:
        count = sum(problem.count for problem in report.problems.values())
        causes = many(len(report.problems), "cause")
        say(f"{many(count, 'problem')} with {causes}; {delivered}.", style="bold red")
    else:
        say(f"No problems; {delivered}.", style="bold green")
