"""Compiling a hint into a test of values, and finding where a value fails it."""
