"""Sorting events by time, on disk, so that an export may be in any order and larger than memory."""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import lz4.block
import polars as pl

from pipeline.batches import from_arrow, to_arrow
from pipeline.errors import StorageError
from pipeline.events import EVENT_SCHEMA, TIME_US, time_span
from pipeline.times import NEVER

# Merging holds one block of every piece whose times overlap, so blocks are small.
_BLOCK_EVENTS = 2_048
_MERGE_EVENTS = 40_000
# Only what comes after this much is written to disk.
_IN_MEMORY_BYTES = 320 << 20


class _Block(NamedTuple):
    first_us: int
    # Where it is in the spill file.
    start: int = 0
    length: int = 0
    events: pl.DataFrame | None = None


class Staging:
    def __init__(self, folder: Path | None = None) -> None:
        """The spill file has no name, so it goes when the process does, however that ends."""
        self.events = 0
        self._folder = str(folder or tempfile.gettempdir())
        self._file = tempfile.SpooledTemporaryFile(1 << 20, dir=self._folder)  # noqa: SIM115
        self._blocks: list[_Block] = []
        self._bytes = 0
        self._sources: dict[str, int] = {}

    def close(self) -> None:
        self._file.close()

    def add(self, source: str, events: pl.DataFrame) -> None:
        """Takes frames as readers give them."""
        number = self._sources.setdefault(source, len(self._sources))
        ordered = events.with_columns(source=pl.lit(number, pl.UInt32))
        ordered = ordered.sort("event_time", maintain_order=True)
        self.events += events.height
        self._bytes += int(ordered.estimated_size())
        for block in ordered.iter_slices(_BLOCK_EVENTS):
            if self._bytes <= _IN_MEMORY_BYTES:
                self._blocks.append(_Block(time_span(block)[0], events=block))
                continue
            packed = lz4.block.compress(to_arrow(block))
            self._blocks.append(_Block(time_span(block)[0], self._file.tell(), len(packed)))
            try:
                self._file.write(packed)
            except OSError as error:
                raise StorageError(
                    f"Cannot sort the export in {self._folder}: "
                    f"{error.strerror}. Nothing was sent. It needs free space of about a third of "
                    "the export's uncompressed size."
                ) from None

    def in_order(self) -> Iterator[pl.DataFrame]:
        """Frames of events by time, once. Events that share a time are in the same frame."""
        blocks = deque(sorted(self._blocks, key=lambda block: block.first_us))
        self._blocks = []
        waiting: list[pl.DataFrame] = []
        added = kept = 0
        while blocks:
            waiting.append(self._events_of(blocks.popleft()))
            added += waiting[-1].height
            horizon_us = blocks[0].first_us if blocks else NEVER
            if added < max(_MERGE_EVENTS, kept // 4) and horizon_us != NEVER:
                continue
            merged = pl.concat(waiting).sort("event_time", "source", maintain_order=True)
            settled = merged.select((horizon_us > TIME_US).sum()).item()
            waiting, added, kept = [merged[settled:]], 0, merged.height - settled
            if settled:
                yield _numbered(merged[:settled])

    def _events_of(self, block: _Block) -> pl.DataFrame:
        if block.events is not None:
            return block.events
        self._file.seek(block.start)
        return from_arrow(lz4.block.decompress(self._file.read(block.length)))


def _numbered(events: pl.DataFrame) -> pl.DataFrame:
    """Identical rows without ids are separate events: the second in a file gets `-2`, and so on."""
    if not events["has_id"].all():
        occurrence = pl.int_range(1, pl.len() + 1).over("source", "event_id")
        events = events.with_columns(
            event_id=pl.when(pl.col("has_id") | (occurrence == 1))
            .then("event_id")
            .otherwise(pl.format("{}-{}", "event_id", occurrence))
        )
    return events[EVENT_SCHEMA.names()]
