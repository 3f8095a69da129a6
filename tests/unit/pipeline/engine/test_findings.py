"""Findings whose cases travel in batches."""

import pytest

from pipeline.alerts.folding import AlertFolder
from pipeline.baseline.candidates import VolumeFindings
from pipeline.engine import findings as module
from pipeline.engine.findings import Findings, packed, unpacked
from tests.support.builders import context
from tests.support.findings import NOW, findings

AWKWARD = 'a "name",\n],\n{"cases":[\n'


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
def test_packed_cases_are_the_same_document_to_a_reader_that_knows_nothing_of_them(count):
    plain = flood(range(count))
    assert Findings.model_validate_json(sent(plain)) == plain
    read = Findings.from_document(sent(plain))
    assert (
        read.cases + [case for batch in read.packed_cases for case in unpacked(batch)]
        == plain.cases
    )
    assert len(read.cases) == min(count, 3)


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
