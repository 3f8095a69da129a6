"""What a new fact costs the alert consumer. See tests/exactness/test_changing_facts.py too."""

from pipeline.alerts import fact_alerts
from pipeline.alerts.folding import AlertFolder
from pipeline.alerts.routing import Router
from tests.support.builders import PAYROLL, PAYROLL_RULE, context, fact
from tests.support.findings import findings

TABLES = [f"c.s.t{number}" for number in range(20)]
GRANTS = [fact("grant", "listed", "01 00:00", name, "bo@x.io", "SELECT") for name in TABLES]


def revised(folder):
    return [(alert.check, alert.object, alert.owner_group) for alert, _ in folder.revisions(0)]


def calls(monkeypatch, owner, name):
    made, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: made.append(given[-1]) or original(*given))
    return made


def test_a_fact_has_only_what_it_reaches_judged_and_routed_again(monkeypatch):
    known = context(*GRANTS, sensitive=[PAYROLL_RULE])
    folder = AlertFolder(known)
    folder.take_context(known)
    folder.take_findings(findings(1))
    assert len(revised(folder)) == len(TABLES) + 1
    judged = calls(monkeypatch, fact_alerts, "judge_part")
    rerouted = calls(monkeypatch, Router, "rerouted")

    known = known.extended([fact("owner", "set", "02 00:00", TABLES[3], "stewards")])
    folder.take_context(known)
    assert revised(folder) == [("direct_user_grant", TABLES[3], "stewards")]
    assert (judged, rerouted) == ([TABLES[3]], [])

    folder.take_context(known.extended([fact("owner", "set", "02 00:00", "hr.gold", "hr")]))
    assert revised(folder) == [("sensitive_read_by_non_member", PAYROLL, "hr")]
    assert (judged, len(rerouted)) == ([TABLES[3], "hr.gold"], 1)


def test_a_read_alerts_while_facts_wait_and_their_position_is_not_yet_reported():
    folder = AlertFolder(context())
    folder.begin_context(context(*GRANTS), position=7)
    turns = iter(range(15))
    folder.catch_up(lambda: next(turns, None) is not None)
    folder.take_findings(findings(1))
    first = revised(folder)
    assert PAYROLL in [name for _, name, _ in first]
    assert folder.is_behind
    assert folder.judged_position < 7

    folder.catch_up()
    assert sorted(name for _, name, _ in first + revised(folder)) == sorted([*TABLES, PAYROLL])
    assert folder.judged_position == 7
