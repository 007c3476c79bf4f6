"""Reading the command line, and handing each command to its module."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from typedpipes.cli.check import check
from typedpipes.cli.observe import infer, observe
from typedpipes.cli.stubs import write_stubs
from typedpipes.cli.targets import WrongCall, load_target
from typedpipes.cli.terminal import progress
from typedpipes.core.inspect.layout import error_text
from typedpipes.core.inspect.observing import DEFAULT_LIMIT
from typedpipes.core.inspect.profiling import profile


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer >= 1 but got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="typedpipes",
        description="Look inside a pipeline or a dataset.",
        epilog="Exit status: 0 when all is well, 1 for bad data or types, 2 for a wrong call.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    checking = command("check", "make a debug run, and list the bad records by cause")
    observing = command("observe", "show each stage's real shapes, dtypes and ranges")
    profiling = command("profile", "time each stage, and name the bottleneck")
    inferring = command("infer", "print a type for a pipe's elements, or for the records in files")
    stubbing = command("stubs", "write the stubs that give your ops' methods their types")
    for each in (checking, observing, profiling):
        each.add_argument(
            "target",
            metavar="TARGET",
            help="module:name or file.py:name, of a pipe, a loader or a function that returns one",
        )
    inferring.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="module:name or file.py:name; or files of tar, JSON Lines, CSV or Parquet",
    )
    defaults = {observing: DEFAULT_LIMIT, inferring: f"{DEFAULT_LIMIT} of a pipe, all of files"}
    for each in (checking, observing, profiling, inferring):
        purpose = f"stop after N elements (default: {defaults.get(each, 'all')})"
        each.add_argument("--limit", type=_positive, metavar="N", help=purpose)
    for each in (checking, observing):
        each.add_argument("--json", action="store_true", help="print the report as JSON")
    stubbing.add_argument("modules", nargs="+", metavar="MODULE", help="a module with ops")
    stubbing.add_argument("--check", action="store_true", help="write nothing; fail if stale")
    stubbing.add_argument("--dir", type=Path, default=Path("stubs"), help="default: stubs")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parser().parse_args(argv)
    if "" not in sys.path:  # As `python -m` does, so that both spellings find the same modules.
        sys.path.insert(0, "")
    try:
        return _run(args)
    except WrongCall as error:
        print(f"typedpipes: {error_text(error, named=False)}", file=sys.stderr)
        return 2
    except Exception as error:
        print(error_text(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(args: argparse.Namespace) -> int:
    if args.command == "check":
        return check(args.target, args.limit, as_json=args.json)
    if args.command == "stubs":
        return write_stubs(args.modules, args.dir, args.check)
    if args.command == "observe":
        return observe(args.target, args.limit, as_json=args.json)
    if args.command == "infer":
        return infer(args.sources, args.limit)
    pipe = load_target(args.target)
    with progress("profiling", pipe, args.limit) as step:
        result = profile(pipe, args.limit, step)
    print(result)
    return 0
