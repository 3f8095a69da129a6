"""One Delta table, whose commits carry the Kafka offsets that they cover."""

import errno
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import polars as pl
from deltalake import (
    ColumnProperties,
    CommitProperties,
    DeltaTable,
    Transaction,
    WriterProperties,
    write_deltalake,
)
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from pipeline.errors import InputError, StaleWriterError, StorageError
from pipeline.times import from_us

FORMAT_VERSION = 1
_FORMAT_KEY = "auditline.format"
_TOPICS_KEY = "auditline.topics"
_SMALL_FILE_BYTES = 16 << 20
_SMALL_FILES = 48
_SPARE_BYTES = 1 << 20


@dataclass(frozen=True)
class Layout:
    name: str
    schema: pl.Schema
    # Files keep this column's range, so that a question about some hours opens only theirs.
    time_column: str
    date_column: str | None = None
    # Nearly every value differs, so a dictionary would only cost time.
    varied: tuple[str, ...] = ()


class Table:
    """A snapshot: it sees its own commits, and nobody else's."""

    def __init__(self, layout: Layout, delta: DeltaTable | None, url: str) -> None:
        self.layout = layout
        self.url = url
        self._delta = delta
        self._files: pl.DataFrame | None = None
        self._config = delta.metadata().configuration if delta else {}
        if int(self._config.get(_FORMAT_KEY, FORMAT_VERSION)) > FORMAT_VERSION:
            raise InputError(
                f"{url} has format version {self._config[_FORMAT_KEY]}, and this auditline reads "
                f"up to {FORMAT_VERSION}. Upgrade auditline on this machine."
            )

    @classmethod
    def open(cls, root: str, layout: Layout) -> "Table":
        """A table that does not exist reads as empty."""
        url = f"{root}/{layout.name}"
        with _storage_errors(url, "read"):
            try:
                return cls(layout, DeltaTable(url), url)
            except TableNotFoundError:
                return cls(layout, None, url)

    @classmethod
    def create(cls, root: str, layout: Layout, topics_identity: str) -> "Table":
        """Open it for writing, making it if need be."""
        if (table := cls.open(root, layout)).exists:
            return table
        with _storage_errors(table.url, "create"):
            DeltaTable.create(
                table.url,
                pl.DataFrame(schema=layout.schema).to_arrow().schema,
                mode="ignore",
                partition_by=layout.date_column,
                configuration={
                    _FORMAT_KEY: str(FORMAT_VERSION),
                    _TOPICS_KEY: topics_identity,
                    "delta.dataSkippingStatsColumns": layout.time_column,
                },
                raise_if_key_not_exists=False,
            )
        return cls.open(root, layout)

    @property
    def exists(self) -> bool:
        return self._delta is not None

    @property
    def id(self) -> str | None:
        return str(self._delta.metadata().id) if self._delta else None

    @property
    def topics_identity(self) -> str | None:
        return self._config.get(_TOPICS_KEY)

    def offset(self, source: str) -> int:
        """Everything that this source holds before this offset is in the table."""
        return (self._delta and self._delta.transaction_version(f"auditline:{source}")) or 0

    def append(self, rows: pl.DataFrame, offsets: Mapping[str, int]) -> None:
        """Commit the rows and the offsets together, or neither."""
        assert self._delta is not None
        covered = [Transaction(f"auditline:{source}", at) for source, at in offsets.items()]
        properties = CommitProperties(app_transactions=covered)
        self._files = None
        with _storage_errors(self.url, "write"):
            _require_room(self.url, int(rows.estimated_size()) // 4 + _SPARE_BYTES)
            write_deltalake(
                self._delta,
                rows.select(self.layout.schema.names()),
                mode="append",
                commit_properties=properties,
                writer_properties=self._writer_properties(),
            )

    def compact(self) -> None:
        """Merge the files of any one date that has many small ones."""
        assert self._delta is not None
        small = self.files().filter(pl.col("bytes") < _SMALL_FILE_BYTES)
        crowded = small["date"].value_counts().filter(pl.col("count") >= _SMALL_FILES)
        column = self.layout.date_column
        for date in crowded["date"].head(1):
            self._files = None
            with _storage_errors(self.url, "compact"):
                self._delta.optimize.compact(
                    partition_filters=[(column, "=", str(date))] if column else None,
                    target_size=2 * _SMALL_FILE_BYTES,
                    max_concurrent_tasks=1,
                    writer_properties=self._writer_properties(),
                )
                # An hour is ample for a question that began on the files just replaced.
                self._delta.vacuum(1, dry_run=False, enforce_retention_duration=False)

    def files(self) -> pl.DataFrame:
        """A row a file: `path`, `rows`, `bytes`, `date`, and the `first` and `last` time."""
        if self._files is None:
            self._files = self._list_files()
        return self._files

    def count(self) -> int:
        return int(self.files()["rows"].sum())

    def scan(self, first_us: int | None = None, last_us: int | None = None) -> pl.LazyFrame:
        """The rows between two times, both included, without the date column."""
        files, times = self.files(), pl.col(self.layout.time_column)
        wanted = pl.lit(True)
        if first_us is not None:
            # Delta keeps a file's range only to the millisecond.
            late_enough = pl.col("last") >= from_us(first_us) - timedelta(milliseconds=1)
            files = files.filter(late_enough.fill_null(True))
            wanted &= times >= from_us(first_us)
        if last_us is not None:
            files = files.filter((pl.col("first") <= from_us(last_us)).fill_null(True))
            wanted &= times <= from_us(last_us)
        schema = {k: v for k, v in self.layout.schema.items() if k != self.layout.date_column}
        if files.is_empty():
            return pl.LazyFrame(schema=schema)
        paths = [f"{self.url}/{path}" for path in files["path"]]
        rows = pl.scan_parquet(paths, schema=schema, hive_partitioning=False, glob=False)
        return rows.filter(wanted)

    def _list_files(self) -> pl.DataFrame:
        layout = self.layout
        moment = pl.Datetime("us", "UTC")
        columns: dict[str, tuple[str, pl.DataType]] = {
            "path": ("path", pl.String()),
            "rows": ("num_records", pl.Int64()),
            "bytes": ("size_bytes", pl.Int64()),
            "date": (f"partition.{layout.date_column}", pl.Date()),
            "first": (f"min.{layout.time_column}", moment),
            "last": (f"max.{layout.time_column}", moment),
        }
        actions = pl.DataFrame(self._delta.get_add_actions(flatten=True) if self._delta else None)
        if actions.is_empty():
            return pl.DataFrame(schema={name: kind for name, (_, kind) in columns.items()})
        return actions.select(
            (pl.col(source) if source in actions else pl.lit(None)).cast(kind).alias(name)
            for name, (source, kind) in columns.items()
        )

    def _writer_properties(self) -> WriterProperties:
        plain = ColumnProperties(dictionary_enabled=False, statistics_enabled="NONE")
        return WriterProperties(
            compression="ZSTD",
            compression_level=1,
            column_properties=dict.fromkeys(self.layout.varied, plain),
        )


def _require_room(url: str, size: int) -> None:
    """On a disk that fills under it, delta-rs prints panics and leaves files that nothing lists."""
    if "://" not in url and (disk := shutil.disk_usage(url)).total and disk.free < size:
        raise OSError(errno.ENOSPC, "No space left on device")


@contextmanager
def _storage_errors(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except CommitFailedError as error:
        if "oncurrent" in str(error) or "already exists" in str(error):
            raise StaleWriterError(str(error)) from None
        raise _storage_error(url, verb, error) from None
    except (DeltaError, OSError) as error:
        raise _storage_error(url, verb, error) from None


def _storage_error(url: str, verb: str, error: Exception) -> StorageError:
    full = "No space left" in str(error) or "os error 28" in str(error)
    cause = "the disk is full" if full else " ".join(str(error).split())[:300]
    remedy = (
        "Free some space" if full else "Check the location, its permissions and its credentials"
    )
    return StorageError(
        f"Cannot {verb} the evidence at {url}: {cause}. Nothing is lost or half written. "
        f"{remedy}, then start again."
    )
