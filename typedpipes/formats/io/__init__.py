"""Files, URLs and compressed data as streams."""
