"""Replacing and deleting a table's data files: merging, rewriting and purging.

All of it is safe beside any number of writers. A change is committed only if the files that it
replaces are still listed.
"""

import logging
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import polars as pl
from deltalake.transaction import AddAction

from pipeline.evidence import compaction, parquet
from pipeline.evidence.commits import FENCE, CommittingTable
from pipeline.evidence.data_files import DayFiles, with_enough_rows
from pipeline.evidence.parquet import Change
from pipeline.evidence.partition_ranges import OWN_FILE_ROWS, partition_numbers
from pipeline.evidence.storage import storage_errors
from pipeline.model.errors import DamagedEvidenceError

log = logging.getLogger(__name__)

_FILES_A_COMMIT = 32
_SMALL_FILES = 48


class MaintainedTable(CommittingTable):
    """A table whose stored files can be replaced."""

    # How many partitions the audit topic has, where the writer knows.
    audit_partitions: int | None = None

    def stray_files(self) -> set[str]:
        """Data files that the log has neither added nor removed."""
        with storage_errors(self.url, "read"):
            return self._folder.data_files() - self._paths() - self._vacuumable(0, full=False)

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
            fence, old, new = self.note(FENCE), [], []
            with self._writing("rewrite"), self._unless_replaced(part):
                for path in part:
                    if frames := parquet.changed(self._folder, self.layout, path, change):
                        old.append(path)
                        new += self._write_instead_of([path], frames, is_new=True)
                if self._swap("rewrite", old, new, fence):
                    count += len(old)
                    done.update(part, (added.path for added in new))
                    chosen.difference_update(part)
        return count

    def drop(self, files: Iterable[str]) -> bool:
        """Take whole files out unread. It does nothing if another process has replaced one."""
        return self._swap("rewrite", list(files), [], None)

    def merge(self, paths: Sequence[str]) -> None:
        """Merge files of one date, all or none of which hold rows kept apart.

        They become one, but for audit partitions that have enough rows for a file of their own.
        It gives way to any other change to them, and leaves damaged files for a repair.
        """
        if set(paths) <= self._paths():
            fence = self.note(FENCE)
            frames = (f for p in paths for f in parquet.batches(self._folder, self.layout, p))
            try:
                with self._writing("compact"), self._unless_replaced(paths):
                    new = self._write_instead_of(paths, frames, is_new=False)
                    self._swap("compact", paths, new, fence, is_new=False)
            except DamagedEvidenceError as error:
                log.warning("Some small files have not been merged. %s", error)
                found = self._checker.read_all(self._files_at(paths))
                self._unmergeable.update([each.path for each in found] or paths)

    def mergeable_files(self) -> pl.DataFrame:
        """`files`, without those in which a merge has found damage."""
        return self.files().filter(~pl.col("path").is_in(list(self._unmergeable)))

    def compact(self) -> bool:
        """Merge the files of any one date that has many small ones. False if none has."""
        if paths := next(compaction.urgent_merges(self.mergeable_files(), _SMALL_FILES), None):
            self.merge(paths)
        return bool(paths)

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
                self.set_note(FENCE, lambda _: uuid.uuid4().hex)
                unlisted -= self._paths()
            if unlisted:
                # What a damaged entry added looks like the leftovers of a crash.
                self._refuse(self._log.quick_check())
                self._sync()
            for path in unlisted:
                self._folder.delete(path)
        return len(unlisted)

    @cached_property
    def _unmergeable(self) -> set[str]:
        return set()

    def _vacuumable(self, hours: int, *, full: bool) -> set[str]:
        assert self._delta is not None
        return set(self._delta.vacuum(hours, enforce_retention_duration=False, full=full))

    def _write_instead_of(
        self, paths: Sequence[str], frames: Iterable[pl.DataFrame], *, is_new: bool
    ) -> list[AddAction]:
        """Write the rows of some files of one date, which `frames` may have changed."""
        files, column = self._files_at(paths), self.layout.principal_column
        partitions = self.audit_partitions or files.select(pl.max("partitions")).item()
        own: set[int] = set()
        if partitions and column and files["rows"].sum() >= OWN_FILE_ROWS:
            names = pl.concat(
                rows[column]
                for path in paths
                for rows in parquet.batches(self._folder, self.layout, path, [column])
            )
            own = with_enough_rows(partition_numbers(names, partitions))
        day, is_apart = files["date"][0], parquet.APART in paths[0]
        return DayFiles(self._folder, self.layout, day, is_new, is_apart, partitions).write(
            frames, own
        )

    def _files_at(self, paths: Iterable[str]) -> pl.DataFrame:
        return self.files().filter(pl.col("path").is_in(list(paths)))

    @contextmanager
    def _unless_replaced(self, paths: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except OSError:
            self.refresh()
            if set(paths) <= self._paths():
                self._refuse(self._still_listed(self._checker.read_all(self._files_at(paths))))
                raise
