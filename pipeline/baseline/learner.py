"""One partition's baselines: judging days in order, and learning from those that have closed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Final, NamedTuple

import numpy as np
import polars as pl

from pipeline.baseline import measures
from pipeline.baseline.candidates import Candidate, DaySummary, Reading, VolumeFindings
from pipeline.baseline.daily_reads import DailyReads
from pipeline.baseline.explanation import readings_of
from pipeline.baseline.history import BURST_MEASURES, BaselineHistory, peak_bins
from pipeline.baseline.measures import Ints, Measured
from pipeline.baseline.signals import Day, Mark
from pipeline.checks import unusual_read_volume
from pipeline.checks.common.activity import Activity
from pipeline.checks.common.failures import judge_isolated
from pipeline.checks.common.read_context import ReadContext
from pipeline.coverage.events import LEARNED_DAYS
from pipeline.model.cases import Case
from pipeline.model.times import ALWAYS, DAY_US

FIRST_DAY: Final = ALWAYS // DAY_US


class Rewound(NamedTuple):
    """What must be judged again after a rewind: every day from this one on, of these principals."""

    # `FIRST_DAY` if they start from nothing.
    first_day: int
    # None means all of the partition's.
    principals: Collection[str] | None


class _Judged(NamedTuple):
    day: int
    names: list[str]
    reads: DailyReads
    measured: Measured
    scores: Day
    marks: list[Mark]


class BaselineLearner:
    """Scores each principal's days against its history, and adds closed days to that history."""

    def __init__(self, partition: int = 0, history: BaselineHistory | None = None) -> None:
        self.partition = partition
        # Holds closed days only, since an open day can still change.
        self.history = history or BaselineHistory()
        # For each open day, what each principal adds to its summary.
        self._shares: dict[int, pl.DataFrame] = {}

    def judge(
        self, activity: Activity, first_wanted_day: int, first_open_day: int
    ) -> VolumeFindings:
        return self.judge_in_parts([activity], first_wanted_day, first_open_day)

    def judge_in_parts(
        self, activities: Iterable[Activity], first_wanted_day: int, first_open_day: int
    ) -> VolumeFindings:
        """Score activities that share no principal, and start at the first day not yet learned.

        Days before the open ones are learned now. A closed day's summary counts those who have
        learned it, and an open day's those who have been in some activity since the start.
        """
        volume, days = VolumeFindings(partition=self.partition), set[int]()
        judge = partial(self._judge, first_wanted_day, first_open_day)
        read_context = None
        for activity in activities:
            read_context = activity.read_context
            if not activity.policy.checks.unusual_read_volume.enabled:
                return volume
            check = unusual_read_volume.NAME
            results, failures = judge_isolated(check, activity, judge, needs_all_days=True)
            volume.failures += failures
            for candidates, judged_days in results:
                volume.candidates += candidates
                days |= judged_days
        for day in sorted(days):
            if read_context and day < first_open_day:
                self._share_learned(day, read_context)
            volume.summaries.append(self._day_summary(day))
        self._shares = {day: rows for day, rows in self._shares.items() if day >= first_open_day}
        return volume

    def rewind(self, day: int, principals: Collection[str] | None = None) -> Rewound:
        """Unlearn this day and all later ones, for these principals or for all.

        Judging what it returns, with `day` as the first wanted, then gives the candidates and day
        summaries that learning in order gives. That is just what was asked for, within
        `REWIND_DAYS` active days. From further back these principals start from nothing. From
        beyond the days held, or before a stored history that cannot rewind, everybody does, and
        each day's activities must then come in one call.
        """
        history = self.history
        if not history.can_summarise(day):
            self.start_over(BaselineHistory())
            return Rewound(FIRST_DAY, None)
        names = history.principals if principals is None else set(principals)
        is_reached = history.rewind(history.rows_of(names), day)
        is_kept = pl.lit(False) if principals is None else ~pl.col("principal").is_in(list(names))
        for shared_day, rows in self._shares.items():
            if shared_day >= day:
                self._shares[shared_day] = rows.filter(is_kept)
        return Rewound(day if is_reached else FIRST_DAY, principals)

    def copy(self) -> "BaselineLearner":
        other = BaselineLearner(self.partition, self.history.of(self.history.principals))
        other._shares = dict(self._shares)
        return other

    def start_over(self, history: BaselineHistory) -> None:
        self.history, self._shares = history, {}

    def rename(self, names_of: Callable[[list[str]], list[str]]) -> None:
        self.history.rename(names_of)
        for day, rows in self._shares.items():
            names = pl.Series(names_of(rows["principal"].to_list()), dtype=pl.String)
            self._shares[day] = rows.with_columns(principal=names)

    def _judge(
        self, first_wanted_day: int, first_open_day: int, activity: Activity
    ) -> tuple[list[Candidate], set[int]]:
        """Score one activity. If it raises it has learned nothing, so it can be tried again."""
        candidates, days = list[Candidate](), set[int]()
        cases = unusual_read_volume.over_limit(activity)
        over = {(case.principal or "", case.day or 0): case for case in cases}
        has_baselines = activity.policy.checks.unusual_read_volume.baseline
        for judged in self._walk(activity, first_open_day, set(over)) if has_baselines else ():
            before, bins = judged.scores.last_active_day, peak_bins(judged.measured)
            self._share(judged.day, judged.names, before, bins, activity.read_context)
            if judged.day >= first_wanted_day:
                candidates += self._candidates(judged, over, activity.read_context)
                days.add(judged.day)
        for (name, day), case in over.items():
            if day >= first_wanted_day:
                candidates.append(self._candidate(name, day, 0, [], case, activity.read_context))
        return candidates, days

    def _walk(
        self, activity: Activity, first_open_day: int, over_limit: Collection[tuple[str, int]]
    ) -> Iterable[_Judged]:
        reads = DailyReads(activity)
        history, days = self.history.of(reads.principals), reads.days
        last_closed = max((day for day in days if day < first_open_day), default=None)
        learned = None
        for day in days:
            own = reads.on(day)
            history.forget(own.counts["row"].unique().to_numpy(), day)
            measured = measures.measure(own, day, history.objects)
            names = [reads.principals[row] for row in measured.rows.tolist()]
            scores = Day(day, measured, history)
            marks = list(scores.marks())
            yield _Judged(day, names, reads, measured, scores, marks)
            if day == last_closed or day != days[-1]:
                may_alert = np.array([(name, day) in over_limit for name in names], np.bool_)
                may_alert[[mark.place for mark in marks]] = True
                history.learn(day, measured, may_alert)
            if day == last_closed:
                learned = history if day == days[-1] else history.of(history.principals)
        if learned and last_closed is not None:
            self.history.update(learned)
            self.history = self.history.remembered(last_closed)

    def _share(
        self, day: int, names: list[str], days_before: Ints, bins: Ints, read_context: ReadContext
    ) -> None:
        # Day 0 was a Thursday, and weeks start on Monday.
        starts_week = (days_before + 3) // 7 < (day + 3) // 7
        peaks = dict(zip(BURST_MEASURES, bins.T, strict=True))
        rows = pl.DataFrame({"principal": names, "starts_week": starts_week, **peaks})
        rows = rows.with_columns(kind=read_context.kinds(rows["principal"]))
        if (others := self._shares.get(day)) is not None:
            rows = pl.concat([others.join(rows, on="principal", how="anti"), rows])
        self._shares[day] = rows

    def _share_learned(self, day: int, read_context: ReadContext) -> None:
        """Add those who learned this day earlier, and were not rewound."""
        if self.history.can_summarise(day):
            names, days_before, bins = self.history.active_on(day)
            if not set(self._shares[day]["principal"].to_list()).issuperset(names):
                self._share(day, names, days_before, bins, read_context)

    def _day_summary(self, day: int) -> DaySummary:
        rows = self._shares[day]
        peaks: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for name in BURST_MEASURES:
            for kind, at, count in rows.group_by("kind", name).len().iter_rows():
                peaks[f"{kind}/{name}"][at] = count
        weeks = int(rows["starts_week"].sum())
        return DaySummary(partition=self.partition, day=day, weeks=weeks, peaks=peaks)

    def _candidates(
        self, judged: _Judged, over: dict[tuple[str, int], Case], read_context: ReadContext
    ) -> Iterable[Candidate]:
        """One day's candidates. It takes that day's cases out of `over`."""
        readings: defaultdict[int, list[Reading]] = defaultdict(list)
        found = readings_of(judged.marks, judged.day, judged.reads, judged.measured)
        for mark, reading in zip(judged.marks, found, strict=True):
            readings[mark.place].append(reading)
        places = range(len(judged.names)) if over else list(readings)
        gives_way = read_context.policy.checks.unusual_read_volume.limit_gives_way
        for place in places:
            name, days = judged.names[place], int(judged.scores.history_days[place])
            case = over.pop((name, judged.day), None)
            if case and gives_way:
                limit = case.details["limit"]["reads"]
                if days >= LEARNED_DAYS or judged.scores.repeats_a_job(place, limit):
                    case = None
            if case or place in readings:
                found = readings[place]
                candidate = self._candidate(name, judged.day, days, found, case, read_context)
                candidate.days_ago = judged.scores.days_ago(place)
                yield candidate

    def _candidate(
        self,
        name: str,
        day: int,
        days: int,
        readings: list[Reading],
        case: Case | None,
        read_context: ReadContext,
    ) -> Candidate:
        return Candidate(
            principal=name,
            day=day,
            partition=self.partition,
            kind=read_context.kind_of(name),
            history_days=days,
            readings=readings,
            over_limit=case,
        )
