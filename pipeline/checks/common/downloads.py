"""Tying downloads to the sensitive data that they took.

A download of a result names no table, and seldom a size. It is taken to be of its principal's
latest sensitive query in the window. Further downloads with no query between them are of the
queries before that one, as long as those were of other tables. If some other statement gave
a result in between, the download may be of that one, so its rows are unknown.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import polars as pl

from pipeline.checks.common.activity import STATEMENTS, Activity
from pipeline.checks.common.summary import Selection
from pipeline.model.attribution import DOWNLOADS, IS_DOWNLOAD, SHARING_READS
from pipeline.model.columns import decoded
from pipeline.model.events import OK, STATEMENT
from pipeline.model.times import DAY_US, MINUTE_US, parse_minutes
from pipeline.sensitivity.reads import IS_DATA, with_rules

_TIME, _DAY, _ACTION = map(pl.col, ("time_us", "day", "action"))
_EVENT = ["principal", "time_us", "event_id"]
# The credentials of one query come in a rush.
_AT_ONCE_US = 5_000_000
_EARLIER_QUERIES = 100
DOWNLOADED: Final = Selection(lambda *_: IS_DOWNLOAD & (pl.col("outcome") == OK))


class Query(NamedTuple):
    """A statement on sensitive tables, or reads of them that no statement accounts for."""

    time_us: int
    event_id: str
    tables: frozenset[str]
    rules: frozenset[int]
    rows: int | None


class Download(NamedTuple):
    """A download of sensitive data. The `query` of a sensitive volume's file is the download."""

    principal: str
    day: int
    time_us: int
    event_id: str
    action: str
    query: Query
    rows: int | None
    bytes: int | None


def sensitive_downloads(activity: Activity) -> Iterator[Download]:
    """Each principal's come in order of time."""
    events = activity.select(DOWNLOADED).filter(activity.first_day <= _DAY)
    if events.is_empty() or not activity.policy.sensitive:
        return
    events, read_context = decoded(events), activity.read_context
    files = with_rules(events.filter(_ACTION.is_in(DOWNLOADS)), read_context.sensitivity)
    events = events.join(files.group_by(_EVENT).agg(rules="rule"), _EVENT, how="left")
    window = parse_minutes(activity.policy.checks.sensitive_download.window)
    queries = _queries(activity, events.select("principal", "day").unique())
    answered = _result_times(activity, events["principal"].unique().to_list())
    early = events.filter(pl.col("minute") % 1_440 < window)
    evenings = {
        day: _queries_before(activity, day, own["principal"].unique().to_list())
        for (day,), own in early.group_by("day")
    }
    for (principal, day), own in events.sort(_EVENT).group_by("principal", "day"):
        evening = evenings.get(day, {}).get((principal, day - 1), [])
        is_person = read_context.kind_of(principal) == "person"
        # Jobs fetch files all day, so only those of a sensitive volume say anything about them.
        rows = (
            row
            for row in own.iter_rows(named=True)
            if is_person or row["rules"] or row["action"] not in DOWNLOADS
        )
        asked = evening + queries.get((principal, day), [])
        yield from _tied(rows, asked, answered.get(principal, []), window)


def _result_times(activity: Activity, principals: list[str]) -> dict[str, list[int]]:
    """When each principal began the statements that gave rows, of any table."""
    statements = activity.select(STATEMENTS).filter(
        _ACTION == STATEMENT, pl.col("rows") > 0, pl.col("principal").is_in(principals)
    )
    return dict(statements.group_by("principal").agg(_TIME.sort()).iter_rows())


def _queries_before(
    activity: Activity, day: int, principals: list[str]
) -> dict[tuple[str, int], list[Query]]:
    """The evening before a day, by the lookback alone, since a closed day is read with no more."""
    start_us, read_context = day * DAY_US, activity.read_context
    evening = start_us - read_context.lookback_us, start_us - 1
    events = activity.events_during(dict.fromkeys(principals, evening))
    days = pl.DataFrame({"principal": principals, "day": pl.Series([day - 1] * len(principals))})
    return _queries(Activity(events, read_context, day - 1), days) if events.height else {}


def _queries(activity: Activity, days: pl.DataFrame) -> dict[tuple[str, int], list[Query]]:
    """For some principals' days, in order of time."""
    key = ["principal", "day"]
    is_query = ~_ACTION.is_in([*DOWNLOADS, *SHARING_READS])
    results = activity.sensitive_results.filter(is_query).join(days, key, how="semi")
    reads = activity.sensitive_reads.filter(IS_DATA, is_query).join(days, key, how="semi")
    spans = results.sort("from_us").select(
        *key, "object", "from_us", until_us=pl.col("until_us").cum_max().over(*key, "object")
    )
    reads = (
        reads.sort("time_us", "event_id")
        .join_asof(
            spans,
            left_on="time_us",
            right_on="from_us",
            by=[*key, "object"],
            check_sortedness=False,
        )
        .filter((pl.col("until_us") < _TIME).fill_null(True))
        .with_columns(query=(_TIME.diff() > _AT_ONCE_US).fill_null(True).cum_sum().over(key))
    )
    named = {"tables": pl.col("object").unique(), "rules": pl.col("rule").unique()}
    stated = results.group_by(*_EVENT, "day").agg(pl.col("rows").max(), **named)
    unstated = reads.group_by(*key, "query").agg(pl.col("time_us", "event_id").first(), **named)
    found: dict[tuple[str, int], list[Query]] = {}
    for row in pl.concat([stated, unstated], how="diagonal").sort(_EVENT).iter_rows(named=True):
        tables, rules = frozenset(row["tables"]), frozenset(row["rules"])
        query = Query(row["time_us"], row["event_id"], tables, rules, row["rows"])
        found.setdefault((row["principal"], row["day"]), []).append(query)
    return found


def _tied(
    rows: Iterator[dict[str, Any]], queries: list[Query], result_times: list[int], window: int
) -> Iterator[Download]:
    times = [query.time_us for query in queries]
    counted: set[Query] = set()
    taken: set[str] = set()
    latest = 0
    for row in rows:
        time_us, count = row["time_us"], row["rows"]
        if row["rules"]:
            tables, rules = frozenset([row["object"]]), frozenset(row["rules"])
            query = Query(time_us, row["event_id"], tables, rules, None)
        else:
            first = bisect_left(times, (row["minute"] - window + 1) * MINUTE_US)
            if (end := bisect_right(times, time_us)) <= first:
                continue
            if end != latest:
                latest, taken = end, set()
            before = reversed(queries[max(first, end - _EARLIER_QUERIES) : end])
            query = next((q for q in before if taken.isdisjoint(q.tables)), queries[end - 1])
            taken |= query.tables
            results_since = bisect_right(result_times, time_us) - bisect_right(
                result_times, times[end - 1]
            )
            if count is None and query.rows is not None and not results_since:
                # The same result saved twice is no more data.
                count = 0 if query in counted else query.rows
            if count is not None:
                counted.add(query)
        where = row["principal"], row["day"], time_us
        yield Download(*where, row["event_id"], row["action"], query, count, row["bytes"])
