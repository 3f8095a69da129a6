"""Who was in which group at which time, through any depth of nesting."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pipeline.catalog.derived import ContextPart, changed_keys, derived, derived_mapping
from pipeline.catalog.indexes import by_subject, indexed
from pipeline.catalog.timeline import holdings, statements
from pipeline.model import spans
from pipeline.model.facts import Fact
from pipeline.model.names import EVERYONE
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS, NEVER

# Each principal or group, with the times at which the membership held.
Members = dict[str, Spans]
_LISTS = "lists"


class Chain(NamedTuple):
    """How a member belongs to a group."""

    # From the member's own group up to the one asked about. Empty for that group itself.
    groups: tuple[str, ...]
    # Since when every step has held.
    since_us: int


class Membership(ContextPart):
    """The groups that the policy declares and those that the facts describe.

    Between lists of members and add and remove events, the latest statement wins. The policy's
    lists have no date and add to the exported ones, so only an event overrules them.
    """

    @derived_mapping
    def declared(self) -> dict[str, tuple[str, ...]]:
        """The policy's `groups`, with an id in place of each display name that stands for one."""
        groups = self.context.policy.groups
        return {
            group: tuple(map(self.context.display_names.resolved, listed))
            for group, listed in groups.items()
        }

    @property
    @derived
    def blank_lists(self) -> frozenset[Fact]:
        """The lists of exports that left the members out. They say nothing."""
        return blank_lists(fact for lists in self._lists.values() for fact in lists)

    def facts(self, group: str) -> Sequence[Fact]:
        """What is stated of the group's members, but for blank lists."""
        facts = self.context.facts("member").get(group, ())
        blank = self.blank_lists if facts else ()
        return [fact for fact in facts if fact not in blank] if blank else facts

    def restated(self, other: "Membership") -> set[str]:
        """The groups whose lists differ from those there, though their own facts may not."""
        was, now = other.blank_lists, self.blank_lists
        blank = {fact.object for fact in was ^ now} if was is not now else set()
        return blank | changed_keys(other.declared(), self.declared())

    def is_known(self, group: str) -> bool:
        return group == EVERYONE or group in self.context.policy.groups or bool(self.facts(group))

    def is_listed(self, group: str) -> bool:
        """Whether we have all its members, and not just some who joined or left."""
        is_declared = group in self.context.policy.groups
        return is_declared or (group in self.context.facts("member") and self._is_exported(group))

    def left_out(self, groups: Iterable[str]) -> list[str]:
        """If every exported group is empty: those among or in these that the policy lacks too."""
        empty = self._all_empty()
        return sorted(empty.intersection(self.within(groups))) if empty else []

    def is_reader(self, name: str) -> bool:
        """Whether a list of readers shows this name itself, and not just its members.

        It shows people and service principals, and the groups that stand for people whom we cannot
        name: `account users`, and any group whose members are not listed.
        """
        return name == EVERYONE or not self.is_listed(name)

    def within(self, groups: Iterable[str]) -> Members:
        """The groups themselves and everything that was ever nested in them."""
        return _reachable(groups, self.direct_members)

    def containing(self, members: Iterable[str]) -> Members:
        """The members themselves and every group that ever held one of them."""
        return _reachable(members, self._direct_groups)

    def groups_at(self, members: Collection[str], time_us: int) -> frozenset[str]:
        """The other groups that held any of these then. Holding `account users` does not count."""
        groups = self.containing(set(members) - {EVERYONE})
        found = (group for group, when in groups.items() if spans.contains(when, time_us))
        return frozenset(found).difference(members)

    def members_at(self, group: str, time_us: int) -> dict[str, Chain]:
        """The group itself and everything nested in it then, each by a shortest chain."""
        found = {group: Chain((), ALWAYS)}
        waiting = deque([group])
        while waiting:
            group = waiting.popleft()
            above = found[group]
            for member, when in sorted(self.direct_members(group).items()):
                joined = [start for start, end in when if start <= time_us < end]
                if joined and member not in found:
                    found[member] = Chain((group, *above.groups), max(joined[0], above.since_us))
                    waiting.append(member)
        return found

    def direct_members(self, group: str) -> Mapping[str, Spans]:
        return self._direct_members(group) if self.is_known(group) else {}

    @derived
    def _is_exported(self, group: str) -> bool:
        return any(fact.is_snapshot for fact in self.facts(group))

    @derived_mapping
    def _direct_members(self, group: str) -> Members:
        facts = self.facts(group)
        members, declared = _spans_by_member(facts), self.declared().get(group, ())
        first_events = _first_events(facts) if declared else {}
        for member in declared:
            if (first := first_events.get(member)) is None:
                members[member] = ALL_TIME
            elif first.op == "remove":
                members[member] = spans.union([(ALWAYS, first.time_us), *members.get(member, ())])
        return members

    @derived
    def _direct_groups(self, member: str) -> Members:
        stated = by_subject(self.context, "member").get(member, ())
        groups = sorted({*stated, *self._declaring().get(member, ())})
        found = {group: self.direct_members(group).get(member) for group in groups}
        return {group: when for group, when in found.items() if when is not None}

    @derived_mapping
    def _declaring(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for group, members in self.declared().items():
            for member in members:
                found.setdefault(member, []).append(group)
        return found

    @derived
    def _all_empty(self) -> set[str]:
        if any(fact.subject for lists in self._lists.values() for fact in lists):
            return set()
        return self._lists.keys() - {EVERYONE, *self.context.policy.groups}

    @property
    def _lists(self) -> Mapping[str, list[Fact]]:
        return _snapshots(self.context, "member").get(_LISTS, {})


@indexed
def _snapshots(facts: tuple[Fact, ...]) -> dict[str, list[Fact]]:
    """Indexed, so that somebody joining a group makes nobody look through the lists again."""
    lists = [fact for fact in facts if fact.is_snapshot]
    return {_LISTS: lists} if lists else {}


def _reachable(starts: Iterable[str], neighbours: Callable[[str], Mapping[str, Spans]]) -> Members:
    reached: Members = dict.fromkeys(starts, ALL_TIME)
    waiting = list(reached)
    # Spans only grow, so this ends even when groups contain each other.
    while waiting:
        name = waiting.pop()
        for other, when in neighbours(name).items():
            before = reached.get(other, ())
            after = spans.union(before + spans.intersection(reached[name], when))
            if after != before:
                reached[other] = after
                waiting.append(other)
    return reached


def blank_lists(members: Iterable[Fact]) -> frozenset[Fact]:
    """The lists of each export that has several groups, all of them empty.

    Undated lists are taken at their word once some list has named a member, because from then on
    only the groups that changed are stored.
    """
    exports: defaultdict[tuple[int, str], list[Fact]] = defaultdict(list)
    first_named_us = NEVER
    for fact in (fact for fact in members if fact.is_snapshot):
        exports[fact.time_us, fact.op].append(fact)
        if fact.subject:
            first_named_us = min(first_named_us, fact.time_us)
    return frozenset(
        fact
        for (time_us, op), export in exports.items()
        if (op == "listed" or time_us < first_named_us) and is_blank(export)
        for fact in export
    )


def is_blank(export: Collection[Fact]) -> bool:
    """Whether these lists of members are of several groups, and all empty."""
    return not any(f.subject for f in export) and len({f.object for f in export}) > 1


def _first_events(facts: Iterable[Fact]) -> dict[str, Fact]:
    changes = list(statements(fact for fact in facts if fact.is_change))
    return {change.subject: change for (change,) in reversed(changes)}


def _spans_by_member(facts: Iterable[Fact]) -> Members:
    found: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for holding in holdings(facts):
        found[holding.subject].append((holding.start_us, holding.end_us))
    return {member: spans.union(when) for member, when in found.items()}
