"""Writing to one Delta table, whose commits carry the Kafka offsets that they cover."""

import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from deltalake import (
    ColumnProperties,
    CommitProperties,
    DeltaTable,
    PostCommitHookProperties,
    Transaction,
    WriterProperties,
    write_deltalake,
)
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from pipeline.errors import StaleWriterError
from pipeline.evidence import compaction, parquet, private
from pipeline.evidence.parquet import Change
from pipeline.evidence.parquet import Layout as Layout
from pipeline.evidence.snapshot import FORMAT_VERSION, NOTE_PREFIX, Snapshot
from pipeline.evidence.storage import Folder, delta_options, is_local, storage_errors

_ATTEMPTS = 200
_FILES_A_COMMIT = 32
_SMALL_FILES = 48
_SHORT_LOG = 20
_MANY_ROWS = 10_000
_FENCE = "purge"
# Delta's own 30 days would be half a million commits, all listed whenever the table is opened.
_SHORT_HISTORY = dict.fromkeys(
    ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration"), "interval 6 hours"
)
# Cleaning lists the whole log, so `trim_log` does it, and not every commit.
_NO_CLEANING = PostCommitHookProperties(cleanup_expired_logs=False)


class Table(Snapshot):
    """Any number of processes may write at once. One object is for one thread."""

    @classmethod
    def create(cls, root: str, layout: Layout, topics_identity: str) -> "Table":
        """Open it for writing, making it if need be."""
        table = cls.open(root, layout)
        with table._writing("create"):
            if not table.exists:
                notes = {"format": str(FORMAT_VERSION), "topics": topics_identity}
                # Another process may be creating it at this moment.
                with suppress(CommitFailedError):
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
                if not table.refresh():
                    raise OSError("its first commit was refused")
        return table

    def offset(self, source: str) -> int:
        """Everything that this source holds before this offset is in the table."""
        self._told[source] = self._offset(source)
        return self._told[source]

    def append(self, rows: pl.DataFrame, offsets: Mapping[str, int]) -> None:
        """Commit the rows and the offsets together, or neither.

        Raises StaleWriterError if another writer has moved one of them since we looked at it.
        """
        for source in offsets.keys() - self._told.keys():
            self.offset(source)
        covered = [Transaction(f"auditline:{source}", at) for source, at in offsets.items()]
        plain = ColumnProperties(dictionary_enabled=False, statistics_enabled="NONE")

        def write(delta: DeltaTable) -> None:
            if any(self._offset(source) != self._told[source] for source in offsets):
                raise StaleWriterError(f"a concurrent writer has committed to {self.url}")
            self._folder.require_room(int(rows.estimated_size()) // 4)
            if rows.height >= _MANY_ROWS:
                return self._write_ourselves(delta, rows, covered)
            write_deltalake(
                delta,
                rows.select(self.layout.schema.names()),
                mode="append",
                commit_properties=CommitProperties(app_transactions=covered),
                post_commithook_properties=_NO_CLEANING,
                writer_properties=WriterProperties(
                    compression="ZSTD",
                    compression_level=1,
                    column_properties=dict.fromkeys(self.layout.varied, plain),
                ),
            )

        self._commit("write", write)
        self._told.update(offsets)

    def _write_ourselves(
        self, delta: DeltaTable, rows: pl.DataFrame, covered: list[Transaction]
    ) -> None:
        """In half the processor time that Delta's own writer takes."""
        days: dict[Any, pl.DataFrame] = {(None,): rows}
        if column := self.layout.date_column:
            first = rows[column][0]
            is_one = (rows[column] == first).all()
            days = {(first,): rows} if is_one else rows.partition_by(column, as_dict=True)
        written = (
            parquet.write_file(self._folder, self.layout, day, [part], is_new=True)
            for (day,), part in days.items()
        )
        new = list(filter(None, written))
        try:
            self._commit_files(delta, new, covered)
        except CommitFailedError:
            # A purge may have taken them, so the next attempt writes its own.
            for added in new:
                self._folder.delete(added.path)
            raise
        self.refresh()

    def _commit_files(
        self,
        delta: DeltaTable,
        actions: Sequence[AddAction | RemoveAction],
        covered: list[Transaction] | None = None,
    ) -> None:
        delta.create_write_transaction(
            list(actions),
            "append",
            delta.schema(),
            self.layout.date_column,
            # Only the caller may decide that another's commit does not matter.
            commit_properties=CommitProperties(max_commit_retries=0, app_transactions=covered),
            post_commithook_properties=_NO_CLEANING,
        )

    def set_note(self, name: str, revise: Callable[[str | None], str]) -> None:
        """`revise` is given the note as it stands."""
        self._configure(lambda: {NOTE_PREFIX + name: revise(self.note(name))})

    def rewrite(
        self, change: Change, files: Iterable[str] | None = None, *, at_once: bool = False
    ) -> int:
        """Replace the rows of some files, or of all, and say how many files changed.

        `change` gets a file a batch at a time, without the date column, and may drop rows or alter
        anything but their date. It must be harmless to repeat: if another process replaces a
        chosen file meanwhile, every file that has appeared since goes through it too. With
        `at_once`, readers see all of the change or none. Old files stay until `purge`.
        """
        known = self._paths()
        self.refresh()
        chosen = set(self._paths() if files is None else files)
        # If a chosen file had gone before we last looked, its rows may be in any of the others.
        done = known - chosen if files is not None and chosen <= known else set()
        count = 0
        while chosen:
            if not chosen <= self._paths():
                chosen = self._paths() - done
            part = sorted(chosen)[: None if at_once else _FILES_A_COMMIT]
            fence, old, new = self.note(_FENCE), [], []
            with self._writing("rewrite"), self._unless_replaced(part):
                for path in part:
                    if frames := parquet.changed(self._folder, self.layout, path, change):
                        old.append(path)
                        new += self._write_file(path, frames, is_new=True)
                if self._replace(old, new, fence, is_new=True):
                    count += len(old)
                    done.update(part, (added.path for added in new))
                    chosen.difference_update(part)
        return count

    def drop(self, files: Iterable[str]) -> bool:
        """Take whole files out unread. It does nothing if another process has replaced one."""
        return self._replace(list(files), [], None, is_new=True)

    def merge(self, paths: Sequence[str]) -> None:
        """Make one file of several of one date. It gives way to any other change to them."""
        if set(paths) <= self._paths():
            fence = self.note(_FENCE)
            frames = (f for p in paths for f in parquet.batches(self._folder, self.layout, p))
            with self._writing("compact"), self._unless_replaced(paths):
                new = self._write_file(paths[0], frames, is_new=False)
                self._replace(paths, new, fence, is_new=False)

    def compact(self) -> None:
        """Merge the files of any one date that has many small ones."""
        if paths := next(compaction.crowds(self.files(), _SMALL_FILES), None):
            self.merge(paths)

    def purge(self, grace_hours: int = 0) -> int:
        """Delete the files that the table no longer lists, or never did, and say how many.

        Without a grace, a question that began on them fails and must be asked again.
        """
        self.refresh()
        if self._delta is None:
            return 0
        with self._writing("purge"):
            unlisted = self._folder.data_files() - self._paths()
            if unlisted and grace_hours:
                unlisted &= self._vacuumable(grace_hours, full=True)
            if unlisted and unlisted - self._vacuumable(0, full=False):
                # Some writer may be about to commit one of these. Delta refuses every commit
                # that began before a change of properties, so it will write its rows again.
                self.set_note(_FENCE, lambda _: uuid.uuid4().hex)
                unlisted -= self._paths()
            for path in unlisted:
                self._folder.delete(path)
        return len(unlisted)

    def trim_log(self) -> None:
        """Keep opening quick. The checkpoint carries the offsets."""
        if self._delta is not None:
            self._configure(self._settings)
        if self._delta is not None and self.version >= _SHORT_LOG:
            with self._writing("trim the log of"):
                self._delta.create_checkpoint()
                self._delta.cleanup_metadata()

    @cached_property
    def _folder(self) -> Folder:
        return Folder(self.url)

    @cached_property
    def _told(self) -> dict[str, int]:
        return {}

    def _offset(self, source: str) -> int:
        with storage_errors(self.url, "read"):
            return (self._delta and self._delta.transaction_version(f"auditline:{source}")) or 0

    def _paths(self) -> set[str]:
        return set(self.files()["path"])

    def _settings(self) -> dict[str, str]:
        """An operator's own length of history stands."""
        history = {key: self.properties.get(key, value) for key, value in _SHORT_HISTORY.items()}
        return history | {"delta.dataSkippingStatsColumns": ",".join(self.layout.ranged_columns)}

    def _vacuumable(self, hours: int, *, full: bool) -> set[str]:
        assert self._delta is not None
        return set(self._delta.vacuum(hours, enforce_retention_duration=False, full=full))

    def _configure(self, wanted: Callable[[], dict[str, str]]) -> None:
        def alter(delta: DeltaTable) -> None:
            if not (properties := wanted()).items() <= self.properties.items():
                delta.alter.set_table_properties(properties, raise_if_not_exists=False)

        self._commit("write", alter)

    def _write_file(
        self, beside: str, frames: Iterable[pl.DataFrame], *, is_new: bool
    ) -> list[AddAction]:
        day = self.files().filter(path=beside)["date"].item()
        added = parquet.write_file(self._folder, self.layout, day, frames, is_new=is_new)
        return [added] if added else []

    def _replace(
        self, old: Sequence[str], new: list[AddAction], fence: str | None, *, is_new: bool
    ) -> bool:
        """False if an old file has gone, or a purge may have taken a new one."""

        def swap(delta: DeltaTable) -> None:
            if not set(old) <= self._paths() or (new and self.note(_FENCE) != fence):
                raise StaleWriterError
            now_ms = int(time.time() * 1_000)
            self._commit_files(delta, [*(RemoveAction(path, is_new, now_ms) for path in old), *new])

        try:
            if old:
                self._commit("rewrite", swap)
                self.refresh()
        except StaleWriterError:
            for added in new:
                self._folder.delete(added.path)
            return False
        return True

    def _commit(self, verb: str, attempt: Callable[[DeltaTable], None]) -> None:
        """Try on the latest snapshot, and again for as long as others get in first."""
        self.refresh()
        assert self._delta is not None
        with self._writing(verb):
            for number in range(1, _ATTEMPTS + 1):
                try:
                    return attempt(self._delta)
                except CommitFailedError:
                    time.sleep(random.uniform(0, 0.005 * min(number, 20)))
                    if not self.refresh() or number == _ATTEMPTS:
                        raise

    @contextmanager
    def _unless_replaced(self, paths: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except OSError:
            self.refresh()
            if set(paths) <= self._paths():
                raise

    @contextmanager
    def _writing(self, verb: str) -> Iterator[None]:
        if is_local(self.url):
            private.write_privately()
            private.tighten(Path(self.url))
        with storage_errors(self.url, verb):
            yield
