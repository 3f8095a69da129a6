"""Events that are held as a summary in memory, and whole on disk.

Checks judge by the summary. What is on disk finds duplicates, gives an alert its evidence, and
fills the summary again when the policy or a fact asks for other events.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from pipeline.checks.common.activity import (
    EVERY_EVENT,
    TimeSpan,
    is_plain_read,
    notable_objects,
    within,
)
from pipeline.checks.common.failures import CheckFailure, attempt
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.common.summary import Need, Selection, Summary, Tally, with_times
from pipeline.checks.registry import needs_of
from pipeline.engine.spilled_events import SpilledEvents
from pipeline.model.events import TIME_US
from pipeline.model.times import ALWAYS, DAY_US, NEVER

# Stands for the plain reads of notable objects, which depend on facts as no other need does.
_NOTABLE_READS = Selection(lambda *_: pl.lit(False))


class SummarisedEvents:
    """Coded events. The caller removes duplicates."""

    def __init__(self, codes: pl.Categorical, read_context: ReadContext) -> None:
        self.spilled = SpilledEvents(codes)
        self._read_context = read_context
        self._summary: Summary | None = None
        # The objects whose plain reads the summary holds whole, and those that it only tallies.
        self._notable: set[str] = set()
        self._tallied: set[str] = set()

    def use(self, read_context: ReadContext) -> None:
        if self._summary and self._summary.policy != read_context.policy:
            self._summary = None
        self._read_context = read_context

    def add(self, events: pl.DataFrame) -> None:
        self._summarise(with_times(events), self.summary)
        self.spilled.add(events)

    def drop_days_before(self, day: int) -> None:
        self.spilled.drop_before(day * DAY_US)
        if self._summary:
            self._summary.drop_days_before(day)

    @property
    def summary(self) -> Summary:
        if self._summary is None:
            self._notable, self._tallied = set(), set()
            summary = Summary(self._read_context.policy, needs_of(self._read_context.policy))
            for events in self.between(ALWAYS, NEVER):
                self._summarise(events, summary)
            self._summary = summary
        return self._summary

    def between(self, first_us: int, last_us: int) -> Iterator[pl.DataFrame]:
        """Read the events of a span from disk, `with_times`."""
        for piece in self.spilled.between(first_us, last_us):
            events = self.spilled.whole(self.spilled.read(piece))
            yield with_times(events.filter(TIME_US.is_between(first_us, last_us)))

    def keep_every_event(self) -> None:
        for events in self.between(ALWAYS, NEVER):
            self.summary.put(EVERY_EVENT, events)

    def reads_of(self, objects: Collection[str]) -> pl.DataFrame | None:
        """The plain reads of notable objects, which these are from now on."""
        summary, spilled = self.summary, self.spilled
        if missing := self._tallied.intersection(objects):
            # A fact seldom reaches just one, and each round reads through all that is on disk.
            missing |= self._tallied & self._found_notable(self._tallied)
            is_missing = pl.col("object").is_in(list(missing))
            found = [
                spilled.whole(spilled.read(piece)).filter(is_missing, is_plain_read(summary.policy))
                for piece in spilled.pieces
                if spilled.read(piece, ["object"]).select(is_missing.any()).item()
            ]
            for reads in found:
                summary.put(_NOTABLE_READS, reads)
            self._notable, self._tallied = self._notable | missing, self._tallied - missing
        return summary.rows(_NOTABLE_READS)

    def _summarise(self, events: pl.DataFrame, summary: Summary) -> None:
        """A need that raises is given up here, and so raises again as its own check's failure."""
        for need in [need for need in summary.needs if need is not _NOTABLE_READS]:
            rows = attempt("summary", partial(need.of, events, summary.policy))
            if isinstance(rows, CheckFailure):
                summary.forget(need)
            else:
                summary.put(need, rows)
        is_plain = events.select(is_plain_read(summary.policy)).to_series()
        read = events["object"].filter(is_plain).unique().drop_nulls()
        named = set(read.cast(pl.String).to_list())
        if new := named - self._notable - self._tallied:
            self._notable |= self._found_notable(new) - self._tallied
            self._tallied |= new - self._notable
        is_notable = events["object"].is_in(list(named & self._notable))
        summary.put(_NOTABLE_READS, events.filter(is_plain & is_notable))

    def _found_notable(self, named: Collection[str]) -> set[str]:
        """Only a forecast: checks ask `reads_of` for what they need."""
        found = attempt("summary", partial(notable_objects, named, self._read_context))
        return set() if isinstance(found, CheckFailure) else set(found)


@dataclass(frozen=True)
class SummarisedPart:
    """Some principals' events within a span: the `Summarised` of one activity."""

    source: SummarisedEvents
    # Coded. None means all.
    principals: pl.Series | None
    # The end of the span is the end of a day.
    span: TimeSpan

    def rows(self, need: Need) -> pl.DataFrame | None:
        source, summary = self.source, self.source.summary
        if need is EVERY_EVENT and need not in summary.needs:
            source.keep_every_event()
        if need not in summary.needs:
            summary = Summary(summary.policy, [need])
            for events in source.between(*self.span):
                summary.put(need, need.of(events.filter(self._is_ours()), summary.policy))
        rows = summary.rows(need)
        return None if rows is None else rows.filter(self._is_ours(isinstance(need, Tally)))

    def reads_of(self, objects: Collection[str]) -> pl.DataFrame | None:
        reads = self.source.reads_of(objects)
        return None if reads is None else reads.filter(self._is_ours())

    def during(
        self, spans: Mapping[str, TimeSpan], where: pl.Expr, columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        spilled = self.source.spilled
        first_us, last_us = np.array(list(spans.values()), np.int64).T
        is_within, needed = within(spans, spilled.codes), [*columns, *where.meta.root_names()]
        for piece in spilled.between(*self.span):
            if ((first_us <= piece.last_us) & (piece.first_us <= last_us)).any():
                events = spilled.read(piece, needed)
                if (events := events.filter(is_within(events))).height:
                    yield spilled.whole(events).filter(where, self._is_ours())[columns]

    def only(self, principals: Collection[str]) -> "SummarisedPart":
        names = pl.Series(list(principals), dtype=self.source.spilled.codes)
        return replace(self, principals=names)

    def _is_ours(self, by_day: bool = False) -> pl.Expr:
        first_us, last_us = self.span
        is_ours = TIME_US.is_between(first_us, last_us)
        if by_day:
            is_ours = pl.col("day").is_between(first_us // DAY_US, last_us // DAY_US)
        if self.principals is None:
            return is_ours
        return is_ours & pl.col("principal").is_in(self.principals.implode())
