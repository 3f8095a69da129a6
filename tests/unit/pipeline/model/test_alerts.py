"""Alerts as documents, and the times in them."""

import json
from random import Random

import pytest

from pipeline.model.alerts import Alert
from pipeline.model.times import from_us, iso, parse_iso
from tests.support.notifications import alert


@pytest.mark.parametrize("details", [{}, {"row": {"a": 1, "details": [2**70, 0.1, None]}}])
def test_an_alert_is_read_back_from_its_document_whatever_its_texts(details):
    given = alert(
        summary='x","details":{} \\ é\x00\x1f\x7f\u2028😀',
        evidence=[',"details":'],
        details=details,
    )
    assert given.document() == given.model_dump_json().encode()
    assert Alert.of_document(given.document()).document() == given.document()
    read = Alert.of_own_document(given.document())
    assert (read, read.document()) == (given, given.document())
    assert Alert.of_own_document(json.dumps(given.model_dump()).encode()) == given


def test_a_document_from_a_topic_is_checked_and_shares_its_details():
    first, second = (Alert.of_document(alert(n, details={"rows": 1}).document()) for n in (1, 2))
    assert first == alert(1, details={"rows": 1})
    assert first.details is second.details
    with pytest.raises(ValueError, match="severity"):
        Alert.of_document(first.document().replace(b'"severity":"', b'"severity":"very '))


def test_a_time_has_only_the_digits_that_it_needs():
    rng = Random(0)
    for unit_us, digits in ((1, "microseconds"), (1_000, "milliseconds"), (10**6, "seconds")):
        for _ in range(300):
            time_us = rng.randrange(-(10**10), 10**11) * 10**6 + rng.randrange(1, 1_000) * unit_us
            assert iso(time_us) == from_us(time_us).isoformat("T", digits).replace("+00:00", "Z")
            assert parse_iso(iso(time_us)) == time_us
