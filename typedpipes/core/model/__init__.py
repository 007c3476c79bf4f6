"""The graph of pipes, and what each op declares about itself."""
