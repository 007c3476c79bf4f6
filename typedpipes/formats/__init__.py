"""Bytes to values: archives, text, tables and media. Nothing here knows about pipes."""
