"""Access that was soon undone: who had it, which reads it served, and whom a new fact affects."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived, derived_mapping
from pipeline.catalog.grants import GRANT_KINDS, READING_PRIVILEGES, Grants, while_named
from pipeline.catalog.indexes import gathered, indexed
from pipeline.catalog.timeline import in_metastore, metastores_of
from pipeline.checks.common.readers import Reach, ReadersOf
from pipeline.model import names, spans
from pipeline.model.facts import Fact, Kind, Op
from pipeline.model.names import EVERYONE
from pipeline.model.times import ALWAYS, MINUTE_US, NEVER, parse_minutes
from pipeline.sensitivity.tables import Sensitivity

PROTECTIONS: tuple[Kind, ...] = ("mask", "row_filter")
KINDS: tuple[Kind, ...] = ("member", "grant", "owner", *PROTECTIONS)


class AccessPeriod(NamedTuple):
    """A time during which `holder` was in a group, could select from an object, or owned it.

    For a mask, row filter or tag it is a time *without* that, and everyone is the holder.
    """

    start_us: int
    end_us: int
    kind: Kind
    object: str
    holder: str
    column: str = ""
    # False for a membership, and for owning a schema or catalog.
    lets_read: bool = False
    # The facts that began and ended it. Only a brief period has them.
    changes: tuple[Fact, ...] = ()

    @property
    def is_brief(self) -> bool:
        return bool(self.changes)

    def holds_at(self, time_us: int) -> bool:
        return self.start_us <= time_us < self.end_us


def periods(
    context: Context, kind: Kind, name: str, metastore_id: str, within_us: int
) -> list[AccessPeriod]:
    """The periods of access on one name in one metastore.

    A brief one was undone within `within_us`.
    """
    if kind in GRANT_KINDS:
        return list(_of_grants(Grants.of(context), kind, name, metastore_id, within_us))
    if kind == "member":
        members = context.membership.direct_members(name)
        found = [
            AccessPeriod(*span, kind, name, who) for who, when in members.items() for span in when
        ]
    else:
        found = list(_without_protection(context, kind, name, metastore_id))
    facts = context.about(kind, name, metastore_id)
    return [_marked_if_brief(period, facts, within_us) for period in sorted(found)]


def facts_about(context: Context, kind: Kind, name: str) -> Sequence[Fact]:
    """The facts from which the periods on a name are made."""
    if kind in GRANT_KINDS:
        return Grants.of(context).about(kind, name)
    return context.facts(kind).get(name, ())


def is_dated(fact: Fact) -> bool:
    """False for a snapshot that dates from its loading.

    That time differs between runs, and says nothing of when a change was made.
    """
    return fact.op != "loaded"


def _of_grants(
    grants: Grants, kind: Kind, name: str, metastore_id: str, within_us: int
) -> Iterator[AccessPeriod]:
    """Access may be given under one of a table's names and undone under another."""
    for name_history in grants.name_histories(name):
        held: defaultdict[tuple[str, bool], list[tuple[int, int]]] = defaultdict(list)
        for grant in grants.find(kind, name_history, metastore_id):
            if grant.lets_read or (kind == "owner" and grant.is_on_data):
                held[grant.grantee, grant.lets_read].append((grant.start_us, grant.end_us))
        found = sorted(
            AccessPeriod(*span, kind, name, holder, lets_read=lets_read)
            for (holder, lets_read), when in held.items()
            for span in spans.union(when)
        )
        facts = in_metastore(grants.facts(kind, name_history), metastore_id)
        found = [_marked_if_brief(period, facts, within_us) for period in found]
        for period in _without_handing_back(found) if kind == "owner" else found:
            for start_us, end_us in while_named(period.start_us, period.end_us, name_history, name):
                yield period._replace(start_us=start_us, end_us=end_us)


def _without_protection(
    context: Context, kind: Kind, name: str, metastore_id: str
) -> Iterator[AccessPeriod]:
    by_column: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for held in context.holdings(kind, name, metastore_id):
        # A table has one row filter, whichever function it is.
        by_column["" if kind == "row_filter" else held.subject].append((held.start_us, held.end_us))
    for column, when in by_column.items():
        for (_, start_us), (end_us, _) in pairwise(spans.union(when)):
            yield AccessPeriod(start_us, end_us, kind, name, EVERYONE, column)


def _marked_if_brief(period: AccessPeriod, facts: Sequence[Fact], within_us: int) -> AccessPeriod:
    """The same with its `changes`, if dated facts show that it was undone soon enough."""
    start_us, end_us = period.start_us, period.end_us
    if start_us == ALWAYS or end_us == NEVER or end_us - start_us > within_us:
        return period
    facts = [fact for fact in facts if _bears_on(fact, period)]
    begun, ended = _cause(facts, start_us, "add"), _cause(facts, end_us, "remove")
    if not (begun and ended and is_dated(begun) and is_dated(ended)):
        return period
    if period.kind not in PROTECTIONS and ended.op == "set" and not ended.subject:
        # The object was dropped, which undoes nobody's access in particular.
        return period
    if begun.is_snapshot:
        # A snapshot shows only that it began since the statement before, perhaps long ago.
        earlier = (fact.time_us for fact in facts if fact.time_us < start_us and is_dated(fact))
        if end_us - max(earlier, default=ALWAYS) > within_us:
            return period
    return period._replace(changes=(begun, ended))


def _bears_on(fact: Fact, period: AccessPeriod) -> bool:
    if not fact.is_change:
        return True
    is_reading = fact.kind != "grant" or fact.value in READING_PRIVILEGES
    return fact.subject == period.holder and is_reading


def _cause(facts: Sequence[Fact], time_us: int, op: Op) -> Fact | None:
    """The fact that made a change at that moment. An event is preferred to a snapshot."""
    then = [f for f in facts if f.time_us == time_us and (f.op == op or not f.is_change)]
    return min(then, key=lambda f: (not f.is_change, f.is_snapshot, f), default=None)


def _without_handing_back(owners: list[AccessPeriod]) -> Iterator[AccessPeriod]:
    """The long-term owner gains nothing by having the object back between two brief owners."""
    long_term = next((period.holder for period in owners if not period.is_brief), None)
    for period in owners:
        if not period.is_brief:
            long_term = period.holder
        yield period._replace(changes=()) if period.holder == long_term else period


_Key = tuple[Kind, str]
_ANY_OTHER_METASTORE = "\0"


def _may_be_undone(facts: Sequence[Fact]) -> bool:
    """Most objects were only ever listed, or say one thing throughout. One look settles that."""
    if len(facts) < 2 or len({fact.time_us for fact in facts if is_dated(fact)}) < 2:
        return False
    return len({(fact.op == "remove", fact.subject, fact.value) for fact in facts}) > 1


@indexed
def _undoing(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {facts[0].object: True} if _may_be_undone(facts) else {}


class BriefAccess(ContextPart):
    """The periods of access in one context. Each object's are worked out when first needed."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._policy = context.policy
        self._within_us = parse_minutes(self._policy.checks.temporary_access.within) * MINUTE_US
        self._sensitivity = Sensitivity.of(context)

    @property
    @derived_mapping
    def by_principal(self) -> dict[str, list[AccessPeriod]]:
        """The brief periods that may have served each principal, or `account users`."""
        found: defaultdict[str, list[AccessPeriod]] = defaultdict(list)
        for holder, by_name in self._by_holder().items():
            held = [period for brief in by_name.values() for period in brief]
            for member in self._within(holder):
                found[member] += held
        return dict(found)

    def memberships(self) -> Iterator[AccessPeriod]:
        """The brief memberships, of any group."""
        for group in _undoing(self.context, "member"):
            yield from (period for period in self._on("member", group, "") if period.is_brief)

    def bearing_on(self, principal: str, table: str, metastore_id: str) -> list[AccessPeriod]:
        """Every period, brief or not, that `serving` needs for this reader and table."""
        joined = self._memberships_of(principal)
        theirs = {principal, EVERYONE, *(period.object for period in joined)}
        on_table = [
            period
            for kind in KINDS[1:]
            for name in names.with_parents(table)
            for period in self._on(kind, name, metastore_id)
        ]
        return [*joined, *(period for period in on_table if period.holder in theirs)]

    def serving(
        self, principal: str, rules: Iterable[int], held: Collection[AccessPeriod]
    ) -> set[AccessPeriod]:
        """Of the periods held at a read, the brief ones by which the reader gained something."""
        joined = [period for period in held if period.kind == "member"]
        rights = [period for period in held if period.kind in GRANT_KINDS]
        groups = _above({principal, EVERYONE}, joined)
        lasting = _above({principal, EVERYONE}, [t for t in joined if not t.is_brief])
        allowances = self._sensitivity.allowances
        # Owning for a moment allows the read, and is the very thing to report.
        is_owning_service = allowances.is_service(principal) and any(
            t.kind == "owner" and t.lets_read and not t.is_brief and t.holder == principal
            for t in rights
        )
        allowing = [
            self._policy.sensitive[rule].allowed_groups
            for rule in rules
            if not is_owning_service and principal not in allowances.principals[rule]
        ]
        unmet = [allowed for allowed in allowing if lasting.isdisjoint(allowed)]
        # An admin, or the owner of a schema, must still grant herself the table to read it.
        could_read = any(t.lets_read and not t.is_brief and t.holder in lasting for t in rights)
        found = {period for period in held if period.kind in PROTECTIONS and period.is_brief}
        if could_read and not unmet:
            return found
        found |= {period for period in rights if period.is_brief and period.holder in groups}
        mattering = {*self._policy.admin_groups, *(period.holder for period in rights)}
        gained = mattering.union(*unmet) - lasting
        return found | {
            period
            for period in joined
            if period.is_brief
            and period.holder in groups
            and not gained.isdisjoint(_above({period.object}, joined))
        }

    def differences(self, before: "BriefAccess") -> Reach:
        """Those whose reads may be judged differently now. Both must have the same settings."""
        if not (before.by_principal or self.by_principal):
            return
        # Holder -> the first moment at which its periods differ.
        since: dict[str, int] = {}
        if self._policy.admin_groups != before._policy.admin_groups:
            since[EVERYONE] = ALWAYS
            yield from before._affected(since, None)
            yield from self._affected(since, None)
        for kind, name in set(self._changed(before)):
            if self._can_matter(kind, name):
                since = {}
                for holder, time_us in self._differences_on(kind, name, before):
                    since[holder] = min(time_us, since.get(holder, NEVER))
                for side in (before, self):
                    yield from side._affected(since, None if kind == "member" else name)

    def _affected(self, since: dict[str, int], name: str | None) -> Reach:
        """Whom changes to these holders' access affect. They are on one object, if it is named.

        A change to lasting access matters only while some brief access was held.
        """
        served = self.by_principal
        for holder, time_us in since.items():
            members = self._within(holder)
            for member in served if EVERYONE in members else members:
                for period in (*served.get(member, ()), *served.get(EVERYONE, ())):
                    # No lasting access makes up for a missing protection.
                    is_irrelevant = period.kind in PROTECTIONS and member != EVERYONE
                    if period.end_us > time_us and not is_irrelevant:
                        whom = ReadersOf(name) if name and EVERYONE in members else member
                        yield whom, max(time_us, period.start_us)

    def _changed(self, before: "BriefAccess") -> Iterator[_Key]:
        old, new, grants = before.context, self.context, Grants.of(self.context)
        for kind in KINDS:
            for name in new.changed_objects(kind, old):
                yield kind, name
                for name_history in grants.name_histories(name) if kind in GRANT_KINDS else ():
                    yield from ((kind, span.name) for span in name_history)
        renamed = grants.renamed_otherwise(Grants.of(old))
        yield from ((kind, name) for kind in GRANT_KINDS for name in renamed)
        yield from (("member", group) for group in new.membership.restated(old.membership))

    def _differences_on(
        self, kind: Kind, name: str, before: "BriefAccess"
    ) -> Iterator[tuple[str, int]]:
        for metastore_id in self._metastores_of(kind, name) | before._metastores_of(kind, name):
            was, now = (
                set(before._on(kind, name, metastore_id)),
                set(self._on(kind, name, metastore_id)),
            )
            lasting: defaultdict[str, list[list[tuple[int, int]]]] = defaultdict(lambda: [[], []])
            for period in was ^ now:
                if period.is_brief:
                    yield period.holder, period.start_us
                elif kind not in PROTECTIONS:
                    lasting[period.holder][period in now].append((period.start_us, period.end_us))
            for holder, (old, new) in lasting.items():
                yield holder, spans.first_difference(spans.union(old), spans.union(new))

    def _can_matter(self, kind: Kind, name: str) -> bool:
        if kind == "member" or (name.count(".") < 2 and "://" not in name):
            return True
        return bool(self._sensitivity.holding(name))

    @derived
    def _within(self, holder: str) -> set[str]:
        return set(self.context.membership.within([holder]))

    @derived
    def _changing(self) -> set[str]:
        grants = Grants.of(self.context)
        known = grants.securables() if grants.renames.containers else ()
        stated = (_undoing(self.context, kind).keys() for kind in KINDS)
        return set(grants.renames.renamed(known)).union(*stated)

    @gathered(_changing)
    def _by_holder(self, name: str) -> dict[str, set[AccessPeriod]]:
        """The brief periods on one name that can bear on sensitive data."""
        found: defaultdict[str, set[AccessPeriod]] = defaultdict(set)
        is_group = name in self.context.facts("member")
        for kind in KINDS if self._can_matter("grant", name) else KINDS[:is_group]:
            if _may_be_undone(facts_about(self.context, kind, name)):
                for metastore_id in self._metastores_of(kind, name):
                    for period in self._on(kind, name, metastore_id):
                        if period.is_brief:
                            found[period.holder].add(period)
        return dict(found)

    def _metastores_of(self, kind: Kind, name: str) -> set[str]:
        """Each metastore in which the object has a history of its own."""
        if kind == "member":
            return {""}
        return {"", _ANY_OTHER_METASTORE, *metastores_of(facts_about(self.context, kind, name))}

    def _on(self, kind: Kind, name: str, metastore_id: str) -> list[AccessPeriod]:
        is_known = kind == "member" or facts_about(self.context, kind, name)
        return self._periods(kind, name, metastore_id) if is_known else []

    @derived
    def _periods(self, kind: Kind, name: str, metastore_id: str) -> list[AccessPeriod]:
        is_one = metastore_id or kind == "member"
        facts = facts_about(self.context, kind, name)
        return [
            period
            for each in ([metastore_id] if is_one else metastores_of(facts))
            for period in periods(self.context, kind, name, each, self._within_us)
        ]

    @derived
    def _memberships_of(self, principal: str) -> list[AccessPeriod]:
        """The principal's own memberships, and those of every group that it was ever in."""
        groups = self.context.membership.containing([principal, EVERYONE])
        return [
            period
            for group in groups
            for period in self._on("member", group, "")
            if period.holder in groups
        ]


def _above(members: set[str], joined: Collection[AccessPeriod]) -> set[str]:
    """The members, and every group that holds one of them at any depth."""
    while more := {period.object for period in joined if period.holder in members} - members:
        members = members | more
    return members
