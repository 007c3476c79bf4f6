"""Values to the bytes of tar, JSON Lines and Parquet files."""
