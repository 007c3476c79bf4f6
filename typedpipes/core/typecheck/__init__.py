"""The element type of each pipe, and the checks that need no data."""
