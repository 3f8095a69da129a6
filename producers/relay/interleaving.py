"""Passing on a backlog's partitions together, in the order of event time.

One fetch can hold days of one partition and hours of another. If they were passed on as they came,
the slower partition's events would be late, and their days would be judged again and again.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import polars as pl

from pipeline.kafka.reader import Partition
from pipeline.model.events import TIME_US
from pipeline.model.times import ALWAYS, MINUTE_US, NEVER

# Past this many, all are released: late events cost only time, and held ones cost memory.
_MOST_HELD_EVENTS = 250_000
# A partition can seem behind and send nothing: it has no leader, or an open transaction.
_EMPTY_READS = 5
# A batch's time is this quantile of its events' times, so that a stray one does not count.
_REACHED = 0.9
# Events may lead the slowest partition by this much. Days stay open for far longer, and live events
# must not wait for a partition that is a moment behind.
_LEAD_US = 10 * MINUTE_US


class _Held(NamedTuple):
    # Reading from here would find them again.
    positions: dict[Partition, int]
    events: pl.DataFrame


class Interleaver:
    """Holds back one topic's events until its slowest partition has reached their time."""

    def __init__(self, positions: Mapping[Partition, int]) -> None:
        self._positions = dict(positions)
        self._held: list[_Held] = []
        # The times that each partition's last two batches reached. NEVER delays no other.
        self._reached = dict.fromkeys(positions, (ALWAYS, ALWAYS))
        self._horizon_us = NEVER
        self._empty_reads = 0

    @property
    def safe_positions(self) -> dict[Partition, int]:
        """The offsets that are safe to save: every event before them has been returned."""
        return self._held[0].positions if self._held else self._positions

    @property
    def ahead(self) -> list[Partition]:
        """The partitions to pause, because they are ahead of the others."""
        return [p for p, times in self._reached.items() if self._horizon_us < min(times) < NEVER]

    def reached(self, behind: Collection[Partition]) -> dict[Partition, int]:
        """The event time that each of these has got to, unless it is not to be waited for."""
        return {p: self._reached[p][1] for p in behind if self._reached[p][1] < NEVER}

    def take(
        self,
        events: pl.DataFrame,
        times: Mapping[Partition, pl.Series],
        positions: Mapping[Partition, int],
        behind: Collection[Partition],
        others_us: int = NEVER,
    ) -> pl.DataFrame:
        """Takes one read's events, and gives those that are due, by time.

        `others_us` is the time that the slowest partition of another worker has reached.
        """
        if events.height:
            self._held.append(_Held(self._positions, events))
        self._positions = {partition: positions[partition] for partition in self._positions}
        self._note(times, behind)
        slowest_us = min([others_us, *self.reached(behind).values()])
        self._horizon_us = min(slowest_us + _LEAD_US, NEVER)
        if sum(held.events.height for held in self._held) > _MOST_HELD_EVENTS:
            self._horizon_us = NEVER
        due = [held.events for held in self._held]
        if self._horizon_us == NEVER:
            self._held = []
        else:
            is_due = self._horizon_us >= TIME_US
            due = [frame.filter(is_due) for frame in due]
            waiting = (held._replace(events=held.events.filter(~is_due)) for held in self._held)
            self._held = [held for held in waiting if held.events.height]
        return pl.concat(due).sort("event_time", maintain_order=True) if due else events

    def _note(self, times: Mapping[Partition, pl.Series], behind: Collection[Partition]) -> None:
        for partition, found in times.items():
            reached = found.to_physical().quantile(_REACHED)
            self._reached[partition] = (
                self._reached[partition][1],
                NEVER if reached is None else int(reached),
            )
        self._empty_reads = 0 if times else self._empty_reads + 1
        if self._empty_reads >= _EMPTY_READS:
            silent = set(behind) - set(self.ahead)
            self._reached |= dict.fromkeys(silent, (NEVER, NEVER))
