import pytest

from pipeline.alerts.folding import AlertFolder
from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.registry import judge_activity
from pipeline.checks.temporary_access import CHECK, NAME, is_news_since
from pipeline.coverage.events import Coverage
from pipeline.engine.findings import Findings
from pipeline.policy.schema import Policy
from tests.support.builders import PAYROLL, PAYROLL_RULE, alerts_of, at, context, event, fact, frame

EVE = "eve@x.io"
RULES = {"sensitive": [PAYROLL_RULE]}
GAINED, READ, UNDONE = "02 09:00", "02 09:30", "02 10:00"


def member(group="hr", name=EVE, start=GAINED, end=UNDONE):
    return [fact("member", "add", start, group, name), fact("member", "remove", end, group, name)]


def grant(name=PAYROLL, to=EVE, privilege="SELECT"):
    return [
        fact("grant", op, time, name, to, privilege)
        for op, time in (("add", GAINED), ("remove", UNDONE))
    ]


def states(kind, *subjects, name=PAYROLL, op="set", times=("01 00:00", GAINED, UNDONE)):
    return [fact(kind, op, t, name, s) for t, s in zip(times, subjects, strict=True)]


def lasting(to, name=PAYROLL):
    return fact("grant", "listed", "01 00:00", name, to, "SELECT")


def found(facts, *times, **policy):
    return alerts_of(NAME, [event(t) for t in times or [READ]], facts, **RULES, **policy)


def test_the_alert_tells_the_whole_story():
    joined = fact("member", "add", GAINED, "hr", EVE, actor=EVE)
    left = fact("member", "remove", UNDONE, "hr", EVE)
    reads = [event(time) for time in ("02 08:59", GAINED, READ, UNDONE)]
    [alert] = alerts_of(NAME, reads, [joined, left], **RULES, owners={"hr.*": "hr-data"})
    assert alert.summary == (
        "eve@x.io read hr.gold.payroll 2 times with membership of hr, self-granted at "
        "2026-03-02T09:00:00Z and undone by root@x.io at 2026-03-02T10:00:00Z"
    )
    assert alert.evidence == [joined.event_id, *(r["event_id"] for r in reads[1:3]), left.event_id]
    assert (alert.owner_group, alert.details["self_granted"]) == ("hr-data", True)


def test_many_reads_do_not_crowd_the_undoing_out_of_the_evidence():
    facts = member()
    [alert] = found(facts, *[READ] * 30)
    assert (alert.count, len(alert.evidence), alert.evidence[-1]) == (30, 20, facts[1].event_id)


GAINS = {
    "a group of hers joins": [*member(name="team"), fact("member", "listed", READ, "team", EVE)],
    "an admin group": member("admins"),
    "a group with a grant": [*member("bi"), lasting("bi", "hr.gold")],
    "a group that owns": [*member("bi"), fact("owner", "listed", READ, "hr", "bi")],
    "a grant on the catalog": grant("hr", privilege="ALL PRIVILEGES"),
    "a grant to everyone": grant(to="account users"),
    "an admin's own grant": [
        *grant(),
        *(fact("member", "listed", READ, g, EVE) for g in ("admins", "hr")),
    ],
    "ownership": states("owner", "hr-data", EVE, "hr-data"),
    "ownership from nobody known": states("owner", "hr-data", EVE, "hr-data")[1:],
    "a mask": states("mask", "pay", "", "pay"),
    "another row filter": states("row_filter", "by_team", "", "by_site"),
    "three snapshots": states("member", "bo", EVE, "bo", name="hr", op="listed"),
}


@pytest.mark.parametrize("name", GAINS)
def test_it_fires_on(name):
    assert [alert.count for alert in found(GAINS[name])] == [1]


NO_GAINS = {
    "access that is still held": member()[:1],
    "access that was always held": member()[1:],
    "long access": member(end="09 09:01"),
    "a group that does not matter": member("chess"),
    "someone else's access": member(name="bo@x.io"),
    "a grant that does not read": grant(privilege="MODIFY"),
    "a grant elsewhere": grant("hr.silver"),
    "a member with a lasting grant": [
        *grant(),
        lasting("hr", "hr"),
        fact("member", "listed", READ, "hr", EVE),
    ],
    "a dropped table": [grant()[0], fact("grant", "set", UNDONE, PAYROLL)],
    "a first mask": states("mask", "", "", "pay"),
    "undated snapshots": states("member", "bo", EVE, "bo", name="hr", op="loaded"),
    "two snapshots": states("member", "bo", EVE, "bo", name="hr", op="listed")[1:],
    "having her own table back between loans": states(
        "owner",
        EVE,
        "bo",
        EVE,
        "bo",
        EVE,
        times=("01 00:00", "02 08:00", GAINED, UNDONE, "03 00:00"),
    ),
}


@pytest.mark.parametrize("name", NO_GAINS)
def test_it_does_not_fire_on(name):
    assert found(NO_GAINS[name]) == []


def test_a_gain_that_a_snapshot_shows_may_be_as_old_as_the_snapshot_before():
    times = ("01 00:00", "20 00:00", "21 00:00")
    facts = states("member", "bo", EVE, "bo", name="hr", op="listed", times=times)
    assert found(facts, "20 12:00") == []
    assert found(facts, "20 12:00", checks={NAME: {"within": "20d"}})


def test_a_dropped_mask_counts_for_a_reader_with_lasting_access():
    [alert] = found([*GAINS["a mask"], lasting("hr")], groups={"hr": [EVE]})
    assert "with no mask on pay, dropped by root@x.io" in alert.summary


def test_a_grant_in_another_metastore_serves_no_read():
    facts = [change._replace(metastore_id="east") for change in grant()]
    reads = [event(READ, metastore_id=place) for place in ("east", "west")]
    [alert] = alerts_of(NAME, reads, facts, **RULES)
    assert (alert.count, alert.details["metastore_id"]) == (1, "east")


def test_it_passes_only_once_a_change_has_been_seen():
    coverage = Coverage()
    coverage.add(frame([event(READ)]).lazy(), Policy())
    assert CHECK.gap(coverage, context(*member())).status == "unknown"
    assert CHECK.gap(coverage, context(lasting("hr"), **RULES)).status == "off"
    assert CHECK.gap(coverage, context(*member("chess"), groups={"hr": []}, **RULES)) is None


def test_a_policy_that_does_not_set_it_is_stored_without_it():
    assert NAME not in Policy().model_dump_json()


def test_an_undoing_reaches_back_to_the_gain_and_other_facts_reach_nobody():
    given, taken = grant(to="bi")
    before = context(given, **RULES, groups={"bi": [EVE]})
    after = before.extended([taken])
    assert affected_by(ReadContext(before), ReadContext(after))[:2] == (at(GAINED), {"bi", EVE})
    others = [*grant("hr.gold.offices"), lasting("sales", "far")]
    assert affected_by(ReadContext(after), ReadContext(after.extended(others))) is None


def test_a_case_is_news_to_a_context_that_lacks_its_undoing():
    facts = grant()
    cases = judge_activity(frame([event(READ)]), ReadContext(context(*facts, **RULES)), 0).cases
    [case] = (case for case in cases if case.check == NAME)
    assert is_news_since(case, context(facts[0]))
    assert not is_news_since(case, context(*facts))


@pytest.mark.parametrize("is_edit", [False, True])
def test_the_first_revision_is_news_unless_a_policy_edit_reveals_it(is_edit):
    given, taken = grant()
    alert_folder = AlertFolder(context(given, **RULES))
    if is_edit:
        alert_folder.take_context(context(given, taken, **RULES, checks={NAME: {"within": "1m"}}))
    alert_folder.take_context(now := context(given, taken, **RULES))
    cases = judge_activity(frame([event(READ)]), ReadContext(now), 0).cases
    marked = [case.id for case in cases]
    alert_folder.take_findings(
        Findings(principals=[EVE], first_day=0, last_day=10**5, cases=cases, corrections=marked)
    )
    assert [r.correction for r in alert_folder.revisions(0) if r.alert.check == NAME] == [is_edit]
