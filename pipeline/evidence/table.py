"""Adding rows to one Delta table, whose commits carry the Kafka offsets that they cover."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import polars as pl
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction

from pipeline.evidence.commits import FENCE
from pipeline.evidence.commits import UPGRADED_FROM as UPGRADED_FROM
from pipeline.evidence.data_files import write_new_rows
from pipeline.evidence.delta_log import recover_from_power_cut
from pipeline.evidence.parquet import Layout as Layout
from pipeline.evidence.snapshot import CONTINUED_BY, NOTE_PREFIX
from pipeline.evidence.storage import delta_options, storage_errors
from pipeline.evidence.upkeep import MaintainedTable
from pipeline.model.errors import StaleWriterError

_RESTORES = "auditline.restores"


class Table(MaintainedTable):
    """A table open for writing. Any number of processes may write; one object is for one thread."""

    _restores_seen = 0
    # The identity of the topics that it was opened for.
    _writing_for: str | None = None

    @classmethod
    def create(cls, root: str, layout: Layout, topics_identity: str) -> "Table":
        """Open it for writing, making it if need be."""
        recover_from_power_cut(f"{root}/{layout.name}")
        table = cls.open(root, layout)
        table._writing_for = topics_identity
        with table._writing("create"):
            if not table.exists:
                notes = {"format": str(layout.version), "topics": topics_identity}
                try:
                    DeltaTable.create(
                        table.url,
                        pl.DataFrame(schema=layout.schema).to_arrow().schema,
                        mode="ignore",
                        partition_by=layout.date_column,
                        configuration=table._settings()
                        | {NOTE_PREFIX + name: value for name, value in notes.items()},
                        storage_options=delta_options(table.url) or None,
                        commit_properties=CommitProperties(max_commit_retries=0),
                        raise_if_key_not_exists=False,
                    )
                except (DeltaError, OSError):
                    # Another process may have got in first, or only the answer was lost.
                    if not table.refresh():
                        raise
                table.refresh()
                if not table.exists:
                    raise OSError("its first commit was refused")
                table._sync()
        return table

    def source(self, partition: object) -> str:
        """The name under which a Kafka partition's offset is kept, apart from other clusters'."""
        identity = self._writing_for or self.topics_identity
        return str(partition) if identity == self.note("topics") else f"{identity}/{partition}"

    def pass_to_our_topics(self) -> None:
        """From now on, it refuses the offsets of any topics but those that it was opened for."""
        if (identity := self._writing_for) and identity != self.topics_identity:
            self.set_note(CONTINUED_BY, lambda _: identity)

    def offset(self, source: str) -> int:
        """The offset before which everything from this source is in the table."""
        with storage_errors(self.url, "write"):
            # The last writer may have died between its commit and its sync.
            self._sync()
        if not self._offsets_given:
            self._restores_seen = self.restores()
        self._offsets_given[source] = self.stored_offset(source)
        return self._offsets_given[source]

    def append(
        self,
        rows: pl.DataFrame,
        offsets: Mapping[str, int],
        require_new: Callable[[], None] = lambda: None,
    ) -> None:
        """Commit the rows and the offsets together, or neither.

        Raises StaleWriterError if another writer has moved one of them since we looked at it,
        or a repair has since restored rows, which these may repeat. `require_new` sees the very
        snapshot that the commit builds on, and may raise it too.
        """
        for source in offsets.keys() - self._offsets_given.keys():
            self.offset(source)
        covered = [Transaction(f"auditline:{source}", at) for source, at in offsets.items()]

        def check() -> None:
            if offsets and self._writing_for not in (None, self.topics_identity):
                raise StaleWriterError(f"other topics have taken over {self.url}")
            if any(self.stored_offset(source) != self._offsets_given[source] for source in offsets):
                raise StaleWriterError(f"a concurrent writer has committed to {self.url}")
            if offsets and self.restores() != self._restores_seen:
                raise StaleWriterError(f"a repair has restored rows to {self.url}")
            require_new()

        while True:
            fence = self.note(FENCE)
            with self._writing("write"):
                self._folder.require_room(int(rows.estimated_size()) // 4)
                new = self._write(rows)
            if self._swap("write", [], new, fence, covered=covered, check=check):
                break
        self._offsets_given.update(offsets)

    def restores(self) -> int:
        """How many commits of restored rows the table has had."""
        with storage_errors(self.url, "read"):
            return (self._delta and self._delta.transaction_version(_RESTORES)) or 0

    def restore(
        self,
        damaged: Sequence[str],
        parts: Iterable[pl.DataFrame],
        before_commit: Callable[[], None],
        check: Callable[[], None],
    ) -> bool:
        """Put rows in the place of damaged files, in one commit. False if it must be done anew.

        `check` sees the very snapshot that the commit builds on, and may raise StaleWriterError.
        """
        fence, restores = self.note(FENCE), self.restores()
        with self._writing("repair"):
            new = [f for rows in parts for f in self._write(rows)]
        if not (damaged or new):
            return True
        before_commit()

        def check_all() -> None:
            if self.restores() != restores:
                raise StaleWriterError
            check()

        covered = [Transaction(_RESTORES, restores + 1)]
        with suppress(StaleWriterError):
            return self._swap("repair", damaged, new, fence, covered=covered, check=check_all)
        return False

    @cached_property
    def _offsets_given(self) -> dict[str, int]:
        return {}

    def _write(self, rows: pl.DataFrame) -> list[AddAction]:
        return write_new_rows(self._folder, self.layout, rows, self.audit_partitions)

    def stored_offset(self, source: str) -> int:
        """As `offset`, for one who only reads."""
        with storage_errors(self.url, "read"):
            return (self._delta and self._delta.transaction_version(f"auditline:{source}")) or 0
