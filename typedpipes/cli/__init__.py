"""The `typedpipes` command."""
