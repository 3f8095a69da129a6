"""Finding which of a load's facts the context does not have yet."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from pipeline.catalog.columns import columns_fact, columns_in
from pipeline.catalog.context import Context
from pipeline.catalog.membership import is_blank
from pipeline.catalog.timeline import holdings, items_of, namespace_of, statements
from pipeline.model.facts import INHERITED, Fact
from pipeline.model.names import with_parents
from producers.parsers.common.snapshot_rows import Row, SnapshotRows, at
from producers.publishing.grant_exports import PrivilegeExports
from producers.publishing.repeated_exports import ExportDifferences
from producers.publishing.share_exports import emptied_shares

log = logging.getLogger(__name__)

# The export of such an object shows every holder of these on its schema and catalog, as inherited.
_SEEN_FROM = {
    "schema": ("SELECT", "MODIFY"),
    "table": ("SELECT", "MODIFY"),
    "volume": ("READ VOLUME", "WRITE VOLUME"),
    "function": ("EXECUTE",),
}


class NewFacts(NamedTuple):
    """The facts to publish, and how many snapshot rows added nothing."""

    facts: list[Fact]
    # Snapshot rows that stated nothing new.
    duplicate_rows: int


def new_facts(context: Context, rows: Iterable[Row], changes: Sequence[Fact]) -> NewFacts:
    """The new facts among the rows of snapshots and the changes that events state.

    An undated snapshot of an object is not new if it repeats that object's last undated one. A
    dated one that repeats an earlier one is only named, in an `export` fact.
    """
    exports = SnapshotRows(rows).by_time()
    columns = _new_columns(
        context, [row[0] for _, some in exports for row in some if _of_columns(row)]
    )
    snapshots = _Snapshots(context, exports, changes)
    accepted = sum(snapshots.take(time_us, some) for time_us, some in exports)
    others = sum(not _of_columns(row) for _, some in exports for row in some)
    fresh = [*dict.fromkeys(snapshots.differences.facts), *context.unknown(changes)]
    return NewFacts([*fresh, *columns.facts], others - accepted + columns.duplicate_rows)


def _of_columns(row: Row) -> bool:
    return bool(row) and row[0].kind == "columns"


class _Snapshots:
    """Takes one load's snapshots a time at a time, so that only one is ever spelled out."""

    def __init__(
        self, context: Context, exports: list[tuple[int, list[Row]]], changes: Sequence[Fact]
    ) -> None:
        self._context = context
        self.differences = ExportDifferences(context)
        distinct = {id(row): row for _, rows in exports for row in rows if not _of_columns(row)}
        stated = context.erasures.in_facts(fact for row in distinct.values() for fact in row)
        self._names_members = any(fact.kind == "member" and fact.subject for fact in stated)
        # A group that was only in a blank export is news when a full export shows it to be empty.
        blank = context.membership.blank_lists if self._names_members else ()
        self._unlisted = {
            ("member", fact.object)
            for fact in blank
            if not context.membership.is_listed(fact.object)
        }
        self._seen = _seen_from_inside(stated)
        self._privileges = PrivilegeExports(context, stated, changes)

    def take(self, time_us: int, rows: list[Row]) -> int:
        """Takes all the rows of one time, and returns how many of them state something new."""
        context = self._context
        rows = [at(row, time_us) for row in rows if not _of_columns(row)]
        if context.erasures:
            renamed = iter(context.erasures.in_facts(fact for row in rows for fact in row))
            rows = [tuple(islice(renamed, len(row))) for row in rows]
        rows = list(dict.fromkeys(rows))
        stated = list(dict.fromkeys(fact for row in rows for fact in row))
        stated = _without_blank_lists(context, stated, names_members=self._names_members)
        stated += list(emptied_shares(stated))
        snapshots: defaultdict[tuple[object, ...], list[Fact]] = defaultdict(list)
        for fact in self._privileges.with_revocations(stated):
            snapshots[_snapshot_of(fact)].append(fact)
        wanted = (
            # A fact that says "nothing" is needed only where no other says something.
            [fact for fact in snapshot if fact.subject] or snapshot[:1]
            for snapshot in (_completed(context, each, self._seen) for each in snapshots.values())
            if (snapshot[0].kind, snapshot[0].object) in self._unlisted
            or not _repeats(context, snapshot)
        )
        news = self.differences.take(wanted)
        changed = {_snapshot_of(snapshot[0]) for snapshot in news}
        return sum(any(_snapshot_of(fact) in changed for fact in row) for row in rows)


def _new_columns(context: Context, rows: list[Fact]) -> NewFacts:
    """For each table, one fact with the columns that were not known. Rows share their facts."""
    by_table: defaultdict[str, list[Fact]] = defaultdict(list)
    counts = Counter(rows)
    for fact in counts:
        by_table[fact.object].append(fact)
    found, accepted = [], 0
    for table, stated in by_table.items():
        known = columns_in(context.facts("columns").get(table, ()))
        if new := columns_in(context.erasures.in_facts(stated)) - known:
            found.append(columns_fact(table, sorted(new)))
            # A struct's row lists its fields too.
            accepted += min(len(new), sum(counts[fact] for fact in stated))
    return NewFacts(found, len(rows) - accepted)


def _without_blank_lists(
    context: Context, listed: list[Fact], *, names_members: bool
) -> list[Fact]:
    """Leave out an undated export in which every group is empty, if it would empty known groups.

    Once stored, it could not be told from one in which a few groups became empty.
    """
    undated = {fact for fact in listed if fact.kind == "member" and fact.op == "loaded"}
    known = (fact.is_snapshot and fact.subject for fact in context.every("member"))
    if not (is_blank(undated) and (names_members or any(known))):
        return listed
    log.warning(
        "Every group in this export is empty, so its members were not exported, and the known "
        "members are kept. The account's group list leaves members out: fetch each group by its id."
    )
    return [fact for fact in listed if fact not in undated]


def _snapshot_of(fact: Fact) -> tuple[object, ...]:
    return fact.kind, fact.object, namespace_of(fact), fact.metastore_id, fact.time_us


def _about(context: Context, fact: Fact) -> list[Fact]:
    """The known facts of its kind about its object."""
    named = context.about(fact.kind, fact.object, fact.metastore_id)
    return [other for other in named if namespace_of(other) == namespace_of(fact)]


def _seen_from_inside(listed: list[Fact]) -> dict[str, set[str]]:
    """For each catalog or schema, the privileges on it whose holders these facts show in full."""
    inside = {
        (fact.object.rpartition(".")[0], fact.object_type)
        for fact in listed
        if fact.kind == "grant" and fact.actor != INHERITED
    }
    seen: dict[str, set[str]] = {}
    for parent, object_type in inside:
        for name in with_parents(parent):
            seen.setdefault(name, set()).update(_SEEN_FROM.get(object_type, ()))
    return seen


def _completed(context: Context, stated: list[Fact], seen: dict[str, set[str]]) -> list[Fact]:
    """A whole snapshot of an object. If it has only inherited grants, the others carry over."""
    snapshot = list(dict.fromkeys([f._replace(actor="") if f.actor else f for f in stated]))
    if all(fact.actor == INHERITED for fact in stated):
        first = snapshot[0]
        shown = seen.get(first.object, _SEEN_FROM["table"])
        snapshot += [
            first._replace(subject=held.subject, value=held.value)
            for held in holdings(_about(context, first))
            if held.holds_at(first.time_us) and held.value not in shown
        ]
    return snapshot


def _repeats(context: Context, snapshot: list[Fact]) -> bool:
    """Whether an undated snapshot says the same as the latest statement, also undated."""
    first = snapshot[0]
    if first.op != "loaded" or first.object not in context.facts(first.kind):
        return False
    known = list(statements(_about(context, first)))
    return (
        bool(known)
        and known[-1][0].op == "loaded"
        and known[-1][0].metastore_id == first.metastore_id
        and items_of(known[-1]).keys() == items_of(snapshot).keys()
    )
