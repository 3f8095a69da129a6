from random import Random

import numpy as np
import polars as pl
import pytest

from pipeline.baseline import known_objects
from pipeline.baseline.history import DEPTH, BaselineHistory
from pipeline.baseline.known_objects import REWIND_DAYS, are_known
from pipeline.baseline.learner import FIRST_DAY, BaselineLearner
from pipeline.baseline.measures import MEASURES, Measured
from pipeline.checks.common.activity import Activity
from pipeline.checks.common.read_context import ReadContext
from pipeline.model.events import TIME_US
from pipeline.model.times import DAY_US
from tests.support.builders import context
from tests.support.office import ANA, JOB, START, Office, eventful

DAY_0 = START // DAY_US
KEYS = 12


class Partition:
    """A learner, and all that it has said."""

    def __init__(self, events, open_day):
        self.learner, self.open_day = BaselineLearner(), DAY_0 + open_day
        self.candidates, self.summaries = {}, {}
        self.judge(events, FIRST_DAY, FIRST_DAY, None)

    def judge(self, events, wanted_day, first_day, principals):
        read_context = ReadContext(context())
        events = events.filter(first_day * DAY_US - read_context.lookback_us <= TIME_US)
        if principals is not None:
            events = events.filter(pl.col("principal").is_in(list(principals)))
        activity = Activity(events, read_context, first_day)
        found = self.learner.judge(activity, wanted_day, self.open_day)
        assert not found.failures
        self.candidates = {
            (day, name): candidate
            for (day, name), candidate in self.candidates.items()
            if day < wanted_day or (principals is not None and name not in principals)
        } | {(candidate.day, candidate.principal): candidate for candidate in found.candidates}
        self.summaries |= {summary.day: summary for summary in found.summaries}

    def correct(self, events, day, principals):
        rewound = self.learner.rewind(DAY_0 + day, principals)
        self.judge(events, DAY_0 + day, *rewound)
        return rewound

    def said(self):
        return self.candidates, self.summaries


@pytest.mark.parametrize("seed", range(2))
def test_rewinding_and_judging_again_equals_judging_in_order(seed):
    office, rng = eventful(seed, days=16), Random(seed)
    partition = Partition(office.events(), 14)
    for _ in range(6):
        names, day = rng.sample([ANA, JOB, "p1@x.io", "new@x.io"], 2), rng.randrange(5, 15)
        for name in names:
            tables = [f"c.late.t{rng.randrange(60)}" for _ in range(30)]
            office.add(name, day, rng.choice([3, 23.8]), rng.choice([1, 200]), tables=tables)
        principals = rng.choice([names, names, None])
        assert partition.correct(office.events(), day, principals) == (DAY_0 + day, principals)
    assert partition.candidates
    assert partition.said() == Partition(office.events(), 14).said()


def test_from_further_back_its_principals_start_again_and_then_everybody():
    office = Office(0)
    for day in (0, 1, *range(70, 71 + REWIND_DAYS), 110):
        office.add(JOB, day, 2, 20).add(ANA, day, 9, 5)
    partition = Partition(office.events(), 111)
    assert partition.correct(office.add(ANA, 70, 9, 90).events(), 70, [ANA]) == (FIRST_DAY, [ANA])
    assert partition.correct(office.add(ANA, 1, 9, 90).events(), 1, [ANA]) == (FIRST_DAY, None)
    assert partition.said() == Partition(office.events(), 111).said()


def test_a_history_stored_without_the_means_to_rewind_keeps_what_it_knew():
    office = Office(9, people=2, jobs=0)
    partition = Partition(office.events(), 8)
    history = partition.learner.history
    stored = history.frame().select("principal", "objects")
    for name in ("days", "levels", "may_have_alerted"):
        flat = getattr(history, name)[..., -DEPTH:].reshape(2, -1).copy().view(np.uint8)
        stored = stored.with_columns(pl.Series(name, flat))
    partition.learner, partition.open_day = (
        BaselineLearner(0, history.from_frame(stored)),
        DAY_0 + 9,
    )
    partition.judge(office.events(), DAY_0 + 8, DAY_0 + 8, None)
    assert partition.correct(office.add(ANA, 8, 20, 90).events(), 8, [ANA]) == (DAY_0 + 8, [ANA])
    assert partition.said() == Partition(office.events(), 9).said()
    assert partition.learner.rewind(DAY_0 + 7, [ANA]) == (FIRST_DAY, None)


def learn(history, day, keys):
    row = np.zeros(1, np.int64)
    amounts = {name: np.array([float(len(keys))]) for name in MEASURES}
    history.forget(row, day)
    history.learn(
        day, Measured(row, amounts, {}, row > 0, np.array(keys, np.int64), row > 0), row > 0
    )


def known_by_definition(read, most):
    """The days that count and the objects that are known, from every day's keys."""
    days, last_read = [], {}
    for day in sorted(read):
        if days and day - days[-1] > 800:
            days, last_read = [], {}
        days = [*days, day][-DEPTH:]
        last_read |= dict.fromkeys(read[day], day)
        since = min(days[0], day - 100) if len(days) == DEPTH else -1
        ranked = sorted((then, key) for key, then in last_read.items() if then >= since)
        last_read = {key: then for then, key in ranked[-most:]}
    return days, sorted(last_read)


@pytest.mark.parametrize(("seed", "most"), [(0, KEYS), (1, KEYS), (2, KEYS - 3)])
def test_a_long_history_that_is_rewound_knows_just_what_it_knew_then(seed, most, monkeypatch):
    monkeypatch.setattr(known_objects, "MOST_OBJECTS", most)
    rng, history, read, day, reached = Random(seed), BaselineHistory([ANA]), {}, 100, 0

    def keys():
        return [key for key in range(KEYS) if rng.random() < 0.6**key]

    def check(before_day):
        days, known = known_by_definition({d: read[d] for d in read if d < before_day}, most)
        assert [d for d in history.days[0, -DEPTH:] if d >= 0] == days
        assert np.flatnonzero(are_known(history.objects, np.arange(KEYS))).tolist() == known

    for step in range(260):
        day += 801 if step == 200 else rng.choice([1, 1, 3])
        learn(history, day, read.setdefault(day, keys()))
        if step % 13 == 12:
            history = BaselineHistory.from_frame(history.frame())
            late_day = day - rng.randrange(REWIND_DAYS)
            is_reached = history.rewind(history.rows_of([ANA]), late_day)
            check(late_day if is_reached else -99)
            read[late_day], reached = keys(), reached + is_reached
            for again in sorted(d for d in read if d >= late_day or not is_reached):
                learn(history, again, read[again])
        check(day + 1)
    assert reached >= (18 if most == KEYS else 3)
