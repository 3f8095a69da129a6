"""What an export of information_schema's privileges says by leaving a grant out.

It has no row for an object without grants. But a caller who is neither a metastore admin nor an
owner sees only their own grants, and nothing in the export shows that. So a missing grant is taken
as revoked unless the export looks like one caller's view.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from pipeline.catalog.context import Context
from pipeline.catalog.timeline import Item, holdings, items_of, namespace_of
from pipeline.model.facts import EXPORTED, EXPORTED_WITH_REJECTS, INHERITED, Fact
from pipeline.model.names import EVERYONE

log = logging.getLogger(__name__)

_NAMES_SHOWN = 10
_MARKS = (EXPORTED, EXPORTED_WITH_REJECTS)
_ByObject = defaultdict[str, list[Fact]]


class PrivilegeExports:
    """Applies one load's exports of privileges in turn."""

    def __init__(self, context: Context, stated: list[Fact], changes: Sequence[Fact]) -> None:
        """`stated` is what the load's snapshots say. A repeated row need be there only once."""
        self._context, self._stated, self._changes = context, stated, changes
        self._changed = _by_object(fact for fact in changes if fact.kind == "grant")
        # By object, its latest list of grants in each metastore and namespace.
        self._latest: defaultdict[str, dict[tuple[str, str], list[Fact]]] = defaultdict(dict)
        # What exports of tables, schemata and catalogs name at the time in hand.
        self._owned: list[Fact] = []
        self._has_exports = any(fact.event_id in _MARKS for fact in stated)

    def with_revocations(self, listed: list[Fact]) -> list[Fact]:
        """One time's snapshot facts, changed so that each states the whole of its object.

        Times must come oldest first.
        """
        if not self._has_exports:
            return listed
        exports: defaultdict[tuple[str, str, str], list[Fact]] = defaultdict(list)
        found = []
        for fact in listed:
            if fact.event_id in _MARKS:
                exports[fact.op, fact.metastore_id, namespace_of(fact)].append(fact)
            else:
                found.append(fact)
        self._owned = [fact for fact in found if fact.kind == "owner"]
        for fact in (fact for fact in found if fact.kind == "grant"):
            self._remember([fact])
        for key in sorted(exports):
            found += self._whole(exports[key])
        return found

    def _whole(self, export: list[Fact]) -> list[Fact]:
        """Applies all the privileges of one time and metastore."""
        stated = _by_object(Fact._make((*fact[:-1], "")) for fact in export)
        for fact in self._left_out(export):
            if fact.object not in stated:
                stated[fact.object].append(fact)
        partial, found = self._partial_catalogs(stated), []
        for name, facts in stated.items():
            shown = partial.get(_catalog_of(name)) if partial else None
            whole = facts if shown is None else _with_hidden(facts, self._held(facts[0]), shown)
            if whole:
                found += whole
                self._remember(whole)
        return found

    def _remember(self, facts: list[Fact]) -> None:
        first = facts[0]
        lists, key = self._latest[first.object], (first.metastore_id, namespace_of(first))
        if key in lists and lists[key][0].time_us == first.time_us:
            lists[key] += facts
        else:
            lists[key] = [*facts]

    def _left_out(self, export: list[Fact]) -> Iterable[Fact]:
        """An empty statement for each object with an owner's row whose kind the export lists."""
        levels = {fact.object_type for fact in export if fact.actor != INHERITED}
        # A row that could not be read may have been an object's only one.
        levels -= {fact.object_type for fact in export if fact.event_id == EXPORTED_WITH_REJECTS}
        first = export[0]
        for owner in self._owned:
            if owner.object_type in levels and owner.metastore_id in ("", first.metastore_id):
                nothing = Fact("grant", first.op, first.time_us, owner.object)._replace(
                    object_type=owner.object_type, metastore_id=first.metastore_id
                )
                if self._known(nothing):
                    yield nothing

    def _known(self, about: Fact) -> list[Fact]:
        name = about.object
        named = self._context.about("grant", name, about.metastore_id) + [
            fact
            for facts in (self._changed.get(name, ()), *self._latest.get(name, {}).values())
            for fact in facts
            if not about.metastore_id or fact.metastore_id in ("", about.metastore_id)
        ]
        return [fact for fact in named if namespace_of(fact) == namespace_of(about)]

    def _held(self, about: Fact) -> set[Item]:
        earlier = [fact for fact in self._known(about) if fact.time_us <= about.time_us]
        found = holdings(earlier) if earlier else ()
        return {(each.subject, each.value) for each in found if each.holds_at(about.time_us)}

    def _partial_catalogs(self, stated: _ByObject) -> dict[str, set[str]]:
        """The catalogs of which the export seems to show one caller's part, with its grantees."""
        shown: defaultdict[str, set[str]] = defaultdict(set)
        for name, facts in stated.items():
            shown[_catalog_of(name)].update(fact.subject for fact in facts if fact.subject)
        before: dict[str, set[str]] = {c: set() for c in shown if self._fits_one_caller(shown[c])}
        for name, facts in stated.items():
            if _catalog_of(name) in before:
                before[_catalog_of(name)].update(grantee for grantee, _ in self._held(facts[0]))
        everybody = set().union(*shown.values())
        is_all_own = self._fits_one_caller(everybody) and self._lacks_groups(
            everybody, set().union(*before.values())
        )
        partial = {
            catalog: shown[catalog]
            for catalog, grantees in before.items()
            # Who sees others' grants somewhere may own only that catalog. But a lone grantee who
            # goes from another one is likelier to have been revoked.
            if len(grantees - shown[catalog]) > (0 if is_all_own else 1)
            and self._lacks_groups(shown[catalog], grantees)
        }
        if partial:
            log.warning(
                "The privileges export may show only its caller's own grants, as it does for "
                "anybody but a metastore admin or an owner. The grants that it leaves out are "
                "kept in: %s. To revoke them, export with the query in "
                "docs/tasks/export-from-databricks.md.",
                ", ".join(sorted(partial)[:_NAMES_SHOWN]) + ", ..." * (len(partial) > _NAMES_SHOWN),
            )
        return partial

    def _fits_one_caller(self, shown: set[str]) -> bool:
        """Whether the grantees can be one principal and groups that it is in."""
        membership = self._people.membership
        groups = set(filter(self._is_group, shown - {EVERYONE}))
        individuals = shown - groups - {EVERYONE}
        if len(individuals) > 1:
            return False
        callers = [set(membership.within([g])) for g in groups if membership.is_listed(g)]
        callers += [individuals] if individuals else []
        return not callers or bool(set.intersection(*callers))

    def _lacks_groups(self, shown: set[str], before: set[str]) -> bool:
        """Whether groups vanished too. They stay when people's direct grants are revoked."""
        groups = set(filter(self._is_group, shown - {EVERYONE}))
        if shown - groups - {EVERYONE}:
            # Those that are known to hold the caller are no sign either way.
            groups = {group for group in groups if not self._people.membership.is_listed(group)}
        return sum(map(self._is_group, before - shown)) >= len(groups)

    @cached_property
    def _people(self) -> Context:
        # Who was ever in a group counts, and a repeated row does not have each of its times.
        lists = [fact for fact in self._stated if fact.kind == "member"]
        last_us = max((fact.time_us for fact in lists), default=0)
        types = (fact for fact in self._stated if fact.kind == "principal")
        facts = (*(fact._replace(time_us=last_us) for fact in lists), *types, *self._changes)
        return self._context.extended(f for f in facts if f.kind in ("member", "principal"))

    def _is_group(self, name: str) -> bool:
        return self._people.type_of(name) == "group"


def _with_hidden(facts: list[Fact], held: set[Item], shown: set[str]) -> list[Fact]:
    """The facts, with the grants that the caller cannot see. Empty if nothing has changed."""
    hidden = sorted(item for item in held if item[0] not in shown)
    if hidden and held == {*hidden, *items_of(facts)}:
        return []
    return facts + [facts[0]._replace(subject=grantee, value=value) for grantee, value in hidden]


def _by_object(facts: Iterable[Fact]) -> _ByObject:
    found: _ByObject = defaultdict(list)
    for fact in facts:
        found[fact.object].append(fact)
    return found


def _catalog_of(name: str) -> str:
    return name.partition(".")[0]
