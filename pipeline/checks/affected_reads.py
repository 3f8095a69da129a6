"""Whose reads may resolve or rank otherwise after a change of grants, views, paths or shares.

Only what bears on sensitive data counts.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from pipeline.catalog.context import MEMBERSHIP_KINDS, Context
from pipeline.catalog.derived import ContextPart, changed_keys, derived
from pipeline.catalog.grants import (
    GRANT_KINDS,
    READ_VOLUME,
    SELECT,
    USAGE,
    USE_CATALOG,
    USE_SCHEMA,
    Grants,
)
from pipeline.catalog.indexes import by_subject, gathered
from pipeline.catalog.membership import Members
from pipeline.catalog.shares import Shares
from pipeline.catalog.timeline import metastores_of
from pipeline.checks.common.readers import ANY_SHARED, Reach, ReadersOf
from pipeline.lineage.views import Views
from pipeline.model import names, spans
from pipeline.model.facts import Kind
from pipeline.model.names import EVERYONE
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS, NEVER
from pipeline.sensitivity.locations import Locations
from pipeline.sensitivity.shared_tables import LISTING_KINDS, SHARE_KINDS, SharedTables
from pipeline.sensitivity.tables import Sensitivity

K = TypeVar("K")
_USES = (USE_CATALOG, USE_SCHEMA)


def differences_in_reads(before: Context, after: Context) -> Reach:
    """Both contexts must have the same sensitive rules."""
    if not after.policy.sensitive or after.judges_like(before):
        return
    old, new = _Side(before), _Side(after)
    for find in (_of_views, _of_paths, _of_shares, _of_recipients, _of_grants, _of_groups):
        yield from find(old, new)


def leading_to(objects: Collection[str], context: Context) -> Iterator[str]:
    """The views and paths whose reads may be judged by these objects, and the tables beneath."""
    side = _Side(context)
    above, folders = side.under_guarded_views(), Locations.of(context).folders()
    views = {view for name in objects for view in above.get(name, ())}
    beneath = {name for view in views for name in side.views.beneath(view)}
    for name in {*objects, *views, *beneath}:
        yield from (name, *folders.get(name, ()))


class _Side(ContextPart):
    """One of the two contexts, and which of its objects bear on sensitive reads."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.sensitivity = Sensitivity.of(context)
        self.views = Views.of(context)
        self.grants = Grants.of(context)

    @derived
    def members(self, group: str) -> Members:
        return self.context.membership.within([group])

    def is_sensitive(self, name: str) -> bool:
        return bool(self.sensitivity.holding(name))

    def is_guarded(self, view: str) -> bool:
        """Whether a query of the view may read sensitive data, or excuse a credential for some."""
        return view in self.views.when and (
            self.views.is_anonymising(view)
            or any(map(self.is_sensitive, (view, *self.views.beneath(view))))
        )

    def held_on(self, name: str) -> dict[tuple[str, str, str], Spans]:
        """When each grantee held each privilege that reading needs, by metastore."""
        found: defaultdict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
        for kind in GRANT_KINDS:
            for grant in self.grants.history(kind, name):
                if any(grant.gives(p, inherited=False) for p in (SELECT, READ_VOLUME, *_USES)):
                    key = grant.grantee, grant.privilege, grant.metastore_id
                    found[key].append((grant.start_us, grant.end_us))
        return {key: spans.union(when) for key, when in found.items()}

    def exported(self, name: str) -> set[tuple[str, str]]:
        """Where snapshots list the object's grants, and which USE privileges they show."""
        listed = [fact for fact in self.grants.about("grant", name) if fact.is_snapshot]
        uses = {(f.metastore_id, f.value) for f in listed if f.value in (*_USES, USAGE)}
        return uses | {(each, "") for each in metastores_of(listed) if listed}

    def unlisted_in(self, grantee: str) -> Spans:
        """When the grantee held, or was, a group that may have anybody in it."""
        return spans.union(
            span
            for member, when in self.members(grantee).items()
            if self.context.has_unknown_members(member)
            for span in when
        )

    def is_listed(self, name: str) -> bool:
        """Whether the grants of the object, or of some in it, may be known in full."""
        return names.is_container(name) or any(map(self.exported, names.with_parents(name)))

    def matters(self, name: str) -> bool:
        """Whether the grants on a securable bear on any read of sensitive data."""
        if self.is_sensitive(name) or name in self.under_guarded_views():
            return True
        return names.is_container(name) and (
            name in self._holding_copies()
            or any(each.reaches_inside(name, "", ALL_TIME) for each in self.sensitivity.coverings)
        )

    @derived
    def _views(self) -> set[str]:
        return set(self.views.when)

    @gathered(_views)
    def guarded_views(self, view: str) -> dict[str, object]:
        """For each, all that is known of it, in each metastore."""
        if not self.is_guarded(view):
            return {}
        every = {"": self.views, **self.views.by_metastore}
        return {view: {at: (v.when.get(view), v.beneath(view)) for at, v in every.items()}}

    @gathered(_views)
    def under_guarded_views(self, view: str) -> dict[str, bool]:
        """Those views, what is beneath them, and the schemas and catalogs of all these."""
        found = (view, *self.views.beneath(view)) if view in self.guarded_views() else ()
        return {above: True for name in found for above in names.with_parents(name)}

    @derived
    def _holding_copies(self) -> set[str]:
        schemas = {name.rpartition(".")[0] for each in self.sensitivity.copies for name in each}
        return {above for name in schemas for above in names.with_parents(name)}


def _changed(was: Mapping[K, Spans], now: Mapping[K, Spans]) -> Iterator[tuple[K, int]]:
    for key in changed_keys(was, now):
        yield key, spans.first_difference(was.get(key, ()), now.get(key, ()))


def _of_views(old: _Side, new: _Side) -> Reach:
    for view in changed_keys(old.guarded_views(), new.guarded_views()):
        for metastore_id in {"", *old.views.by_metastore, *new.views.by_metastore}:
            was, now = old.views.inside(metastore_id), new.views.inside(metastore_id)
            first_us = spans.first_difference(was.when.get(view, ()), now.when.get(view, ()))
            is_same_kind = was.is_anonymising(view) == now.is_anonymising(view)
            yield ReadersOf(view), first_us if is_same_kind else ALWAYS
            for _, time_us in _changed(was.beneath(view), now.beneath(view)):
                yield ReadersOf(view), time_us


def _of_paths(old: _Side, new: _Side) -> Reach:
    was, now = Locations.of(old.context), Locations.of(new.context)
    for folder in now.changed_folders(was):
        for name, time_us in _changed(was.stored_at(folder), now.stored_at(folder)):
            if new.is_sensitive(name) or old.is_sensitive(name):
                yield ReadersOf(folder), time_us


def _of_shares(old: _Side, new: _Side) -> Reach:
    was, now = SharedTables.of(old.context), SharedTables.of(new.context)

    def may_be_sensitive(shorts: Iterable[str]) -> bool:
        # "" stands for a whole schema, in which a table may have any name.
        return any(
            not short or any(map(new.is_sensitive, was.ever_meant(short) | now.ever_meant(short)))
            for short in shorts
        )

    for kind in SHARE_KINDS:
        for share in new.context.changed_objects(kind, old.context):
            shorts = {short for short, held in now.contents.items() if share in dict(held)}
            if may_be_sensitive(shorts):
                for _, at in _changed(_held(old, kind, share), _held(new, kind, share)):
                    yield ReadersOf(ANY_SHARED), at
    has_new_lists = any(
        fact.is_snapshot
        for kind in LISTING_KINDS
        for name in new.context.changed_objects(kind, old.context)
        for fact in {*new.context.about(kind, name)} ^ {*old.context.about(kind, name)}
    )
    if has_new_lists and may_be_sensitive(changed_keys(was.known, now.known)):
        yield ReadersOf(ANY_SHARED), ALWAYS


def _of_recipients(old: _Side, new: _Side) -> Reach:
    """A recipient stays approved under another name, which its reads may spell in any case."""
    if new.context.changed_objects("recipient_details", old.context):
        was, now = Shares.of(old.context), Shares.of(new.context)
        if was.approved != now.approved:
            yield EVERYONE, ALWAYS


def _held(side: _Side, kind: Kind, share: str) -> dict[tuple[str, str], Spans]:
    found: dict[tuple[str, str], Spans] = {}
    for subject, value, start_us, end_us, _ in side.context.holdings(kind, share):
        found[subject, value] = spans.union((*found.get((subject, value), ()), (start_us, end_us)))
    return found


def _of_grants(old: _Side, new: _Side) -> Reach:
    changed = {n for kind in GRANT_KINDS for n in new.context.changed_objects(kind, old.context)}
    histories = new.grants.name_histories
    changed |= {span.name for name in changed for named in histories(name) for span in named}
    since: dict[str, int] = {}
    for name in filter(new.matters, changed | new.grants.renamed_otherwise(old.grants)):
        if old.exported(name) != new.exported(name):
            yield ReadersOf(name), ALWAYS
            continue
        for (grantee, _, _), time_us in _changed(old.held_on(name), new.held_on(name)):
            is_open = any(EVERYONE in side.members(grantee) for side in (old, new))
            if is_open or (
                new.is_listed(name) and (old.unlisted_in(grantee) or new.unlisted_in(grantee))
            ):
                yield ReadersOf(name), time_us
            else:
                since[grantee] = min(time_us, since.get(grantee, time_us))
    for grantee, time_us in since.items():
        yield from ((member, time_us) for member in {*old.members(grantee), *new.members(grantee)})


def _of_groups(old: _Side, new: _Side) -> Reach:
    before, after = old.context, new.context
    changed = {name for kind in MEMBERSHIP_KINDS for name in after.changed_objects(kind, before)}
    changed |= after.membership.restated(before.membership)
    histories = new.grants.name_histories
    for grantee in {*before.membership.containing(changed), *after.membership.containing(changed)}:
        members = list(_changed(old.members(grantee), new.members(grantee)))
        unlisted_us = spans.first_difference(old.unlisted_in(grantee), new.unlisted_in(grantee))
        if not members and unlisted_us == NEVER:
            continue
        held = (name for kind in GRANT_KINDS for name in by_subject(after, kind).get(grantee, ()))
        named = (span.name for name in held for past in histories(name) for span in past)
        for name in filter(new.matters, named):
            yield from members
            members = []
            if unlisted_us == NEVER:
                break
            if new.is_listed(name):
                yield ReadersOf(name), unlisted_us
