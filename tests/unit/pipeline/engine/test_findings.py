"""Findings whose cases travel in batches."""

import pytest

from pipeline.alerts.folding import AlertFolder
from pipeline.baseline.candidates import VolumeFindings
from pipeline.engine import findings as module
from pipeline.engine.findings import Findings, packed, unpacked
from pipeline.model.cases import Case
from tests.support.builders import context
from tests.support.findings import NOW, findings

AWKWARD = 'a "name",\n],\n{"packed":[\n'


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(module, "_GROUP_CASES", 3)


def flood(tables):
    one = findings(1)
    cases = [one.cases[0].model_copy(update={"object": f"{AWKWARD}{n}"}) for n in tables]
    return one.model_copy(update={"cases": cases})


def sent(plain):
    return plain.model_copy(
        update={"cases": [], "packed_cases": list(packed(plain.cases))}
    ).document()


def take(alert_folder, document):
    found, issued = Findings.from_document(document), []
    taken = alert_folder.take_packed_cases(
        found, lambda: issued.extend(alert_folder.revisions(NOW))
    )
    alert_folder.take_findings(found, taken)
    return sorted((a.object[-1], a.state) for a, _ in issued + alert_folder.revisions(NOW))


@pytest.mark.parametrize("count", [0, 1, 3, 10])
def test_packed_cases_arrive_as_they_were(count):
    plain = flood(range(count))
    read = Findings.from_document(sent(plain))
    assert (
        read.cases + [case for batch in read.packed_cases for case in unpacked(batch)]
        == plain.cases
    )
    assert len(read.cases) == min(count, 3)


def test_cases_that_differ_in_any_field_are_not_taken_for_alike():
    [case] = findings(1).cases
    others = {"check": "other", "apart": "m1", "state": "resolved", "severity": "low"}
    others |= {"since_us": 1, "details": {"rows": 1}, "evidence": ["e1"], "summary": "other"}
    others |= {"principal": None, "object": None, "day": None, "first_us": 1, "last_us": 2}
    assert {*others, "count"} == Case.model_fields.keys()
    for name, value in (others | {"count": 2}).items():
        cases = [case, case.model_copy(update={name: value})]
        assert unpacked(*packed(cases)) == cases


def test_findings_with_a_case_on_each_line_are_still_read():
    plain = flood(range(2))
    cases = ",\n".join(case.model_dump_json() for case in plain.cases)
    rest = plain.model_dump_json(exclude={"cases"}).removeprefix("{")
    assert Findings.from_document(f'{{"cases":[\n{cases}\n],{rest}'.encode()) == plain


def test_only_what_no_batch_holds_is_withdrawn():
    alert_folder = AlertFolder(context())
    assert take(alert_folder, sent(flood(range(9)))) == [(str(n), "open") for n in range(9)]
    assert take(alert_folder, sent(flood(range(1, 10)))) == [("0", "withdrawn"), ("9", "open")]


def test_a_successor_that_takes_the_message_again_raises_only_the_rest():
    document, alert_folder = sent(flood(range(9))), AlertFolder(context())
    found = Findings.from_document(document)
    alert_folder.take_packed_cases(
        found.model_copy(update={"packed_cases": found.packed_cases[:1]}), lambda: None
    )
    successor = AlertFolder(context(), [alert for alert, _ in alert_folder.revisions(NOW)])
    assert [table for table, _ in take(successor, document)] == list("012678")


def test_read_volume_keeps_its_released_keys_on_the_topic():
    document = VolumeFindings(partition=0).model_dump()
    assert {"suspects", "tallies"} <= document.keys()
