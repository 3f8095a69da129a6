"""The events that an agent keeps in memory."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import polars as pl

from pipeline.model.columns import coded, decoded, new_codes
from pipeline.model.events import (
    CHECK_SCHEMA,
    IDENTITY,
    TIME_US,
    in_schema,
    time_span,
    unseen,
    without_empty_columns,
)
from pipeline.model.times import ALWAYS

PIECE_EVENTS = 32_768
_SMALL_PIECES = 8
_PART_EVENTS = 300_000
# Names such as storage paths never repeat. Their codes are made anew after this many events.
_RECODE_EVENTS = 2_000_000


class _Piece(NamedTuple):
    first_us: int
    last_us: int
    events: pl.DataFrame


class HeldEvents:
    """A set of events, each once, in about 80 bytes each."""

    def __init__(self, saved: Iterable[pl.DataFrame] = ()) -> None:
        self._pieces: list[_Piece] = []
        self._start_over(saved)

    def __len__(self) -> int:
        return sum(piece.events.height for piece in self._pieces)

    def add(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add events, and return those that were new, with their names coded."""
        events = coded(events, self._codes)
        if events.height:
            first_us, last_us = time_span(events)
            rivals = [
                piece.events.lazy().select(IDENTITY)
                for piece in self._pieces
                if piece.first_us <= last_us and first_us <= piece.last_us
            ]
            events = unseen(events, pl.concat(rivals) if rivals else None)
        self._keep(events)
        small = [piece.events for piece in self._pieces if piece.events.height < PIECE_EVENTS // 2]
        if len(small) >= _SMALL_PIECES:
            self._pieces = [p for p in self._pieces if p.events.height >= PIECE_EVENTS // 2]
            self._keep(self._joined(small))
        return events

    def since(self, time_us: int = ALWAYS) -> pl.DataFrame:
        """The events from a time on, coded, and for the most part not copied."""
        return self._joined([piece.events for piece in self._from(time_us)])

    def in_parts(self, time_us: int, principals: Collection[str] | None) -> Iterator[pl.DataFrame]:
        """As `since`, for some principals or all, in frames that never split a principal.

        Judging takes several times the events' own size, so frames are small where they can be.
        """
        events, principal = self.since(time_us), pl.col("principal")
        if events.height <= _PART_EVENTS:
            yield events if principals is None else events.filter(principal.is_in(list(principals)))
            return
        sizes = events.group_by(principal).len().sort("len")
        if principals is not None:
            sizes = sizes.filter(principal.is_in(list(principals)))
        part = pl.col("len").cast(pl.Int64).cum_sum() // _PART_EVENTS
        for names in sizes.with_columns(part=part).partition_by("part"):
            yield events.filter(principal.is_in(names["principal"].implode()))

    def has_before(self, time_us: int) -> bool:
        return any(piece.first_us < time_us for piece in self._pieces)

    def principals(self) -> set[str]:
        return set(self.since()["principal"].unique())

    def frames(self) -> Iterator[pl.DataFrame]:
        """The stored form, a piece at a time."""
        return (decoded(self._joined([piece.events])) for piece in self._pieces)

    def drop_before(self, time_us: int) -> None:
        before, self._pieces = len(self), self._from(time_us)
        self._dropped += before - len(self)
        if self._dropped > max(_RECODE_EVENTS, 4 * len(self)):
            self.rewrite(lambda events: events)

    def rewrite(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Change every event. The codes are made anew, so no old name stays in memory."""
        old = self._pieces
        self._start_over(change(in_schema(decoded(piece.events))) for piece in old)

    def _start_over(self, frames: Iterable[pl.DataFrame]) -> None:
        self._codes, self._dropped = new_codes(), 0
        self._pieces = []
        for frame in frames:
            for events in frame.iter_slices(PIECE_EVENTS):
                self._keep(coded(events, self._codes))

    def _keep(self, events: pl.DataFrame) -> None:
        if events.is_empty():
            return
        events = without_empty_columns(events)
        # A copy, or the ids would keep alive the whole batch that they came in.
        ids = events["event_id"].to_arrow(compat_level=pl.CompatLevel.oldest())
        events = events.with_columns(event_id=pl.Series(ids)).rechunk()
        self._pieces.append(_Piece(*time_span(events), events))

    def _from(self, time_us: int) -> list[_Piece]:
        return [
            piece
            if piece.first_us >= time_us
            else _Piece(time_us, piece.last_us, piece.events.filter(time_us <= TIME_US))
            for piece in self._pieces
            if piece.last_us >= time_us
        ]

    def _joined(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        if not frames:
            return coded(pl.DataFrame(schema=CHECK_SCHEMA), self._codes)
        return coded(in_schema(pl.concat(frames, how="diagonal")), self._codes)
