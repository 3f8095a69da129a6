"""More people came to be able to get at sensitive data: by a grant, as owner, or in a group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pipeline.catalog.context import Context, PrincipalType
from pipeline.catalog.derived import derived
from pipeline.catalog.grants import OWNERSHIP, READ_VOLUME, Grant, Grants
from pipeline.catalog.indexes import indexed
from pipeline.catalog.timeline import MANAGE
from pipeline.checks.common import check, hidden_changes
from pipeline.checks.common.brief_access import PROTECTIONS
from pipeline.checks.common.check import Check, Gap, InParts
from pipeline.checks.common.conditions import Condition, conditions
from pipeline.coverage.events import Coverage
from pipeline.model import names, patterns, spans
from pipeline.model.cases import EVIDENCE_IDS, Case
from pipeline.model.facts import Fact, Kind
from pipeline.model.times import ALWAYS, DAY_US, NEVER
from pipeline.sensitivity.covering import Coverings
from pipeline.sensitivity.tables import Sensitivity

NAME = "sensitive_access_widened"
_NOW = NEVER - 1
# A function or a model may have a name that a rule matches, and holds no data.
_HOLDING_DATA = ("catalog", "schema", "table", "volume", "")
_TYPED: tuple[Kind, ...] = ("grant", "owner", "tag")


def find_widenings(context: Context, name: str) -> Iterable[Case]:
    return _Widenings(context).cases(name)


@derived
def _may_be_sensitive(context: Context) -> set[str]:
    """The securables that a rule may cover, or cover something in."""
    if not context.policy.sensitive:
        return set()
    securables, may_cover = Grants.of(context).securables(), Coverings(context).in_bulk()
    return {name for name in securables if may_cover(name) or names.is_container(name)}


class _Widenings:
    """The grants and changes of owner that let an outsider in.

    A grant to a person is left to `direct_user_grant`.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._grants = Grants.of(context)
        self._sensitivity = Sensitivity.of(context)

    def cases(self, name: str) -> Iterator[Case]:
        for held in self._held(name):
            rules = (rule for rule in self._broken(held) if self._can_judge(rule, held))
            if broken := [self._sensitivity.rules[rule].name for rule in rules]:
                verb = "holds" if held.is_open else "held"
                yield held.case(
                    NAME,
                    f"{held.subject} {verb} {', '.join(held.privileges)} on {held.object} and is "
                    f"not allowed by the sensitive rule {', '.join(broken)}",
                    privileges=held.privileges,
                    sensitive_rules=broken,
                    **({"is_new": True} if any(map(_is_new_in_a_listing, held.grants)) else {}),
                )

    def has_unjudged(self) -> bool:
        named = _may_be_sensitive(self._context)
        in_force = (held for name in named for held in self._held(name) if held.is_open)
        return not all(self._can_judge(r, held) for held in in_force for r in self._broken(held))

    def _held(self, name: str) -> Iterator[Condition]:
        shared: tuple[PrincipalType, ...] = ("group", "service_principal")
        holders: dict[Kind, tuple[PrincipalType, ...]] = {
            "grant": shared,
            "owner": (*shared, "person"),
        }
        return conditions(self._context, name, holders, self._opens_data)

    def _can_judge(self, rule: int, held: Condition) -> bool:
        """Any person or service principal may be among members who were not exported."""
        is_group = self._context.type_of(held.subject) == "group"
        return is_group or rule not in self._sensitivity.allowances.without_members

    def _opens_data(self, grant: Grant) -> bool:
        if grant.securable_type not in _HOLDING_DATA:
            return False
        if grant.privilege == OWNERSHIP:
            return self._is_new_owner(grant)
        return grant.lets_read or grant.privilege in (READ_VOLUME, MANAGE)

    def _broken(self, held: Condition) -> Iterator[int]:
        sensitivity, who = self._sensitivity, held.subject
        place = (held.object, held.metastore_id, _NOW)
        is_volumes_only = held.privileges == [READ_VOLUME] and held.grants[0].is_on_container
        for rule in sensitivity.inside_at(*place):
            if is_volumes_only and not self._may_cover_volume(rule, held):
                continue
            # Owning a table allows a service principal to read it, but not to have been given it.
            if not (
                sensitivity.is_allowed(rule, who, _NOW)
                if OWNERSHIP in held.privileges
                else sensitivity.may_read(rule, who, *place)
            ):
                yield rule

    def _is_new_owner(self, grant: Grant) -> bool:
        """Whether the object was handed to somebody other than its long-standing owner."""
        if (
            grant.shown_by
            and grant.shown_by.is_snapshot
            and grant.start_us < grant.shown_by.time_us
        ):
            return False
        owners = self._grants.find("owner", grant.name_history, grant.metastore_id)
        handed_over = {owner.end_us for owner in owners}
        return all(
            owner.start_us in handed_over or self._is_transfer(owner.shown_by)
            for owner in owners
            if owner.grantee == grant.grantee
        )

    def _is_transfer(self, fact: Fact | None) -> bool:
        """An ordinary write repeats the whole table, with its columns and the owner that it had."""
        return (
            fact is not None
            and not fact.is_snapshot
            and not any(
                (other.time_us, other.event_id) == (fact.time_us, fact.event_id)
                for kind in PROTECTIONS
                for other in self._context.about(kind, fact.object)
            )
        )

    def _may_cover_volume(self, rule: int, held: Condition) -> bool:
        """Whether the rule covers a known volume in the catalog or schema, or any that is made."""
        return any(
            pattern.endswith("*") and patterns.can_match_inside(pattern, held.object)
            for pattern in self._sensitivity.rules[rule].tables
        ) or any(
            rule in self._sensitivity.covering_at(name, held.metastore_id, _NOW)
            for kind in _TYPED
            for name in (
                held.object,
                *_volumes_and_schemas(self._context, kind).get(held.object, ()),
            )
        )


@indexed
def _volumes_and_schemas(facts: tuple[Fact, ...]) -> dict[str, bool]:
    """The known ones, by each catalog and schema that holds them."""
    is_one = any(fact.object_type in ("volume", "schema") for fact in facts)
    return dict.fromkeys(names.with_parents(facts[0].object)[1:], True) if is_one else {}


def _is_new_in_a_listing(grant: Grant) -> bool:
    """Whether a snapshot shows it that came after one without it."""
    return grant.start_us != ALWAYS and bool(grant.shown_by and grant.shown_by.is_snapshot)


@indexed
def _joins(facts: tuple[Fact, ...]) -> dict[str, list[Fact]]:
    """By member, the events that add them to the group."""
    found: defaultdict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        if fact.op == "add":
            found[fact.subject].append(fact)
    return found


@derived
def _joiners(context: Context) -> set[str]:
    return set(_joins(context, "member"))


def find_joins(context: Context, member: str) -> Iterator[Case]:
    admins = dict.fromkeys(context.policy.admin_groups, spans.ALL_TIME)
    watched = [*Sensitivity.of(context).allowed, admins]
    by_day: defaultdict[int, list[Fact]] = defaultdict(list)
    for group, facts in _joins(context, "member").get(member, {}).items():
        for fact in facts:
            if any(spans.contains(groups.get(group, ()), fact.time_us) for groups in watched):
                by_day[fact.time_us // DAY_US].append(fact)
    for day, added in by_day.items():
        events = sorted({(fact.time_us, fact.event_id) for fact in added})
        groups = sorted({fact.object for fact in added})
        yield Case(
            check=NAME,
            principal=member,
            day=day,
            severity="low",
            first_us=events[0][0],
            last_us=events[-1][0],
            count=len(events),
            summary=f"{member} joined {', '.join(groups)}, which can reach sensitive data",
            evidence=[event_id for _, event_id in events[:EVIDENCE_IDS]],
            details={"groups": groups, "changed_by": sorted({fact.actor for fact in added})},
        )


def gap(coverage: Coverage, context: Context) -> Gap | None:
    sensitivity = Sensitivity.of(context)
    return (
        check.nothing_sensitive(context)
        or check.no_grants(context)
        or _unjudged_for_want_of_members(context)
        or hidden_changes.grants(coverage, context, lambda n: sensitivity.inside_at(n, "", _NOW))
        or hidden_changes.owners(coverage, context)
    )


def _unjudged_for_want_of_members(context: Context) -> Gap | None:
    gap = check.no_members(context)
    return gap if gap and _Widenings(context).has_unjudged() else None


CHECK = Check(
    NAME, "high", gap, on_context=InParts({_may_be_sensitive: find_widenings, _joiners: find_joins})
)
