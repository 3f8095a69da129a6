"""Which files of a table are worth merging."""

from collections.abc import Iterator
from datetime import datetime

import polars as pl

from pipeline.evidence.parquet import IS_APART
from pipeline.evidence.partition_ranges import OWNER

# Ample for a question that began on files just replaced.
GRACE_HOURS = 1
_SMALL_BYTES = 16 << 20
_TARGET_BYTES = 2 * _SMALL_BYTES
# Tiny files merge among themselves first, so that a trickle does not have the day's large file
# written again every few minutes.
_TINY_BYTES = 256 << 10
# A backlog is stored in larger files than this. Merging those at once would write it all twice.
_PARTIAL_BYTES = 2 << 20


def urgent_merges(files: pl.DataFrame, crowd: int) -> Iterator[list[str]]:
    """The merges that cannot wait, even while rows pour in. Take one, then ask again."""
    for count, size in ((crowd // 2, _TINY_BYTES), (crowd, _PARTIAL_BYTES)):
        small = files.filter(pl.col("bytes") < size)
        if small.height >= count:
            crowded = small.with_columns(owner=OWNER).filter(
                pl.len().over("date", "owner") >= count
            )
            yield from _merges(crowded)


def idle_merges(files: pl.DataFrame, quiet_since: datetime) -> Iterator[list[str]]:
    """The merges that leave each quiet date, or quiet table without dates, in few files."""
    is_quiet = pl.col("written").max().over("date") <= quiet_since
    return _merges(files.filter(is_quiet & (pl.col("bytes") < _SMALL_BYTES)))


def _merges(files: pl.DataFrame) -> Iterator[list[str]]:
    """Group files to merge. Neighbours in time go together, so that a file's range stays narrow."""
    kind = ("date", "is_apart", "owner")
    alike = files.with_columns(is_apart=IS_APART, owner=OWNER).filter(pl.len().over(kind) > 1)
    for date in alike.sort("first").partition_by(kind):
        paths: list[str] = []
        total = 0
        for path, size in date.select("path", "bytes").iter_rows():
            if total + size > _TARGET_BYTES:
                yield paths
                paths, total = [], 0
            paths.append(path)
            total += size
        if len(paths) > 1:
            yield paths
