"""Learned alerts do not depend on partitions, order, restarts or edits along the way."""

from itertools import pairwise
from random import Random

import pytest

from auditline.app.backtest import judge
from pipeline.catalog.context import Context
from pipeline.kafka.context_topic import Update
from pipeline.policy.schema import Policy
from pipeline.privacy.erasures import new_erasure
from tests.support import office
from tests.support.commands import settled
from tests.support.office import ANA, JOB, VOLUME, Office, day_of, eventful
from tests.support.schedules import Schedule
from tests.support.seeds import seeds

EDITS = (
    {},
    {"baseline": False},
    {"limit": {"reads": 100}},
    {"alerts_per_100_principal_weeks": 15},
)


def expected(events, policy, *facts):
    alerts = settled(
        alert.model_dump() for alert in judge([events], Context(policy).extended(facts))
    )
    assert sum("usual" in alert["details"] for alert in alerts.values()) >= 2
    return alerts


@pytest.mark.parametrize("seed", seeds(0, 3))
def test_under_any_schedule_they_are_those_of_a_backtest(seed):
    rng, events = Random(seed), eventful(seed, days=20).events()
    cuts = [0, *sorted(rng.sample(range(1, events.height), 7)), events.height]
    steps = [events[start:end] for start, end in pairwise(cuts)] + [events.sample(9, seed=seed)]
    if seed % 2:
        rng.shuffle(steps)
    policies = [Policy(checks={VOLUME: edit}) for edit in (rng.choice(EDITS), EDITS[seed % 3 * -1])]
    for policy, at in zip(policies, sorted(rng.sample(range(10), 2)), strict=True):
        steps.insert(at, policy)
    schedule = Schedule(1 + seed % 3)
    for step in steps:
        schedule.publish(Update(policy=step)) if isinstance(step, Policy) else schedule.send(step)
        schedule.run_something(rng)
    assert settled(schedule.drained()) == expected(events, policies[-1])


@pytest.mark.parametrize("seed", seeds(0, 2))
def test_repeats_and_expected_days_are_those_of_a_backtest_too(seed):
    rng, work = Random(seed), Office(26, people=2, jobs=1)
    for day in (12, 15, 20, 25):
        work.add(ANA, day, 20, 100).add("p1@x.io", day, 20, 100)
    mark = office.expected(next(a for a in work.alerts() if a.principal == ANA))
    events, schedule = work.events(), Schedule(2)
    steps = [*events.iter_slices(events.height // 5), events.sample(9, seed=seed), mark]
    rng.shuffle(steps)
    for step in steps:
        schedule.publish(Update(facts=[mark])) if step is mark else schedule.send(step)
        schedule.run_something(rng)
        if rng.random() < 0.4:
            schedule.restart_alerts()
    alerts = settled(schedule.drained())
    assert alerts == expected(events, Policy(), mark)
    assert sorted(a["principal"] for a in alerts.values()) == [ANA, *["p1@x.io"] * 4]
    assert schedule.restart_alerts() == []


def test_an_expected_day_outlasts_an_erasure_and_taking_it_back_pages_nobody():
    work, schedule = Office(21, people=2, jobs=0), Schedule(1)
    first, _ = work.add(ANA, 15, 20, 100).add(ANA, 20, 20, 100).alerts()
    mark, erasure = office.expected(first), new_erasure(ANA, Policy(), 1, time_us=1)
    schedule.send(work.events())
    schedule.drained()
    for fact in (mark, erasure):
        schedule.publish(Update(facts=[fact]))
        assert [alert["state"] for alert in schedule.drained()] == ["resolved", "withdrawn"]
    assert schedule.restart_alerts() == []
    undone = mark._replace(time_us=mark.time_us + 1, value='{"reason": "it was not"}')
    schedule.publish(Update(facts=[undone]))
    assert [alert["state"] for alert in schedule.drained()] == ["resolved", "open"]
    assert not schedule.alert_folder.news


def test_an_erased_person_keeps_their_baseline_and_their_alerts_ids():
    events = Office(20).add(ANA, 11, 20, 300).add(ANA, 19, 20, 300).events()
    schedule, is_early = Schedule(2), day_of(events["event_time"].dt.epoch("us")) < 15
    schedule.send(events.filter(is_early))
    (first,) = schedule.drained()
    erasure = new_erasure(ANA, Policy(), 2, time_us=1)
    schedule.publish(Update(facts=[erasure]))
    schedule.send(events.filter(~is_early))
    alerts = schedule.drained()
    assert [(a["principal"], a["state"], a["details"]["signals"]) for a in alerts] == [
        (erasure.object, "open", ["burst"])
    ] * 2
    assert alerts[0]["id"] == first["id"]
    assert ANA not in repr((alerts, schedule.alert_folder.thresholds.candidates))


@pytest.mark.parametrize("seed", range(3))
def test_steady_work_raises_nothing(seed):
    assert Office(60, people=20, seed=seed).found() == []


@pytest.mark.parametrize(
    "days",
    [range(20, 60), range(20, 90, 7), (30, 58, 89, 119, 148)],
    ids=["nightly", "weekly", "month-end"],
)
@pytest.mark.parametrize("minutes", [40, 300])
def test_a_regular_job_stops_alerting_once_it_has_recurred(days, minutes):
    office = Office(days[-1] + 1, people=2)
    for day in days:
        office.add(JOB, day, 5, office.rng.randint(1900, 2100) * minutes // 100, minutes)
    alerted = [day for _, day, *_ in office.found()]
    assert alerted[0] == days[0]
    assert len(alerted) <= 2, alerted
