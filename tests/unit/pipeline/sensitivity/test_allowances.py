import pytest

from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.model.times import ALWAYS
from tests.support.builders import PAYROLL, PAYROLL_RULE, alerts_of, at, context, event, fact

LOADER = "11111111-1111-4111-8111-111111111111"
OTHER = "22222222-2222-4222-8222-222222222222"
READ = "sensitive_read_by_non_member"
LISTED = {"sensitive": [{**PAYROLL_RULE, "allowed_principals": ["loader"]}]}
IN_GROUP = {"sensitive": [PAYROLL_RULE], "groups": {"hr": ["loader"]}}


def read(time, principal=LOADER, name=PAYROLL):
    return event(time, principal, name, "generateTemporaryTableCredential")


def named(time, principal, name):
    return fact("principal", "listed", time, principal, "service_principal", name)


def outsiders(facts, **policy):
    events = [read("05 09:00"), read("05 09:00", OTHER)]
    return [alert.principal for alert in alerts_of(READ, events, facts, **policy)]


def test_a_service_principal_may_read_a_table_while_it_owns_it():
    facts = [
        fact("owner", "listed", "01 00:00", PAYROLL, LOADER),
        fact("owner", "set", "03 00:00", PAYROLL, "hr"),
    ]
    [alert] = alerts_of(READ, [read("02 09:00"), read("04 09:00")], facts, sensitive=[PAYROLL_RULE])
    assert alert.first_event_time.startswith("2026-03-04")


@pytest.mark.parametrize(
    ("owner", "name"), [("eve@x.io", PAYROLL), (LOADER, "hr.gold"), (LOADER, "hr.gold.other")]
)
def test_no_other_ownership_allows_a_read(owner, name):
    facts = [fact("owner", "listed", "01 00:00", name, owner)]
    assert alerts_of(READ, [read("02 09:00", owner)], facts, sensitive=[PAYROLL_RULE])


def test_owning_a_table_for_a_moment_is_temporary_access():
    facts = [
        fact("owner", "listed", "01 00:00", PAYROLL, "hr"),
        fact("owner", "set", "02 08:00", PAYROLL, LOADER, actor=LOADER),
        fact("owner", "set", "02 10:00", PAYROLL, "hr", actor=LOADER),
    ]
    [alert] = alerts_of("temporary_access", [read("02 09:00")], facts, sensitive=[PAYROLL_RULE])
    assert alert.details["self_granted"]


def test_becoming_the_owner_widens_access_and_having_always_been_it_does_not():
    policy = {"sensitive": [PAYROLL_RULE], "groups": {"hr": ["ana@x.io"]}}
    facts = [
        fact("owner", "listed", "01 00:00", PAYROLL, LOADER),
        fact("grant", "listed", "01 00:00", PAYROLL, LOADER, "SELECT"),
    ]
    assert not alerts_of("sensitive_access_widened", [], facts, **policy)
    taken = [facts[0], fact("owner", "set", "02 08:00", PAYROLL, OTHER, actor=OTHER)]
    [alert] = alerts_of("sensitive_access_widened", [read("02 09:00", OTHER)], taken, **policy)
    assert (alert.principal, alert.severity) == (OTHER, "high")


def test_a_rule_lists_a_service_principal_by_id():
    rule = {**PAYROLL_RULE, "allowed_principals": [LOADER]}
    assert outsiders([], sensitive=[rule]) == [OTHER]


def test_allowed_principals_lets_in_no_person_and_no_group():
    rule = {**PAYROLL_RULE, "allowed_principals": ["eve@x.io", "sales"]}
    events = [read("02 09:00", "eve@x.io"), read("02 09:00", "sales")]
    assert len(alerts_of(READ, events, sensitive=[rule], groups={"sales": ["eve@x.io"]})) == 2


@pytest.mark.parametrize("policy", [LISTED, IN_GROUP])
def test_a_display_name_stands_only_for_its_one_and_first_bearer(policy):
    loader = named("01 00:00", LOADER, "loader")
    assert outsiders([loader], **policy) == [OTHER]
    assert outsiders([loader, named("02 00:00", LOADER, "renamed")], **policy) == [OTHER]
    assert outsiders([loader, named("02 00:00", OTHER, "loader")], **policy) == [LOADER, OTHER]
    took_it = [named("01 00:00", OTHER, "scratch"), named("02 00:00", OTHER, "loader")]
    assert outsiders(took_it, **policy) == [LOADER, OTHER]


def test_taking_a_nested_groups_name_gains_nothing():
    policy = {"sensitive": [PAYROLL_RULE], "groups": {"hr": ["pay"], "pay": ["ana@x.io"]}}
    assert outsiders([named("01 00:00", LOADER, "pay")], **policy) == [LOADER, OTHER]


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        (named("01 00:00", LOADER, "loader"), (ALWAYS, {LOADER, "loader"})),
        (named("01 00:00", LOADER, "unlisted"), None),
        (fact("owner", "set", "02 00:00", PAYROLL, OTHER), (at("02 00:00"), {OTHER})),
        # Owning allows a person nothing, but it is a route, which makes her lookups weigh more.
        (fact("owner", "set", "02 00:00", PAYROLL, "eve@x.io"), (at("02 00:00"), {"eve@x.io"})),
        (fact("owner", "set", "02 00:00", "hr.gold.other", OTHER), None),
    ],
)
def test_a_late_fact_has_only_those_whom_it_allows_judged_again(late, expected):
    before = context(**LISTED)
    scope = affected_by(ReadContext(before), ReadContext(before.extended([late])))
    assert (scope and scope[:2]) == expected
