"""Judging some principals on some days, whether their events are in memory or were read back."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from pipeline.baseline.candidates import Candidate
from pipeline.baseline.learner import BaselineLearner
from pipeline.checks.common.activity import Activity
from pipeline.checks.registry import run_checks
from pipeline.engine.dirty import Scope
from pipeline.engine.findings import Findings, packed
from pipeline.engine.held_events import HeldEvents
from pipeline.model.day_notes import DayNote
from pipeline.model.times import DAY_US


@dataclass(frozen=True)
class Judge:
    """Runs the checks on one partition's events, which must include the days' lookback."""

    events: HeldEvents
    # The partition's number, and how many there are.
    partition: tuple[int, int]
    # The days that had lost events to retention or damage when these were read.
    thinned_days: Collection[int] = ()
    packs_cases: bool = False
    between_parts: Callable[[], None] = lambda: None

    def rules(self, scope: Scope, days: range) -> Findings:
        """The findings of every check but read volume."""
        found = self._findings(scope, days)
        lookback_days = -(-self.events.read_context.lookback_us // DAY_US)
        found.thinned_days = self._near_thinned(days, lookback_days)
        for activity in self._parts(days, scope.names):
            cases, failures, notes = run_checks(activity)
            found.notes += notes
            found.failures += failures
            for case in cases:
                if scope.corrects(case.principal or "", case.last_us or 0):
                    found.corrections.append(case.id)
                if scope.is_quiet(case.principal or "", case.last_us or 0):
                    found.quiet.append(case.id)
            if self.packs_cases:
                found.packed_cases += packed(cases)
            else:
                found.cases += cases
        for note in found.notes:
            note.is_partial = note.day in found.thinned_days
        _mark_news(found.notes, scope)
        return found

    def volume(
        self,
        learner: BaselineLearner,
        scope: Scope,
        days: range,
        first_open_day: int,
        *,
        counts_all: bool = False,
    ) -> Findings:
        """The findings on read volume. `days` starts at the first that the learner lacks.

        With `counts_all`, those outside the scope are learned and counted in the summaries too.
        """
        found = self._findings(scope, range(max(scope.first_day, days.start), days.stop))
        names = scope.names
        activities = self._parts(days, None if counts_all else names)
        volume = learner.judge_in_parts(activities, found.first_day, first_open_day)
        volume.candidates = [c for c in volume.candidates if names is None or c.principal in names]
        volume.is_whole, volume.spared_days = scope.everyone, self._near_thinned(days, 1)
        _mark_news(volume.candidates, scope)
        found.covers_rules, found.volume = False, volume
        return found

    def _findings(self, scope: Scope, days: range) -> Findings:
        return Findings(
            principals=sorted(scope.names or ()),
            whole_partition=self.partition if scope.everyone else None,
            first_day=days.start,
            last_day=days.stop - 1,
            cases=[],
        )

    def _near_thinned(self, days: range, days_after: int) -> list[int]:
        near = {day + later for day in self.thinned_days for later in range(days_after + 1)}
        return sorted(day for day in near if day in days)

    def _parts(self, days: range, principals: set[str] | None) -> Iterator[Activity]:
        for activity in self.events.activities(days, principals):
            yield activity
            self.between_parts()


def _mark_news(days: Iterable[DayNote | Candidate], scope: Scope) -> None:
    for each in days:
        each.is_news = scope.is_news(each.principal, each.day)
        each.is_quiet = scope.is_quiet(each.principal, (each.day + 1) * DAY_US - 1)
