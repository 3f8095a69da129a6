"""One principal's days, each beside its normal as that stood on the day."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.baseline import measures
from pipeline.baseline.history import BaselineHistory
from pipeline.baseline.measures import DAY_MINUTES, HOUR_MINUTES, Measured, Reads, amount
from pipeline.baseline.normal import RECENT_DAYS, normal
from pipeline.baseline.rescoring import Earlier
from pipeline.baseline.signals import Day
from pipeline.model.expected_days import ExpectedDay
from pipeline.sensitivity.reads import MINUTE

_ROW = np.zeros(1, np.int64)
_NO = np.zeros(1, np.bool_)
_IDLE = Measured(_ROW, {}, {}, _NO, _ROW[:0], _ROW[:0])
_NONE = pl.DataFrame(schema=dict.fromkeys(("row", "minute", "key", "rows", "bytes"), pl.Int64))


class Point(NamedTuple):
    """One day of a principal's chart: its reads, and its normal on that day."""

    day: int
    reads: int
    # The most reads in any 60 minutes that end on this day, and the minute at which they end.
    peak: int
    peak_minute: int | None
    # The median of earlier daily peaks, and the peak from which a burst is scored.
    usual: float | None
    usual_high: float | None
    history_days: int


def daily_normals(
    reads: pl.DataFrame,
    last_day: int,
    alerted_days: Collection[int],
    expected: Sequence[ExpectedDay],
) -> Iterator[Point]:
    """A point for every day since the principal's first read. `reads` must be all of its reads."""
    counts = reads.group_by(minute=MINUTE).agg(events=pl.len()).sort("minute")
    counts, history = counts.with_columns(row=pl.lit(0, pl.Int64)), BaselineHistory([""])
    minutes = counts["minute"].to_numpy()
    active = set((minutes // DAY_MINUTES).tolist())
    for day in range(min(active, default=last_day + 1), last_day + 1):
        history.forget(_ROW, day)
        before = Day(day, _IDLE, history)
        earlier = Earlier.of(day, dict.fromkeys(alerted_days, ()), expected)
        alerted = np.isin(history.days[:, -RECENT_DAYS:], list(earlier.alerted))
        days, past = int(before.history_days[0]), normal(before.past_of("hour", _ROW), alerted)
        usual, high = (
            round(max(float(amount(levels)[0]), least), 1) if days else None
            for levels, least in ((past.median, 0), (past.reference, earlier.sizes.get("burst", 0)))
        )
        if day not in active:
            yield Point(day, 0, 0, None, usual, high, days)
            continue
        start = day * DAY_MINUTES
        first, end = np.searchsorted(minutes, [start - HOUR_MINUTES + 1, start + DAY_MINUTES])
        own = Reads(counts[int(first) : int(end)], objects=_NONE, sizes=_NONE)
        measured = measures.measure(own, day, history.objects)
        total, peak = (int(measured.amounts[name][0]) for name in ("reads", "hour"))
        yield Point(day, total, peak, int(measured.peak_minutes["hour"][0]), usual, high, days)
        history.learn(day, measured, _NO)
