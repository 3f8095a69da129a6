"""Columns of JSON text, taken apart by DuckDB.

DuckDB parses a full-width audit row in a third of the time that polars needs, and it can give
null for one broken row where polars gives up on the whole column.
"""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

VALID = "\x01valid"

# Below this many rows, binding a list costs less than setting up an Arrow scan.
_FEW = 400
# DuckDB holds the parsed form of all the rows that it is handed at once, at several times their
# size. This much text at a time stays in the processor's cache, which nearly halves the cost.
_VECTOR_BYTES = 256 << 10
_threads = threading.local()


def extract(texts: pl.Series, keys: Sequence[str]) -> pl.DataFrame:
    """A text column for each top-level key, and VALID. Objects and lists come as JSON text."""
    return extract_paths(texts, {key: (key,) for key in keys})


def extract_paths(texts: pl.Series, paths: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """As `extract`, with a column for each named path of keys."""
    keys = list(paths)
    pointers = [
        "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)
        for path in paths.values()
    ] or ["/"]
    listed = ", ".join(map(_quoted, pointers))
    expression = f"try(json_extract_string(text, [{listed}]))"
    if len(texts) <= _FEW:
        missing = [None] * len(keys)
        rows = [
            (*(values or missing)[: len(keys)], values is not None)
            for values in _select_few(texts, expression)
        ]
        schema = {**dict.fromkeys(keys, pl.String), VALID: pl.Boolean}
        return pl.DataFrame(rows, schema=schema, orient="row")
    found = pl.first()
    return (
        _select(texts, expression, pl.List(pl.String))
        .to_frame()
        .select(
            *(found.list.get(index).alias(key) for index, key in enumerate(keys)),
            found.is_not_null().alias(VALID),
        )
    )


def extract_shape(texts: pl.Series, shape: Mapping[str, Any]) -> pl.Series:
    """A struct for each text, in half the time of `extract_paths`.

    `shape` has None for a key whose text is wanted, and another shape for an object. Where that is
    no object, all its fields are null.
    """

    def typed(part: Mapping[str, Any]) -> dict[str, Any]:
        return {key: typed(inner) if inner else "VARCHAR" for key, inner in part.items()}

    return _select_mostly_valid(texts, f"json_transform(text, {_quoted(json.dumps(typed(shape)))})")


def hashed_keys(texts: pl.Series) -> pl.Series:
    """A number that objects with the same keys in the same order share. Null if not JSON."""
    return _select_mostly_valid(texts, "nullif(hash(json_keys(text)), hash(NULL::VARCHAR[]))")


def keys_of(texts: pl.Series) -> pl.Series:
    """Each object's keys; null where the text is not JSON."""
    return _select(texts, "try(json_keys(text))", pl.List(pl.String))


def canonical(texts: pl.Series) -> pl.Series:
    """Each object as one canonical text, without spacing or nulls and with sorted keys."""
    return _select(texts, "try(json_normalize(json_strip_nulls(text)))::VARCHAR", pl.String())


def md5(texts: pl.Series) -> pl.Series:
    return _select(texts, "md5(text)", pl.String())


def by_distinct(values: pl.Series, work: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """`work(values)`, computed once for each distinct value. Audit columns repeat a great deal."""
    if len(values) <= _FEW:
        return work(values)
    key = "\x01key"
    distinct = values.unique()
    if len(distinct) == 1:
        return repeated(work(distinct), len(values))
    results = work(distinct).with_columns(distinct.alias(key))
    rows = values.to_frame(key)
    return rows.join(results, on=key, how="left", nulls_equal=True, maintain_order="left").drop(key)


def repeated(row: pl.DataFrame, times: int) -> pl.DataFrame:
    """A frame that has the one row `times` over."""
    return pl.DataFrame([column.new_from_index(0, times) for column in row.iter_columns()])


def _quoted(text: str) -> str:
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def _select(texts: pl.Series, expression: str, kind: pl.DataType) -> pl.Series:
    if len(texts) <= _FEW:
        return pl.Series(_select_few(texts, expression), dtype=kind)
    return _select_many(texts, expression)


def _select_mostly_valid(texts: pl.Series, expression: str) -> pl.Series:
    try:
        # Being ready for broken rows takes half as long again, and most exports have none.
        return _select_many(texts, expression)
    except duckdb.InvalidInputException:
        return _select_many(texts, f"try({expression})")


def _select_many(texts: pl.Series, expression: str) -> pl.Series:
    cells = texts.to_frame("text").to_arrow(compat_level=pl.CompatLevel.newest())
    rows = max(32, _VECTOR_BYTES * len(texts) // (int(texts.str.len_bytes().sum()) + 1))
    vectors = pa.Table.from_batches(cells.to_batches(rows), cells.schema)
    result = _connection().from_arrow(vectors).project(f"{expression} AS value")
    return pl.Series(result.to_arrow_table()["value"])


def _select_few(texts: pl.Series, expression: str) -> list[Any]:
    query = f"SELECT {expression} FROM unnest(?::VARCHAR[]) AS cells(text)"
    return [value for (value,) in _connection().execute(query, [texts.to_list()]).fetchall()]


def _connection() -> duckdb.DuckDBPyConnection:
    """This thread's connection. Batches are read in parallel, so a query gets one thread."""
    if not hasattr(_threads, "connection"):
        _threads.connection = duckdb.connect(
            config={
                "threads": 1,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
            }
        )
    connection: duckdb.DuckDBPyConnection = _threads.connection
    return connection
