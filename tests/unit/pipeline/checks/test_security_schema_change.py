from functools import partial

from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from tests.support.builders import PAYROLL, alerts_of, context, event, fact

alerts = partial(alerts_of, "security_schema_change", security_schemas=["ops.security"])


def echo(time, function):
    update = event(time, "root@x.io", action="updateTables")
    return update, fact("row_filter", "set", time, PAYROLL, function, event_id=update["event_id"])


def test_a_change_in_a_security_schema_fires_and_a_read_or_a_dry_run_does_not():
    name = "ops.security.mask_phone"
    events = [
        event("02 09:00", name=name, action="createFunction"),
        event("02 09:01", name=name, action="getFunction"),
        event("02 09:02", name=name, action="updateFunction", outcome="dry_run"),
        event("02 09:03", name="ops.security_old.f", action="createFunction"),
    ]
    assert [(alert.object, alert.count) for alert in alerts(events)] == [(name, 1)]


def test_an_access_policy_is_watched_everywhere():
    [alert] = alerts([event("02 09:00", action="deletePolicy")], security_schemas=[])
    assert alert.details["changed"] == ["access policy"]


def test_only_an_echo_that_differs_from_the_known_row_filter_is_a_change():
    known = fact("row_filter", "listed", "01 00:00", PAYROLL, "ops.f")
    events, facts = zip(
        echo("02 09:00", "ops.f"), echo("03 09:00", ""), echo("04 09:00", ""), strict=True
    )
    [alert] = alerts(events, [known, *facts])
    assert (alert.evidence, alert.details["changed"]) == ([events[1]["event_id"]], ["row filter"])


def test_the_function_behind_a_mask_or_filter_is_watched_anywhere_while_it_is_one():
    facts = [
        fact("mask", "listed", "01 00:00", PAYROLL, "ssn", "hide"),
        fact("row_filter", "listed", "01 00:00", PAYROLL, "lib.f.by_team", metastore_id="eu"),
        fact("mask", "listed", "05 00:00", PAYROLL),
    ]
    events = [
        event("02 09:00", name="hr.gold.hide", action="createFunction"),
        event("02 10:00", name="lib.f.by_team", action="updateFunction", metastore_id="eu"),
        event("03 09:00", name="lib.f.by_team", action="deleteFunction"),
        event("04 09:00", name="lib.f.by_team", action="deleteFunction", metastore_id="us"),
        event("04 09:00", name="hr.gold.other", action="createFunction"),
        event("06 09:00", name="hr.gold.hide", action="deleteFunction"),
    ]
    found = alerts(events, facts, security_schemas=[])
    assert [(alert.severity, *alert.details["changed"]) for alert in found] == [
        ("high", "column mask function"),
        ("high", "row filter function"),
        ("high", "row filter function"),
    ]


def test_a_late_mask_has_activity_judged_again_only_if_its_function_is_new():
    def scope(function):
        before = context(fact("mask", "listed", "01 00:00", PAYROLL, "ssn", "lib.f.hide"))
        after = before.extended([fact("mask", "listed", "01 00:00", "a.b.c", "ssn", function)])
        return affected_by(ReadContext(before), ReadContext(after))

    assert (scope("lib.f.hide"), scope("lib.f.blur").objects) == (None, {"lib.f.blur"})
