"""What only millions of events or alerts would reach, with the limits made tiny."""

import json
from random import Random

import polars as pl
import pytest

from auditline.app.backtest import judge
from auditline.app.report import build_report, document, print_report_as_json
from pipeline.alerts import alert_map
from pipeline.alerts.alert_map import AlertMap
from pipeline.alerts.store import Revision
from pipeline.catalog.context import Context
from pipeline.checks.common.read_context import ReadContext
from pipeline.coverage.events import Coverage
from pipeline.engine import held_events, open_days
from pipeline.engine.held_events import HeldEvents
from pipeline.evidence import layouts, stored_alerts
from pipeline.evidence.store import Evidence
from pipeline.model.errors import StaleWriterError
from pipeline.model.events import in_schema
from pipeline.model.times import from_us
from tests.exactness import test_any_schedule
from tests.support.builders import PAYROLL_RULE, at, context, event, fact, frame
from tests.support.commands import settled
from tests.support.evidence import data_files, store, writer
from tests.support.office import eventful


@pytest.fixture
def shrink(monkeypatch):
    def now():
        monkeypatch.setattr(alert_map, "_IN_MEMORY", 4)
        monkeypatch.setattr(alert_map, "_PAGE", 3)
        monkeypatch.setattr(held_events, "_RECODE_EVENTS", 0)
        monkeypatch.setattr(held_events, "_NEWEST_EVENTS", 32)
        monkeypatch.setattr(open_days, "PIECE_EVENTS", 64)

    return now


def forbidden_reads():
    events = [event(f"0{2 + n % 3} 09:{n:02}", f"p{n}@x.io") for n in range(25)]
    return judge([frame(events)], context(sensitive=[PAYROLL_RULE]))


def test_under_any_schedule_the_alerts_are_still_the_oracles(shrink, monkeypatch, tmp_path):
    shrink()
    monkeypatch.setattr(held_events, "_PART_ROWS", 40)
    test_any_schedule.check(201, tmp_path)


def test_learned_alerts_are_the_same_when_principals_are_judged_a_few_at_a_time(monkeypatch):
    events = eventful(0, days=20).events()
    whole = settled(alert.model_dump() for alert in judge([events], Context()))
    monkeypatch.setattr(held_events, "_PART_ROWS", events.height // 20)
    assert settled(alert.model_dump() for alert in judge([events], Context())) == whole != {}


def test_an_alert_map_on_disk_behaves_as_a_dict_even_while_it_is_walked(shrink):
    alerts = forbidden_reads()
    shrink()
    stored, expected = AlertMap(alerts + alerts[:5]), {}
    assert (len(stored), "none" in stored) == (25, False)
    for alert in stored.values():
        assert alert.id not in expected
        expected[alert.id] = stored[alert.id] = alert.model_copy(update={"revision": 2})
    assert (dict(stored), len(stored)) == (expected, 25)


def test_a_report_of_very_many_alerts_is_the_same_json(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(document, "_MOST_HELD", 4)
    monkeypatch.setattr(stored_alerts, "_PAGE", 3)
    first, table = forbidden_reads(), writer(tmp_path).alerts
    states, severities = ("open", "resolved", "withdrawn"), ("low", "high")
    alerts = [
        a.model_copy(update={"revision": 2, "state": states[n % 3], "severity": severities[n % 2]})
        for n, a in enumerate(first)
    ]
    for some in (alerts[:9], first, alerts[5:]):
        rows = layouts.alert_rows([Revision(alert, False) for alert in some])
        table.append(rows.with_columns(stored_at=from_us(0)), {})
    printed = []
    for given in (alerts, stored_alerts.StoredAlerts(table)):
        report = build_report({}, given, Coverage(), Context())
        print_report_as_json(report)
        printed.append(json.loads(capsys.readouterr().out))
    assert printed[0] == printed[1]
    assert list(report["alerts"]) == printed[0]["alerts"]
    assert document.alert_states(report) == {"open": 9, "resolved": 8}


def test_held_events_are_each_held_once_through_spills_drops_and_new_codes(shrink):
    shrink()
    rng, held = Random(1), HeldEvents(ReadContext(Context()))
    times = [f"0{rng.randint(2, 5)} 09:{rng.randrange(60):02}" for _ in range(200)]
    events = in_schema(frame([event(time, f"p{n % 7}") for n, time in enumerate(times)]))
    batches = [events.sample(20, seed=seed) for seed in range(20)] + [events]
    assert sum(held.add(batch).height for batch in batches) == len(held) == 200
    held.drop_before(at("05 09:30"))
    kept = events.filter(pl.col("event_time").dt.epoch() >= at("05 00:00"))
    assert pl.concat(held.frames()).sort("event_id").equals(kept)
    held.rewrite(lambda events: events)
    assert (held.add(kept).height, len(held)) == (0, kept.height)


def test_an_append_with_offsets_stores_the_same_rows_and_refuses_a_stale_writer(tmp_path):
    events = [event("02 09:00", more_objects=["a.b.c"]), event("03 09:00", name=None)]
    store(writer(tmp_path / "few").events, events)
    stale = writer(tmp_path / "many").events
    store(stale, events[:0], offsets={"audit/0": 1})
    store(writer(tmp_path / "many").events, events, offsets={"audit/0": 3})
    with pytest.raises(StaleWriterError):
        store(stale, events, offsets={"audit/0": 3})
    few, many = (Evidence(str(tmp_path / name)).events for name in ("few", "many"))
    assert many.scan().collect().sort("event_id").equals(few.scan().collect().sort("event_id"))
    assert len(data_files(many)) == 2


def test_what_is_worked_out_from_members_outlasts_other_facts_only():
    first = context(fact("member", "add", "01 09:00", "hr", "eve@x.io"))
    members = first.membership.direct_members("hr")
    owned = first.extended([fact("owner", "set", "01 10:00", "a.b.c", "hr")])
    joined = owned.extended([fact("member", "add", "01 11:00", "hr", "bo@x.io")])
    assert owned.membership.direct_members("hr")["eve@x.io"] is members["eve@x.io"]
    assert joined.membership.direct_members("hr").keys() == {"eve@x.io", "bo@x.io"}
    edited = first.extended(policy=context(groups={"hr": ["cy"]}).policy)
    assert "cy" in edited.membership.direct_members("hr")
