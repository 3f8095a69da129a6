"""The write buffer of the events, whose table several archivers add to at once."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import polars as pl

from consumers.archiver.topic_rows import event_rows
from consumers.archiver.write_buffers import WriteBuffer
from pipeline.catalog.context import Context
from pipeline.evidence.partition_ranges import Partitions, partition_numbers
from pipeline.evidence.table import Table
from pipeline.kafka.audit_batches import Batch
from pipeline.model.errors import StaleWriterError
from pipeline.model.events import IDENTITY, time_span, unseen
from pipeline.privacy.stored_rows import without_erased, without_unwanted_sql

# Decoded. A commit needs a little more, for the rows that it is writing.
_BYTES = 64 << 20


class EventBuffer(WriteBuffer[Batch]):
    """Stores each event once, whichever partitions and workers its copies come through.

    Copies nearly always share a partition. They do not where an erasure or an upgrade has changed
    their principal, so a commit is also compared with what others have stored while it was made.
    """

    def __init__(self, table: Table, partitions: int, context: Callable[[], Context]) -> None:
        super().__init__(table, event_rows, _BYTES, context, self._unseen)
        table.audit_partitions = self._partitions = partitions
        # The files that the rows being committed have been compared with.
        self._compared: set[str] = set()

    def _storable(self, items: list[Batch], context: Context) -> pl.DataFrame:
        rows = self._to_rows(items)
        # Looking for SQL text costs as much as writing the file.
        if not all(batch.is_without_sql for batch in items):
            rows = without_unwanted_sql("events", rows, context.policy)
        return without_erased("events", rows, context.erasures)

    def _unseen(self, rows: pl.DataFrame) -> pl.DataFrame:
        self._compared = set(self.table.files()["path"])
        keys = rows.select(*IDENTITY, "event_date").with_row_index()
        # Date by date, so that one late row does not have all the time since then searched.
        new = pl.concat(unseen(day, self._rivals(day)) for day in keys.partition_by("event_date"))
        return rows if new.height == rows.height else rows[new["index"].sort()]

    def _append(self, rows: pl.DataFrame, offsets: Mapping[str, int]) -> None:
        self.table.append(rows, offsets, partial(self._require_new, rows))

    def _require_new(self, rows: pl.DataFrame) -> None:
        if rows.is_empty() or self._compared.issuperset(self.table.files()["path"]):
            return
        keys = rows[IDENTITY]
        try:
            is_new = unseen(keys, self._rivals(keys, self._compared)).height == keys.height
        except (OSError, pl.exceptions.ComputeError):
            # An erasure has deleted a file since. Starting again compares with what replaced it.
            is_new = False
        if not is_new:
            raise StaleWriterError(f"another archiver has stored these events in {self.table.url}")

    def _rivals(self, keys: pl.DataFrame, skipped: Collection[str] = ()) -> pl.LazyFrame:
        numbers = partition_numbers(keys["principal"].unique(), self._partitions).unique()
        held = Partitions(numbers.to_list(), self._partitions)
        return self.table.scan(*time_span(keys), held, skipped=skipped)
