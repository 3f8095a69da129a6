from pipeline.checks.affected import affected_by
from pipeline.checks.common.group_names import case_warnings
from pipeline.checks.common.read_context import ReadContext
from pipeline.evidence.expired_rows import removable_facts
from pipeline.model.times import ALWAYS, NEVER
from producers.publishing.new_facts import new_facts
from tests.support.builders import PAYROLL, PAYROLL_RULE, at, context, fact
from tests.support.commands import run

ANA, EVE = "ana@x.io", "eve@x.io"


def said(op, day, member=EVE, group="hr"):
    return fact("member", op, f"{day:02} 00:00", group, member)


def blank(op, day):
    return [said(op, day, "", group) for group in ("hr", "sales")]


def when(*facts, **policy):
    return context(*facts, **policy).membership.direct_members("hr").get(EVE, ())


def test_the_latest_statement_wins_in_both_directions():
    second, fifth = at("02 00:00"), at("05 00:00")
    for op in ("listed", "loaded"):
        assert when(said("add", 2), said(op, 5, ANA)) == ((second, fifth),)
        assert when(said("remove", 2), said(op, 5)) == ((ALWAYS, second), (fifth, NEVER))
    assert when(said("listed", 2, ANA), said("add", 5)) == ((fifth, NEVER),)
    assert when(said("listed", 2), said("remove", 5)) == ((ALWAYS, fifth),)


def test_only_an_event_overrules_the_policy():
    groups = {"hr": [EVE]}
    assert when(said("listed", 2, ANA), groups=groups) == ((ALWAYS, NEVER),)
    left = said("listed", 2, ANA), said("remove", 5)
    assert when(*left, groups=groups) == ((ALWAYS, at("05 00:00")),)


def test_retention_keeps_the_event_that_overrules_the_policy():
    facts = [said("listed", 1, "bo"), said("remove", 2), said("listed", 3, ANA)]
    assert facts[1] not in removable_facts(facts, facts, at("09 00:00"))


def test_an_export_with_every_group_empty_says_nothing():
    always = ((ALWAYS, NEVER),)
    assert when(*blank("loaded", 1), said("loaded", 5)) == always
    assert when(said("listed", 1), *blank("listed", 5)) == always
    assert not new_facts(context(said("loaded", 1)), [(f,) for f in blank("loaded", 5)], []).facts
    assert when(said("listed", 1), said("listed", 5, "")) == ((ALWAYS, at("05 00:00")),)


def test_everybody_is_judged_again_once_the_members_come():
    before = context(*blank("loaded", 1), sensitive=[PAYROLL_RULE])
    after = before.extended([said("loaded", 5)])
    assert affected_by(ReadContext(before), ReadContext(after)) == (ALWAYS, None, set())


def test_a_group_that_differs_from_a_known_one_only_in_case_is_warned_of():
    def warned(*facts, **policy):
        found = case_warnings(context(*facts, sensitive=[PAYROLL_RULE], **policy))
        return [each.text for each in found]

    [warning] = warned(said("listed", 1, group="HR"))
    assert "group hr, and the known group HR" in warning
    assert warned(fact("grant", "listed", "01 00:00", PAYROLL, "Hr", "SELECT"), groups={"hr": []})
    assert len(warned(groups={"HR": [ANA]})) == 1
    assert not warned(said("listed", 1, group="HR"), said("listed", 1))


def test_retention_neither_trusts_a_blank_export_nor_makes_one():
    def kept(*facts):
        return set(facts).difference(removable_facts(facts, facts, at("09 00:00")))

    assert when(*kept(said("listed", 1), *blank("listed", 3), *blank("listed", 5)))
    others = said("listed", 3, ANA, "ops"), said("listed", 5, EVE, "ops")
    assert context(*kept(*blank("listed", 3), *others)).membership.is_listed("hr")


def test_a_full_export_after_a_blank_one_lists_its_empty_groups_too():
    before = context(*blank("loaded", 1))
    rows = [(said("loaded", 5),), (said("loaded", 5, "", "sales"),)]
    assert before.extended(new_facts(before, rows, []).facts).membership.is_listed("sales")


def test_validate_warns_of_a_group_that_the_policy_lists_in_another_case(tmp_path):
    policy = tmp_path / "auditline.yaml"
    policy.write_text("{groups: {HR: []}, sensitive: [{name: s, tags: [t], allowed_groups: [hr]}]}")
    assert "only in case" in " ".join(run("policy", "validate", policy, "--json").json["notes"])
