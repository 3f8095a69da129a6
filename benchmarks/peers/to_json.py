"""Prints a Parquet export as JSON Lines, in its own order, for the peers."""

import sys

import duckdb

if __name__ == "__main__":
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute("COPY (FROM read_parquet(?)) TO '/dev/stdout' (FORMAT json)", [sys.argv[1]])
