"""Images, audio, arrays and other members as values."""
