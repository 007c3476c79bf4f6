"""CSV and Parquet as records."""
