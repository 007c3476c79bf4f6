"""Running a graph: planning its stages, splitting it and saving its position."""
