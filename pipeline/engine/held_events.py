"""The events that an agent holds: the newest few whole, and the rest summarised."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

import polars as pl

from pipeline.checks.common.activity import ACTIVE_DAYS, Activity
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.common.summary import Selection, Tally, with_times
from pipeline.engine.summarised_events import SummarisedEvents, SummarisedPart
from pipeline.model.columns import coded, decoded, new_codes
from pipeline.model.events import CHECK_SCHEMA, IDENTITY, TIME_US, in_schema, time_span, unseen
from pipeline.model.times import DAY_US, NEVER

PIECE_EVENTS = 65_536
# Fewer than this stay whole, since a summary of so few would save nothing.
_NEWEST_EVENTS = 8_192
# Judging takes several times the room of what it judges, so it takes this many rows at a time.
_PART_ROWS = 300_000
_TALLIED_EVENTS_A_ROW = 6
# Names such as storage paths never repeat. Their codes are made anew after this many events.
_RECODE_EVENTS = 2_000_000
_PRINCIPAL = pl.col("principal")


class HeldEvents:
    """A set of events, each once. Its memory follows principals and notable events."""

    _newest: pl.DataFrame
    _older: SummarisedEvents

    def __init__(self, read_context: ReadContext) -> None:
        self.read_context = read_context
        self._start_over(())

    def __len__(self) -> int:
        return self._newest.height + len(self._older.spilled)

    def use(self, read_context: ReadContext) -> None:
        """Summarise for this context, and judge by it, from now on."""
        self.read_context = read_context
        self._older.use(read_context)

    def add(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add events, and return those that were new, with their names coded."""
        events = coded(events, self._codes)
        if events.height:
            rivals = [self._newest, *self._older.spilled.rivals(events)]
            events = unseen(events, pl.concat(each[IDENTITY] for each in rivals).lazy())
            self._keep(events)
        return events

    def activities(self, days: range, principals: Collection[str] | None) -> Iterator[Activity]:
        """Some days of some principals or all, in parts that share no principal."""
        span = days.start * DAY_US - self.read_context.lookback_us, days.stop * DAY_US - 1
        newest = self._newest.filter(TIME_US.is_between(*span))
        for names in self._parts(principals):
            own = newest if names is None else newest.filter(_PRINCIPAL.is_in(names.implode()))
            older = SummarisedPart(self._older, names, span) if self._older.spilled.pieces else None
            yield Activity(own, self.read_context, days.start, older)

    def tally(self, tally: Tally) -> pl.DataFrame:
        """A tally of everything held. It must be one of the `SHARED_NEEDS`."""
        newest = tally.of(with_times(self._newest), self.read_context.policy)
        older = self._older.summary.rows(tally)
        return newest if older is None else tally.merged(pl.concat([newest, older]))

    def frames(self) -> Iterator[pl.DataFrame]:
        """Every event in plain text, a piece at a time."""
        spilled = self._older.spilled
        frames = chain(map(spilled.read, spilled.pieces), [self._newest])
        return (in_schema(decoded(events)) for events in frames if events.height)

    def summarised(self) -> Iterator[pl.DataFrame]:
        """All that the checks begin with, and nothing from disk: some events, and tallies."""
        summary = self._older.summary
        yield self._newest
        yield from (rows for rows in map(summary.rows, summary.needs) if rows is not None)

    def has_before(self, time_us: int) -> bool:
        """Whether `drop_before` would let any event go."""
        firsts = [piece.first_us for piece in self._older.spilled.pieces]
        if self._newest.height:
            firsts.append(time_span(self._newest)[0])
        return min(firsts, default=NEVER) // DAY_US < time_us // DAY_US

    def drop_before(self, time_us: int) -> None:
        """Let go of the days before the one that holds this time. A day's tallies cannot be cut."""
        if not self.has_before(time_us):
            return
        day, before = time_us // DAY_US, len(self)
        self._newest = self._newest.filter(day * DAY_US <= TIME_US)
        self._older.drop_days_before(day)
        self._dropped += before - len(self)
        if self._dropped > max(_RECODE_EVENTS, 4 * len(self)):
            self.rewrite(lambda events: events)

    def rewrite(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Change every event. The codes are made anew, so no old name stays in memory."""
        self._start_over(map(change, self.frames()))

    def _start_over(self, frames: Iterable[pl.DataFrame]) -> None:
        self._codes, self._dropped = new_codes(), 0
        self._newest = coded(pl.DataFrame(schema=CHECK_SCHEMA), self._codes)
        self._older = SummarisedEvents(self._codes, self.read_context)
        for events in frames:
            self._keep(coded(events, self._codes))

    def _keep(self, events: pl.DataFrame) -> None:
        events = pl.concat([self._newest, events])
        if events.height < _NEWEST_EVENTS:
            self._newest = events.rechunk()
            return
        self._newest = events.clear()
        for piece in events.iter_slices(-(-events.height // max(1, events.height // PIECE_EVENTS))):
            self._older.add(piece.rechunk())

    def _parts(self, principals: Collection[str] | None) -> list[pl.Series | None]:
        """The principals of each part. None is everybody."""
        named = None if principals is None else pl.Series(list(principals), dtype=self._codes)
        if len(self) <= _PART_ROWS:
            return [named]
        summary = self._older.summary
        selected = (summary.rows(need) for need in summary.needs if isinstance(need, Selection))
        whole = [rows for rows in selected if rows is not None]
        if sum(map(len, whole)) + len(self) // _TALLIED_EVENTS_A_ROW <= _PART_ROWS:
            return [named]
        size = pl.col("events").cast(pl.Int64)
        counts = [self.tally(ACTIVE_DAYS).select(_PRINCIPAL, size // _TALLIED_EVENTS_A_ROW + 1)]
        counts += [rows.group_by(_PRINCIPAL).agg(events=pl.len().cast(pl.Int64)) for rows in whole]
        sizes = pl.concat(counts).group_by(_PRINCIPAL).sum().sort("events")
        if named is not None:
            sizes = sizes.filter(_PRINCIPAL.is_in(named.implode()))
        parts = sizes.with_columns(part=size.cum_sum() // _PART_ROWS).partition_by("part")
        return [part["principal"] for part in parts]
