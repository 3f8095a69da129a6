"""Rows on their way into each table of the evidence, with the offsets that they cover."""

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Generic, TypeVar

import polars as pl

from pipeline.catalog.context import Context
from pipeline.evidence.parquet import Change
from pipeline.evidence.row_keys import row_keys, stored_keys
from pipeline.evidence.snapshot import CONTINUED_BY, LOG_REPAIRED
from pipeline.evidence.table import Table
from pipeline.kafka.reader import Partition
from pipeline.model.errors import StaleWriterError
from pipeline.model.times import SECOND_US, from_us
from pipeline.privacy.stored_rows import as_stored

T = TypeVar("T")

_QUIET_S = 0.15
_LONGEST_WAIT_S = 5
# A trickle of events must not become a file a second. Commits are allowed in a short burst, for
# those who wait on a replay, and otherwise spaced.
_BURST = 8
_SPACING_S = 2
# Otherwise their offsets alone keep their rows from being stored twice.
_UNCOMPARED = ("facts", "policies", "alerts")
# A full buffer commits its largest partitions, up to this share of it. That makes fewer and larger
# files than committing every partition, for the same memory.
_FREED = 1 / 3


@dataclass
class _Gathered(Generic[T]):
    """What has been read from one partition since its last commit."""

    offset: int
    since: float = field(default_factory=time.monotonic)
    items: list[T] = field(default_factory=list)
    size: int = 0


class WriteBuffer(Generic[T]):
    """Gathers one table's rows, and commits them together with the offsets that they cover."""

    def __init__(
        self,
        table: Table,
        to_rows: Callable[[list[T]], pl.DataFrame],
        size: int,
        context: Callable[[], Context] = Context,
        only_new: Change = lambda rows: rows,
    ) -> None:
        """`only_new` drops what the table already has. It is full at `size`, as `put` counts."""
        self.table = table
        self._to_rows = to_rows
        self._context = context
        self._only_new = only_new
        self._capacity = size
        self._stored: dict[Partition, int] = {}
        self._gathered: dict[Partition, _Gathered[T]] = {}
        self._size = 0
        self._last_at = self._paid_until = 0.0

    def stored(self, place: Partition) -> int:
        if place not in self._stored:
            self._stored[place] = self.table.offset(self.table.source(place))
        return self._stored[place]

    def put(self, place: Partition, item: T, size: int = 1) -> None:
        """Take a record's rows. Call `cover` before the next commit."""
        gathered = self._of(place)
        gathered.items.append(item)
        gathered.size += size
        self._size += size

    def cover(self, place: Partition, offset: int) -> None:
        """Note that all of the partition's rows before this offset have been put."""
        gathered = self._gathered.get(place)
        if offset > (gathered.offset if gathered else self.stored(place)):
            self._last_at = time.monotonic()
            self._of(place).offset = offset

    def due(self) -> list[Partition]:
        """The partitions whose rows it is time to commit."""
        now, gathered = time.monotonic(), self._gathered
        if self.is_full:
            largest = sorted(gathered, key=lambda place: -gathered[place].size)
            sizes = list(accumulate(gathered[place].size for place in largest))
            return largest[: bisect_left(sizes, _FREED * self._size) + 1]
        may_commit = self._paid_until - now < _BURST * _SPACING_S
        is_quiet = may_commit and now - self._last_at > _QUIET_S
        has_waited = any(now - each.since > _LONGEST_WAIT_S for each in gathered.values())
        return self.waiting if is_quiet or has_waited else []

    @property
    def waiting(self) -> list[Partition]:
        return list(self._gathered)

    @property
    def is_full(self) -> bool:
        return self._size >= self._capacity

    @property
    def is_empty(self) -> bool:
        return not self._gathered

    def commit(self, places: Sequence[Partition]) -> bool:
        """Store what has gathered from these partitions, and return whether any row was new."""
        # Delta refuses only commits that our snapshot has not seen, and much else refreshes it.
        sources = {place: self.table.source(place) for place in places}
        if any(self.table.offset(source) != self.stored(at) for at, source in sources.items()):
            raise StaleWriterError(f"another archiver has written to {self.table.url}")
        was_full = self.is_full
        offsets = {place: self._gathered[place].offset for place in places}
        self._size -= sum(self._gathered[place].size for place in places)
        items = [item for place in places for item in self._gathered.pop(place).items]
        rows = self._unstored(items) if items else pl.DataFrame(schema=self.table.layout.schema)
        del items
        rows = rows.with_columns(stored_at=from_us(int(time.time() * SECOND_US)))
        self._append(rows, {sources[place]: offset for place, offset in offsets.items()})
        self._stored |= offsets
        if not was_full:
            self._paid_until = max(self._paid_until, time.monotonic()) + _SPACING_S
        return not rows.is_empty()

    def _of(self, place: Partition) -> _Gathered[T]:
        if place not in self._gathered:
            self._gathered[place] = _Gathered(self.stored(place))
        return self._gathered[place]

    def _append(self, rows: pl.DataFrame, offsets: Mapping[str, int]) -> None:
        self.table.append(rows, offsets)

    def _storable(self, items: list[T], context: Context) -> pl.DataFrame:
        return as_stored(self.table.layout.name, self._to_rows(items), context)

    def _unstored(self, items: list[T]) -> pl.DataFrame:
        """The new rows, in the form that they may be stored in. Every stored row passes here."""
        kept = self._storable(items, self._context())
        return self.table.read_latest(lambda: self._not_stored(self._only_new(kept)))

    def _not_stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Compare with the table where offsets cannot tell: after other topics, or a mended log."""
        name = self.table.layout.name
        may_repeat = self.table.note(LOG_REPAIRED) or self.table.note(CONTINUED_BY)
        if name not in _UNCOMPARED or not may_repeat or rows.is_empty():
            return rows
        context = self._context()
        known = stored_keys(name, self.table.scan(), context)
        return rows.filter(~row_keys(name, rows, context).is_in(known.implode()))
