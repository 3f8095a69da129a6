"""Access was gained or a protection dropped, a sensitive table was read, and it was undone."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import polars as pl

from pipeline.catalog.context import Context
from pipeline.checks.common import check, hidden_changes
from pipeline.checks.common.activity import (
    ACTIVE_DAYS,
    Activity,
    once_each,
    reader_of,
    reading_details,
)
from pipeline.checks.common.brief_access import (
    KINDS,
    PROTECTIONS,
    AccessPeriod,
    BriefAccess,
    facts_about,
    is_dated,
)
from pipeline.checks.common.brief_untagging import BriefUntagging, Untagging
from pipeline.checks.common.check import Check, Gap
from pipeline.checks.common.read_context import ReadContext
from pipeline.coverage.events import Coverage
from pipeline.coverage.exports import Export
from pipeline.model import names, spans
from pipeline.model.cases import EVIDENCE_IDS, Case
from pipeline.model.facts import Fact
from pipeline.model.times import DAY_US, NEVER, iso, parse_iso
from pipeline.model.wording import first_few, times
from pipeline.sensitivity.reads import IN_SPAN
from pipeline.sensitivity.tables import Sensitivity, path_details

NAME = "temporary_access"
_READER = ("principal", "object", "metastore_id")
# Half of the evidence is kept for the reads.
_CHANGE_IDS = EVIDENCE_IDS // 2


def find(activity: Activity) -> Iterator[Case]:
    if not activity.policy.sensitive:
        return
    numbers: dict[AccessPeriod, int] = {}
    parts = []
    if activity.read_context.brief_access.by_principal:
        parts.append(_served_reads(activity, numbers))
    if untaggings := _untaggings_during(activity):
        # Without the tag these reads are not sensitive, so they are resolved as if it had stayed.
        untagging = activity.read_context.brief_untagging
        kept = activity.under(ReadContext(untagging.with_tags_kept))
        parts.append(_untagged_reads(kept, untagging, untaggings, numbers))
        activity = kept
    if not parts:
        return
    hits, numbered = _merged(parts), list(numbers)
    lists = {name: pl.col(name).explode().unique().sort() for name in ("rules", "periods")}
    for found in activity.cases_of_reads(hits, **lists, times=pl.col("time_us").head(EVIDENCE_IDS)):
        served = sorted(numbered[number] for number in found["periods"])
        path = activity.source_path(found)
        found["evidence"] = _evidence(found, served)
        yield Case(
            **found,
            check=NAME,
            summary=_summary(found, served, f", a copy of {path[0]}," if path else ""),
            details={
                "changes": [_described(period, found["principal"]) for period in served],
                "self_granted": any(t.changes[0].actor == found["principal"] for t in served),
                "sensitive_rules": [activity.policy.sensitive[i].name for i in found["rules"]],
                **reading_details(found),
                **path_details(path),
            },
        )


def _merged(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """A row for each read, though both brief access and an untagging may have served it."""
    key, lists = ("principal", "time_us", "event_id", "object"), ("rules", "periods")
    rows = pl.concat(parts, how="vertical_relaxed").filter(pl.col("periods").list.len() > 0)
    return rows.group_by(key).agg(pl.exclude(*key, *lists).first(), pl.col(lists).explode())


def _untaggings_during(activity: Activity) -> list[Untagging]:
    found = activity.read_context.brief_untagging.found
    if not found:
        return []
    active = activity.tally(ACTIVE_DAYS).filter(pl.col("day") >= activity.first_day)
    days = active.group_by("day").agg(pl.col("first_us").min(), pl.col("last_us").max()).rows()
    return [
        each
        for each in found
        if any(
            each.period.start_us <= last and first < each.period.end_us for _, first, last in days
        )
    ]


def _untagged_reads(
    kept: Activity,
    untagging: BriefUntagging,
    untaggings: list[Untagging],
    numbers: dict[AccessPeriod, int],
) -> pl.DataFrame:
    """The reads that gained by an untagging, with `periods` as in `_served_reads`."""
    when = spans.union((each.period.start_us, each.period.end_us) for each in untaggings)
    edges = pl.Series([edge for span in when for edge in span])
    reads = kept.sensitive_reads
    reads = once_each(reads.filter(edges.search_sorted(reads["time_us"], "right") % 2 == 1))
    by_bearer: defaultdict[str, list[Untagging]] = defaultdict(list)
    for each in untaggings:
        for bearer in each.bearers:
            by_bearer[bearer].append(each)
    served, broken = [], []
    for reader, table, metastore_id, time_us in reads.select(*_READER, "time_us").iter_rows():
        escaped = [
            each
            for bearer in untagging.bearers_above(table)
            for each in by_bearer.get(bearer, ())
            if untagging.escaped(each, reader, table, metastore_id, time_us)
        ]
        served.append([numbers.setdefault(each.period, len(numbers)) for each in escaped])
        broken.append([each.rule for each in escaped])
    numbered = pl.List(pl.Int64)
    return reads.with_columns(
        rules=pl.Series(broken, dtype=numbered), periods=pl.Series(served, dtype=numbered)
    )


def _served_reads(activity: Activity, numbers: dict[AccessPeriod, int]) -> pl.DataFrame:
    """The reads during brief access. `periods` has the `numbers` of those that served each."""
    access = activity.read_context.brief_access
    reads = _during_brief_access(activity)
    bearing_on, serving = cache(access.bearing_on), cache(access.serving)
    served = []
    for principal, table, metastore_id, time_us, rules in reads.select(
        *_READER, "time_us", "rules"
    ).iter_rows():
        held = tuple(t for t in bearing_on(principal, table, metastore_id) if t.holds_at(time_us))
        found = serving(principal, tuple(rules), held)
        served.append([numbers.setdefault(period, len(numbers)) for period in found])
    return reads.with_columns(periods=pl.Series(served, dtype=pl.List(pl.Int64)))


def _during_brief_access(activity: Activity) -> pl.DataFrame:
    """The few sensitive reads that are worth judging one by one."""
    by_principal, from_us = (
        activity.read_context.brief_access.by_principal,
        activity.first_day * DAY_US,
    )

    @cache
    def recent(principal: str) -> list[AccessPeriod]:
        return [period for period in by_principal.get(principal, ()) if period.end_us > from_us]

    reads = activity.sensitive_reads
    if not recent(names.EVERYONE):
        reads = reads.filter(
            pl.col("principal").is_in(list(filter(recent, reads["principal"].unique())))
        )
    when = pl.DataFrame(
        [
            (principal, table, *span)
            for principal, table in reads.select("principal", "object").unique().iter_rows()
            for span in spans.union(
                (period.start_us, period.end_us)
                for period in (*recent(principal), *recent(names.EVERYONE))
                if period.kind == "member" or period.object in names.with_parents(table)
            )
        ],
        schema={
            "principal": pl.String,
            "object": pl.String,
            "start_us": pl.Int64,
            "end_us": pl.Int64,
        },
        orient="row",
    )
    return once_each(reads.join(when, on=["principal", "object"]).filter(IN_SPAN))


def _evidence(found: dict[str, Any], served: list[AccessPeriod]) -> list[str]:
    events = {(f.time_us, f.event_id) for period in served for f in period.changes if f.event_id}
    changes = sorted(events)[:_CHANGE_IDS]
    reads = list(zip(found["times"], found["evidence"], strict=True))
    return [event_id for _, event_id in sorted(changes + reads[: EVIDENCE_IDS - len(changes)])]


def _summary(found: dict[str, Any], served: list[AccessPeriod], copy: str) -> str:
    reader, first = found["principal"], served[0]
    begun, ended = first.changes
    is_dropped = first.kind in (*PROTECTIONS, "tag")
    made, undone = ("dropped", "put back") if is_dropped else ("given", "undone")
    how = "self-granted" if made == "given" and begun.actor == reader else ""
    more = f", and {len(served) - 1:,} more like it" if len(served) > 1 else ""
    return (
        f"{reader_of(found)} read {found['object']}{copy} {times(found['count'])} with "
        f"{_what(first, reader)}, {how or _by(made, begun)} {_when(begun)} and "
        f"{_by(undone, ended)} {_when(ended)}{more}"
    )


def _what(period: AccessPeriod, reader: str) -> str:
    whose = "" if period.holder == reader else f" for {period.holder}"
    return {
        "member": f"membership of {period.object}{whose}",
        "grant": f"a reading grant on {period.object}{whose}",
        "owner": f"ownership of {period.object}{whose}",
        "mask": f"no mask on {period.column}",
        "row_filter": "no row filter",
        "tag": f"no tag {period.column} on {period.object}",
    }[period.kind]


def _by(verb: str, fact: Fact) -> str:
    return f"{verb} by {fact.actor}" if fact.actor else verb


def _when(fact: Fact) -> str:
    return f"{'before the snapshot of' if fact.is_snapshot else 'at'} {iso(fact.time_us)}"


def _described(period: AccessPeriod, reader: str) -> dict[str, Any]:
    described: dict[str, Any] = {
        "kind": period.kind,
        "object": period.object,
        "what": _what(period, reader),
    }
    for step, fact in zip(("made", "undone"), period.changes, strict=True):
        described[f"{step}_at"] = iso(fact.time_us)
        described[f"{step}_by"] = fact.actor or None
    return described


def is_news_since(case: Case, context: Context) -> bool:
    """Whether the case rests on an undoing that the given context did not have yet."""
    return any(
        parse_iso(change["undone_at"])
        not in {fact.time_us for fact in facts_about(context, change["kind"], change["object"])}
        for change in case.details["changes"]
    )


def _hidden_changes(coverage: Coverage, context: Context) -> Gap | None:
    sensitivity = Sensitivity.of(context)
    return hidden_changes.grants(
        coverage,
        context,
        lambda name: sensitivity.reaches_sensitive_data(name, NEVER - 1),
        is_settled_by_list=False,
    ) or hidden_changes.members(
        coverage, context, lambda group: any(group in each for each in sensitivity.allowed)
    )


def _unknown_nesting(coverage: Coverage, context: Context) -> Gap | None:
    """A gap if a reader was briefly in a group that may lie inside an allowed one."""
    allowed = {name for each in Sensitivity.of(context).allowed for name in each}
    stated = {group for rule in context.policy.sensitive for group in rule.allowed_groups}
    unlisted = sorted(filter(context.has_unknown_members, context.membership.within(stated)))
    if not unlisted or coverage.first_us is None or coverage.last_us is None:
        return None
    doubtful = sorted(
        period
        for period in context.cached("brief groups", lambda: [*BriefAccess(context).memberships()])
        if period.object not in allowed
        if period.start_us <= coverage.last_us and coverage.first_us < period.end_us
    )
    reading = set(coverage.readers_by_day().iter_rows()) if doubtful else set()
    for period in doubtful:
        days = range(period.start_us // DAY_US, period.end_us // DAY_US + 1)
        if any(
            context.has_unknown_members(member) or any((member, day) in reading for day in days)
            for member in context.membership.within([period.holder])
        ):
            groups = first_few(unlisted, 3)
            return Gap(
                "unknown",
                f"the members of {groups} were not exported, so {period.object}, which somebody "
                "joined and soon left, may lie inside an allowed group; add a groups export, or "
                "list them under `groups` in the policy",
                Export.GROUPS,
            )
    return None


def gap(coverage: Coverage, context: Context) -> Gap | None:
    if missing := check.no_sensitive_reads_possible(coverage, context):
        return missing
    if missing := _hidden_changes(coverage, context) or _unknown_nesting(coverage, context):
        return missing
    if any(fact.is_change for fact in context.every("tag")):
        return None
    if context.repeats.kinds.intersection(KINDS):
        return None
    for kind in KINDS:
        for facts in context.facts(kind).values():
            dated = list(filter(is_dated, facts))
            if any(not f.is_snapshot or f.time_us != dated[0].time_us for f in dated):
                return None
    return Gap(
        "off",
        "no change of a group, grant, owner, tag or mask was ever seen; export the accounts and "
        "unityCatalog events with request_params",
        Export.AUDIT,
    )


CHECK = Check(NAME, "high", gap, on_activity=find, is_news_since=is_news_since)
