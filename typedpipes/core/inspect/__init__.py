"""Looking at a pipe: explaining, profiling and observing it."""
