"""Writing the stubs that show registered ops to type checkers as methods."""
