"""Write the files that are generated from the ops: `python tools/generate.py [--check]`."""

import argparse
import sys
from pathlib import Path

from op_reference import reference_text

from typedpipes.cli.stubs import sync
from typedpipes.core.pipes.registry import registered
from typedpipes.stubgen.text import stub_text

ROOT = Path(__file__).resolve().parents[1]
COMMAND = "python tools/generate.py"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a file is stale")
    check = parser.parse_args().check
    files = {
        "typedpipes/core/pipes/methods.pyi": stub_text(registered, COMMAND),
        "docs/ops.md": reference_text(COMMAND),
    }
    current = [sync(ROOT / name, text, COMMAND, check) for name, text in files.items()]
    return 0 if all(current) else 1


if __name__ == "__main__":
    sys.exit(main())
