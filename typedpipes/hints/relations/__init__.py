"""How hints relate: subtypes, overlap, and the solving of type variables."""
