"""What a read was of, and how it is judged: lookups, views, paths and shares."""

from random import Random

import pytest

from pipeline.alerts.routing import Router
from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.lineage.facts import new_lineage_facts
from pipeline.model.facts import Fact
from pipeline.model.links import link_frame
from pipeline.model.times import ALWAYS
from pipeline.sensitivity.resolving import resolve_reads
from tests.support import reading
from tests.support.builders import PAYROLL, PAYROLL_RULE, alerts_of, at, context, event, fact, frame
from tests.support.review import grant, link, view

EVE, BO, VIEW = "eve@x.io", "bo@x.io", "bi.views.directory"
NON_MEMBER, BURST = "sensitive_read_by_non_member", "sensitive_access_burst"
POLICY = {"sensitive": [PAYROLL_RULE], "groups": {"hr": ["ana@x.io"], "analysts": [BO]}}
HARMLESS = {"anonymising": {"tables": [VIEW]}}
FOR_HR, OPEN_VIEW = grant("hr", PAYROLL), grant("account users", VIEW)
PATH = "s3://lake/hr/payroll"
STORED = fact("storage", "listed", "01 00:00", PAYROLL, "table", PATH)


def credential(time, principal=EVE, name=PAYROLL, **more):
    return event(time, principal, name, "generateTemporaryTableCredential", **more)


def by_path(url, time="04 09:00", **more):
    return event(time, EVE, url, "generateTemporaryPathCredential", **more)


def lineage_row(time, name=PAYROLL, **more):
    return event(time, EVE, name, "lineageRead", **more)


def lineage(*links):
    return new_lineage_facts(context(), link_frame(links))


def alerts(events, facts=(), check=NON_MEMBER, **policy):
    return alerts_of(check, events, facts, **POLICY | policy)


def found(*arguments, **policy):
    return [(a.object, a.severity, a.count) for a in alerts(*arguments, **policy)]


DEFINED = lineage(view(PAYROLL, VIEW))


@pytest.mark.parametrize(
    ("facts", "severities"),
    [
        pytest.param([grant(EVE, PAYROLL)], ["medium"], id="granted"),
        pytest.param([grant("account users", "hr")], ["medium"], id="inherited"),
        pytest.param([], ["low"], id="no grants"),
        pytest.param([grant("hr", "far.away.table")], ["low"], id="only other tables' grants"),
        pytest.param([grant("unlisted", PAYROLL)], ["low"], id="members unknown"),
        pytest.param([FOR_HR], [], id="no route"),
        pytest.param([grant(EVE, PAYROLL), grant("hr", "hr", "USE CATALOG")], [], id="blocked"),
        pytest.param(
            [FOR_HR, fact("grant", "add", "04 10:00", PAYROLL, EVE, "SELECT")], [], id="later"
        ),
    ],
)
def test_a_lookup_alone_ranks_by_the_route_that_its_reader_then_held(facts, severities):
    assert [alert.severity for alert in alerts([event("04 09:00")], facts)] == severities


def test_one_query_in_several_logs_is_one_high_read():
    query = [event("04 09:00:00"), credential("04 09:00:01"), lineage_row("04 09:00:40")]
    assert found(query, [FOR_HR]) == [(PAYROLL, "high", 1)]
    assert found([*query, lineage_row("04 15:00")]) == [(PAYROLL, "high", 2)]


def test_a_severity_survives_rerouting_and_yields_to_a_stated_one():
    [alert] = alerts([event("04 09:00")])
    assert Router(context(**POLICY, platform_owner="new")).rerouted(alert).severity == "low"
    stated = {"checks": {NON_MEMBER: {"severity": "critical"}}}
    assert Router(context(**POLICY, **stated)).rerouted(alert).severity == "critical"


LOW_LIMITS = {
    BURST: {"reads": 2},
    "unusual_read_volume": {"limit": {"reads": 2, "window": "1h"}, "baseline": False},
    "denied_access_burst": {"denials": 2},
}


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"access": "browse"}, set()),
        ({"access": "browse", "outcome": "denied"}, set()),
        ({"action": "generateTemporaryVolumeCredential", "access": "write"}, set()),
        ({"principal": "System-User", "action": "generateTemporaryTableCredential"}, set()),
        ({"principal": "System-User", "outcome": "denied"}, set()),
        ({}, {NON_MEMBER, "unusual_read_volume"}),
        ({"action": "lineageRead"}, {NON_MEMBER, BURST}),
    ],
)
def test_which_checks_each_kind_of_event_can_raise(more, expected):
    events = [event(f"04 09:0{minute}", **more) for minute in range(4)]
    raised = {c for c in (NON_MEMBER, *LOW_LIMITS) if alerts(events, check=c, checks=LOW_LIMITS)}
    assert raised == expected


def test_a_policy_that_lists_its_own_actions_is_obeyed():
    events = [credential("04 09:00"), lineage_row("05 09:00"), event("06 09:00", action="SELECT")]
    [alert] = alerts(events, reads={"actions": ["SELECT"]})
    assert (alert.details["actions"], alert.severity) == (["SELECT"], "high")


def query_of_view(lookup="04 09:00:00", beneath="04 09:00:01"):
    return [event(lookup, name=VIEW), event(beneath), credential(beneath)]


ROWS = [lineage_row("04 09:00:20", VIEW), lineage_row("04 09:00:20", access="indirect")]


@pytest.mark.parametrize("rows", [[], ROWS])
@pytest.mark.parametrize("grants", [[], [OPEN_VIEW], [OPEN_VIEW, FOR_HR]])
def test_a_query_of_a_view_is_one_read_of_what_the_view_exposes(grants, rows):
    events, facts = [*query_of_view(), *rows], [*DEFINED, *grants]
    assert found(events, facts) == [(VIEW, "high", 1)]
    assert found(events, facts, **HARMLESS) == []


def test_a_query_of_a_view_may_straddle_midnight():
    events = query_of_view("04 23:59:59", "05 00:00:01")
    assert found(events, [*DEFINED, OPEN_VIEW], **HARMLESS) == []


def test_a_view_over_a_view_hides_both_layers():
    facts = [*lineage(view(PAYROLL, "bi.views.all"), view("bi.views.all", VIEW)), OPEN_VIEW]
    assert (
        found([*query_of_view(), event("04 09:00", name="bi.views.all")], facts, **HARMLESS) == []
    )


@pytest.mark.parametrize(
    ("more", "facts"),
    [
        pytest.param([], [OPEN_VIEW, grant(EVE, PAYROLL)], id="she may select from the table"),
        pytest.param([], [grant("hr", VIEW)], id="she may not select from the view"),
        pytest.param([credential("04 09:00:30")], [OPEN_VIEW], id="a second credential"),
        pytest.param([credential("04 09:10")], [OPEN_VIEW, FOR_HR], id="a later credential"),
        pytest.param([lineage_row("04 09:00:02")], [OPEN_VIEW], id="a direct row"),
        pytest.param([by_path(PATH)], [OPEN_VIEW, STORED], id="a path"),
        pytest.param(
            [*ROWS, credential("04 09:00:03")], [OPEN_VIEW, grant(EVE, PAYROLL)], id="both at once"
        ),
    ],
)
def test_a_direct_read_cannot_hide_behind_a_view(more, facts):
    events = [*query_of_view(), *more]
    assert found(events, [*DEFINED, *facts], **HARMLESS) == [(PAYROLL, "high", 1)]


def test_an_indirect_row_excuses_a_credential_only_if_the_view_is_known_to_be_harmless():
    facts = lineage(link("use", "04 09:00", VIEW, source_type="view"))
    events = [credential("04 09:00:01"), *ROWS]
    assert found(events, facts) == [(PAYROLL, "high", 1)]
    assert found(events, facts, **HARMLESS) == []


@pytest.mark.parametrize(("kind", "severity"), [("view", "high"), ("table", "medium")])
def test_a_list_of_tables_decides_what_is_a_view(kind, severity):
    facts = [fact("storage", "listed", "01 00:00", VIEW, kind), *DEFINED, OPEN_VIEW]
    assert found([event("04 09:00", name=VIEW)], facts) == [(VIEW, severity, 1)]


@pytest.mark.parametrize("facts", [[STORED], lineage(link("alias", "02 00:00", PATH, PAYROLL))])
def test_a_path_at_above_or_below_a_tables_own_is_a_read_of_it(facts):
    inside = [PATH, f"{PATH}/", f"{PATH}/a/part-1", "s3://lake/hr", "s3://lake/", "S3A://Lake/hr/"]
    outside = [f"{PATH}_old", "s3://lake/hr/pay", "s3://lake2", "gs://lake/hr/payroll"]
    [alert] = alerts([by_path(url) for url in inside + outside], facts)
    assert (alert.object, alert.severity, alert.count) == (PAYROLL, "high", len(inside))


def test_a_path_follows_its_table_through_a_rename():
    old = STORED._replace(object="tmp.work.draft")
    renamed = Fact("rename", "add", at("03 00:00"), old.object, PAYROLL)
    assert found([by_path(PATH)], [old, renamed]) == [(PAYROLL, "high", 1)]


def shared_read(name="payroll", time="04 09:00"):
    return event(time, "carrier", name, "deltaSharingQueriedTable")


def in_share(table, share="partner", alias=""):
    return fact("shared", "add", "02 00:00", share, table, alias)


NAMESAKE = "far.away.payroll"
RECEIVES = fact("recipient", "add", "02 00:00", "partner", "carrier")


@pytest.mark.parametrize(
    ("name", "facts", "expected"),
    [
        (PAYROLL, [], [(PAYROLL, "high", 1)]),
        ("payroll", [], [(PAYROLL, "high", 1)]),
        ("gold.payroll", [grant("hr", NAMESAKE)], [(PAYROLL, "high", 1)]),
        ("payroll", [grant("hr", NAMESAKE)], [("payroll", "medium", 1)]),
        ("payroll", [grant("hr", NAMESAKE), in_share(PAYROLL)], [(PAYROLL, "high", 1)]),
        ("payroll", [grant("hr", NAMESAKE), in_share("hr.gold")], [(PAYROLL, "high", 1)]),
        ("weather", [in_share(PAYROLL, alias="open.weather")], [(PAYROLL, "high", 1)]),
        ("payroll", [in_share(NAMESAKE), in_share(PAYROLL, "other"), RECEIVES], []),
    ],
)
def test_a_recipients_read_is_tied_to_its_table(name, facts, expected):
    assert found([shared_read(name)], facts) == expected


def test_a_shares_query_and_its_credential_are_one_read():
    assert found([shared_read(), credential("04 09:00:01", "carrier")]) == [(PAYROLL, "high", 1)]


def test_a_role_is_judged_as_a_group_and_the_alert_names_who_ran_it():
    reads = [credential("04 09:00", role, run_by=BO) for role in ("hr", "leads", "analysts")]
    [alert] = alerts(reads, groups={"hr": ["leads"]})
    assert alert.summary == (
        f"analysts, run by {BO}, read {PAYROLL} once and is not in hr (rule 'payroll')"
        "; how many rows came back is unknown"
    )
    assert alert.details["run_by"] == [BO]


def test_a_recipient_gains_nothing_by_having_an_allowed_groups_name():
    [alert] = alerts([credential("04 09:00", "hr")])
    assert (alert.principal, alert.severity) == ("hr", "high")


def test_a_summary_tells_either_group_from_both_rules():
    rules = [PAYROLL_RULE | {"allowed_groups": ["hr", "audit"]}]
    rules.append(PAYROLL_RULE | {"name": "pii", "allowed_groups": ["privacy"]})
    [alert] = alerts([credential("04 09:00")], sensitive=rules)
    assert alert.summary.endswith(
        "is not in hr or audit (rule 'payroll') and is not in privacy (rule 'pii'); both are needed"
        "; how many rows came back is unknown"
    )


def test_a_days_reads_depend_on_neither_order_nor_the_next_day():
    rng, known = Random(1), context(*DEFINED, OPEN_VIEW, STORED, **POLICY)
    times = [f"{m}:{s:02}" for m in ("04 23:58", "04 23:59", "05 00:00") for s in range(0, 60, 3)]

    def first_day(events):
        reads = resolve_reads(frame(events), known)
        return sorted(
            r for r in reads["time_us", "event_id", "access"].rows() if r[0] < at("05 00:00")
        )

    for _ in range(8):
        kinds = [*query_of_view(), *ROWS, by_path(PATH), lineage_row("04 09:00")]
        events = [
            rng.choice(kinds) | {key: event(time)[key] for key in ("event_time", "event_id")}
            for time in rng.choices(times, k=25)
        ]
        early = [each for each in events if each["event_time"].day == 4]
        assert first_day(events) == first_day(early[::-1])


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ([fact("grant", "add", "04 00:00", "hr", "analysts", "SELECT")], {"analysts", BO}),
        ([fact("grant", "add", "04 00:00", VIEW, EVE, "SELECT")], {EVE}),
        ([fact("member", "add", "04 00:00", "viewers", EVE)], {EVE}),
        ([in_share(PAYROLL)._replace(time_us=at("04 00:00"))], set()),
        ([fact("grant", "add", "04 00:00", PAYROLL, EVE, "MODIFY")], ()),
        ([grant(EVE, "far.away.table"), fact("member", "add", "04 00:00", "analysts", EVE)], ()),
        ([STORED._replace(object="far.away.table"), in_share("far.away.table")], ()),
        (lineage(view("far.away.table", "far.away.view")), ()),
    ],
)
def test_a_late_fact_rejudges_whom_it_reaches_and_nobody_else(late, expected):
    viewers = fact("member", "listed", "01 00:00", "viewers", BO)
    before = context(*DEFINED, FOR_HR, grant("viewers", VIEW), viewers, **POLICY, **HARMLESS)
    scope = affected_by(ReadContext(before), ReadContext(before.extended(late)))
    assert (scope and scope[:2]) == (None if expected == () else (at("04 00:00"), expected))


@pytest.mark.parametrize(
    ("late", "used"), [([STORED], f"{STORED.value}/"), (DEFINED, VIEW), ([FOR_HR], PAYROLL)]
)
def test_a_late_path_view_or_list_of_grants_rejudges_those_who_used_it(late, used):
    before = context(**POLICY, **HARMLESS)
    scope = affected_by(ReadContext(before), ReadContext(before.extended(late)))
    assert scope[:2] == (ALWAYS, set())
    assert used in scope.objects


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "table_catalog,table_schema,table_name,table_type,storage_path\n"
            "a,b,v,VIEW,\na,b,m,MATERIALIZED_VIEW,\na,b,t,EXTERNAL,s3a://Lake/T/\n",
            [("a.b.v", "view", ""), ("a.b.m", "table", ""), ("a.b.t", "table", "s3://lake/T")],
        ),
        (
            "volume_catalog,volume_schema,volume_name,volume_owner,storage_location\n"
            "a,b,f,hr,s3://lake/f\n",
            [("a.b.f", "volume", "s3://lake/f")],
        ),
    ],
)
def test_lists_of_tables_and_volumes_give_types_and_paths(tmp_path, text, expected):
    stated = reading.stated(reading.read(reading.write(tmp_path, text)))
    assert [each[1:] for each in stated if each[0] == "storage"] == expected


def test_share_events_say_what_a_share_holds_and_who_receives_it(tmp_path):
    added = {"action": "ADD", "data_object": {"name": "HR.gold.payroll", "shared_as": "a.pay"}}
    rows = [
        reading.event("updateShare", name="Partner", updates=[added]),
        reading.event("updateShare", 403, name="refused", updates=[added]),
        reading.event("updateShare", name="cut", updates='[{"action": "AD... truncated'),
        reading.event(
            "updateSharePermissions",
            name="partner",
            changes=[{"principal": "c", "add": ["SELECT"]}],
        ),
    ]
    changes = reading.read(reading.write(tmp_path, reading.json_lines(rows))).changes
    assert [reading.brief(change)[:5] for change in changes] == [
        ("shared", "add", "partner", PAYROLL, "a.pay"),
        ("unread", "add", "updateshare", "updateShare", ""),
        ("recipient", "add", "partner", "c", ""),
    ]
