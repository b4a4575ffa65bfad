"""Our Parquet format."""
