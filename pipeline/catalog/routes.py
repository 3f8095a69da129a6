"""Whether a principal held any route to an object, for many reads at once."""

from bisect import bisect_right
from typing import Final

import polars as pl

from pipeline.catalog.context import MEMBERSHIP_KINDS, Context
from pipeline.catalog.derived import ContextPart, derived
from pipeline.catalog.entitlements import Entitlements
from pipeline.catalog.grants import GRANT_KINDS
from pipeline.catalog.renames import RENAME_KINDS
from pipeline.model import names
from pipeline.model.facts import Kind
from pipeline.model.times import ALWAYS, NEVER

HELD: Final = "held"
NONE: Final = "none"
# No export lists the object's grants, or one is to a group whose members are not listed.
UNKNOWN: Final = "unknown"

ROUTE_KINDS: tuple[Kind, ...] = (*GRANT_KINDS, *MEMBERSHIP_KINDS, *RENAME_KINDS)
_READER = ("principal", "object", "metastore_id")


class Routes(ContextPart):
    """`Entitlements`, asked once for each stretch of time in which its answer cannot change."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._entitlements = Entitlements(context)
        self._grants = self._entitlements.grants

    def added_to(self, reads: pl.DataFrame) -> pl.DataFrame:
        """The reads in order of `time_us`, each with its `route`: HELD, NONE or UNKNOWN."""
        time = pl.col("time_us")
        readers = reads.group_by(_READER).agg(first=time.min(), last=time.max())
        stretches = pl.DataFrame(
            [
                (who, name, where, since_us, self._route(who, name, where, since_us))
                for who, name, where, first_us, last_us in readers.iter_rows()
                for since_us in self._stretches(who, name, first_us, last_us)
            ],
            schema={**dict.fromkeys(_READER, pl.String), "since_us": pl.Int64, "route": pl.String},
            orient="row",
        )
        found = reads.sort("time_us").join_asof(
            stretches.sort("since_us"),
            left_on="time_us",
            right_on="since_us",
            by=_READER,
            check_sortedness=False,
        )
        return found.drop("since_us")

    def _stretches(self, principal: str, name: str, first_us: int, last_us: int) -> list[int]:
        """The start of each stretch that meets the span."""
        starts = sorted({ALWAYS, *self._object_changes(name), *self._group_changes(principal)})
        return starts[bisect_right(starts, first_us) - 1 : bisect_right(starts, last_us)]

    @derived
    def _object_changes(self, name: str) -> set[int]:
        found: set[int] = set()
        for securable in names.with_parents(name):
            for name_history in self._grants.renames.name_histories(securable):
                found.update(span.start_us for span in name_history)
                for grant in self._grants.on(name_history, ""):
                    found.update((grant.start_us, grant.end_us))
                    found.update(self._unlisted_changes(grant.grantee))
        return found - {NEVER}

    @derived
    def _unlisted_changes(self, grantee: str) -> set[int]:
        """When a group whose members are not listed entered or left the grantee."""
        return {
            edge
            for member, when in self.context.membership.within([grantee]).items()
            if self.context.has_unknown_members(member)
            for span in when
            for edge in span
        }

    @derived
    def _group_changes(self, principal: str) -> set[int]:
        groups = self.context.membership.containing([principal, names.EVERYONE])
        return {edge for when in groups.values() for span in when for edge in span} - {NEVER}

    @derived
    def _route(self, principal: str, name: str, metastore_id: str, time_us: int) -> str:
        entitlements = self._entitlements
        routes = entitlements.routes(principal, name, time_us, metastore_id)
        if any(not route.is_blocked for route in routes):
            return HELD
        is_exported = any(
            fact.is_snapshot and fact.metastore_id in ("", metastore_id or fact.metastore_id)
            for securable in names.with_parents(name)
            for fact in self._grants.about("grant", securable)
        )
        if is_exported and not entitlements.has_unknown_readers(name, time_us, metastore_id):
            return NONE
        return UNKNOWN
