"""The options that every parser takes, and the result that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

import polars as pl

from pipeline.model.events import EVENT_SCHEMA
from pipeline.model.facts import Fact
from pipeline.model.links import link_frame
from pipeline.model.rejects import Reject
from pipeline.model.run_events import report_frame
from producers.parsers.common.snapshot_rows import Row, SnapshotRows

# Where `has_id` is false, `event_id` is a hash of the row's content. `EventSorter` numbers the
# repeats within each file, because identical rows without ids are separate events.
PARSED_SCHEMA: Final = pl.Schema({**EVENT_SCHEMA, "has_id": pl.Boolean()})
NO_EVENTS: Final = pl.DataFrame(schema=PARSED_SCHEMA)


@dataclass(frozen=True)
class ReadOptions:
    """What the user or the feed supplies that the rows themselves do not say."""

    # When the rows were received. It dates undated snapshots, and bounds how new a row may be.
    now_us: int
    # The time of snapshots that have none of their own.
    as_of_us: int | None = None
    # The zone of times that name none.
    timezone: str = "UTC"
    # "dmy" or "mdy", for dates such as 03/04/2026.
    date_order: str | None = None
    # Our name for a column -> the file's header, for headers that cannot be guessed.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The action of every row in an audit file that has no action column.
    action: str | None = None
    # The metastore of rows that name none.
    metastore_id: str | None = None
    # What the rows of dated snapshots have stated, by their shape and then their other cells.
    dated_rows: dict[object, Mapping[str | None, Row]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )


@dataclass
class Parsed:
    """One piece of one file, small enough to hold in memory.

    Each row of the piece is in exactly one of `events`, `listed`, `lineage_rows`, `run_rows`,
    `statement_rows` and `rejects`.
    """

    source: str
    # "audit", "grants", "owners", "tags", "groups", "masks" and so on.
    kind: str
    # What the file was taken for, in words: "system.access.audit as JSON Lines".
    shape: str
    events: pl.DataFrame = field(default_factory=NO_EVENTS.clone)
    # The line or offset of each of those, which never falls.
    event_lines: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.Int64))
    # The facts that those events state: a grant given, an owner changed, a member added.
    changes: list[Fact] = field(default_factory=list)
    # For each row of a snapshot, the facts that it states.
    listed: SnapshotRows = field(default_factory=SnapshotRows)
    # What lineage rows state, and the renames that audit events state.
    links: pl.DataFrame = field(default_factory=link_frame().clone)
    # How many rows or documents of lineage were used. One can state any number of links.
    lineage_rows: int = 0
    # The reads that those rows show, as events. The rows count as lineage, so these count nowhere.
    lineage_reads: pl.DataFrame = field(default_factory=NO_EVENTS.clone)
    # Reports about pipeline runs, from rows of their own and from OpenLineage events.
    runs: pl.DataFrame = field(default_factory=report_frame().clone)
    # How many rows were used for a report alone. OpenLineage events count as lineage.
    run_rows: int = 0
    # The rows of query history as events, with the copies that some need, and how many rows.
    statements: pl.DataFrame = field(default_factory=NO_EVENTS.clone)
    statement_rows: int = 0
    rejects: list[Reject] = field(default_factory=list)
    # Choices that were made for the user, such as a title row passed over.
    notes: list[str] = field(default_factory=list)
    # How many of the file's stored bytes this piece covers, for the progress bar.
    size: int = 0

    @property
    def usable_rows(self) -> int:
        counted = self.lineage_rows + self.run_rows + self.statement_rows
        return self.events.height + len(self.listed) + counted

    @property
    def other_events(self) -> pl.DataFrame:
        """The events that are no audit rows. They travel and are stored with those that are."""
        return pl.concat([self.lineage_reads, self.statements])
