"""Unusual sensitive reads or downloads shortly before an account was closed, or activity after."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from pipeline.catalog.accounts import ACTIVE, DELETED, Closure, closures
from pipeline.catalog.context import Context
from pipeline.checks.common import check, last_days
from pipeline.checks.common.activity import Activity, TimeSpan
from pipeline.checks.common.check import Check, Gap
from pipeline.checks.common.history import History
from pipeline.checks.common.last_days import LAST_DAYS, Sign
from pipeline.checks.common.summary import Tally
from pipeline.coverage.events import Coverage
from pipeline.coverage.exports import Export
from pipeline.model.cases import EVIDENCE_IDS, Case, Severity
from pipeline.model.columns import decoded
from pipeline.model.day_notes import DayNote
from pipeline.model.events import CLOCK_SKEW_US, DENIED, OK, OTHER, STATEMENT_COPY
from pipeline.model.facts import Fact
from pipeline.model.names import UNKNOWN_PRINCIPAL, is_uuid
from pipeline.model.times import DAY_US, NEVER, date_of, iso
from pipeline.model.wording import counted, first_few
from pipeline.sensitivity.tables import Sensitivity

NAME = "leaver_activity"

# What is logged under a person's name as their sessions, tokens, clusters and runs come to an end.
_ENDINGS = (
    *("logout", "revokeDbToken", "garbageCollectDbToken", "detachNotebook", "commandFinish"),
    *("deleteResult", "resizeResult", "runFailed", "runSucceeded", STATEMENT_COPY),
)
# A workspace is still somebody's if they used it within this many days.
_USED_DAYS = 30
_WORKSPACES, _TABLES, _IDS = 50, 20, 5
_TIME, _WORKSPACE = pl.col("time_us"), pl.col("workspace_id")
_IS_DEED = (pl.col("principal") != UNKNOWN_PRINCIPAL) & ~pl.col("action").is_in(_ENDINGS)
_DEEDS = Tally(
    lambda _: _IS_DEED,
    (_WORKSPACE, (pl.col("outcome") == OK).alias("is_ok")),
    ("first_us", "last_us"),
)


def summarise(activity: Activity) -> Iterator[DayNote]:
    """Where each person was active, and what anybody did while their account was closed."""
    context = activity.read_context.context
    deeds = decoded(activity.tally(_DEEDS).filter(pl.col("day") >= activity.first_day))
    notes: defaultdict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    used = deeds.filter("is_ok").group_by("principal", "day").agg(_WORKSPACE.drop_nulls().sort())
    for principal, day, workspaces in used.iter_rows():
        if not is_uuid(principal):
            notes[principal, day]["workspaces"] = workspaces[:_WORKSPACES]
    names = deeds["principal"].unique()
    closed = {name: found for name in names if (found := closures(context.about("account", name)))}
    for (principal,), own in _while_closed(activity, deeds, closed):
        for closure in closed[principal]:
            for day, after in _after(activity, principal, closure, own):
                note = notes[principal, day]
                note.setdefault("after", {})[_key(closure)] = after
                note["count"] = note.get("count", 0) + after["count"] + after["refused"]
    for (principal, day), data in notes.items():
        yield DayNote(kind=NAME, principal=principal, day=day, data=data)


def _while_closed(
    activity: Activity, deeds: pl.DataFrame, closed: dict[str, list[Closure]]
) -> Iterable[tuple[tuple[Any, ...], pl.DataFrame]]:
    """By principal and in order of time, at least what was done while an account was closed."""
    if not closed:
        return ()
    spans: dict[str, TimeSpan] = {}
    theirs = deeds.filter(pl.col("principal").is_in(list(closed))).group_by("principal")
    for name, first_us, last_us in theirs.agg(pl.min("first_us"), pl.max("last_us")).iter_rows():
        if met := [c for c in closed[name] if c.closed_by_us <= last_us and first_us <= c.end_us]:
            since_us = max(first_us, min(closure.closed_by_us for closure in met))
            spans[name] = since_us, max(closure.end_us for closure in met)
    columns = ("event_id", "action", "access", "outcome", "workspace_id")
    events = decoded(activity.events_during(spans, _IS_DEED, columns))
    return events.sort("time_us", "event_id").group_by("principal")


def _key(closure: Closure) -> str:
    return f"{closure.fact.time_us}/{closure.workspace}"


def _after(
    activity: Activity, principal: str, closure: Closure, events: pl.DataFrame
) -> Iterator[tuple[int, dict[str, Any]]]:
    skewed = (closure.closed_by_us + CLOCK_SKEW_US, closure.end_us - CLOCK_SKEW_US)
    is_closed, is_ok = _TIME.is_between(*skewed, closed="none"), pl.col("outcome") == OK
    # A refused login names no reason, so any failure of one counts as an attempt.
    is_tried = (pl.col("outcome") == DENIED) | pl.col("action").str.contains("(?i)login$")
    is_there = pl.lit(True)
    if closure.workspace:
        is_there = _WORKSPACE.eq(closure.workspace).fill_null(pl.col("access") != OTHER)
    for (day,), on_day in events.filter(is_closed, is_ok | is_tried).group_by("day"):
        there = on_day.filter(is_there)
        done = there.filter(is_ok)
        shown = done if done.height else there
        others = on_day.filter(is_ok, ~is_there).drop_nulls("workspace_id")
        reads = activity.sensitive_reads.filter(
            pl.col("event_id").is_in(done["event_id"].implode()), is_closed, principal=principal
        )
        yield (
            day,
            {
                "count": done.height,
                "refused": there.height - done.height,
                "first_us": shown["time_us"].min(),
                "last_us": shown["time_us"].max(),
                "evidence": shown["event_id"].head(_IDS).to_list(),
                "actions": shown["action"].unique().sort().head(_IDS).to_list(),
                "tables": reads["object"].unique().sort().head(_TABLES).to_list(),
                # When each other workspace was first used.
                "elsewhere": dict(others.group_by("workspace_id").agg(_TIME.min()).rows()),
            },
        )


class _After(NamedTuple):
    closure: Closure
    data: dict[str, Any]


def find(history: History) -> Iterator[Case]:
    facts = history.context.about("account", history.principal)
    if not (every := closures(facts)):
        return
    notes = history.notes(NAME)
    left = [closure for closure in every if _is_leaving(closure, every, facts, notes)]
    after = []
    for note in notes:
        said = note.data.get("after", {})
        # Several closures may cover one day's events.
        if found := [_After(each, said[_key(each)]) for each in left if _key(each) in said]:
            after.append(max(found, key=lambda each: (each.data["count"], each.data["refused"])))
    after = [each for each in after if each.data["count"] or each.data["refused"]]
    standing = [closure for closure in left if closure.end_us == NEVER]
    last = min(standing, key=lambda closure: not closure.is_timed, default=None)
    before = _signs(history, last, facts, notes) if last else []
    if last and before:
        yield _case(history, last, before, after)
    elif after:
        yield _case(history, after[0].closure, [], after)


def _is_leaving(
    closure: Closure, every: list[Closure], facts: list[Fact], notes: list[DayNote]
) -> bool:
    """Whether it closed the account, or the last of the workspaces that its owner worked in.

    A log may have no account-level events, as Azure's has none.
    """
    if not closure.workspace:
        return True

    def is_open(workspace: str, time_us: int) -> bool:
        return not any(
            each.workspace in ("", workspace) and each.fact.time_us <= time_us < each.end_us
            for each in every
        )

    for note in notes:
        elsewhere = note.data.get("after", {}).get(_key(closure), {}).get("elsewhere", {})
        if any(is_open(*use) for use in elsewhere.items()):
            return False
    time_us = closure.fact.time_us
    from_us = time_us - _USED_DAYS * DAY_US
    added = [f for f in facts if f.subject == ACTIVE and not f.is_snapshot and f.value]
    others = {fact.value for fact in added if from_us <= fact.time_us < closure.end_us}
    for note in notes:
        if from_us <= note.day * DAY_US < closure.end_us:
            others.update(note.data.get("workspaces", ()))
    # Deactivating is how an identity provider says that somebody has gone. A deletion may just
    # tidy up. One offboarding reaches the workspaces one after another.
    is_tidying = closure.fact.subject == DELETED
    others.discard(closure.workspace)
    return not (is_tidying and any(is_open(other, time_us + DAY_US) for other in others))


def _signs(
    history: History, closure: Closure, facts: list[Fact], notes: list[DayNote]
) -> list[Sign]:
    # Service principals are made for one job and deleted after it.
    if history.context.type_of(history.principal) == "service_principal":
        return []
    end_us = closure.closed_by_us
    active = [note.day for note in notes if "workspaces" in note.data]
    last_day = end_us // DAY_US
    if not closure.is_timed:
        # It was closed some time after it was last known to be open.
        listed = (f for f in facts if f.op == "listed" and f.subject == ACTIVE)
        known = (*active, *(fact.time_us // DAY_US for fact in listed))
        last_day = max((day for day in known if day <= last_day), default=last_day)
    return last_days.signs(history, last_day - LAST_DAYS, end_us + CLOCK_SKEW_US, active)


def _case(history: History, closure: Closure, before: list[Sign], after: list[_After]) -> Case:
    done = [each.data for each in after if each.data["count"]]
    count, refused = (sum(each.data[key] for each in after) for key in ("count", "refused"))
    earlier = list({(n.kind, n.day): n.data for sign in before for n in sign.notes}.values())
    shown = [*earlier, *done] or [each.data for each in after]
    tables = sorted({table for data in shown for table in data["tables"]})
    # A query's rows and its download's are the same rows.
    totals = [sum(note.data.get("rows") or 0 for note in sign.notes) for sign in before]
    level: Severity = "medium" if before else "low"
    if done or any(sign.is_strong for sign in before):
        level = "high"
    signals = [sign.signal for sign in before]
    signals += ["activity_after"] * bool(count) + ["refused_after"] * bool(refused)
    # What came after matters most, so it must not be what is cut.
    ids = [each for data in (*done[:1], *shown) for each in data["evidence"]]
    sensitivity = Sensitivity.of(history.context)
    rules = {sensitivity.rules[rule].name for name in tables for rule in sensitivity.holding(name)}
    return Case(
        check=NAME,
        principal=history.principal,
        first_us=min(data["first_us"] for data in shown),
        last_us=max(data["last_us"] for data in shown),
        count=count + sum(d.get("downloads") or d.get("reads") or d["queries"] for d in earlier)
        or refused,
        summary=_summary(history.principal, closure, before, after),
        evidence=list(dict.fromkeys(filter(None, (closure.fact.event_id, *ids))))[:EVIDENCE_IDS],
        details={
            "signals": list(dict.fromkeys(signals)),
            "level": level,
            "account": closure.fact.subject,
            "closed_at": iso(closure.fact.time_us) if closure.is_timed else None,
            "closed_by": closure.fact.actor or None,
            "workspace_id": closure.workspace or None,
            "events_after": count,
            "refused_after": refused,
            "tables": tables,
            "rules": sorted(rules),
            "rows": max(totals, default=0) or None,
        },
    )


def _summary(principal: str, closure: Closure, before: list[Sign], after: list[_After]) -> str:
    closing = f"their account was {closure.fact.subject} on {_date(closure.fact)}"
    if not closure.is_timed:
        dated = f" of {_date(closure.fact)}" if closure.fact.op == "listed" else ""
        closing = f"an export{dated} showed their account as inactive"
    parts = []
    if before:
        sign = before[0]
        tables = _some_tables([note.data for note in sign.notes])
        days = f"the {LAST_DAYS} days" if closure.is_timed else f"their last {LAST_DAYS} days"
        parts.append(f"{sign.deed} of {tables}, {sign.usual}, in {days} before {closing}")
        closing = "that"
    if done := [each.data for each in after if each.data["count"]]:
        actions = sorted({action for data in done for action in data["actions"]})
        what = f"reading {named}" if (named := _some_tables(done)) else first_few(actions, 3)
        count = counted(sum(data["count"] for data in done), "successful request")
        parts.append(f"made {count} ({what}) after {closing}")
    elif after:
        count = counted(sum(each.data["refused"] for each in after), "request")
        parts.append(f"had {count} refused after {closing}")
    return f"{principal} {', and '.join(parts)}"


def _some_tables(days: Sequence[dict[str, Any]]) -> str:
    return first_few(sorted({table for data in days for table in data["tables"]}), 3)


def _date(fact: Fact) -> str:
    return date_of(fact.time_us // DAY_US).isoformat()


def is_news_since(case: Case, before: Context) -> bool:
    known = closures(before.about("account", case.principal or ""))
    if case.details["closed_at"]:
        return not any(iso(each.fact.time_us) == case.details["closed_at"] for each in known)
    return all(each.is_timed for each in known)


def gap(coverage: Coverage, context: Context) -> Gap | None:
    accounts = context.facts("account")
    if not accounts.keys() - {UNKNOWN_PRINCIPAL}:
        return Gap(
            "off",
            "nothing says whose account was closed; export the accounts events with their "
            "request_params, or the users with `active`",
            Export.AUDIT,
        )
    if unnamed := accounts.get(UNKNOWN_PRINCIPAL):
        return Gap(
            "unknown",
            f"{counted(len(unnamed), 'event')} closed an account without saying whose; export "
            "request_params too",
            Export.AUDIT,
        )
    return check.no_sensitive_reads_possible(coverage, context)


CHECK = Check(
    NAME,
    "high",
    gap,
    on_history=find,
    summarise=summarise,
    needs=(_DEEDS,),
    is_news_since=is_news_since,
    severity_of=lambda details: details.get("level"),
)
