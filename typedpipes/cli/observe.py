"""`typedpipes observe` and `typedpipes infer`."""

import json
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from typedpipes.cli.targets import WrongCall, is_target, load_target
from typedpipes.cli.terminal import progress
from typedpipes.core.inspect import observing
from typedpipes.core.inspect.layout import many
from typedpipes.inferring import files


def observe(target: str, limit: int | None, *, as_json: bool) -> int:
    """Print what each stage of the target yields, and return the exit status."""
    observation = _observed(target, limit)
    if as_json:
        print(json.dumps(observation.to_dict(), indent=2))
    else:
        text = Text(str(observation))
        text.highlight_regex(r"(?m)^\d+ .*", "bold")
        text.highlight_regex(r"(?m)(?<= )\*\S+( \S+)*?(?= [ *]|$)|^  \+ \S+", "cyan")
        text.highlight_regex(r"(?m)^  ! .*(\n    .*)*", "yellow")
        Console(soft_wrap=True).print(text)
    return 0 if observation.error is None else 1


def infer(sources: Sequence[str], limit: int | None) -> int:
    """Print a type for a target's elements, or for the records in files."""
    if not any(map(is_target, sources)):
        try:
            print(files.infer(sources, limit), end="")
        except FileNotFoundError as error:
            raise WrongCall(str(error)) from None
        return 0
    if len(sources) > 1:
        raise WrongCall("Give either one pipe or some files")
    observation = _observed(sources[0], limit)
    source, count = observation.source, many(observation.stages[-1].elements_out, "element")
    print(f"# Inferred from {count}. Use it as .validate({observation.name})\n{source}", end="")
    for warning in observation.warnings:  # The type would make a contract of these.
        print(f"warning: {warning}", file=sys.stderr)
    return 0


def _observed(target: str, limit: int | None) -> observing.Observation:
    pipe, limit = load_target(target), limit or observing.DEFAULT_LIMIT
    with progress("observing", pipe, limit) as step:
        return observing.observe(pipe, limit, step)
