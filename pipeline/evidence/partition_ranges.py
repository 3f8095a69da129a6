"""Which audit partitions a file of events holds, so that a reader of one can skip the others.

A file's name says so: `.p2-3of8` holds only principals of partitions 2 and 3 of a topic with 8.
That is worked out from the rows whenever a file is written, so it stays true after an erasure has
renamed somebody. A file with no such mark, or with one for another topic size, may hold anybody.
"""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from pipeline.model.names import partition_of

# A partition with this many rows gets a file of its own. Those with fewer share one, since a
# small file costs more to write, list and open than its rows cost to read past.
OWN_FILE_ROWS = 8_192
_MARK = r"\.p(?<first_partition>\d+)-(?<last_partition>\d+)of(?<partitions>\d+)\."
_FIRST, _LAST, _OF = pl.col("first_partition"), pl.col("last_partition"), pl.col("partitions")
# For the rows of `Snapshot.files`: the partition whose own file it is, or null for a shared one.
OWNER = pl.when(_FIRST == _LAST, pl.col("rows") >= OWN_FILE_ROWS).then(_FIRST)


class Partitions(NamedTuple):
    """Some partitions of an audit topic that has `of` in all."""

    numbers: Collection[int]
    of: int

    @property
    def mark(self) -> str:
        return f".p{min(self.numbers)}-{max(self.numbers)}of{self.of}"

    @property
    def may_be_in_file(self) -> pl.Expr:
        """For the rows of `Snapshot.files`."""
        covers = (pl.lit(number).is_between(_FIRST, _LAST) for number in self.numbers)
        return pl.any_horizontal(_OF.ne_missing(self.of), *covers)


def with_ranges(files: pl.DataFrame) -> pl.DataFrame:
    """Add `first_partition`, `last_partition` and `partitions`, from each file's `path`."""
    marks = files["path"].str.extract_groups(_MARK).struct.unnest()
    return files.hstack(marks.cast(pl.Int64))


def partition_numbers(principals: pl.Series, partitions: int) -> pl.Series:
    """The audit partition of each. Every name is hashed once."""
    names = principals.unique()
    numbers = [partition_of(name or "", partitions) for name in names.to_list()]
    if len(set(numbers)) == 1:
        return pl.Series("partition", numbers[:1]).new_from_index(0, len(principals))
    return principals.replace_strict(names, numbers, return_dtype=pl.Int64).alias("partition")
