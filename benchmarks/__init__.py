"""Side-by-side timings against the peers. `make bench` runs them all."""
