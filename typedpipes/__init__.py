"""Typed, runtime-validated DataPipes for PyTorch."""
