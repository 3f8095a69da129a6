import polars as pl

from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine import held_events
from pipeline.engine.open_days import OpenDays
from pipeline.model.times import DAY_US
from tests.support.builders import PAYROLL_RULE, at, context, event, fact, frame

MARCH_2 = at("02 00:00") // DAY_US


def days_with(*events, **policy):
    days = OpenDays(ReadContext(context(sensitive=[PAYROLL_RULE], **policy)))
    days.add(frame(events))
    days.flush()
    return days


def move(days, *facts, **edits):
    policy = type(days.read_context.policy).model_validate(
        {**days.read_context.policy.model_dump(), **edits}
    )
    read_context = ReadContext(days.read_context.context.extended(facts, policy))
    days.use_context(read_context, affected_by(days.read_context, read_context))
    return days.flush()


def dirty_days(days):
    return {day: scope.names for day, scope in days.dirty.closed.items()}


def test_a_duplicate_changes_nothing():
    read = event("02 09:00")
    days = days_with(read)
    days.add(frame([read]))
    assert days.flush() == []


def test_a_finding_is_the_whole_value_of_its_case():
    days = days_with(event("02 09:00"))
    days.add(frame([event("02 08:00")]))
    assert [case.count for case in days.flush()[0].cases] == [2]


def test_events_and_idle_principals_expire_by_event_time():
    days = days_with(*(event("02 09:00", f"idle{i}@x.io") for i in range(50)))
    days.add(frame([event("09 09:00")]))
    days.flush()
    assert pl.concat(days.events.frames())["principal"].to_list() == ["eve@x.io"]


def test_a_late_event_makes_only_its_principal_s_day_dirty():
    days = days_with(event("09 09:00"))
    days.add(frame([event("02 09:00", "bo@x.io")]))
    assert days.flush() == []
    assert dirty_days(days) == {MARCH_2: {"bo@x.io"}}
    assert (days.dirty.baselines.wrong.names, days.marks.late_events) == ({"bo@x.io"}, 1)


def test_a_late_event_still_counts_in_the_window_of_an_open_day():
    checks = {"unusual_read_volume": {"limit": {"reads": 1}}}
    days = days_with(event("03 00:10", name="a.b.c"), allowed_lateness="0m", checks=checks)
    days.add(frame([event("02 23:50", name="a.b.c")]))
    findings = days.flush()[-1]
    assert [(s.day, s.over_limit.count) for s in findings.volume.candidates] == [(MARCH_2 + 1, 2)]


def test_a_late_membership_reaches_only_that_member_and_only_from_its_time():
    reads = [event(time) for time in ("02 09:00", "05 09:00", "09 09:00")]
    days = days_with(*reads, event("09 09:00", "bo@x.io"))
    [findings] = move(days, fact("member", "add", "04 00:00", "hr", "eve@x.io"))
    assert (findings.principals, findings.cases) == (["eve@x.io"], [])
    assert dirty_days(days) == {MARCH_2 + 3: {"eve@x.io"}}


def test_facts_and_edits_that_bear_on_no_activity_cause_no_work():
    days = days_with(event("02 09:00"), event("09 09:00"))
    facts = [
        fact("grant", "add", "01 00:00", "a.b.c", "sales", "SELECT"),
        fact("member", "add", "01 00:00", "sales", "eve@x.io"),
        fact("tag", "add", "01 00:00", "a.b.c", "certified"),
    ]
    assert move(days, *facts, platform_owner="others") == []


def test_a_read_that_comes_with_the_fact_that_forbids_it_is_no_correction():
    days = days_with(event("02 09:00"), groups={"hr": ["eve@x.io"]})
    read_context = ReadContext(
        days.read_context.context.extended([fact("member", "remove", "02 10:00", "hr", "eve@x.io")])
    )
    days.use_context(read_context, affected_by(days.read_context, read_context))
    days.add(frame([event("02 11:00")]))
    findings = days.flush()[0]
    assert (len(findings.cases), findings.corrections) == (1, [])


def test_the_marks_do_not_depend_on_when_we_flush():
    batches = [frame([event(time)]) for time in ("05 09:00", "02 09:00", "09 09:00", "06 09:00")]
    eager, lazy = days_with(), days_with()
    for batch in batches:
        eager.add(batch)
        eager.flush()
        lazy.add(batch)
    lazy.flush()
    assert eager.marks == lazy.marks


def test_a_large_judgement_gives_signs_of_life_as_it_goes(monkeypatch):
    monkeypatch.setattr(held_events, "_PART_ROWS", 5)
    signs = []
    read_context = ReadContext(context(sensitive=[PAYROLL_RULE]))
    days = OpenDays(read_context, between_parts=lambda: signs.append(True))
    days.add(frame([event("02 09:00", f"p{n}@x.io") for n in range(50)]))
    assert len(days.flush()[0].cases) == 50
    assert len(signs) >= 5
