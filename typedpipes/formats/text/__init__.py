"""Streams as numbered lines."""
