"""Deciding, before any record is read, what each stage of a run reads and keeps."""
