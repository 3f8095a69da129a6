"""A check that raises costs its own verdict on the principal-days concerned, and nothing else."""

from dataclasses import replace

import polars as pl
import pytest

from auditline.app.backtest import judge
from pipeline.alerts.check_results import verdicts
from pipeline.alerts.folding import AlertFolder
from pipeline.checks import unusual_read_volume
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.registry import CHECKS
from pipeline.coverage.events import Coverage
from pipeline.engine.dirty import Scope
from pipeline.engine.open_days import OpenDays
from pipeline.model.times import DAY_US
from pipeline.queries.checks import history
from tests.support.builders import PAYROLL, PAYROLL_RULE, at, context, event, fact, frame

READS = "sensitive_read_by_non_member"
CONTEXT = context(
    fact("grant", "add", "01 00:00", PAYROLL, "eve@x.io", "SELECT"),
    sensitive=[PAYROLL_RULE],
    groups={"hr": ["ana@x.io"]},
    platform_owner="platform",
)
EVENTS = frame(
    [event(f"0{day} 09:00", name) for day in (2, 3) for name in ("bo@x.io", "eve@x.io", "ida@x.io")]
)
BAD_DAY = at("03 00:00") // DAY_US


def failing_for_eve(judge):
    def broken(activity):
        if activity.events.filter(pl.col("principal") == "eve@x.io", day=BAD_DAY).height:
            raise KeyError("no such thing")
        return judge(activity)

    return broken


def break_reads(patch):
    check = CHECKS[READS]
    patch.setitem(CHECKS, READS, replace(check, on_activity=failing_for_eve(check.on_activity)))


def coverage():
    found = Coverage()
    found.add(EVENTS.lazy(), CONTEXT.policy)
    return found


def status_of(check, alerts):
    return next(each for each in verdicts(alerts, coverage(), CONTEXT) if each["name"] == check)


def test_only_the_principal_day_that_raises_goes_unjudged(monkeypatch):
    sound = {alert.id: alert for alert in judge([EVENTS], CONTEXT)}
    break_reads(monkeypatch)
    alerts = {alert.id: alert for alert in judge([EVENTS], CONTEXT)}
    [missing] = (sound[each] for each in sound.keys() - alerts.keys())
    assert (missing.principal, missing.first_event_time[:10]) == ("eve@x.io", "2026-03-03")
    [told] = (alerts[each] for each in alerts.keys() - sound.keys())
    assert (told.check, told.owner_group, told.severity) == (READS, "platform", "high")
    assert "1 principal-day: KeyError: 'no such thing'" in told.summary
    assert told.details["unjudged"]["days"] == {"2026-03-03": 1}


def test_a_check_that_always_raises_is_unknown_and_never_a_pass(monkeypatch):
    monkeypatch.setitem(CHECKS, READS, replace(CHECKS[READS], on_activity=lambda _: 1 / 0))
    alerts = judge([EVENTS], CONTEXT)
    result = status_of(READS, alerts)
    assert (result["status"], result["hits"]) == ("unknown", 0)
    assert "6 principal-days: ZeroDivisionError" in result["reason"]
    assert status_of("direct_user_grant", alerts)["status"] == "fail"


def test_the_history_shows_only_the_failed_day_as_unknown(monkeypatch):
    monkeypatch.setitem(
        CHECKS, READS, replace(CHECKS[READS], on_activity=failing_for_eve(lambda _: []))
    )
    runs = history.daily_runs(judge([EVENTS], CONTEXT), coverage().days, CONTEXT, "scan", 0)
    days = {str(run.day): run.status for run in runs if run.check == READS}
    assert days == {"2026-03-02": "pass", "2026-03-03": "unknown"}


def test_a_failure_withdraws_nothing_and_a_fix_withdraws_the_failure():
    days, alert_folder = OpenDays(ReadContext(CONTEXT)), AlertFolder(CONTEXT)

    def revised():
        days.dirty.rules.widen(Scope(0, BAD_DAY, everyone=True))
        alert_folder.take_findings(days.flush()[0])
        return [(alert.principal, alert.state) for alert, _ in alert_folder.revisions(0)]

    days.add(EVENTS)
    assert len(revised()) == 6
    with pytest.MonkeyPatch.context() as patch:
        break_reads(patch)
        assert revised() == [(None, "open")]
        assert len(alert_folder.news) == 1
        assert revised() == []
    assert revised() == [(None, "withdrawn")]


def test_a_check_on_grants_that_raises_keeps_its_alerts(monkeypatch):
    alert_folder, name = AlertFolder(CONTEXT), "direct_user_grant"
    alert_folder.take_context(CONTEXT)
    assert [alert.check for alert, _ in alert_folder.revisions(0)] == [name]
    monkeypatch.setitem(CHECKS, name, replace(CHECKS[name], on_context=lambda _: 1 / 0))
    restarted = AlertFolder(CONTEXT, alert_folder.current.values())
    restarted.take_context(CONTEXT)
    [(told, _)] = restarted.revisions(0)
    assert (told.owner_group, told.state) == ("platform", "open")


def test_read_volume_that_raises_leaves_the_other_checks(monkeypatch):
    broken = failing_for_eve(unusual_read_volume.over_limit)
    monkeypatch.setattr(unusual_read_volume, "over_limit", broken)
    alerts = judge([EVENTS], CONTEXT)
    assert status_of(READS, alerts)["hits"] == 6
    [told] = (alert for alert in alerts if alert.check == unusual_read_volume.NAME)
    assert told.details["unjudged"]["principals"] == ["eve@x.io"]
