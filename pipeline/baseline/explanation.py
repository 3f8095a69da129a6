"""Explaining an alert on read volume: looking up the reads behind it, and putting it in words."""

from typing import Any

import numpy as np
import polars as pl

from pipeline.baseline.candidates import Candidate, Reading
from pipeline.baseline.daily_reads import DailyReads, with_keys
from pipeline.baseline.known_objects import KEY_BITS
from pipeline.baseline.measures import DAY_MINUTES, HOUR_MINUTES, Measured
from pipeline.baseline.normal import DRIP_DAYS
from pipeline.baseline.signals import Mark
from pipeline.checks.unusual_read_volume import NAME
from pipeline.model.cases import EVIDENCE_IDS, Case
from pipeline.model.wording import counted
from pipeline.sensitivity.reads import read_details

_TOP_OBJECTS = 5


def readings_of(
    marks: list[Mark], day: int, reads: DailyReads, measured: Measured
) -> list[Reading]:
    """Make a reading of each mark. `reads` are those that were measured."""
    found = zip(marks, _about_the_reads(marks, day, reads, measured), strict=True)
    return [Reading(signal=mark.signal, **mark.fields, **about) for mark, about in found]


def _is_of_new(reads: pl.DataFrame, day: int, measured: Measured) -> pl.Series:
    """Whether each read is of that day, and names an object that its principal did not know."""
    today = reads.with_row_index("read").filter(day=day)
    named = with_keys(today.select("read", "row", "object"), today)
    places = np.searchsorted(measured.rows, named["row"].to_numpy())
    pairs = pl.Series(places << KEY_BITS | named["key"].to_numpy())
    of_new = named["read"].filter(pairs.is_in(pl.Series(measured.new_objects).implode()))
    return pl.repeat(False, reads.height, eager=True).scatter(of_new, True)


def _about_the_reads(
    marks: list[Mark], day: int, reads: DailyReads, measured: Measured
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
    ends = windows.group_by("row").agg(pl.min("first"), pl.max("last"))
    # Nothing before the hour that was measured counts.
    whole = reads.whole({row: (max(a, start - HOUR_MINUTES + 1), b) for row, a, b in ends.rows()})
    has_sweep = any(mark.signal == "sweep" for mark in marks)
    held = (
        whole.with_columns(is_of_new=_is_of_new(whole, day, measured) if has_sweep else False)
        .select("row", "minute", "time_us", "event_id", "action", "object", "is_of_new")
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


# In the order in which they lead an alert: the more that a signal says, the earlier.
_SEEN = {
    "dormant": "made {seen:,} reads within 1h after {idle_days:,} idle days",
    "sweep": "read {seen:,} objects for the first time within 1h",
    "burst": "made {seen:,} reads within 1h",
    "shared_rows": "was sent {seen:,} rows by Delta Sharing within 1h",
    "shared_bytes": "was sent {seen:,} bytes by Delta Sharing within 1h",
    "drip": "made {seen:,} reads in {active_hours} different hours of the last "
    + f"{DRIP_DAYS} days",
    "ramp": "made {seen:,} reads in a day after growing for two weeks or more",
}
_USUAL = {"drip": "its usual", "ramp": "its earlier daily"}
_PEERS = {"person": "people", "service": "service principals"}


def explained(
    candidate: Candidate, firing: list[Reading], over: Case | None, threshold: float
) -> Case | None:
    if not firing:
        return over
    firing = sorted(firing, key=lambda reading: list(_SEEN).index(reading.signal))
    lead, findings = firing[0], list(map(_finding, firing))
    limit = over.details["limit"] if over else None
    times = [t for found in (*firing, over) if found for t in (found.first_us, found.last_us) if t]
    return Case(
        check=NAME,
        principal=candidate.principal,
        day=candidate.day,
        first_us=min(times, default=lead.first_us),
        last_us=max(times, default=lead.last_us),
        count=over.count if over else lead.reads,
        summary=_summary(candidate, lead)
        + (f"; over the limit of {limit['reads']:,} in {limit['window']}" if limit else ""),
        evidence=over.evidence if over else lead.evidence,
        details={
            "signals": [*(found["signal"] for found in findings), *(["limit"] if over else [])],
            **{name: findings[0][name] for name in ("seen", "usual", "ratio")},
            "history_days": candidate.history_days,
            "top_objects": lead.top_objects,
            **read_details(sorted({action for reading in firing for action in reading.actions})),
            **({"limit": limit} if limit else {}),
            "findings": findings,
            "threshold": threshold,
        },
    )


def _goes_by_peers(reading: Reading) -> bool:
    return reading.seen > reading.more.get("peers", 0) > reading.usual


def _finding(reading: Reading) -> dict[str, Any]:
    usual = reading.more["peers"] if _goes_by_peers(reading) else reading.usual
    if usual >= 1_000 and reading.signal != "drip":
        # History keeps two or three digits, and more would only look exact.
        usual = float(f"{usual:.2g}")
    return {
        "signal": "new_principal" if _goes_by_peers(reading) else reading.signal,
        "seen": reading.seen,
        "usual": round(usual) if usual >= 10 or usual == int(usual) else usual,
        "ratio": round(reading.seen / max(usual, 1), 1),
        "score": reading.score,
        **reading.more,
    }


def _summary(candidate: Candidate, lead: Reading) -> str:
    found, history = _finding(lead), counted(candidate.history_days, "active day")
    seen = f"{candidate.principal} {_SEEN[lead.signal].format(**found)}"
    ratio = f"{found['ratio']:,g} times" if found["usual"] >= 1 else "against"
    if _goes_by_peers(lead):
        peers = f"the {found['usual']:,} of a busy hour for other {_PEERS[candidate.kind]}"
        return f"{seen}, {ratio} {peers}; it has no baseline yet ({history} of history)"
    usual = f"{_USUAL.get(lead.signal, 'its usual daily peak of')} {found['usual']:,}"
    hours = f" in {found['usual_active_hours']} hours" if lead.signal == "drip" else ""
    return f"{seen}, {ratio} {usual}{hours} ({history} of history)"
