"""What the release 048bf7f stored opens whole, and gives the same alerts but for corrections."""

import json

import polars as pl
import pytest

from auditline.app.backtest import judge
from auditline.app.policy_file import load_policy
from consumers.common.stale_findings import Fences
from pipeline.alerts.folding import AlertFolder
from pipeline.engine.findings import Findings
from pipeline.kafka import audit_batches, envelope
from pipeline.kafka.frame_batches import LINK_BATCHES
from pipeline.kafka.progress import Progress
from pipeline.model.alerts import Alert
from pipeline.model.events import EVENT_SCHEMA
from pipeline.model.rejects import RejectDocument
from tests.released.recorded import Release, documents
from tests.support.builders import event, frame
from tests.support.commands import run, settled
from tests.support.evidence import column, retain
from tests.support.privacy import files_holding


@pytest.fixture
def release(tmp_path):
    return Release("048bf7f", tmp_path / "home")


def test_its_evidence_has_every_row_and_is_judged_as_before(release):
    counts = [table["rows"] for table in release.run("evidence", "status")["tables"]]
    assert (counts[:6], any(counts[6:])) == ([8, 8, 1, 1, 4, 1], False)
    assert documents(release.evidence.current_alerts()) == release.alerts
    assert settled(release.run("backtest")["alerts"]) == release.corrected_alerts


def test_its_policy_means_the_same_in_the_file_the_topic_and_the_evidence(release):
    policy = load_policy(release.folder / "input" / "policy.yaml")
    assert policy == release.context.policy == release.evidence.policy()


def test_its_evidence_answers_sql_and_a_review(release):
    done = run("sql", "SELECT count(*) * 111 FROM system.access.audit", "--home", release.home)
    assert (done.status, "888" in done.out) == (0, True)
    release.run("review", "--days", 1, "--as-of", "2026-03-03", "--output", release.home / "out")
    assert files_holding(release.home / "out" / "hr-data", "uma@example.com")


def test_its_sql_text_stays_out_of_an_export_and_can_be_stripped(release, tmp_path):
    span = ("--since", "2026-03-01", "--as-of", "2026-03-10")
    assert release.run("evidence", "export", tmp_path / "out", *span)["rows"]["events"] == 8
    assert not files_holding(tmp_path / "out", "a secret")
    assert files_holding(release.home, "a secret")
    release.run("evidence", "strip-sql", "--yes")
    assert not files_holding(release.home, "a secret")
    assert settled(release.run("backtest")["alerts"]) == release.corrected_alerts


def test_a_person_is_erased_from_its_evidence_and_the_offsets_stay(release):
    release.run("evidence", "erase", "uma@example.com", "--evidence-only", "--yes")
    assert not files_holding(release.home, "uma@")
    assert {alert.id for alert in release.evidence.current_alerts()} == release.alerts.keys()
    events = release.evidence.events
    assert (events.count(), events.offset("auditline.audit/0")) == (8, 4)


def test_retention_removes_its_events_and_keeps_what_is_in_force(release):
    kinds = column(release.evidence.facts, "kind")
    left = retain(release.home / "evidence", retention_days=1)
    assert (left.events.count(), left.lineage.count(), column(left.facts, "kind")) == (0, 1, kinds)
    assert documents(left.current_alerts()) == release.alerts


def test_its_audit_and_context_records_give_the_same_events_and_alerts(release):
    sent = [audit_batches.decode(r.value, whole=True).events for r in release.records("audit")]
    events = pl.concat(each for each in sent if each.height).select(EVENT_SCHEMA.names())
    stored = release.evidence.events.scan().select(EVENT_SCHEMA.names()).collect()
    assert events.sort("event_id").equals(stored.sort("event_id"))
    assert documents(judge([events], release.context)) == release.corrected_alerts


def test_its_findings_give_its_alerts_and_fences_and_nobody_is_paged_again(release):
    raised = [Alert.model_validate_json(record.value) for record in release.records("alerts")]
    assert documents(raised) == release.alerts
    for known, news in (([], release.alerts), (raised, {})):
        alert_folder, fences = AlertFolder(release.context, known), Fences()
        alert_folder.take_context(release.context)
        for record in release.records("findings"):
            message = envelope.Assembler("findings").take(record.offset, record.value)
            findings = Findings.model_validate_json(message.payload())
            alert_folder.take_findings(findings)
            fences.admit(message.header, findings)
        assert documents(alert for alert, _ in alert_folder.revisions(0)) == news
    payload = envelope.unseal("fences", release.records("fences")[-1].value)[1]
    assert Fences.model_validate_json(envelope.decompress(payload)).turns == fences.turns


def test_its_checkpoint_carries_a_rolling_window_on(release):
    agent = release.agent(0, partitions=1)
    agent.rejudge()
    days = agent.days
    assert (
        days.rolling_reads().to_dicts() == json.loads(release.records("reads")[-1].value)["reads"]
    )
    days.add(frame([event("09 10:04", "ida@example.com")]))
    found = [(s.over_limit.check, s.over_limit.count) for s in days.flush()[-1].volume.candidates]
    assert (days.offset, found) == (4, [("unusual_read_volume", 4)])


def test_its_other_records_are_read(release):
    [links] = (LINK_BATCHES.decode(record.value) for record in release.records("lineage"))
    assert links.select("source", "target").rows() == [("hr.gold.pay", "dev.tmp.copy")]
    [reject] = (RejectDocument.model_validate_json(r.value) for r in release.records("rejects"))
    assert [reject.id] == column(release.evidence.rejects, "id")
    parts = {Progress.model_validate_json(r.value).part for r in release.records("progress")}
    assert {"agent/0", "alerts", "archiver"} <= parts
