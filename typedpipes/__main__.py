"""`python -m typedpipes`."""

import sys

from typedpipes.cli.commands import main

if __name__ == "__main__":
    sys.exit(main())
