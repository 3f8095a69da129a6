"""A principal read more than the fixed limit allows, or far more than is normal for it.

`pipeline.baseline` makes its cases, in two stages, and calls `over_limit` here for the limit.
"""

from collections.abc import Iterator, Mapping

import polars as pl

from pipeline.catalog.context import Context
from pipeline.checks.common import check, windows
from pipeline.checks.common.activity import READS_BY_MINUTE, Activity, TimeSpan
from pipeline.checks.common.check import Check, Gap
from pipeline.coverage.events import LEARNED_DAYS, Coverage
from pipeline.coverage.exports import Export
from pipeline.model.cases import Case
from pipeline.model.times import MINUTE_US, parse_minutes
from pipeline.model.wording import counted
from pipeline.sensitivity.reads import is_volume, read_details

NAME = "unusual_read_volume"


def reads_by_minute(activity: Activity) -> pl.DataFrame:
    """The `events` that count towards read volume, by `principal`, `day` and `minute`."""
    return activity.tally(READS_BY_MINUTE).filter(~pl.col("is_browsing"))


def reads_in(activity: Activity, minutes: Mapping[str, TimeSpan]) -> pl.DataFrame:
    """The reads themselves, of some principals from a first to a last minute each."""
    spans = {name: (a * MINUTE_US, (b + 1) * MINUTE_US - 1) for name, (a, b) in minutes.items()}
    columns = ("event_id", "action", "object", "more_objects")
    return activity.events_during(spans, is_volume(activity.policy), columns)


def over_limit(activity: Activity) -> Iterator[Case]:
    limit = activity.policy.checks.unusual_read_volume.limit
    if limit is None:
        return
    window = parse_minutes(limit.window)
    minutes = reads_by_minute(activity)
    minutes = minutes.filter(pl.col("events").sum().over("principal") > limit.reads)
    firing = windows.totals_of_minutes(minutes, window).filter(pl.col("total") > limit.reads)
    if firing.is_empty():
        return
    minute = pl.col("minute")
    ends = firing.group_by("principal").agg(first=minute.min() - window + 1, last=minute.max())
    reads = reads_in(activity, {name: (first, last) for name, first, last in ends.iter_rows()})
    for burst in windows.bursts(reads, firing, window, activity.first_day):
        yield Case(
            **burst,
            check=NAME,
            summary=(
                f"{burst['principal']} made {counted(burst['count'], 'read')} within "
                f"{limit.window}; the limit is {limit.reads:,}"
            ),
            details={
                "signals": ["limit"],
                "limit": limit.model_dump(),
                "top_objects": burst["top_objects"],
                **read_details(burst["actions"]),
            },
        )


def gap(coverage: Coverage, context: Context) -> Gap | None:
    settings = context.policy.checks.unusual_read_volume
    if settings.limit is None and not settings.baseline:
        return Gap("unknown", "the limit is null and the baseline is off; set one of them")
    if (found := check.no_reads(coverage)) or settings.limit or coverage.has_a_baseline():
        return found
    return Gap(
        "unknown",
        f"the limit is null and the baseline is still learning: it needs {LEARNED_DAYS} days of "
        "a principal's reads; load more history or set a limit",
        Export.MORE_DAYS,
    )


def still_learning(coverage: Coverage, context: Context) -> str | None:
    settings = context.policy.checks.unusual_read_volume
    if not (settings.enabled and settings.baseline):
        return None
    learning, readers = coverage.learning()
    if not learning:
        return None
    meanwhile = "their peers and the fixed limit" if settings.limit else "their peers"
    return (
        f"The baseline of {NAME} is still learning for {learning:,} of "
        f"{counted(readers, 'principal')}, who have under {LEARNED_DAYS} earlier days of reads. "
        f"Until then they are judged by {meanwhile}."
    )


CHECK = Check(NAME, "medium", gap, on_activity=lambda _: ())
