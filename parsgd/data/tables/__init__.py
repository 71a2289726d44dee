"""Reads a CSV or Parquet file as features and a target, and later files in the same way."""
