"""Scoring one day's measures against each principal's own history.

A score is the log of how far a measure is above its normal, over the principal's tolerance. Each
signal also has a plain floor, such as twice the usual, so that steady work never alerts at all.

Days that alerted do not become normal, but agents do not know which did. So they mark whatever
would score if every earlier candidate had alerted, and `rescoring` has the last word.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from pipeline.baseline import schedules
from pipeline.baseline.candidates import LOWEST_SCORE, Signal, View
from pipeline.baseline.history import BURST_MEASURES, DEPTH, NO_DAY, BaselineHistory
from pipeline.baseline.measures import (
    DAY_MINUTES,
    HOUR_MINUTES,
    MEASURES,
    Flags,
    Floats,
    Ints,
    Measured,
    amount,
    level,
)
from pipeline.baseline.normal import (
    DRIP_DAYS,
    RECENT_DAYS,
    Past,
    highest,
    known,
    near,
    normal,
    quantile,
)

DORMANT_DAYS: Final = 28
_WAKING_WEIGHT, _SLEEP_WEIGHT = 0.7, 0.6
# A ramp's latest days, with the days before them, and how many of those must be active.
_RAMP_LATEST_DAYS, _RAMP_DAYS, _RAMP_ACTIVE_BEFORE = 4, 14, 6
# In levels: the least rise from each stretch to the next, and the growth that scores nothing.
_RAMP_STEP, _RAMP_FREE = 0.15, 0.3
# Each rise must also be this share of the whole, or one step up, such as a new job, would pass.
_RAMP_SHARE = 0.15
# The active days before which a principal has no habit to break.
_HABIT_DAYS = 5
_FEW_READS, _MANY_READS = 3, 10


class Mark(NamedTuple):
    """A signal that scored, before its reads have been looked up to make a `Reading`."""

    place: int
    signal: Signal
    # The minutes of the day that its window covers. The first may be negative.
    first_minute: int
    last_minute: int
    fields: dict[str, Any]


class Day:
    """One day's measures, with the history of the same principals."""

    def __init__(self, day: int, measured: Measured, history: BaselineHistory) -> None:
        self._day, self._measured, self._history = day, measured, history
        self._amounts = measured.amounts
        self._days = history.days[measured.rows, -DEPTH:].astype(np.int64)
        self._ago = day - self._days
        self.history_days: Ints = np.count_nonzero(self._days != NO_DAY, axis=1)
        self.last_active_day: Ints = self._days[:, -1]

    def marks(self) -> Iterator[Mark]:
        yield from self._bursts()
        yield from self._wakings()
        yield from self._drips()
        yield from self._ramps()
        yield from self._sweeps()
        yield from self._shares("shared_rows", "rows")
        yield from self._shares("shared_bytes", "bytes")

    def days_ago(self, place: int) -> list[int]:
        """How old each day of a view's `past` is."""
        ago: list[int] = self._ago[place, -RECENT_DAYS:].tolist()
        return ago[-int(self.history_days[place]) :] if self.history_days[place] else []

    def repeats_a_job(self, place: int, limit: int) -> bool:
        """Whether it has been over this hourly limit twice before, by about as much as today."""
        past = self.past_of("hour", np.array([place]))
        (recurring,) = normal(past._replace(scheduled=np.zeros(1))).recurring
        is_over = recurring >= np.float16(level(limit + 1))
        return bool(is_over and self._amounts["hour"][place] < 2 * amount(recurring))

    def past_of(self, measure: str, places: Ints) -> Past:
        """The past of a measure over a window of minutes."""
        levels, ago = self._levels(measure, places), self._ago[places]
        past = _past(measure, levels, ago)
        # What runs over midnight has had its alert.
        yesterday = highest(levels, (ago == 1) & self._measured.carries_on[places, None])
        return past._replace(
            scheduled=np.maximum(past.scheduled, schedules.daily(levels, ago)),
            due=np.maximum(past.due, yesterday),
        )

    def _levels(self, measure: str, places: Ints) -> Floats:
        rows = self._measured.rows[places]
        levels = self._history.levels[rows, MEASURES.index(measure), -DEPTH:].astype(np.float64)
        if measure in ("rows", "bytes"):
            # A day on which nothing was shared says nothing of how much usually is.
            levels[amount(levels) < 0.5] = np.nan
        return levels

    def _over_usual(
        self, measure: str, among: Flags, times: float, plus: float, days: int
    ) -> tuple[Ints, Floats]:
        """Those that are over a floor and have these days of the measure, and their usual."""
        places = np.flatnonzero(among)
        if not places.size:
            return places, np.zeros(0)
        recent = self._levels(measure, places)[:, -RECENT_DAYS:]
        # Rounded, because levels are stored to about three digits.
        usual = np.round(amount(quantile(recent, 0.5), measure), 1)
        is_over = (self._amounts[measure][places] >= times * usual + plus) & (known(recent) >= days)
        return places[is_over], usual[is_over]

    def _bursts(self) -> Iterator[Mark]:
        least = np.where(self.history_days > 0, _FEW_READS, _MANY_READS)
        over = self._over_usual("hour", self._amounts["hour"] >= least, 2, _FEW_READS, 0)
        return self._peaks("burst", BURST_MEASURES, *over)

    def _sweeps(self) -> Iterator[Mark]:
        is_many = self._amounts["new"] >= _MANY_READS
        over = self._over_usual("new", is_many, 1, _MANY_READS, _HABIT_DAYS)
        return self._peaks("sweep", ("new", "new_pace"), *over)

    def _shares(self, signal: Signal, measure: str) -> Iterator[Mark]:
        over = self._over_usual(measure, self._amounts[measure] >= 1, 2, 0, _HABIT_DAYS)
        return self._peaks(signal, (measure,), *over)

    def _peaks(
        self, signal: Signal, measures: tuple[str, ...], places: Ints, usual: Floats
    ) -> Iterator[Mark]:
        """Score the day's peaks. The first of the measures is the one that people are told."""
        if not places.size:
            return
        pasts = [self.past_of(measure, places) for measure in measures]
        levels = {measure: self._measured.levels(measure)[places] for measure in measures}
        for at, fields in self._scored(places, pasts, levels, self._may_have_alerted(places)):
            yield self._in_an_hour(signal, measures[0], places[at], usual[at], fields)

    def _may_have_alerted(self, places: Ints) -> Flags:
        return self._history.may_have_alerted[self._measured.rows[places], -RECENT_DAYS:]

    def _scored(
        self, places: Ints, pasts: list[Past], levels: Mapping[str, Floats], doubtful: Flags
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Those that would score if their doubtful days had alerted, with a score and views."""
        most = np.max([normal(p, doubtful).score(levels[p.measure]) for p in pasts], axis=0)
        if not (flagged := np.flatnonzero(most > LOWEST_SCORE)).size:
            return
        normals = [(past, normal(past)) for past in pasts]
        scores = np.max([found.score(levels[past.measure]) for past, found in normals], axis=0)
        for at in flagged:
            days = int(self.history_days[places[at]]) if doubtful[at].any() else 0
            views = [
                View(
                    measure=past.measure,
                    level=levels[past.measure][at],
                    reference=found.reference[at],
                    weight=found.weight[at],
                    past=_listed(past.levels[at, -days:]) if days else [],
                    scheduled=past.scheduled[at],
                    due=past.due[at],
                )
                for past, found in normals
            ]
            yield int(at), {"score": round(float(scores[at]), 3), "views": views}

    def _wakings(self) -> Iterator[Mark]:
        idle_days = self._ago[:, -1] - 1
        has_woken = (idle_days >= DORMANT_DAYS) & (self._amounts["hour"] >= _FEW_READS)
        places, usual = self._over_usual("hour", has_woken, 0, 0, _HABIT_DAYS)
        if not places.size:
            return
        days, idle, seen = self._days[places], idle_days[places], self._amounts["hour"][places]
        # A quarterly job has been away this long before.
        gaps = np.where(days[:, :-1] == NO_DAY, 0, np.diff(days, axis=1) - 1)
        longest = np.maximum(gaps.max(axis=1), DORMANT_DAYS)
        scores = _WAKING_WEIGHT * np.log(seen / np.maximum(usual, 1))
        scores += dormancy_score(idle, longest)
        for at in np.flatnonzero(scores > LOWEST_SCORE):
            more = {"idle_days": int(idle[at]), "longest_gap_days": int(longest[at])}
            fields = {"score": round(float(scores[at]), 3), "more": more}
            yield self._in_an_hour("dormant", "hour", places[at], usual[at], fields)

    def _drips(self) -> Iterator[Mark]:
        """Score five days in a row against the earlier stretches of five days."""
        has_habit = np.count_nonzero(self._is_before_drip(), axis=1) >= _HABIT_DAYS
        is_busy = has_habit & (self._amounts["reads"] >= _FEW_READS)
        places, _ = self._over_usual("reads", is_busy, 2, 0, _HABIT_DAYS)
        if not places.size:
            return
        ago = np.pad(self._ago[places], ((0, 0), (0, 1)))
        daily = {
            name: np.c_[np.rint(amount(self._levels(name, places))), self._amounts[name][places]]
            for name in ("hours", "rest", "reads")
        }
        sums = {name: _stretches(daily[name], ago).sum(axis=0) for name in ("hours", "reads")}
        hours, rest = level(sums["hours"] / DRIP_DAYS), level(daily["rest"])
        levels = {
            "hours": hours[:, -1],
            # One that is active at all hours can only read more in them. Three days of five must.
            "rest": level(np.median(_stretches(daily["rest"], ago)[:, :, -1], axis=0)),
        }
        pasts = [
            _past(name, np.where(ago >= DRIP_DAYS, each, np.nan)[:, :-1], ago[:, :-1])
            for name, each in (("hours", hours), ("rest", rest))
        ]
        doubtful = near(self._may_have_alerted(places), pasts[0].ago, DRIP_DAYS)
        for at, scored in self._scored(places, pasts, levels, doubtful):
            earlier = {name: sums[name][at][ago[at] >= DRIP_DAYS] for name in ("reads", "hours")}
            fields = {
                **scored,
                "seen": int(sums["reads"][at, -1]),
                "usual": float(np.nanmedian(earlier["reads"])),
                "more": {
                    "active_hours": int(sums["hours"][at, -1]),
                    "usual_active_hours": int(np.nanmedian(earlier["hours"])),
                },
            }
            yield Mark(int(places[at]), "drip", 0, DAY_MINUTES - 1, fields)

    def _is_before_drip(self) -> Flags:
        is_before: Flags = (self._ago >= DRIP_DAYS) & (self._days != NO_DAY)
        return is_before[:, -RECENT_DAYS:]

    def _ramps(self) -> Iterator[Mark]:
        """Score the latest days against those of weeks ago, if the days between lie between.

        Lower quartiles stand for the two later stretches, so that only a lasting rise counts.
        """
        is_daily = self._ago[:, 1 - _RAMP_LATEST_DAYS] < _RAMP_LATEST_DAYS
        if not (places := np.flatnonzero(is_daily)).size:
            return
        levels = np.c_[self._levels("reads", places), self._measured.levels("reads")[places]]
        ago, latest = np.pad(self._ago[places], ((0, 0), (0, 1))), levels[:, -_RAMP_LATEST_DAYS:]
        between = np.where((ago >= _RAMP_LATEST_DAYS) & (ago < _RAMP_DAYS), levels, np.nan)
        old = np.where(ago >= _RAMP_DAYS, levels, np.nan)
        start, end = quantile(old, 0.5), quantile(latest, 0.25)
        # A day's own level: a blend of two could lie halfway up a step.
        middle = np.sort(between, axis=1)[np.arange(len(places)), known(between) // 4]
        least_rise = np.maximum(_RAMP_STEP, _RAMP_SHARE * (end - start))
        tolerance = 1 + 0.55 * (quantile(old, 0.9) - start) + 1 / np.maximum(known(old), 1)
        scores = (end - start - _RAMP_FREE) / tolerance
        for at in np.flatnonzero(
            (known(old) >= _HABIT_DAYS)
            & (known(between) >= _RAMP_ACTIVE_BEFORE)
            & (np.minimum(end - middle, middle - start) >= least_rise)
            & (amount(end) >= 2 * amount(start) + _FEW_READS)
            & (scores > LOWEST_SCORE)
        ):
            fields = {
                "score": round(float(scores[at]), 3),
                "seen": int(self._amounts["reads"][places[at]]),
                "usual": round(float(amount(start[at])), 1),
            }
            yield Mark(int(places[at]), "ramp", 0, DAY_MINUTES - 1, fields)

    def _in_an_hour(
        self, signal: Signal, measure: str, place: int, usual: float, fields: dict[str, Any]
    ) -> Mark:
        last = int(self._measured.peak_minutes[measure][place])
        fields |= {"seen": int(self._amounts[measure][place]), "usual": float(usual)}
        return Mark(int(place), signal, last - HOUR_MINUTES + 1, last, fields)


def dormancy_score(idle_days: Any, longest_gap_days: Any) -> Any:
    """What the length of its sleep adds to a dormant account's score."""
    return _SLEEP_WEIGHT * np.log(np.maximum(idle_days / longest_gap_days, 1))


def _past(measure: str, levels: Floats, ago: Ints) -> Past:
    recent = levels[:, -RECENT_DAYS:], ago[:, -RECENT_DAYS:]
    return Past(measure, *recent, schedules.periodic(levels, ago), schedules.monthly(levels, ago))


def _listed(levels: Floats) -> list[float | None]:
    return [None if np.isnan(each) else round(each, 3) for each in levels.tolist()]


def _stretches(daily: Floats, ago: Ints) -> Floats:
    """For each active day, its amount and those of the four calendar days before, in layers."""
    layers = np.zeros((DRIP_DAYS, *daily.shape))
    layers[0] = daily
    for back in range(1, DRIP_DAYS):
        is_within = ago[:, :-back] - ago[:, back:] < DRIP_DAYS
        layers[back, :, back:] = np.where(is_within, daily[:, :-back], 0)
    return layers
