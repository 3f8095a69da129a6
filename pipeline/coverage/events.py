"""Counts of what the events contain, so that no check passes on evidence that it does not have."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Final, NamedTuple

import polars as pl

from pipeline.coverage.known_names import KnownNames, named_by_events
from pipeline.model import audit_fields
from pipeline.model.attribution import IS_DOWNLOAD, SHARING_READS
from pipeline.model.events import IS_AUDIT, IS_STATEMENT, OK, TIME_US
from pipeline.model.origins import DATABRICKS, client_of
from pipeline.model.times import DAY_US, iso
from pipeline.policy.schema import Policy
from pipeline.runs.coverage import RunCoverage
from pipeline.sensitivity.reads import NAMES_IN_FULL, is_read

# The columns that `Coverage.add` reads.
COLUMNS = (
    "event_time",
    "principal",
    "action",
    "access",
    "object",
    "more_objects",
    "outcome",
    "status_code",
    "workspace_id",
    "metastore_id",
    "rows",
    "source_ip",
    "user_agent",
)

# With this many earlier active days, a principal has a baseline and needs no peers.
LEARNED_DAYS: Final = 7


_OF_ACCESS = (*audit_fields.GRANT_CHANGES, *audit_fields.GROUP_CHANGES)
_OF_OBJECTS = (
    *audit_fields.OBJECT_UPDATES,
    *audit_fields.FUNCTION_CHANGES,
    *audit_fields.CREATIONS_AND_DELETIONS,
)
_IS_READ = pl.col("is_read")
_IS_SHORT_SHARED = pl.col("action").is_in(SHARING_READS) & ~NAMES_IN_FULL


class ChangeEvent(NamedTuple):
    """A successful event that changed something. `object` is "" if it names nothing."""

    time_us: int
    action: str
    object: str


class LostRows(NamedTuple):
    """Rows of the evidence that were damaged, and could not be restored."""

    table: str
    # Only events have one.
    day: int | None
    reason: str


@dataclass
class Coverage:
    """What a set of events contains, in all and on each UTC day."""

    events: int = 0
    reads: int = 0
    reads_naming_object: int = 0
    # Those that give catalog, schema and table, or a path.
    reads_in_full: int = 0
    # Shares' reads of a short name, which only the context can tie: by name, recipient and time.
    short_share_reads: Counter[tuple[str, str, int]] = field(
        default_factory=Counter, compare=False, repr=False
    )
    reads_without_metastore: int = 0
    events_with_status: int = 0
    addresses: int = 0
    # Rows of query history. For one day's, ask `on`.
    statements: int = 0
    # Whether any statement says how many rows came back, and any event is a download, on any day.
    has_row_counts: bool = False
    has_downloads: bool = False
    first_us: int | None = None
    last_us: int | None = None
    workspaces: set[str] = field(default_factory=set)
    metastores: set[str] = field(default_factory=set)
    events_naming_object: int = 0
    actions: set[str] = field(default_factory=set, repr=False)
    # The changes whose details an export may hide: all of grants and groups, and unnamed others.
    changes: set[ChangeEvent] = field(default_factory=set, repr=False)
    # The same for each UTC day that has events.
    days: dict[int, "Coverage"] = field(default_factory=dict)
    # Each `principal` and `day` with a read, perhaps repeated. Each of `days` shares the list.
    reading_days: list[pl.LazyFrame] = field(default_factory=list, compare=False, repr=False)
    statements_by_day: Counter[int] = field(default_factory=Counter, repr=False)
    # The days with an address that is not of Databricks' own clients.
    days_with_origins: set[int] = field(default_factory=set, compare=False, repr=False)
    runs: RunCoverage = field(default_factory=RunCoverage)
    lost: list[LostRows] = field(default_factory=list)
    # The objects that exist, by all the evidence. Each of `days` shares it.
    known: KnownNames = field(default_factory=KnownNames, compare=False, repr=False)

    def on(self, day: int) -> "Coverage":
        """The coverage of one UTC day, which may have no events."""
        lost = [each for each in self.lost if each.day in (None, day)]
        on_day, statements = self.days.get(day, Coverage()), self.statements_by_day[day]
        return replace(
            on_day,
            lost=lost,
            known=self.known,
            statements=statements,
            statements_by_day=self.statements_by_day,
            has_row_counts=self.has_row_counts,
            has_downloads=self.has_downloads,
            days_with_origins=self.days_with_origins,
        )

    def with_runs(self, reports: pl.DataFrame) -> "Coverage":
        """The same with the coverage of pipeline runs.

        `reports` must be all the reports on them.
        """
        return replace(self, runs=RunCoverage.of(reports))

    def add(self, events: pl.LazyFrame, policy: Policy, *, is_stored: bool = False) -> None:
        """Count more events. Lineage's reads and statements cover no day.

        With `is_stored` they can be read again, so the principals' days are not collected until a
        report needs them, and `known` must have been given.
        """
        if not is_stored:
            self.known.add(named_by_events(events))
        statements = events.filter(IS_STATEMENT).group_by(day=TIME_US // DAY_US)
        counted = statements.agg(pl.len(), pl.col("rows").count()).collect(engine="streaming")
        self.statements_by_day.update(dict(counted["day", "len"].iter_rows()))
        self.has_row_counts |= bool(counted["rows"].sum())
        self.statements = self.statements_by_day.total()
        events, read = events.filter(IS_AUDIT), is_read(policy)
        # Outside the groups each test is made once, and on whole columns.
        tested = events.with_columns(is_read=read, is_download=IS_DOWNLOAD).with_columns(
            is_named=_IS_READ & pl.col("object").is_not_null(),
            is_in_full=_IS_READ & NAMES_IN_FULL,
            is_shared=_IS_READ & pl.col("action").is_in(SHARING_READS),
        )
        groups = (
            tested.group_by("workspace_id", "metastore_id", day=TIME_US // DAY_US)
            .agg(
                events=pl.len(),
                reads=_IS_READ.sum(),
                downloads=pl.sum("is_download"),
                objects=pl.col("object").count(),
                named=pl.sum("is_named"),
                in_full=pl.sum("is_in_full"),
                shared=pl.sum("is_shared"),
                with_status=pl.col("status_code").count(),
                addresses=pl.col("source_ip").count(),
                actions=pl.col("action").unique(),
                first_us=TIME_US.min(),
                last_us=TIME_US.max(),
            )
            .collect(engine="streaming")
        )
        for counts in groups.iter_rows(named=True):
            self._count(counts)
            empty = Coverage(reading_days=self.reading_days, known=self.known)
            day = self.days.setdefault(counts["day"], empty)
            day._count(counts)
        if groups["addresses"].sum():
            self.days_with_origins.update(_days_with_origins(events))
        if groups["shared"].sum():
            self._count_short_share_reads(events.filter(read, _IS_SHORT_SHARED))
        for change in _changes(events):
            self.changes.add(change)
            self.days[change.time_us // DAY_US].changes.add(change)
        days = events.filter(read).select("principal", day=TIME_US // DAY_US).unique()
        self.reading_days.append(days if is_stored else days.collect().lazy())

    def days_of_metastore(self, metastore_id: str) -> set[int]:
        """The days with events of that metastore. A read that names no metastore may be one.

        A login names none either, but shows nothing of any. A metastore that no event names has no
        days, unless no event names any.
        """
        named = {day for day, on_day in self.days.items() if metastore_id in on_day.metastores}
        if self.metastores and not named:
            return set()
        return named | {day for day, on_day in self.days.items() if on_day.reads_without_metastore}

    def only(self, days: Iterable[int]) -> "Coverage":
        """The events, reads and metastores of some of its days."""
        kept = {day: self.days[day] for day in days if day in self.days}
        return Coverage(
            events=sum(on_day.events for on_day in kept.values()),
            reads=sum(on_day.reads for on_day in kept.values()),
            metastores={name for on_day in kept.values() for name in on_day.metastores},
            days=kept,
        )

    def learning(self) -> tuple[int, int]:
        """How many readers have too few days for a baseline, and how many readers there are."""
        days = self._days_by_principal()
        return days.filter(pl.col("len") <= LEARNED_DAYS).height, days.height

    def has_a_baseline(self) -> bool:
        learning, readers = self.learning()
        return learning < readers

    def readers_by_day(self) -> pl.DataFrame:
        """Each `principal` and `day` with a read. One day's coverage gives other days' too."""
        if not self.reading_days:
            return pl.DataFrame(schema={"principal": pl.String, "day": pl.Int64})
        days = pl.concat(self.reading_days).unique().collect(engine="streaming")
        self.reading_days[:] = [days.lazy()]
        return days

    def _count_short_share_reads(self, reads: pl.LazyFrame) -> None:
        """A day's reads of one name by one recipient all take the time of the last."""
        days = reads.group_by("object", "principal", day=TIME_US // DAY_US)
        counts = days.agg(TIME_US.max(), pl.len()).collect(engine="streaming")
        for name, recipient, day, time_us, count in counts.iter_rows():
            for coverage in (self, self.days[day]):
                coverage.short_share_reads[name, recipient, time_us] += count

    def _days_by_principal(self) -> pl.DataFrame:
        if self.last_us is None:
            return pl.DataFrame(schema={"len": pl.Int64})
        days = self.readers_by_day().filter(pl.col("day") <= self.last_us // DAY_US)
        return days.group_by("principal").len()

    def document(self) -> dict[str, Any]:
        return {
            "events": self.events,
            "reads": self.reads,
            "first_event_time": None if self.first_us is None else iso(self.first_us),
            "last_event_time": None if self.last_us is None else iso(self.last_us),
            "workspaces": sorted(self.workspaces),
            "metastores": sorted(self.metastores),
        }

    def _count(self, counts: dict[str, Any]) -> None:
        self.events += counts["events"]
        self.reads += counts["reads"]
        self.has_downloads |= bool(counts["downloads"])
        self.actions.update(counts["actions"])
        self.events_naming_object += counts["objects"]
        self.reads_naming_object += counts["named"]
        self.reads_in_full += counts["in_full"]
        self.reads_without_metastore += 0 if counts["metastore_id"] else counts["reads"]
        self.addresses += counts["addresses"]
        self.events_with_status += counts["with_status"]
        if self.first_us is None or counts["first_us"] < self.first_us:
            self.first_us = counts["first_us"]
        if self.last_us is None or counts["last_us"] > self.last_us:
            self.last_us = counts["last_us"]
        # Workspace 0 is the account itself.
        self.workspaces |= {counts["workspace_id"]} - {None, "0"}
        self.metastores |= {counts["metastore_id"]} - {None}


def _days_with_origins(events: pl.LazyFrame) -> set[int]:
    agents = events.drop_nulls("source_ip").select("user_agent", day=TIME_US // DAY_US).unique()
    rows = agents.collect(engine="streaming").iter_rows()
    return {day for agent, day in rows if client_of(agent or "") != DATABRICKS}


def _changes(events: pl.LazyFrame) -> Iterable[ChangeEvent]:
    action, name = pl.col("action"), pl.col("object")
    found = events.filter(
        action.is_in([*_OF_ACCESS, *_OF_OBJECTS]),
        action.is_in(_OF_ACCESS) | name.is_null(),
        outcome=OK,
    ).select(TIME_US, action, name.cast(pl.String).fill_null(""))
    return map(ChangeEvent._make, found.collect(engine="streaming").iter_rows())
