"""Reads a user's table from a CSV, xlsx or Parquet file into typed columns."""
