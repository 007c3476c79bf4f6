"""The base classes, and the machinery that plans and runs a graph of pipes."""
