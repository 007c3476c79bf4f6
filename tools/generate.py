"""Write the files that are generated from the ops: `python tools/generate.py [--check]`."""

import argparse
import sys
from pathlib import Path

from api_reference import MODULES, api_text, public_entries
from docstrings import unexplained
from op_reference import public_ops, reference_text

from typedpipes.cli.stubs import sync
from typedpipes.core.pipes.registry import registered
from typedpipes.iter import FileLister, FileOpener, FSSpecFileLister, IterableWrapper
from typedpipes.map import SequenceWrapper
from typedpipes.stubgen.text import constructors_text, stub_text

ROOT = Path(__file__).resolve().parents[1]
COMMAND = "python tools/generate.py"
#: The classes that a chain starts with.
SOURCES = [IterableWrapper, FileLister, FSSpecFileLister, FileOpener]


def list_undocumented() -> None:
    """Print each public name that has parameters which its docstring does not explain."""
    documented = [(op.title, op.definition, op.options) for op in public_ops()]
    for module in MODULES:
        documented += [(*entry, entry.parameters) for entry in public_entries(module)]
    for name, value, parameters in documented:
        if missing := unexplained(value, parameters):
            print(f"{name} ({value.__module__}): {', '.join(missing)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a file is stale")
    parser.add_argument(
        "--undocumented", action="store_true", help="only list parameters with no `Args:` entry"
    )
    options = parser.parse_args()
    if options.undocumented:
        list_undocumented()
        return 0
    files = {
        "typedpipes/core/pipes/methods.pyi": stub_text(registered, COMMAND),
        "typedpipes/iter/_for_mypy.pyi": constructors_text(SOURCES, COMMAND),
        "typedpipes/map/_for_mypy.pyi": constructors_text([SequenceWrapper], COMMAND),
        "docs/ops.md": reference_text(COMMAND),
        "docs/api.md": api_text(COMMAND),
    }
    current = [sync(ROOT / name, text, COMMAND, options.check) for name, text in files.items()]
    return 0 if all(current) else 1


if __name__ == "__main__":
    sys.exit(main())
