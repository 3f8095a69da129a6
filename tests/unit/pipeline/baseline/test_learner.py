import json

import pytest

from pipeline.baseline import thresholds
from pipeline.baseline.history import BaselineHistory
from pipeline.baseline.learner import BaselineLearner
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.open_days import OpenDays
from pipeline.model.times import DAY_US, MINUTE_US, iso
from pipeline.policy.schema import Policy
from tests.support.builders import context, fact
from tests.support.commands import run
from tests.support.office import ANA, JOB, START, VOLUME, Office


def test_a_burst_far_under_the_limit_alerts_and_explains_itself():
    office = Office().add(ANA, 33, 20, 200, tables=["c.s.t1"]).add(ANA, 33, 20, 100)
    (alert,) = office.alerts()
    details = alert.details
    assert (alert.principal, alert.count, details["signals"]) == (ANA, 300, ["burst"])
    assert (details["seen"], details["history_days"]) == (300, 23)
    assert 8 <= details["usual"] <= 14
    assert details["ratio"] == pytest.approx(300 / details["usual"], rel=0.06)
    assert details["top_objects"][0] == {"object": "c.s.t1", "events": 217}
    assert alert.summary == (
        f"{ANA} made 300 reads within 1h, {details['ratio']:g} times its usual daily peak of "
        f"{details['usual']} (23 active days of history)"
    )
    assert len(alert.evidence) == 20


def test_a_burst_alerts_within_minutes_of_its_start():
    office = Office().add(ANA, 33, 20, 600, minutes=60)
    (alert,) = office.alerts(until_us=START + 33 * DAY_US + (20 * 60 + 6) * MINUTE_US)
    assert alert.count < 100


@pytest.mark.parametrize("hour", [14, 23.75], ids=["by-day", "across-midnight"])
def test_one_incident_does_not_hide_a_second_a_week_later(hour):
    found = Office(45).add(ANA, 33, hour, 100).add(ANA, 40, hour, 100).found()
    assert {33, 40} <= {day for _, day, *_ in found} <= {33, 34, 40, 41}


def test_a_drip_alerts_once_and_does_not_hide_the_next():
    office = Office(55)
    for day in (*range(30, 35), *range(42, 47)):
        office.add(ANA, day, 0, 100, minutes=1440)
    first, second = office.found()
    assert (first[2], second[2]) == ("drip", "drip")
    assert first[1] in range(30, 35)
    assert second[1] in range(42, 47)


def test_a_drip_beside_a_job_that_runs_all_day_is_seen_in_its_volume():
    office = Office(jobs=0)
    for day in range(35):
        office.add(JOB, day, 2, 400, minutes=10).add(JOB, day, 0, 100, minutes=1440)
    for day in range(30, 35):
        office.add(JOB, day, 0, 1500, minutes=1440)
    assert office.found() == [(JOB, 32, "drip")]


@pytest.mark.parametrize(("growth", "by_day"), [(1.1, 30), (1.04, 48)])
def test_a_job_that_grows_day_by_day_alerts_once_before_it_has_grown_fivefold(growth, by_day):
    office = Office(0)
    for day in range(by_day + 6):
        office.add(JOB, day, 2, round(20 * growth ** max(day - 14, 0)), minutes=10)
    ((_, day, signal),) = office.found()
    assert (signal, day <= by_day) == ("ramp", True)
    assert "after growing for two weeks or more, " in office.alerts()[0].summary


def test_a_ramp_is_seen_in_somebody_who_takes_weekends_off():
    office = Office(39, people=1, jobs=0)
    for day in (day for day in range(18, 39) if day % 7 not in (2, 3)):
        office.add(ANA, day, 9, round(48 * (1.1 ** (day - 18) - 1)), minutes=480)
    assert any("ramp" in signals for _, _, *signals in office.found())


def test_a_dormant_account_alerts_on_a_little_more_than_its_old_habit():
    office = Office(62).erase(range(20, 62), ANA).add(ANA, 60, 10, 24)
    (alert,) = office.alerts()
    assert alert.details["signals"][0] == "dormant"
    assert "after 40 idle days" in alert.summary


def test_a_gap_in_the_log_makes_nobody_dormant():
    assert Office(130).erase(range(25, 120)).found() == []


def test_a_sweep_names_the_new_tables():
    swept = [f"c.new.t{number}" for number in range(50)]
    (alert,) = Office().add(JOB, 33, 14, 50, tables=swept).add(JOB, 33, 14, 30).alerts()
    assert (alert.details["signals"], alert.details["seen"]) == (["sweep"], 50)
    assert {top["object"] for top in alert.details["top_objects"]} <= set(swept)


def test_a_newcomer_is_judged_against_its_own_kind():
    office, job = Office(), JOB[:-1] + "9"
    for name in ("new@x.io", "robot@x.io", job):
        office.add(name, 33, 2, 150, minutes=10)
    office.add("modest@x.io", 33, 9, 50, minutes=480)
    robot = fact("principal", "listed", "01 00:00", "robot@x.io", "service_principal")
    (alert,) = office.alerts(facts=[robot])
    assert (alert.principal, alert.details["signals"]) == ("new@x.io", ["new_principal"])
    assert "other people; it has no baseline yet (0 active days" in alert.summary


@pytest.mark.parametrize(
    "days", [range(3, 40, 7), (30, 58, 89, 119, 148)], ids=["weekly", "month-end"]
)
def test_a_principal_that_only_runs_a_job_over_the_default_limit_alerts_twice(days):
    office = Office(0)
    for day in days:
        office.add(JOB, day, 5, office.rng.randint(1100, 1300))
    assert office.found() == [(JOB, day, "limit") for day in days[:2]]


def test_the_default_limit_still_holds_for_a_young_job_that_doubles():
    office = Office(0).add(JOB, 0, 5, 1100).add(JOB, 7, 5, 1100).add(JOB, 14, 5, 2300)
    assert office.found()[-1] == (JOB, 14, "limit")


def test_weekends_do_not_shorten_a_sleep():
    office = Office(62, people=3, jobs=0).erase(range(20, 62), ANA).add(ANA, 60, 10, 18)
    assert office.found() == [(ANA, 60, "dormant")]


def test_a_newcomer_that_reads_less_than_its_peers_but_slower_is_no_burst():
    office = Office(0)
    for day in range(20):
        office.add(JOB, day, 2, 500, minutes=1)
    assert office.add(JOB[:-1] + "9", 19, 2, 450, minutes=20).found() == []


def shared(office, day, rows, size):
    office.add("partner", day, 6, 1, action="deltaSharingQueriedTable", rows=rows, bytes=size)


@pytest.mark.parametrize(
    ("rows", "size", "signal"), [(90_000, 10**6, "shared_rows"), (1000, 10**9, "shared_bytes")]
)
def test_one_sharing_read_alerts_by_what_it_handed_out(rows, size, signal):
    office = Office(20)
    for day in range(18):
        shared(office, day, 1000 + day, 10**6)
    shared(office, 18, rows, size)
    assert office.found() == [("partner", 18, signal)]
    assert office.alerts()[0].details["usual"] in (1000, 10**6)


def test_each_recipient_has_a_baseline_of_its_own(tmp_path):
    def query(day, recipient, rows):
        row = {
            "event_time": iso(START + day * DAY_US),
            "event_id": f"{recipient}{day}",
            "service_name": "unityCatalog",
            "action_name": "deltaSharingQueriedTable",
            "user_identity": {"email": None},
            "request_params": {"recipient_name": recipient, "share": "s", "name": "t"},
            "response": {"status_code": 200, "result": json.dumps({"numRecords": str(rows)})},
        }
        return json.dumps(row)

    rows = [query(day, "large", 10**6) for day in range(13)]
    rows += [query(day, "small", 10**5 if day == 12 else 1000) for day in range(13)]
    (tmp_path / "audit.jsonl").write_text("\n".join(rows))
    alerts = run("backtest", tmp_path / "audit.jsonl", "--json").json["alerts"]
    found = [(a["principal"], a["details"]["signals"]) for a in alerts if a["check"] == VOLUME]
    assert found == [("small", ["shared_rows"])]


def test_the_default_limit_gives_way_to_a_baseline_and_a_stated_one_does_not():
    office = Office(12, jobs=0)
    for day in range(12):
        office.add(JOB, day, 2, 1100)
    assert office.found() == [(JOB, day, "limit") for day in range(3)]
    assert len(office.found(limit={"reads": 1000})) == len(office.found(baseline=False)) == 12


def test_whether_the_limit_was_stated_survives_publishing():
    stated, silent = (Policy(checks={VOLUME: given}) for given in ({"limit": {}}, {}))
    assert stated != silent
    for policy in (stated, silent):
        assert Policy.model_validate_json(policy.model_dump_json()) == policy


def test_limit_and_baseline_share_one_alert():
    (alert,) = Office().add(ANA, 33, 20, 300).alerts(limit={"reads": 200})
    assert alert.details["signals"] == ["burst", "limit"]
    assert alert.summary.endswith("; over the limit of 200 in 1h")


def test_the_knob_trades_alerts_for_sensitivity():
    office = Office().add(ANA, 33, 20, 34, minutes=60)
    counts = [len(office.found(alerts_per_100_principal_weeks=load)) for load in (0.5, 20)]
    assert counts == [0, 1]


def test_the_threshold_gives_the_wanted_load_of_past_days_but_incidents_cannot_run_it_up():
    scores = [0.2 + number / 2000 for number in range(1200)]
    found = thresholds.threshold(scores, 10_000, 5)
    assert sum(score > found for score in scores) == pytest.approx(500, rel=0.05)
    assert thresholds.threshold([3.0] * 1000, 100, 5) < 1


def test_state_grows_only_with_objects_and_survives_saving():
    def history(office):
        days = OpenDays(ReadContext(context()))
        days.add(office.events())
        days.flush()
        return days.learner.history.frame().sort("principal")

    small = history(Office(5))
    large = history(Office(90).add(ANA, 9, 9, 9000, tables=[f"a.b.t{n}" for n in range(9000)]))
    assert small.estimated_size() < 3_000 * small.height
    assert large.estimated_size() == small.estimated_size() + 16 * 9000
    assert BaselineLearner(0, BaselineHistory.from_frame(large)).history.frame().equals(large)


@pytest.mark.parametrize(("days", "status"), [(5, "unknown"), (9, "pass")])
def test_the_report_says_while_baselines_are_learning(tmp_path, days, status):
    (tmp_path / "p.yaml").write_text(f"checks: {{{VOLUME}: {{limit: null}}}}")
    audit = Office(days).write(tmp_path / "audit.csv")
    report = run("backtest", audit, "--policy", tmp_path / "p.yaml", "--json").json
    assert [c["status"] for c in report["checks"] if c["name"] == VOLUME] == [status]
    (warning,) = report["warnings"]
    assert f"still learning for {8 if days == 5 else 6} of 8 principals" in warning
