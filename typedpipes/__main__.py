"""`python -m typedpipes`."""

import sys

from typedpipes.cli import main

if __name__ == "__main__":
    sys.exit(main())
