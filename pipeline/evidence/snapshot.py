"""Reading one Delta table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from pipeline.evidence.damage import Damage, FileChecker
from pipeline.evidence.delta_log import DeltaLog
from pipeline.evidence.parquet import Layout
from pipeline.evidence.partition_ranges import Partitions, with_ranges
from pipeline.evidence.storage import (
    Folder,
    delta_options,
    scan_parquet,
    storage_error,
    storage_errors,
)
from pipeline.model.errors import DamagedEvidenceError, InputError
from pipeline.model.times import from_us

T = TypeVar("T")

NOTE_PREFIX = "auditline."
# It changes whenever a repair has replaced an entry of the log.
LOG_REPAIRED = "log_repaired.v1"
# The identity of the topics that last took over from others. The first ones' is the note `topics`.
CONTINUED_BY = "continued_by.v1"
_MOMENT = pl.Datetime("us", "UTC")


class Snapshot:
    """One version of a table.

    It sees no later commit until it is refreshed, as every write does.
    """

    def __init__(self, layout: Layout, url: str, *, checks_log: bool = True) -> None:
        """Only a repair may skip the log's check: Delta takes an emptied entry for no change."""
        self.layout = layout
        self.url = url
        self._folder = Folder(url)
        self._log = DeltaLog(self._folder)
        self._checker = FileChecker(self._folder, layout)
        self._checks_log = checks_log
        self._listed: tuple[int, pl.DataFrame] | None = None
        self._first_stored: dict[str, datetime] = {}
        self._load()
        self._require_known_format()

    @classmethod
    def open(cls, root: str, layout: Layout) -> Self:
        """Open a table. One that does not exist reads as empty."""
        return cls(layout, f"{root}/{layout.name}")

    @property
    def exists(self) -> bool:
        return self._delta is not None

    @property
    def version(self) -> int:
        return self._delta.version() if self._delta else -1

    @property
    def id(self) -> str | None:
        return str(self._delta.metadata().id) if self._delta else None

    @property
    def topics_identity(self) -> str | None:
        """The identity of the topics that feed the table now."""
        return self.note(CONTINUED_BY) or self.note("topics")

    @property
    def properties(self) -> dict[str, str]:
        return self._delta.metadata().configuration if self._delta else {}

    def note(self, name: str) -> str | None:
        """A table property of our own."""
        return self.properties.get(NOTE_PREFIX + name)

    def refresh(self) -> bool:
        """Move on to the latest commit, and say whether there was a newer one."""
        before, repaired = self.version, self.note(LOG_REPAIRED)
        # delta-rs keeps the credentials that it was opened with, and they may be about to end.
        if self._delta and self._options == delta_options(self.url):
            with self._reading_log():
                self._delta.update_incremental()
            if self.note(LOG_REPAIRED) != repaired:
                self._load()
        else:
            self._load()
        if self.version != before:
            self._require_known_format()
        return self.version != before

    def read_latest(self, read: Callable[[], T]) -> T:
        """Run `read` on the latest commit, and again if its files are deleted under it."""
        self.refresh()
        while True:
            try:
                return read()
            except (OSError, pl.exceptions.ComputeError) as error:
                if not self.refresh():
                    self._refuse(self.damage())
                    raise storage_error(self.url, "read", error) from None

    def damage(self) -> list[Damage]:
        """Read every file that the table lists, whole."""
        with storage_errors(self.url, "read"):
            return self._still_listed(self._checker.read_all(self.files()))

    def files(self) -> pl.DataFrame:
        """A row a file: `path`, `rows`, `bytes`, `date`, and the `first` and `last` time.

        Also when it was `written`, and `first_stored` and `last_stored`, which older files lack,
        and the range of its audit partitions.
        """
        if self._listed is None or self._listed[0] != self.version:
            self._listed = self.version, with_ranges(self._list_files())
        return self._listed[1]

    def files_with_stored_times(self) -> pl.DataFrame:
        """`files`, having read `first_stored`, once, from each file that lacks it."""
        files, path = self.files(), pl.col("path")
        is_unread = pl.col("first_stored").is_null() & ~path.is_in(list(self._first_stored))
        unread = self.scan_files(files.filter(is_unread)["path"]).group_by("path")
        found = unread.agg(pl.col("stored_at").min()).collect(engine="streaming")
        self._first_stored.update(found.iter_rows())
        read = pl.Series([self._first_stored.get(each) for each in files["path"]], dtype=_MOMENT)
        return files.with_columns(pl.col("first_stored").fill_null(read))

    def count(self) -> int:
        return int(self.files()["rows"].sum())

    def scan(
        self,
        first_us: int | None = None,
        last_us: int | None = None,
        partitions: Partitions | None = None,
        *,
        skipped: Collection[str] = (),
    ) -> pl.LazyFrame:
        """The rows between two times, both included, without the date column.

        It opens no `skipped` file, and none that can have no principal of the `partitions`. The
        rows of other partitions may still come, so filter by principal too.
        """
        files, times = self.files(), pl.col(self.layout.time_column)
        if partitions:
            files = files.filter(partitions.may_be_in_file)
        if skipped:
            files = files.filter(~pl.col("path").is_in(list(skipped)))
        wanted = pl.lit(True)
        if first_us is not None:
            # Delta keeps a file's range only to the millisecond.
            late_enough = pl.col("last") >= from_us(first_us) - timedelta(milliseconds=1)
            files = files.filter(late_enough.fill_null(True))
            wanted &= times >= from_us(first_us)
        if last_us is not None:
            files = files.filter((pl.col("first") <= from_us(last_us)).fill_null(True))
            wanted &= times <= from_us(last_us)
        if files.is_empty():
            return pl.LazyFrame(schema=self.layout.file_schema)
        self._require_undamaged(files)
        return self._rows(files["path"], wanted)

    def scan_files(self, paths: pl.Series) -> pl.LazyFrame:
        """The rows of some files, each with its file's `path`."""
        schema = self.layout.file_schema
        if paths.is_empty():
            return pl.LazyFrame(schema={**schema, "path": pl.String()})
        self._require_undamaged(self.files().filter(pl.col("path").is_in(paths.implode())))
        rows = self._rows(paths, pl.lit(True), include_file_paths="path")
        return rows.with_columns(pl.col("path").str.strip_prefix(f"{self.url}/"))

    def _rows(self, paths: pl.Series, wanted: pl.Expr, **more: Any) -> pl.LazyFrame:
        """The rows in the present format. Records are opened only if a column needs that."""
        layout, upgrade = self.layout, self.layout.upgrade
        schema = layout.file_schema
        if (
            upgrade is None
            or (is_newer := paths.str.contains(layout.name_mark, literal=True)).all()
        ):
            return scan_parquet(self.url, paths, schema, **more).filter(wanted)
        derived = pl.struct(upgrade.sources).map_batches(
            lambda rows: upgrade.change(rows.struct.unnest())[list(upgrade.derived)].to_struct(),
            pl.Struct({name: schema[name] for name in upgrade.derived}),
            is_elementwise=True,
        )
        older = scan_parquet(self.url, paths.filter(~is_newer), layout.older_file_schema, **more)
        older = older.filter(wanted).with_columns(derived=derived)
        older = older.with_columns(pl.col("derived").struct.field(name) for name in upgrade.derived)
        older = older.select(*schema, *more.values())
        if not is_newer.any():
            return older
        return pl.concat([older, self._rows(paths.filter(is_newer), wanted, **more)])

    def _require_undamaged(self, files: pl.DataFrame) -> None:
        with storage_errors(self.url, "read"):
            self._refuse(self._still_listed(self._checker.quick_check(files)))

    def _refuse(self, damage: Sequence[Damage]) -> None:
        if damage:
            raise DamagedEvidenceError(self.url, *damage[0])

    def _still_listed(self, damage: list[Damage]) -> list[Damage]:
        """Ignore the damage of files that have been replaced, and rightly deleted, since."""
        if not damage:
            return []
        latest = Snapshot(self.layout, self.url, checks_log=self._checks_log)
        listed = set(latest.files()["path"])
        return [each for each in damage if each.path in listed]

    def _load(self) -> None:
        options = delta_options(self.url)
        with self._reading_log():
            if self._checks_log:
                self._refuse(self._log.quick_check())
            try:
                self._delta: DeltaTable | None = DeltaTable(self.url, None, options or None)
            except TableNotFoundError:
                self._delta = None
        self._options, self._listed = options, None

    @contextmanager
    def _reading_log(self) -> Iterator[None]:
        with storage_errors(self.url, "read"):
            try:
                yield
            except DeltaError:
                with suppress(DeltaError, OSError):
                    self._refuse(self._log.damage() if self._checks_log else [])
                raise

    def _list_files(self) -> pl.DataFrame:
        layout = self.layout
        columns: dict[str, tuple[str, pl.DataType]] = {
            "path": ("path", pl.String()),
            "rows": ("num_records", pl.Int64()),
            "bytes": ("size_bytes", pl.Int64()),
            "date": (f"partition.{layout.date_column}", pl.Date()),
            "first": (f"min.{layout.time_column}", _MOMENT),
            "last": (f"max.{layout.time_column}", _MOMENT),
            "first_stored": ("min.stored_at", _MOMENT),
            "last_stored": ("max.stored_at", _MOMENT),
            "written": ("modification_time", pl.Datetime("ms", "UTC")),
        }
        actions = pl.DataFrame(self._delta.get_add_actions(flatten=True) if self._delta else None)
        if actions.is_empty():
            return pl.DataFrame(schema={name: kind for name, (_, kind) in columns.items()})
        return actions.select(
            (pl.col(source) if source in actions else pl.lit(None)).cast(kind).alias(name)
            for name, (source, kind) in columns.items()
        )

    def _require_known_format(self) -> None:
        if int(found := self.note("format") or 1) > self.layout.version:
            raise InputError(
                f"{self.url} has format version {found}, and this auditline reads "
                f"up to {self.layout.version}. Upgrade auditline on this machine."
            )
