"""The audit event: one row of a polars frame, the same in Kafka batches, checks and evidence."""

from functools import cache
from typing import Final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.model.times import MINUTE_US

# What the checks read. Agents decode and keep only these.
CHECK_SCHEMA: Final = pl.Schema(
    {
        "event_time": pl.Datetime("us", "UTC"),
        # The source's own id, or a hash of the content where it has none. Never null.
        "event_id": pl.String(),
        # Whose event it is: the reader of an attempt to read, the person of a failed login, and
        # otherwise whoever was logged. Folded, and `unknown` for nobody. Never null.
        "principal": pl.String(),
        # Spelled as Databricks spells it, as in `getTable`. Never null.
        "action": pl.String(),
        # The folded name of what was read or changed; null where the event names nothing.
        "object": pl.String(),
        # The further tables of an event that names several; otherwise null.
        "more_objects": pl.List(pl.String()),
        # One of the outcomes below. Never null.
        "outcome": pl.String(),
        "metastore_id": pl.String(),
        # One of the kinds of access below. Never null.
        "access": pl.String(),
        # Who started the work, where that is not the principal; otherwise null.
        "run_by": pl.String(),
        # The caller's address as logged, and the start of its user agent.
        "source_ip": pl.String(),
        "user_agent": pl.String(),
        # Of a statement, and of a read that a lineage row shows.
        "statement_id": pl.String(),
        # How long a statement ran.
        "duration_us": pl.Int64(),
        # What came back from a statement, a share or a download, where the log says.
        "rows": pl.Int64(),
        "bytes": pl.Int64(),
        "workspace_id": pl.String(),
    }
)

# Null in nearly every event, so batches and agents keep them only where they are needed.
RARE_COLUMNS: Final = ("more_objects", "run_by", "statement_id", "duration_us", "rows", "bytes")

EVENT_SCHEMA: Final = pl.Schema(
    {
        **CHECK_SCHEMA,
        "service": pl.String(),
        "status_code": pl.Int32(),
        # The whole event as one JSON object: the verbatim line of a JSON file, and for any other
        # format the row written in the shape of system.access.audit.
        "record": pl.String(),
    }
)

# A 2xx status, or a source that has no status column.
OK: Final = "ok"
# 401, 403 or 1004.
DENIED: Final = "denied"
FAILED: Final = "failed"
# The request asked only what would happen.
DRY_RUN: Final = "dry_run"
# No response yet: Databricks logs a slow action twice, first without one.
PENDING: Final = "pending"

# A credential that can read, a download from a volume, a share's query, or a direct read that a
# lineage row shows.
DATA: Final = "data"
# A call for metadata, such as `getTable`.
LOOKUP: Final = "lookup"
# A lookup for which the BROWSE privilege is enough, as the catalog explorer makes.
BROWSE: Final = "browse"
# A credential that can only write, or an upload.
WRITE: Final = "write"
# A lineage row for a table that was reached through another object, such as a view.
INDIRECT: Final = "indirect"
# A download of a result, a dashboard's data or a notebook with its results. It names no table.
EXPORT: Final = "export"
OTHER: Final = "other"

# The action of an event that a row of the lineage system tables stands for.
LINEAGE_READ: Final = "lineageRead"
# The action of an event that a row of system.query.history stands for.
STATEMENT: Final = "queryStatement"
# Events are judged by principal and day. Where a statement's lineage may be under another principal
# or on another day, an event with this action repeats there what is needed to tie the two.
STATEMENT_COPY: Final = "queryStatementCopy"
IS_STATEMENT: Final = pl.col("action") == STATEMENT
IS_LINEAGE: Final = pl.col("action") == LINEAGE_READ
IS_SHARED: Final = pl.col("action").str.starts_with("deltaSharingQueriedTable")
# Only audit rows show that a day is covered, or count towards any total.
IS_AUDIT: Final = ~IS_LINEAGE & ~IS_STATEMENT & (pl.col("action") != STATEMENT_COPY)

# Two rows that agree on these are one event. Real files reuse ids, hence the time; duplicates
# are found within a partition, hence the principal.
IDENTITY: Final = ("event_time", "event_id", "principal")

# One event must fit a Kafka record even when it does not compress.
MAX_RECORD_BYTES: Final = 800_000
# For all of an event's names and ids together. Batches carry them beside the record.
MAX_NAME_BYTES: Final = 100_000

# How far two sound clocks may differ.
CLOCK_SKEW_US: Final = 5 * MINUTE_US

TIME_US: Final = pl.col("event_time").dt.epoch("us")


def time_span(events: pl.DataFrame) -> tuple[int, int]:
    """The earliest and latest time in a frame that is not empty."""
    times = events["event_time"].to_physical().to_numpy()
    return int(times.min()), int(times.max())


def latest_possible_us(events: pl.DataFrame, received_us: int) -> int | None:
    """The latest event time that was not in the future when the events were received.

    A later one comes from a wrong clock. Its event is kept and judged, but must not move a
    watermark.
    """
    times = events["event_time"].to_physical().to_numpy()
    possible = times[times <= received_us + CLOCK_SKEW_US]
    return int(possible.max()) if possible.size else None


def identity_hashes(events: pl.DataFrame) -> NDArray[np.uint64]:
    """A number for each event, which is the same for duplicates. It holds for one process only."""
    times = events["event_time"].to_physical().to_numpy().view(np.uint64)
    hashes: NDArray[np.uint64] = events["event_id"].hash().to_numpy() + times
    return hashes


def without_duplicates(events: pl.DataFrame) -> pl.DataFrame:
    """The events without duplicates. The first of two is kept."""
    # Sorting numbers is far quicker than comparing texts.
    hashes = np.sort(identity_hashes(events))
    if (hashes[1:] != hashes[:-1]).all():
        return events
    return events.filter(pl.struct(IDENTITY).is_first_distinct())


def unseen(events: pl.DataFrame, known: pl.LazyFrame | None) -> pl.DataFrame:
    """The events that are not in `known`, each once. The first of two duplicates is kept."""
    fresh = without_duplicates(events)
    if fresh.is_empty() or known is None:
        return fresh
    times = fresh["event_time"]
    overlap = known.filter(pl.col("event_time").is_between(times.min(), times.max()))
    rivals = overlap.select(IDENTITY).collect()
    if rivals.is_empty():
        return fresh
    return fresh.join(rivals, on=IDENTITY, how="anti", maintain_order="left")


def further_objects(events: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each other table that an event names, with that table as its `object`."""
    # polars' own list.set_difference panics on some arrangements of chunks.
    rows = events.drop_nulls("more_objects").with_columns(
        other=pl.col("more_objects").list.unique()
    )
    others = rows.explode("other").drop_nulls("other")
    others = others.filter(pl.col("other").ne_missing(pl.col("object")))
    return others.with_columns(object="other").drop("other")


def in_schema(events: pl.DataFrame, schema: pl.Schema = CHECK_SCHEMA) -> pl.DataFrame:
    """The events with just these columns. Those that they lack are null."""
    given, height = events.to_dict(), events.height
    return pl.DataFrame(
        [
            given[name] if name in given else _null(name, kind).new_from_index(0, height)
            for name, kind in schema.items()
        ]
    )


@cache
def _null(name: str, kind: pl.DataType) -> pl.Series:
    return pl.Series(name, [None], kind)


def without_empty_columns(events: pl.DataFrame) -> pl.DataFrame:
    """Drop the RARE_COLUMNS that have no value. `in_schema` puts them back."""
    return events.drop(name for name in RARE_COLUMNS if name in events and not events[name].count())
