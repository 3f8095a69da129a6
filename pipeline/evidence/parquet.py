"""A table's layout, and reading its data files."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import polars as pl

from pipeline.evidence.storage import Folder
from pipeline.model.errors import DamagedEvidenceError

Change = Callable[[pl.DataFrame], pl.DataFrame]

APART = ".apart"
# For the rows of `Snapshot.files`.
IS_APART = pl.col("path").str.contains(APART, literal=True)
BATCH_ROWS = 65_536
# A file's name holds its checksum, so the log has it too. Older files have none.
_CHECKSUM = re.compile(r"\.crc32-([0-9a-f]{8})\.")


@dataclass(frozen=True)
class Upgrade:
    """How the rows of a table's files of format 1 become rows of its present format."""

    # The columns that those files lack.
    added: tuple[str, ...]
    # `change` needs the first of these, and sets the second.
    sources: tuple[str, ...]
    derived: tuple[str, ...]
    change: Change


@dataclass(frozen=True)
class Layout:
    """A table's name, schema and partitioning."""

    name: str
    schema: pl.Schema
    # Files keep this column's range, so that a question about some hours opens only theirs.
    time_column: str
    date_column: str | None = None
    # Nearly every value differs, so a dictionary would only cost time.
    varied: tuple[str, ...] = ()
    # The format's version. From 2 on, the name of each data file has it too.
    version: int = 1
    upgrade: Upgrade | None = None
    # Rows that get files of their own, with APART in the name, so that the log tells them apart.
    apart: pl.Expr | None = field(default=None, compare=False)
    # Rows go into files by the audit partition of the name in this column.
    principal_column: str | None = None

    @property
    def file_schema(self) -> pl.Schema:
        return pl.Schema({k: v for k, v in self.schema.items() if k != self.date_column})

    @property
    def older_file_schema(self) -> pl.Schema:
        added = self.upgrade.added if self.upgrade else ()
        return pl.Schema({k: v for k, v in self.file_schema.items() if k not in added})

    @property
    def name_mark(self) -> str:
        return f".v{self.version}" if self.version > 1 else ""

    def is_older(self, path: str) -> bool:
        return self.name_mark not in path

    @property
    def ranged_columns(self) -> list[str]:
        return list(dict.fromkeys((self.time_column, "stored_at")))


def has_checksum(path: str) -> bool:
    return bool(_CHECKSUM.search(path))


def fails_checksum(path: str, content: bytes) -> bool:
    stated = _CHECKSUM.search(path)
    return stated is not None and int(stated[1], 16) != zlib.crc32(content)


def batches(
    folder: Folder, layout: Layout, path: str, columns: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """Read a file in batches, in the present format.

    Raises DamagedEvidenceError, so that garbled rows are never copied.
    """
    schema = layout.file_schema
    wanted = pl.Schema({name: schema[name] for name in columns or schema})
    if not (layout.upgrade and layout.is_older(path)):
        return _batches(folder, wanted, path)
    upgraded = map(layout.upgrade.change, _batches(folder, layout.older_file_schema, path))
    return (rows.select(wanted.names()) for rows in upgraded)


def _batches(folder: Folder, schema: pl.Schema, path: str) -> Iterator[pl.DataFrame]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = folder.read(path)
    if fails_checksum(path, content):
        raise DamagedEvidenceError(folder.url, path, "garbled")
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        for batch in file.iter_batches(BATCH_ROWS, columns=schema.names(), use_threads=False):
            batch.validate(full=True)
            yield pl.DataFrame(batch).cast(schema)
    except MemoryError:
        raise
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, ValueError):
        raise DamagedEvidenceError(folder.url, path, "garbled") from None


def changed(
    folder: Folder, layout: Layout, path: str, change: Change
) -> Iterator[pl.DataFrame] | None:
    """The file's rows after the change, or None if they are the same."""
    remaining = batches(folder, layout, path)
    for same, before in enumerate(remaining):
        if not (after := change(before)).equals(before):
            earlier = islice(batches(folder, layout, path), same)
            return chain(earlier, [after], map(change, remaining))
    return None
