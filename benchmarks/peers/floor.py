"""The floor: DuckDB parses the fields that the rules need from an export, and does nothing else."""

import sys

import duckdb

_COLUMNS = {
    "event_time": "TIMESTAMP",
    "event_id": "VARCHAR",
    "action_name": "VARCHAR",
    "user_identity": "STRUCT(email VARCHAR)",
    "response": "STRUCT(status_code INTEGER)",
    "request_params": (
        "STRUCT(full_name_arg VARCHAR, table_full_name VARCHAR, securables VARCHAR, "
        "metastore_id VARCHAR)"
    ),
}


_FROM_PARQUET = """
    SELECT event_time, event_id, action_name, user_identity.email, response.status_code,
        request_params['full_name_arg'], request_params['table_full_name'],
        request_params['securables'], request_params['metastore_id']
    FROM read_parquet(?)
"""


def main() -> None:
    rows, arguments = "read_ndjson(?, columns = ?)", [sys.argv[1], _COLUMNS]
    if sys.argv[1].endswith(".parquet"):
        rows, arguments = f"({_FROM_PARQUET})", arguments[:1]
    # Counting each column keeps DuckDB from leaving any out.
    print(duckdb.execute(f"SELECT count(COLUMNS(*)) FROM {rows}", arguments).fetchall()[0][0])


if __name__ == "__main__":
    main()
