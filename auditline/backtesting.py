"""The pipeline's rules in one process. Nothing is stored or sent."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from auditline.report import Report, build_report
from pipeline.alerts import Alert
from pipeline.casebook import Casebook
from pipeline.context import Context
from pipeline.coverage import Coverage
from pipeline.events import IDENTITY
from pipeline.evidence.store import Evidence
from pipeline.lineage.facts import lineage_news
from pipeline.open_days import OpenDays
from pipeline.policy import Policy
from pipeline.rules.lens import Lens
from pipeline.times import SECOND_US
from producers.load import Load
from producers.snapshots import news

_JUDGE_EVERY_EVENTS = 400_000


def judge(frames: Iterable[pl.DataFrame], context: Context) -> list[Alert]:
    """No frame may hold an event from a day before the last day of an earlier frame."""
    days, book = OpenDays(Lens(context)), Casebook(context)
    book.take_context(context)

    def flush() -> None:
        findings, stale = days.flush()
        assert stale is None, "the events were not in order"
        if findings:
            book.take_findings(findings)

    for events in frames:
        days.add(events)
        if days.waiting_events >= _JUDGE_EVERY_EVENTS:
            flush()
    flush()
    return [alert for alert, _ in book.revisions(int(time.time() * SECOND_US))]


def backtest_load(load: Load, policy: Policy) -> Report:
    facts, duplicate_rows = news(Context(policy), load.listed, load.changes)
    facts += lineage_news(Context(), load.links)
    context, coverage = Context(policy).extended(facts), Coverage()

    def each_event_once() -> Iterator[pl.DataFrame]:
        # Duplicates share a time, so they are in the same frame.
        for events in load.staging.in_order():
            unique = events.filter(pl.struct(IDENTITY).is_first_distinct())
            coverage.add(unique.lazy(), policy)
            yield unique

    alerts = judge(each_event_once(), context)
    duplicates = duplicate_rows + load.staging.events - coverage.events
    return build_report(load.document(duplicates), alerts, coverage, context)


def backtest_evidence(evidence: Evidence, policy: Policy | None) -> Report:
    context = evidence.context().extended(policy=policy)
    coverage = evidence.coverage(context.policy)
    loaded: dict[str, Any] = {
        "input": {
            "rows": coverage.events,
            "accepted": coverage.events,
            "duplicates": 0,
            "rejected": 0,
        },
        "files": [],
        "first_rejects": [],
        "rejects_file": None,
    }
    return build_report(loaded, judge(evidence.activity_by_day(), context), coverage, context)
