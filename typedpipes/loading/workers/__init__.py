"""Worker processes, and the messages between them and their loader."""
