import json
from types import SimpleNamespace

from consumers.alerts import incidents_topic
from consumers.alerts.incidents_topic import IncidentsTopic, incident_record
from pipeline.alerts.incidents import incidents_of
from pipeline.kafka.envelope import PAYLOAD_BYTES
from tests.support.incidents import download, read


def written(topic, *alerts, has_backlog=False):
    for alert in alerts:
        topic.take(alert)
    return topic.changes(has_backlog=has_backlog)


def test_a_merge_writes_the_whole_and_then_deletes_the_part():
    topic, later = IncidentsTopic(), download("eve", 13, severity="high")
    (first, _), (second, _) = sorted(
        written(topic, read("eve", 10), later), key=lambda record: later.id.encode() in record[1]
    )
    assert written(topic, later.model_copy(update={"revision": 2})) == []
    (key, value), deleted = written(topic, read("eve", 12))
    assert (key, json.loads(value)["alert_count"], deleted) == (first, 3, (second, None))


def test_a_start_writes_only_what_the_topic_has_wrong():
    alerts = [read(who, 3) for who in ("al", "bo", "cy")]
    right, stale, missing = written(IncidentsTopic(), *alerts)
    topic = IncidentsTopic()
    for key, value in (right, (stale[0], b"{}"), missing, (missing[0], None), ("gone", b"{}")):
        topic.restore(SimpleNamespace(key=key.encode(), value=value))
    assert dict(written(topic, *alerts)) == dict([stale, missing, ("gone", None)])
    assert written(topic) == []


def test_after_a_slow_fold_only_a_backlog_puts_off_the_next(monkeypatch):
    monkeypatch.setattr(incidents_topic, "_SLOW_S", -1)
    monkeypatch.setattr(incidents_topic, "_REST", 1e9)
    topic = IncidentsTopic()
    assert written(topic, read("al", 3), has_backlog=True)
    assert (written(topic, read("bo", 3), has_backlog=True), topic.is_behind) == ([], True)
    assert (len(written(topic)), topic.is_behind) == (1, False)


def test_a_flood_is_folded_only_once_its_backlog_is_gone(monkeypatch):
    monkeypatch.setattr(incidents_topic, "_FLOOD_ALERTS", 2)
    monkeypatch.setattr(incidents_topic, "_FLOOD_REST_S", 1e9)
    topic = IncidentsTopic()
    assert written(topic, read("al", 3), read("bo", 3), has_backlog=True) == []
    assert (written(topic, read("cy", 3), has_backlog=True), topic.is_behind) == ([], True)
    assert (len(written(topic)), topic.is_behind) == (3, False)


def test_an_incident_of_very_many_alerts_fits_a_record():
    ids, names = [f"{n:016x}" for n in range(100_000)], ["\x01" * 1_024] * 500
    many = {"alerts": ids, "aliases": ids, "owner_groups": names, "objects": names[:30]}
    record = incident_record(incidents_of([download("eve", 3)])[0].model_copy(update=many))
    assert len(record) < PAYLOAD_BYTES
    assert json.loads(record)["alert_count"] == 100_000
