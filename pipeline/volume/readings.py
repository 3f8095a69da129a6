"""From marks to readings: looking up the reads behind each, for its evidence and explanation."""

from typing import Any

import polars as pl

from pipeline.cases import EVIDENCE_IDS
from pipeline.volume.measures import DAY_MINUTES, Measured
from pipeline.volume.signals import Mark
from pipeline.volume.suspects import Reading

_TOP_OBJECTS = 5


def readings_of(
    marks: list[Mark], day: int, reads: pl.DataFrame, measured: Measured
) -> list[Reading]:
    """One for each mark. `reads` are those that were measured."""
    found = zip(marks, _about_the_reads(marks, day, reads, measured), strict=True)
    return [Reading(signal=mark.signal, **mark.fields, **about) for mark, about in found]


def _about_the_reads(
    marks: list[Mark], day: int, reads: pl.DataFrame, measured: Measured
) -> list[dict[str, Any]]:
    """For each mark, the fields of a reading that come from the reads in its window."""
    if not marks:
        return []
    start, rows = day * DAY_MINUTES, measured.rows
    windows = pl.DataFrame(
        [
            (int(rows[m.place]), m.signal, start + m.first_minute, start + m.last_minute)
            for m in marks
        ],
        schema=("row", "signal", "first", "last"),
        orient="row",
    ).with_row_index("mark")
    held = (
        reads.with_columns(is_of_new=measured.is_of_new)
        .filter(pl.col("row").is_in(windows["row"].implode()))
        .join(windows, on="row")
        .filter(
            pl.col("minute").is_between("first", "last"),
            pl.col("is_of_new") | (pl.col("signal") != "sweep"),
        )
        .sort("time_us", "event_id")
    )
    # An alert's times lie within its own day.
    today = pl.col("time_us").filter(pl.col("minute") >= start)
    about = held.group_by("mark").agg(
        reads=pl.len(),
        first_us=today.min(),
        last_us=today.max(),
        evidence=pl.col("event_id").head(EVIDENCE_IDS),
        actions=pl.col("action").unique().sort(),
    )
    tops = (
        held.drop_nulls("object")
        .group_by("mark", "object")
        .agg(events=pl.len())
        .sort("events", "object", descending=[True, False])
        .group_by("mark")
        .agg(top_objects=pl.struct("object", "events").head(_TOP_OBJECTS))
    )
    found = about.join(tops, on="mark", how="left").sort("mark").drop("mark")
    return found.with_columns(pl.col("top_objects").fill_null([])).to_dicts()
