"""Who changed grants, owners and groups, who tried to, and what changed with no event."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from pipeline.catalog.context import Context
from pipeline.catalog.hive import with_full_names
from pipeline.catalog.timeline import Holding, by_namespace, holdings, statements
from pipeline.evidence.layouts import facts_of
from pipeline.evidence.store import Evidence
from pipeline.model.events import DENIED, FAILED, OK, TIME_US
from pipeline.model.facts import Fact, Kind
from pipeline.model.names import fold_principal
from pipeline.model.times import iso
from pipeline.queries.access.lookup import other_names
from pipeline.queries.access.period import Period, coverage_of
from pipeline.queries.access.records import asked_grants, details_of, text_of
from pipeline.queries.access.scope import PARENT_TYPES, Scope

UNEXPLAINED = "unexplained"
# Ordinary writes echo the owner, so with none known before, this may be no change.
OWNER_STATED = "owner_stated"
GRANTING = "updatePermissions"
IS_UPDATE = pl.col("action").str.contains("^update[A-Z]")
_VERBS = {
    ("grant", "add"): "grant",
    ("grant", "remove"): "revoke",
    ("member", "add"): "join",
    ("member", "remove"): "leave",
}


class Change(NamedTuple):
    """One change to a grant, owner or group, or one attempt at it."""

    time_us: int
    # grant, revoke, owner, owner_stated, join, leave, drop (of the object) or unreadable.
    change: str
    object: str
    # The grantee, the new owner or the member.
    principal: str
    privilege: str
    # ok, denied or failed; or unexplained, for a difference between snapshots.
    outcome: str
    actor: str = ""
    event_id: str = ""
    previous_owner: str = ""
    # An unexplained change came between this time and `time_us`.
    after_us: int | None = None
    object_type: str = ""

    def document(self) -> dict[str, Any]:
        texts = {k: v or None for k, v in self._asdict().items() if not k.endswith("_us")}
        after = None if self.after_us is None else iso(self.after_us)
        return {"time": iso(self.time_us), **texts, "after": after, "summary": self.summary}

    @property
    def summary(self) -> str:
        who, what, name = self.principal, self.privilege, self.object
        if self.change == OWNER_STATED:
            return f"An update by {self.actor} gives {who} as owner of {name}; no earlier is known"
        before = f" from {self.previous_owner}" if self.previous_owner else ""
        did, do, rest = {
            "grant": ("granted", "grant", f"{what} on {name} to {who}"),
            "revoke": ("revoked", "revoke", f"{what} on {name} from {who}"),
            "owner": ("passed", "pass", f"ownership of {name}{before} to {who or 'nobody'}"),
            "join": ("added", "add", f"{who} to the group {name}"),
            "leave": ("removed", "remove", f"{who} from the group {name}"),
            "drop": ("dropped", "drop", f"{name}, and its grants with it"),
            "unreadable": ("changed", "change", f"the grants on {name} (the event omits how)"),
        }[self.change]
        if self.outcome == UNEXPLAINED:
            since = f" after {iso(self.after_us)}" if self.after_us else ""
            return f"A snapshot shows that someone {did} {rest}{since}; no event says who"
        if self.outcome == OK:
            return f"{self.actor} {did} {rest}"
        ending = "was refused" if self.outcome == DENIED else "it failed"
        return f"{self.actor} tried to {do} {rest}, and {ending}"


def changes_to(evidence: Evidence, scope: Scope, period: Period) -> dict[str, Any]:
    """The changes to the scope's objects.

    Those on their catalog and schema are included, marked `inherited`.
    """
    here = scope.has_or_inherits(pl.col("object"))
    facts = with_full_names(evidence.facts.scan())
    facts = facts.filter(pl.col("kind").is_in(["grant", "owner"]), here)
    context = Context().extended(facts_of(facts))
    found = [*made(context, period), *attempted(period.events(evidence).filter(here), context)]
    notes = other_names(evidence, scope)
    if not any(f.is_snapshot for stated in context.facts("grant").values() for f in stated):
        notes.append("No export of grants covers it, so a change that has no event cannot show.")
    return {
        "object": str(scope),
        "coverage": coverage_of(evidence, period),
        "notes": notes,
        "changes": [
            change.document() | {"inherited": not scope.covers(change.object)}
            for change in sorted(found, key=lambda change: change[:8])
            # A share may bear a catalog's name, and passes nothing down.
            if scope.covers(change.object) or change.object_type in PARENT_TYPES
        ],
    }


def made(context: Context, period: Period) -> list[Change]:
    """The changes to the context's grants, owners and groups that took effect in the period."""
    kinds: tuple[Kind, ...] = ("grant", "owner", "member")
    # A fact that names no metastore is found under each.
    found = dict.fromkeys(
        change
        for kind in kinds
        for name, metastore_id in context.objects(kind)
        for change in _history(
            list(context.membership.facts(name))
            if kind == "member"
            else context.about(kind, name, metastore_id)
        )
    )
    return [
        change
        for change in found
        if period.meets(change.after_us or change.time_us, change.time_us + 1)
    ]


def attempted(events: pl.LazyFrame, context: Context) -> Iterator[Change]:
    """The requests that left no fact: refused, failed, or logged without their details."""
    outcome = pl.col("outcome")
    is_granting = pl.col("action") == GRANTING
    wanted = (IS_UPDATE & outcome.is_in([DENIED, FAILED])) | (is_granting & (outcome == OK))
    with_facts = {
        (f.time_us, f.event_id) for facts in context.facts("grant").values() for f in facts
    }
    columns = ("event_id", "principal", "action", pl.col("object").fill_null("an object"))
    rows = events.filter(wanted).select(TIME_US, *columns, "outcome", "record")
    for time_us, event_id, actor, action, name, result, record in rows.collect().iter_rows():
        if result == OK and (time_us, event_id) in with_facts:
            continue
        details = details_of(record)
        base = Change(time_us, "unreadable", name, "", "", result, actor, event_id)
        owner = fold_principal(text_of(details, "owner"))
        if action == GRANTING:
            yield from [
                base._replace(change=_VERBS["grant", op], principal=grantee, privilege=privilege)
                for op, grantee, privilege in asked_grants(details)
            ] or [base]
        elif owner and owner not in _holders(context.holdings("owner", name), time_us):
            yield base._replace(change="owner", principal=owner)


def _history(facts: list[Fact]) -> Iterator[Change]:
    return (change for about in by_namespace(facts) for change in _history_of_one(about))


def _history_of_one(facts: list[Fact]) -> Iterator[Change]:
    held = holdings(facts)
    earlier: list[Fact] = []
    for statement in statements(facts):
        fact = statement[0]
        base = Change(fact.time_us, "", fact.object, fact.subject, fact.value, OK)
        base = base._replace(object_type=fact.object_type)
        if fact.is_snapshot:
            if earlier:
                yield from _differences(fact, base._replace(outcome=UNEXPLAINED), held, earlier)
        else:
            base = base._replace(actor=fact.actor, event_id=fact.event_id)
            if fact.is_change:
                yield base._replace(change=_VERBS[fact.kind, fact.op])
            elif fact.kind == "grant":
                yield base._replace(change="drop")
            elif fact.subject:
                before = _holders(held, fact.time_us - 1)
                if fact.subject not in before:
                    change = "owner" if before else OWNER_STATED
                    yield base._replace(change=change, previous_owner=", ".join(before))
        earlier.append(fact)


def _differences(
    snapshot: Fact, base: Change, held: list[Holding], earlier: list[Fact]
) -> Iterator[Change]:
    time_us = snapshot.time_us
    for holding in held:
        is_new = holding.start_us == time_us and bool(
            holding.shown_by and holding.shown_by.is_snapshot
        )
        if holding.start_us == holding.end_us or not (is_new or holding.end_us == time_us):
            continue
        item = holding.subject, holding.value
        change = base._replace(principal=holding.subject, privilege=holding.value)
        known = [f.time_us for f in earlier if not f.is_change or (f.subject, f.value) == item]
        change = change._replace(after_us=max(known, default=None))
        if snapshot.kind != "owner":
            yield change._replace(change=_VERBS[snapshot.kind, "add" if is_new else "remove"])
        elif is_new:
            before = ", ".join(_holders(held, time_us - 1))
            yield change._replace(change="owner", previous_owner=before)


def _holders(held: list[Holding], time_us: int) -> list[str]:
    return sorted({holding.subject for holding in held if holding.holds_at(time_us)})
