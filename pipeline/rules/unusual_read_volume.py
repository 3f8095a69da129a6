"""A principal read more in a window than the fixed limit allows."""

from collections.abc import Iterator

from pipeline.cases import Case
from pipeline.context import Context
from pipeline.coverage import Coverage
from pipeline.rules import gaps, windows
from pipeline.rules.activity import Activity, basis
from pipeline.rules.base import Check, Gap, counted
from pipeline.times import parse_minutes

NAME = "unusual_read_volume"


def find(activity: Activity) -> Iterator[Case]:
    limit = activity.policy.checks.unusual_read_volume.limit
    if limit is None:
        return
    window = parse_minutes(limit.window)
    for burst in windows.over_limit(activity.reads, limit.reads, window, activity.first_day):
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
                **basis(burst["actions"]),
            },
        )


def gap(coverage: Coverage, context: Context) -> Gap | None:
    if context.policy.checks.unusual_read_volume.limit is None:
        return Gap("unknown", "the limit is null and there is no other signal; set a limit")
    return gaps.no_reads(coverage)


CHECK = Check(NAME, "medium", gap, on_activity=find)
