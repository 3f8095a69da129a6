from consumers.common.stale_findings import Fences, agent_header
from pipeline.engine.findings import Findings, Turn


def message(first_day, last_day, *turn):
    findings = Findings(principals=[], first_day=first_day, last_day=last_day, cases=[])
    findings.turn = Turn(*turn)
    return agent_header(0, findings), findings


def test_a_repeated_or_older_turn_is_stale_in_its_own_lane_only():
    fences = Fences()
    fences.admit({"lane": "sql/a", "turn": 10}, message(0, 9, 0, 0, 0)[1])
    turns = [("sql/a", 9), ("sql/a", 10), ("sql/a", 11), ("sql/b", 1)]
    stale = [fences.is_stale({"lane": lane, "turn": turn}) for lane, turn in turns]
    assert stale == [True, True, False, False]


def test_an_agent_may_say_more_at_the_offset_that_it_has_settled_but_not_before():
    fences = Fences()
    fences.admit(*message(0, 9, 10, 10, 10))
    assert [fences.is_stale(message(3, 3, n, n, 0)[0]) for n in (9, 10)] == [True, False]


def test_older_findings_lose_only_on_the_days_that_newer_ones_have_covered():
    fences = Fences()
    fences.admit(*message(7, 9, 12, 12, 10))
    header, _ = message(0, 9, 11, 11, 11)
    assert (fences.is_stale(header), fences.overruled(header)) == (False, [(7, 9)])


def test_findings_by_outdated_baselines_lose_to_those_by_the_right_ones():
    fences = Fences()
    fences.admit(*message(7, 9, 11, 11, 9))
    assert fences.overruled(message(7, 9, 10, 15, 9)[0]) == [(7, 9)]


def test_what_has_been_settled_is_forgotten():
    fences = Fences()
    for day in range(50):
        fences.admit(*message(day, day, day + 1, day + 1, day))
    assert fences.ahead == {"agent/0": [(49, 49, 50, 50)]}
