"""Tar and zip archives, and the samples in them."""
