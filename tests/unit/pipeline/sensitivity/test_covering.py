"""What a rule covers: by tag, classification and column, within limits, and through renames."""

import pytest

from auditline.app.policy_draft.suggestions import Suggestions
from pipeline.catalog.columns import columns_fact
from pipeline.catalog.entitlements import Entitlements
from pipeline.catalog.grants import Grants
from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.coverage.blind_spots import blind_spots
from pipeline.coverage.known_names import KnownNames
from pipeline.lineage.facts import new_lineage_facts
from pipeline.lineage.graph import Graph
from pipeline.model.facts import Fact
from pipeline.model.links import link_frame
from pipeline.model.times import ALWAYS, NEVER
from pipeline.queries.access.partial_context import context_for
from pipeline.sensitivity.tables import Sensitivity
from tests.support.builders import PAYROLL, alerts_of, at, context, event, fact
from tests.support.lineage import flow, rename, store

SSN = f"{PAYROLL}.ssn"
CREDENTIAL = "generateTemporaryTableCredential"


def rules(**rule):
    return {"sensitive": [{"name": "r", "allowed_groups": ["hr"], **rule}]}


def sensitive(asked, *facts, time="09 09:00", **rule):
    found = Sensitivity.of(context(*facts, **rules(**rule)))
    return [name for name in asked if found.holding_at(name, "", at(time))]


def renamed(old, new, time="05 09:00"):
    return Fact("rename", "add", at(time), old, new)


def tagged(name, tag="pii", value="", op="listed", time="01 00:00"):
    return fact("tag", op, time, name, tag, value)


def facts_of(*links):
    return new_lineage_facts(context(), link_frame(links))


def column_flow(source, target):
    return facts_of(flow(source, target))


def affected(before, more, **rule):
    known = context(*before, **rules(**rule))
    return affected_by(ReadContext(known), ReadContext(known.extended(more)))


@pytest.mark.parametrize(
    ("pattern", "found"),
    [("class.*", ["a"]), ("level=h*", ["b"]), ("*", ["a", "b", "c"]), ("*high*", [])],
)
def test_a_tag_may_be_a_pattern(pattern, found):
    facts = [tagged("c.s.a.x", "Class.US_SSN"), tagged("c.s.b", "level", "High")]
    facts += [tagged("c.s.c", "level", "low"), tagged("c.s.d", "")]
    tables = [f"c.s.{name}" for name in "abcd"]
    assert sensitive(tables, *facts, tags=[pattern]) == [f"c.s.{name}" for name in found]


@pytest.mark.parametrize("within", ["hr.gold.*", "hr.gold", "*.gold.*", PAYROLL])
@pytest.mark.parametrize("rule", [{"tags": ["pii"]}, {"tables": ["*.payroll"]}])
def test_within_narrows_a_rule_but_not_its_copies(within, rule):
    facts = [tagged("hr"), tagged("dev"), *column_flow(f"{PAYROLL}#", "dev.s.copy#")]
    tables = [PAYROLL, "hr.silver.payroll", "dev.s.payroll", "dev.s.copy"]
    assert sensitive(tables, *facts, within=[within], **rule) == [PAYROLL, "dev.s.copy"]
    found = Sensitivity.of(context(*facts, **rules(within=[within], **rule)))
    assert [bool(found.inside_at(name, "", 0)) for name in ("hr", "hr.gold", "hr.silver")] == [
        *(True, True, False)
    ]


def test_a_classification_holds_from_its_detection_until_its_tag_is_removed():
    facts = [
        fact("classification", "listed", "03 00:00", SSN, "class.us_ssn"),
        tagged(SSN, "unrelated", time="04 00:00"),
        tagged(SSN, "class.us_ssn", op="remove", time="08 00:00"),
    ]
    days = [
        d for d in "2579" if sensitive([PAYROLL], *facts[:2], time=f"0{d} 09:00", tags=["class.*"])
    ]
    assert days == ["5", "7", "9"]
    assert not sensitive([PAYROLL], *facts, tags=["class.*"])


@pytest.mark.parametrize("rule", [{"tables": ["hr.*"]}, {"tags": ["pii"]}])
@pytest.mark.parametrize("name", ["hr.information_schema.columns", "hr.__databricks_internal.t"])
def test_databricks_own_schemas_are_no_findings(rule, name):
    def findings(name):
        facts = [
            tagged("hr"),
            fact("grant", "listed", "01 00:00", name, "account users", "SELECT"),
            fact("grant", "listed", "01 00:00", name, "bo@x.io", "SELECT"),
            fact("owner", "listed", "01 00:00", name, "bo@x.io"),
        ]
        events = [event("02 09:00", name=name, action=a) for a in (CREDENTIAL, "deleteTable")]
        checks = ["sensitive_read_by_non_member", "sensitive_access_widened", "person_owner"]
        checks += ["direct_user_grant", "security_schema_change"]
        policy = {"security_schemas": ["hr.*"], **rules(**rule)}
        known = context(*facts)
        return [
            *(bool(alerts_of(check, events, facts, **policy)) for check in checks),
            bool(list(Grants.of(known).in_force(at("02 09:00")))),
            name in Suggestions(known).tagged[0].tables,
        ]

    assert all(findings(PAYROLL))
    assert not any(findings(name))


MOVES = [renamed("hr.gold", "hr.tmp"), renamed("hr", "x", "06 09:00")]
MOVED = "x.tmp.payroll"


@pytest.mark.parametrize(
    ("facts", "rule"),
    [
        ([], {"tables": [PAYROLL]}),
        ([], {"tables": [MOVED]}),
        ([], {"tables": ["hr.gold.pay*"]}),
        ([], {"columns": [SSN]}),
        ([columns_fact(PAYROLL, ["ssn"])], {"columns": ["hr.*.ssn"]}),
        ([tagged(SSN)], {"tags": ["pii"], "within": ["hr.gold.*"]}),
        ([tagged(SSN, op="loaded", time="20 00:00")], {"tags": ["pii"]}),
        ([tagged(f"{MOVED}.ssn", op="loaded", time="20 00:00")], {"tags": ["pii"]}),
        ([tagged("hr.gold")], {"tags": ["pii"]}),
        ([fact("classification", "listed", "01 00:00", SSN, "pii")], {"tags": ["pii"]}),
    ],
)
def test_sensitivity_survives_the_renaming_of_a_schema_and_a_catalog(facts, rule, tmp_path):
    facts = [*facts, *MOVES]
    whole = context(*facts, **rules(**rule))
    part = context_for(store(tmp_path, [], facts), whole.policy, [MOVED])
    for known in (whole, part):
        found = Sensitivity.of(known)
        for name, day in ((PAYROLL, "04"), ("hr.tmp.payroll", "06"), (MOVED, "09")):
            assert found.covering_at(name, "", at(f"{day} 08:00")) == [0]
        assert not found.holding("x.silver.payroll")
        assert found.inside_at("x.tmp", "", NEVER - 1) == found.inside_at("x", "", NEVER - 1) == [0]


def test_a_tag_that_is_removed_under_the_new_name_ends():
    facts = [tagged(SSN), *MOVES, tagged(f"{MOVED}.ssn", op="remove", time="08 00:00")]
    assert sensitive([MOVED], *facts, time="07 00:00", tags=["pii"])
    assert not sensitive([MOVED], *facts, tags=["pii"])


def test_copies_and_renamed_tables_move_with_their_schema():
    facts = [
        *column_flow(f"{PAYROLL}#", "lake.a.copy#"),
        renamed("lake.a", "lake.b"),
        *MOVES,
        renamed(MOVED, "x.tmp.other", "07 09:00"),
    ]
    tables = ["lake.b.copy", "lake.b.unrelated", "x.tmp.other"]
    assert sensitive(tables, *facts, tables=[PAYROLL]) == ["lake.b.copy", "x.tmp.other"]


def test_grants_owners_and_lineage_follow_a_renamed_schema():
    facts = [
        fact("grant", "listed", "01 00:00", PAYROLL, "bo@x.io", "SELECT"),
        fact("grant", "listed", "01 00:00", "hr.gold", "analysts", "SELECT"),
        fact("owner", "listed", "01 00:00", PAYROLL, "cem@x.io"),
        *MOVES,
    ]
    readers = Entitlements(context(*facts)).readers(MOVED, at("09 00:00"))
    assert [route.principal for route in readers] == ["analysts", "bo@x.io", "cem@x.io"]
    widened = alerts_of("sensitive_access_widened", [], facts, **rules(tables=[PAYROLL]))
    assert [alert.object for alert in widened if alert.state == "open"] == ["x.tmp"]
    graph = Graph(link_frame([flow("a", "b"), rename("c.s#", "c.t#", "05 09:00")]).lazy())
    assert sorted(graph.datasets) == ["c.t.a", "c.t.b"]


def test_only_facts_that_change_what_is_covered_have_its_readers_judged_again():
    for rule, relevant, irrelevant in [
        ({"tables": [PAYROLL]}, renamed("hr.gold", "hr.tmp"), renamed("hr.silver", "hr.tmp")),
        ({"columns": ["*.ssn"]}, columns_fact(PAYROLL, ["ssn"]), columns_fact(PAYROLL, ["id"])),
        ({"tags": ["pii"], "within": ["hr"]}, tagged(SSN), tagged("dev.s.t")),
    ]:
        scope = affected([], [relevant], **rule)
        assert scope.since_us == ALWAYS
        assert scope.objects & {PAYROLL, "hr.gold"}
        assert affected([], [irrelevant], **rule) is None
    detected = fact("classification", "listed", "03 00:00", SSN, "pii")
    assert affected([], [detected], tags=["pii"]) == (at("03 00:00"), set(), {PAYROLL})


def test_a_column_pattern_marks_only_tables_known_to_have_the_column(tmp_path):
    facts = [
        columns_fact("c.s.listed", ["id", "salary"]),
        columns_fact("c.s.nested", ["pay", "pay.salary"]),
        tagged("c.s.tagged.salary", "unit"),
        fact("mask", "listed", "01 00:00", "c.s.masked", "salary", "c.s.hide"),
        *column_flow("source.salary", "copy.cost"),
        columns_fact("c.s.other", ["id", "salary_band"]),
        columns_fact("c.salary.salary", ["id"]),
    ]
    marked = [f"c.s.{name}" for name in ("listed", "nested", "tagged", "masked", "source")]
    tables = [*marked, "c.s.copy", "c.s.other", "c.salary.salary", "c.s.unseen"]
    assert sensitive(tables, *facts, columns=["*.salary"]) == [*marked, "c.s.copy"]
    assert sensitive(tables, *facts, columns=["c.s.unseen.salary"]) == ["c.s.unseen"]
    policy = context(**rules(columns=["*.salary"])).policy
    part = Sensitivity.of(context_for(store(tmp_path, [], facts), policy, tables))
    assert list(filter(part.holding, tables)) == [*marked, "c.s.copy"]


@pytest.mark.parametrize("column", ["c.s.a.`pay.base`", "c.s.a.pay.base", "*.pay.base"])
def test_a_whole_struct_carries_its_sensitive_field_and_a_sibling_does_not(column):
    pairs = [("a.pay", "whole.pay"), ("a.pay.base", "field.x"), ("a.pay.grade", "sibling.x")]
    pairs += [("whole.pay.base", "later.x"), ("whole.pay.grade", "later_sibling.x")]
    facts = facts_of(*(flow(*pair) for pair in pairs))
    tables = [f"c.s.{name}" for name in ("whole", "field", "later", "sibling", "later_sibling")]
    assert sensitive(tables, *facts, columns=[column]) == tables[:3]


@pytest.mark.parametrize(("tags", "rules_of_hr"), [(["pii", "phi"], [0]), (["phi"], [1])])
def test_a_fallback_leaves_a_place_only_to_a_rule_with_all_its_tags(tags, rules_of_hr):
    own = {"name": "own", "tags": tags, "within": ["h*.gold"]}
    rest = {"name": "rest", "tags": ["pii"], "fallback": True}
    known = context(tagged("hr.gold.pay"), tagged("hr.raw.pay"), sensitive=[own, rest])
    found = [list(Sensitivity.of(known).covering(n)) for n in ("hr.gold.pay", "hr.raw.pay")]
    assert found == [rules_of_hr, [1]]


def test_a_fallback_with_nothing_left_to_it_is_no_blind_spot():
    own = {"name": "own", "tags": ["pii"], "within": ["hr.*"]}
    for tag, count in (("pii", 0), ("pi", 1)):
        rest = {"name": "rest", "tags": [tag], "fallback": True}
        known = context(tagged("hr.gold.pay"), sensitive=[own, rest])
        assert len(blind_spots(known, KnownNames())) == count


@pytest.mark.parametrize("reader", ["controllers", "00000001-0000-0000-0000-000000000000"])
def test_allowed_on_copies_opens_those_copies_and_never_the_source(reader):
    who = "cem@x.io" if reader == "controllers" else reader
    facts = facts_of(*(flow(f"{PAYROLL}#", f"{catalog}.a.costs#") for catalog in ("fin", "tmp")))
    facts += [fact("grant", "listed", "01 00:00", n, reader, "SELECT") for n in ("fin", "tmp")]
    events = [
        event("03 09:00", who, n, CREDENTIAL) for n in (PAYROLL, "fin.a.costs", "tmp.a.costs")
    ]
    rule = {"name": "pay", "tables": [PAYROLL], "allowed_on_copies": {reader: ["fin.*", PAYROLL]}}
    policy = {"sensitive": [rule], "groups": {"controllers": ["cem@x.io"]}}
    read, exposed = (
        {alert.object for alert in alerts_of(check, events, facts, **policy)}
        for check in ("sensitive_read_by_non_member", "sensitive_copy_exposed")
    )
    assert (read, exposed) == ({PAYROLL, "tmp.a.costs"}, {"tmp.a.costs"})


def test_joining_a_group_that_may_read_a_copy_has_the_joiner_judged_again():
    rule = {"name": "pay", "tables": [PAYROLL], "allowed_on_copies": {"controllers": "fin.*"}}
    before = context(sensitive=[rule])
    after = before.extended([fact("member", "add", "03 09:00", "controllers", "cem@x.io")])
    changed = Sensitivity.of(after).allowances.differences(Sensitivity.of(before).allowances, bool)
    assert ("cem@x.io", at("03 09:00")) in list(changed)
