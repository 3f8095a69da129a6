"""Some principals' reads on one day, as a few numbers each.

Sums are of whole numbers, so a principal's measures do not depend on who else is in the batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.baseline.known_objects import KEY_BITS, are_known

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

HOUR_MINUTES: Final = 60
DAY_MINUTES: Final = 1_440
MEASURES: Final = (
    # The most reads in any 60 minutes.
    "hour",
    # The highest sum, over 40 minutes, of the square root of each minute's reads. One query can
    # log hundreds of reads at once; reads that keep coming minute after minute are another thing.
    "pace",
    # The most objects read for the first time in any 60 minutes, and in any 20.
    "new",
    "new_pace",
    # The most rows and bytes shared in any 60 minutes.
    "rows",
    "bytes",
    # The day's reads; its hours with any; and its reads outside the two busiest, which hold a job.
    "reads",
    "hours",
    "rest",
)
_PACE_MINUTES, _NEW_PACE_MINUTES = 40, 20
# Counted in fours, so that the levels damp them more: anybody meets a handful of new objects.
_UNITS = {"new": 4, "new_pace": 4}
_PACE_UNIT = 64
# Minutes of different principals lie this far apart on one line, so no window spans two.
_STRIDE = 4_096


def level(amounts: Any, measure: str = "") -> Floats:
    """A count on a log scale, damped so that ratios between tiny counts matter little."""
    levels: Floats = np.log(np.asarray(amounts, np.float64) / _UNITS.get(measure, 1) + 3)
    return levels


def amount(levels: Any, measure: str = "") -> Floats:
    amounts: Floats = np.maximum(np.exp(np.asarray(levels, np.float64)) - 3, 0)
    return amounts * _UNITS.get(measure, 1)


class Reads(NamedTuple):
    """A day's reads, and perhaps those of the hour before from the same principals.

    Each frame has `minute`, and `row`, which is the principal's in the history.
    """

    # The number of `events` in each minute.
    counts: pl.DataFrame
    # The `key` of each object, at least for its first read of the day.
    objects: pl.DataFrame
    # The reads that say how many `rows` or `bytes` they returned.
    sizes: pl.DataFrame


@dataclass(frozen=True)
class Measured:
    """One day's measures, as arrays with an element for each principal."""

    # Their rows in the history.
    rows: Ints
    amounts: dict[str, Floats]
    # For a measure over a window, the minute of the day at which it first peaked.
    peak_minutes: dict[str, Ints]
    # Whether its busiest hour carries on from before midnight.
    carries_on: Flags
    # The objects read, as the pairs of `known_objects`, with places in `rows`.
    objects: Ints
    # Those of the pairs that the principal did not know.
    new_objects: Ints

    def levels(self, measure: str) -> Floats:
        return level(self.amounts[measure], measure)


def measure(reads: Reads, day: int, known: Sequence[Ints]) -> Measured:
    """Measure one day. `known` has the objects of each row of the history."""
    is_active = np.bincount(reads.counts["row"].to_numpy()) > 0
    rows, places = np.flatnonzero(is_active), np.cumsum(is_active) - 1

    def spots_of(frame: pl.DataFrame) -> Ints:
        minute = frame["minute"].to_numpy() - day * DAY_MINUTES + HOUR_MINUTES
        found: Ints = places[frame["row"].to_numpy()] * _STRIDE + minute
        return found

    def in_order(frame: pl.DataFrame, column: str) -> tuple[Ints, Ints]:
        order = np.argsort(spots := spots_of(frame))
        return spots[order], frame[column].to_numpy().astype(np.int64)[order]

    spots, counts = in_order(reads.counts, "events")
    peaks = {
        "hour": _peaks(spots, counts, HOUR_MINUTES, len(rows)),
        "pace": _peaks(spots, np.rint(np.sqrt(counts) * _PACE_UNIT), _PACE_MINUTES, len(rows)),
    }
    spot = spots_of(reads.objects)
    pairs = spot // _STRIDE << KEY_BITS | reads.objects["key"].to_numpy()
    order = np.argsort(pairs)
    starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    objects = pairs[order[starts]]
    is_new = ~are_known([known[each] for each in rows.tolist()], objects)
    firsts = np.sort(np.minimum.reduceat(spot[order], starts)[is_new])
    for name, window in (("new", HOUR_MINUTES), ("new_pace", _NEW_PACE_MINUTES)):
        peaks[name] = _peaks(firsts, np.ones(len(firsts)), window, len(rows))
    for name in ("rows", "bytes"):
        peaks[name] = _peaks(*in_order(reads.sizes.drop_nulls(name), name), HOUR_MINUTES, len(rows))
    hour = spots % _STRIDE // HOUR_MINUTES
    hourly = np.bincount(spots // _STRIDE * 25 + hour, counts, len(rows) * 25)
    before_midnight, hourly = hourly[::25], hourly.reshape(-1, 25)[:, 1:]
    amounts = {name: peak.astype(np.float64) for name, (peak, _) in peaks.items()}
    amounts["pace"] /= _PACE_UNIT
    amounts["reads"] = hourly.sum(axis=1).astype(np.float64)
    amounts["hours"] = np.count_nonzero(hourly, axis=1).astype(np.float64)
    amounts["rest"] = np.sort(hourly, axis=1)[:, :-2].sum(axis=1).astype(np.float64)
    minutes = {name: at for name, (_, at) in peaks.items()}
    carries_on = (2 * before_midnight >= amounts["hour"]) | (
        (before_midnight > 0) & (minutes["hour"] < HOUR_MINUTES)
    )
    return Measured(rows, amounts, minutes, carries_on, objects, objects[is_new])


def _peaks(spots: Ints, values: Any, window: int, principals: int) -> tuple[Ints, Ints]:
    """Each principal's highest sum in a window that ends within the day, and that minute."""
    totals = np.concatenate([[0], np.cumsum(values.astype(np.int64))])
    sums = totals[1:] - totals[np.searchsorted(spots, spots - window, side="right")]
    place, minute = spots // _STRIDE, spots % _STRIDE - HOUR_MINUTES
    sums[minute < 0] = 0
    peak, at = np.zeros(principals, np.int64), np.full(principals, DAY_MINUTES - 1)
    if len(spots):
        starts = np.flatnonzero(np.diff(place, prepend=-1))
        peak[place[starts]] = np.maximum.reduceat(sums, starts)
        reached = np.where(sums == peak[place], minute, DAY_MINUTES - 1)
        at[place[starts]] = np.minimum.reduceat(reached, starts)
    return peak, at
