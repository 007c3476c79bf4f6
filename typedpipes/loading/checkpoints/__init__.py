"""The stored form of a loader's position, and what tells whether it fits a loader."""
