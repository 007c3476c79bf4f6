"""JSON as values of a declared type."""
