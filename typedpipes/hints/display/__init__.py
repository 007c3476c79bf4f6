"""Hints, values and validation errors as text."""
