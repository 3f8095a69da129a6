"""Whose privileges a read needs, and on what: the object itself, and the tables under a view."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import polars as pl

from pipeline.catalog.grants import OWNERSHIP
from pipeline.catalog.renames import NameHistory, name_at
from pipeline.lineage.history import LineageHistory
from pipeline.lineage.metastores import PLACED_KINDS
from pipeline.lineage.placed import metastores_in
from pipeline.lineage.walk import reachable
from pipeline.model import names, spans
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS
from pipeline.queries.review.grants_in_force import GrantsInForce

# As a principal: whoever made the read.
READER = ""


class Requirement(NamedTuple):
    """One principal's need of the read privilege on one object."""

    # Whose privileges are asked for: READER, or a view's owner.
    principal: str
    name_history: NameHistory
    # Gives the schema and the catalog, which a rename can change.
    name: str
    # The read needed it at the time, so it shows a grant in use.
    was_needed: bool
    # The same read would be refused today without it.
    is_needed_today: bool
    # The view that was read, if that is not the object itself.
    view: str


class Requirements:
    """Works out what each read needed when it happened, and what it would need today."""

    def __init__(self, in_force: GrantsInForce, links: pl.LazyFrame) -> None:
        self._in_force = in_force
        self._lineage = LineageHistory(in_force.context)
        self._renames = self._lineage.renames
        self._aliases = {path.rstrip("/"): table for path, table in self._lineage.aliases.items()}
        views, named = _views_in(links), metastores_in(in_force.context)
        self._sources_in = {
            each: self._find_sources(
                views, LineageHistory(in_force.context.only(PLACED_KINDS, each))
            )
            for each in (named if len(named) > 1 else ())
        }
        parts = list(self._sources_in.values()) or [self._find_sources(views, self._lineage)]
        self._sources: dict[str, dict[str, Spans]] = {
            view: spans.united(part.get(view, {}) for part in parts)
            for view in dict.fromkeys(view for part in parts for view in part)
        }
        self.reach = cache(self._find_reach)

    def of(self, name: str, metastore_id: str, time_us: int) -> list[Requirement]:
        """What a read needs. Under a view with no known owner, the principal is `unknown`."""
        name = self._unaliased(name)
        if names.is_internal(name):
            return []
        now_us = self._in_force.time_us
        name_history = self._renames.name_history(name, time_us)
        today = name_at(name_history, now_us)
        then, now = {(READER, name_history, name)}, {(READER, name_history, today)}
        own = then | now
        if name in self._sources or today in self._sources:
            for owner, base, base_name in self._under_view(name, metastore_id, time_us):
                # Dedicated compute on older runtimes checks the reader's own grants as well.
                then |= {(owner, base, base_name), (READER, base, base_name)}
            now.update(self._under_view(today, metastore_id, now_us))
        return [
            Requirement(*key, key in then, key in now, "" if key in own else today)
            for key in sorted(then | now)
        ]

    def turning_points(self, name: str) -> set[int]:
        """The moments at which `of` may change its answer for this very name."""
        found = set(self._renames.cuts(name))
        for when in self._sources.get(name, {}).values():
            found.update(edge for span in when for edge in span)
        for fact in self._in_force.context.facts("owner").get(name, ()):
            found.update([fact.time_us] if name in self._sources else ())
        return found

    def view_owners(self, name: str) -> set[str]:
        facts = self._in_force.context.facts("owner").get(name, ()) if name in self._sources else ()
        return {fact.subject for fact in facts}

    def _find_reach(self, name: str) -> set[str]:
        """Every name that a read of this one may ever bear on, schemas and catalogs too."""

        def neighbours(name: str) -> Iterator[str]:
            yield from self._sources.get(name, ())
            for cut in self._renames.cuts(name):
                for time_us in (cut - 1, cut):
                    yield from (span.name for span in self._renames.name_history(name, time_us))

        found = reachable([self._unaliased(name)], neighbours)
        return {parent for name in found for parent in names.with_parents(name)}

    def _under_view(
        self, view: str, metastore_id: str, time_us: int
    ) -> Iterator[tuple[str, NameHistory, str]]:
        """Each object under the view at this time, with the owner of the view that selects it."""
        renames, grants = self._renames, self._in_force.all_grants

        def sources(name: str) -> list[str]:
            selected = self._sources_in.get(metastore_id, self._sources).get(name, {}).items()
            return [source for source, when in selected if spans.contains(when, time_us)]

        for name in filter(sources, reachable([view], sources)):
            held = grants.on(renames.name_history(name, time_us), metastore_id)
            owners = [g.grantee for g in held if g.privilege == OWNERSHIP and g.holds_at(time_us)]
            for source in sources(name):
                name_history = renames.name_history(source, time_us)
                yield from (
                    (owner, name_history, source) for owner in owners or [names.UNKNOWN_PRINCIPAL]
                )

    def _unaliased(self, name: str) -> str:
        """Reading a table's files by their path takes the privileges on the table."""
        path = name.rstrip("/")
        while "://" in path and path not in self._aliases:
            path = path.rpartition("/")[0]
        return self._aliases.get(path, name) if "://" in name else name

    def _find_sources(
        self, views: set[str], lineage: LineageHistory
    ) -> dict[str, dict[str, Spans]]:
        """Each view, under each of its names, with what it selects from and when."""
        found: defaultdict[str, dict[str, Spans]] = defaultdict(dict)
        for flow in lineage.flows_into(views):
            if flow.is_defining:
                held = lineage.when_held(flow)
            else:
                name_history = self._renames.name_history(flow.target, flow.first_us)
                held = {span.name: ALL_TIME for span in name_history}
            base = self._unaliased(flow.source)
            for view, when in held.items():
                found[view][base] = spans.union(found[view].get(base, ()) + when)
        for sources in found.values():
            # A view is older than the first definition of it that was recorded.
            first = min((when[0][0] for when in sources.values() if when), default=ALWAYS)
            for source, when in sources.items():
                sources[source] = tuple((ALWAYS if a == first else a, b) for a, b in when)
        return dict(found)


def _views_in(links: pl.LazyFrame) -> set[str]:
    ends = (
        links.filter(pl.col(f"{end}_type") == "view").select(name=end)
        for end in ("source", "target")
    )
    return set(pl.concat(ends).unique().collect()["name"])
