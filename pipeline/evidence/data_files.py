"""Writing a table's data files, and choosing which rows share one."""

import time
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import orjson
import polars as pl
from deltalake.transaction import AddAction

from pipeline.evidence import parquet
from pipeline.evidence.parquet import APART, Layout
from pipeline.evidence.partition_ranges import OWN_FILE_ROWS, Partitions, partition_numbers
from pipeline.evidence.storage import Folder

_SHARED = -1


@dataclass(frozen=True)
class DayFiles:
    """Writes the files of one date, or of a table without dates."""

    folder: Folder
    layout: Layout
    day: date | None
    # Whether the rows are a change to the table, and not only moved between its files.
    is_new: bool
    is_apart: bool
    # The size of the audit topic. Without it, files say nothing of their partitions.
    partitions: int | None

    def write(
        self, frames: Iterable[pl.DataFrame], own: Collection[int] | None = None
    ) -> list[AddAction]:
        """Write a file for each of the `own` partitions, and one for all other rows.

        By default, those are the partitions with enough rows in the first frame. Only the files'
        compressed form is whole in memory.
        """
        schema, files = self.layout.file_schema, dict[int, _File]()
        for rows in _row_groups(frame.select(schema.names()).cast(schema) for frame in frames):
            parts: dict[Any, pl.DataFrame] = {(_SHARED,): rows}
            held: list[int] = []
            if self.partitions and (column := self.layout.principal_column):
                numbers = partition_numbers(rows[column], self.partitions)
                own = with_enough_rows(numbers) if own is None else own
                held = numbers.unique().to_list()
                parts = _by_file(rows, numbers, {n: n if n in own else _SHARED for n in held})
            for (key,), part in parts.items():
                file = files[key] = files.get(key) or _File(self.layout)
                file.add(part, [n for n in held if (n,) not in parts] if key == _SHARED else [key])
        return [self._stored(file) for file in files.values()]

    def _stored(self, file: "_File") -> AddAction:
        layout, content = self.layout, file.content()
        marks = layout.name_mark + (APART if self.is_apart else "")
        if self.partitions and file.held:
            marks += Partitions(file.held, self.partitions).mark
        name = f"part-{uuid.uuid4()}{marks}.crc32-{zlib.crc32(content):08x}.zstd.parquet"
        dated = {layout.date_column: str(self.day)} if layout.date_column else {}
        path = "".join(f"{k}={v}/" for k, v in dated.items()) + name
        self.folder.write(path, content)
        now_ms = int(time.time() * 1_000)
        return AddAction(path, len(content), dated, now_ms, self.is_new, file.statistics())


def write_new_rows(
    folder: Folder, layout: Layout, rows: pl.DataFrame, partitions: int | None
) -> list[AddAction]:
    """Write rows in files by date, and in others for the rows that are kept apart."""
    kinds = {False: rows}
    if layout.apart is not None and rows.height and rows.select(layout.apart.any()).item():
        kinds = {False: rows.filter(~layout.apart), True: rows.filter(layout.apart)}
    return [
        added
        for is_apart, some in kinds.items()
        for (day,), part in _by_date(some, layout.date_column).items()
        for added in DayFiles(folder, layout, day, True, is_apart, partitions).write([part])
    ]


def with_enough_rows(numbers: pl.Series) -> set[int]:
    """The partitions that earn a file of their own, given the partition of each row."""
    return {number for number, count in numbers.value_counts().rows() if count >= OWN_FILE_ROWS}


class _File:
    """A Parquet file that is being written in memory."""

    def __init__(self, layout: Layout) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema, varied = layout.file_schema, (*layout.varied, layout.time_column)
        self.held: set[int] = set()
        self._ranged = layout.ranged_columns
        self._times: list[pl.DataFrame] = []
        self._sink = pa.BufferOutputStream()
        self._writer = pq.ParquetWriter(
            self._sink,
            pl.DataFrame(schema=schema).to_arrow(compat_level=pl.CompatLevel.newest()).schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=[name for name in schema if name not in varied],
            write_statistics=self._ranged,
            store_schema=False,
        )

    def add(self, rows: pl.DataFrame, partitions: Iterable[int]) -> None:
        self._writer.write_table(rows.to_arrow(compat_level=pl.CompatLevel.newest()))
        self._times.append(rows[self._ranged])
        self.held.update(partitions)

    def content(self) -> bytes:
        self._writer.close()
        return bytes(self._sink.getvalue())

    def statistics(self) -> str:
        def written(ends: pl.DataFrame) -> dict[str, str]:
            row = ends.select(pl.all().dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")).row(0, named=True)
            return {name: text for name, text in row.items() if text}

        times = pl.concat(self._times)
        return orjson.dumps(
            {
                "numRecords": times.height,
                "minValues": written(times.min()),
                "maxValues": written(times.max()),
                "nullCount": times.null_count().row(0, named=True),
            }
        ).decode()


def _by_date(rows: pl.DataFrame, column: str | None) -> dict[Any, pl.DataFrame]:
    if rows.is_empty() or not column:
        return {(None,): rows}
    first = rows[column][0]
    is_one = (rows[column] == first).all()
    return {(first,): rows} if is_one else rows.partition_by(column, as_dict=True)


def _by_file(
    rows: pl.DataFrame, numbers: pl.Series, file_of: dict[int, int]
) -> dict[Any, pl.DataFrame]:
    if len(keys := set(file_of.values())) == 1:
        return {(keys.pop(),): rows}
    keyed = rows.with_columns(file=numbers.replace_strict(file_of))
    return keyed.partition_by("file", as_dict=True, include_key=False)


def _row_groups(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting: list[pl.DataFrame] = []
    for frame in frames:
        waiting += [frame] if frame.height else []
        if sum(part.height for part in waiting) >= parquet.BATCH_ROWS:
            yield pl.concat(waiting, rechunk=True)
            waiting = []
    if waiting:
        yield pl.concat(waiting, rechunk=True)
