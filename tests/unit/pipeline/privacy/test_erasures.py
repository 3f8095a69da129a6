"""An erasure changes a name and no verdict. No Kafka."""

import json

import polars as pl
import pytest

from auditline.app.backtest import judge
from pipeline.alerts.folding import AlertFolder
from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.findings import Findings, QueryRun
from pipeline.engine.open_days import OpenDays
from pipeline.evidence import rewriting
from pipeline.evidence.partition_events import of_principals
from pipeline.evidence.partition_ranges import Partitions
from pipeline.evidence.store import Evidence
from pipeline.kafka import envelope as wire
from pipeline.kafka import erasure_leftovers
from pipeline.kafka.context_topic import ContextLog, Update
from pipeline.model.errors import InputError
from pipeline.model.names import partition_of
from pipeline.model.times import DAY_US, from_us
from pipeline.privacy.erasures import new_erasure
from pipeline.queries.checks.sql_checks import Hits
from tests.support.builders import PAYROLL, PAYROLL_RULE, at, context, event, fact, frame
from tests.support.commands import run
from tests.support.privacy import files_holding
from tests.support.stores import store_of

ANA, NINE = "ana@x.io", "02T09:00:00Z"
POLICY = {"sensitive": [PAYROLL_RULE], "groups": {"hr": ["bo@x.io"]}}
MEMBER = {**POLICY, "groups": {"hr": [ANA]}}
GRANT = fact("grant", "add", NINE, PAYROLL, ANA, "SELECT")


def erased(before):
    erasure = new_erasure(ANA, before.policy, 4, time_us=1)
    return before.extended([erasure]), erasure.object


def findings(days, *events):
    days.add(frame(list(events)))
    return days.flush()[0]


def raised(known, *events):
    days, alert_folder = OpenDays(ReadContext(known)), AlertFolder(known)
    alert_folder.take_context(known)
    alert_folder.take_findings(findings(days, *events))
    return days, alert_folder, {alert.id: alert for alert, _ in alert_folder.revisions(0)}


def test_the_fact_has_no_name_and_the_pseudonym_keeps_the_partition():
    erasure = new_erasure(ANA, context().policy, 7, time_us=1, by=ANA, reason="Ask of Ana@X.io")
    assert "ana@" not in repr(erasure).lower()
    assert partition_of(erasure.object, 7) == partition_of(ANA, 7)


def test_a_worker_that_does_not_know_erasures_stops_at_one(monkeypatch):
    monkeypatch.setattr(wire, "_NEWEST", wire.VERSIONS)
    ContextLog().take(0, *Update(facts=[GRANT]).records())
    erasure = new_erasure(ANA, context().policy, 4, time_us=1)
    with pytest.raises(InputError, match="Upgrade"):
        ContextLog().take(0, *Update(facts=[erasure]).records())


def test_a_member_stays_one_even_in_a_policy_published_later():
    after, pseudonym = erased(context(**POLICY))
    later = after.extended(policy=context(**MEMBER).policy)
    assert judge([frame([event(NINE, ANA), event(NINE, pseudonym)])], later) == []
    assert len(judge([frame([event(NINE, pseudonym)])], after)) == 1


def test_a_pattern_that_fitted_the_name_fits_the_pseudonym():
    outsiders = {"name": "outsiders", "match": {"actions": "*", "except_principals": "*@x.io"}}
    after, pseudonym = erased(context(custom_checks=[outsiders]))
    found = judge([frame([event(NINE, pseudonym), event(NINE, "eve@y.io")])], after)
    assert [alert.principal for alert in found] == ["eve@y.io"]


def test_an_erasure_alone_makes_no_day_dirty_and_makes_no_fact_news():
    before = context(GRANT, **MEMBER)
    after, _ = erased(before)
    assert affected_by(ReadContext(before), ReadContext(after)) is None
    assert after.unknown([GRANT]) == []


def test_a_stored_day_is_judged_rightly_before_the_evidence_is_rewritten():
    after, pseudonym = erased(context(**MEMBER))
    stored = frame([event(NINE, ANA), event(NINE, "bo@x.io")]).lazy()
    read = of_principals(stored, Partitions([0], 1), {pseudonym}, after.erasures)
    assert read["principal"].to_list() == [pseudonym]


def test_windows_count_across_an_erasure():
    before = context(checks={"unusual_read_volume": {"limit": {"reads": 2}}})
    after, pseudonym = erased(before)
    first = event(NINE, ANA)
    days = OpenDays(ReadContext(before))
    findings(days, first)
    days.add(frame([event(NINE, ANA)]))
    days.use_context(ReadContext(after), None)
    days.add(frame([first, event(NINE, pseudonym)]))
    found = days.flush()[-1]
    assert [(s.principal, s.over_limit.count) for s in found.volume.candidates] == [(pseudonym, 3)]
    assert days.rolling_reads().select("principal", "1h").rows() == [(pseudonym, 3)]


@pytest.mark.parametrize("restarts", [False, True])
def test_alerts_keep_their_ids_and_page_only_for_what_happens_next(restarts):
    before = context(GRANT, **POLICY)
    reads = [event(NINE, ANA, metastore_id=metastore) for metastore in ("m1", "m2")]
    days, alert_folder, old = raised(before, *reads)
    after, pseudonym = erased(before)
    alert_folder.take_context(after)
    revisions = alert_folder.revisions(0)
    assert len(old) >= 3
    assert {(a.id, a.state, a.principal, correction) for a, correction in revisions} == {
        (alert.id, "open", pseudonym, True) for alert in old.values()
    }
    assert ANA not in repr(revisions)
    if restarts:
        alert_folder = AlertFolder(after, alert_folder.current.values())
        alert_folder.take_context(after)
    assert alert_folder.revisions(0) == []
    days.use_context(ReadContext(after), None)
    alert_folder.take_findings(findings(days, event("02T10:00:00Z", pseudonym, metastore_id="m2")))
    ((alert, correction),) = alert_folder.revisions(0)
    assert (alert.id in old, alert.count, correction) == (True, 2, False)


def test_findings_made_before_an_erasure_and_read_after_it_page_nobody():
    before = context(**POLICY)
    read = event(NINE, ANA)
    _, alert_folder, old = raised(before, read)
    alert_folder.take_context(erased(before)[0])
    alert_folder.take_findings(findings(OpenDays(ReadContext(before)), read))
    revisions = alert_folder.revisions(0)
    assert [(alert.id, correction) for alert, correction in revisions] == [(*old, True)]
    assert ANA not in repr(revisions)


def test_a_sql_checks_alerts_keep_their_ids():
    before = context(custom_checks=[{"name": "own", "sql": "SELECT 1"}])
    after, pseudonym = erased(before)

    def ran(alert_folder, name, address):
        row = {"email": name, "source_ip_address": address, "event_time": from_us(at(NINE))}
        rows = pl.DataFrame([{**row, "action": action} for action in ("a", "b")])
        cases = Hits(before.policy.custom_checks[0], rows).cases()
        run = QueryRun(check="own", is_whole=True)
        alert_folder.take_findings(
            Findings(principals=[], first_day=0, last_day=0, cases=cases, query=run)
        )
        return alert_folder.revisions(0)

    alert_folder = AlertFolder(before)
    old = {alert.id for alert, _ in ran(alert_folder, ANA, "10.1.2.3")}
    alert_folder.take_context(after)
    revisions = alert_folder.revisions(0) + ran(alert_folder, ANA, "10.1.2.3")
    for _ in range(2):
        alert_folder = AlertFolder(after, alert_folder.current.values())
        revisions += ran(alert_folder, pseudonym, "<erased>")
    assert {(alert.id, correction) for alert, correction in revisions} == {(i, True) for i in old}
    assert "10.1.2.3" not in repr(revisions)


def record(name, address):
    identity = {"email": name, "subject_name": f"Ms {name[:3].title()} Lopez"}
    return json.dumps({"user_identity": identity, "source_ip_address": address})


@pytest.fixture
def erase(tmp_path):
    events = [
        event(NINE, ANA, record=record("ANA@x.io", "10.1.2.3")),
        event("03T09:00:00Z", "bo@x.io", record=record("bo@x.io", "10.9.9.9")),
    ]
    store_of(tmp_path, events, [GRANT], **MEMBER)
    return lambda *more: run("evidence", "erase", *more, "--home", tmp_path, "--json")


def test_evidence_without_topics_is_erased_and_backtests_as_before(erase, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(json.dumps(MEMBER, indent=1))

    def checks():
        report = run("backtest", "--home", tmp_path, "--policy", policy, "--json").json
        return [(check["name"], check["status"], check["hits"]) for check in report["checks"]]

    before = checks()
    done = erase(ANA, "--evidence-only", "--yes", "--policy", policy, "--reason", "DSR-7").json
    assert files_holding(tmp_path, ANA, "Ms Ana", "10.1.2.3") == [policy]
    assert files_holding(tmp_path, "10.9.9.9")
    assert files_holding(tmp_path / "evidence", "DSR-7")
    (line,) = done["cannot_change"]["policy_file"]["lines"]
    assert ANA in policy.read_text().split("\n")[line - 1]
    assert ANA not in repr(done)
    assert checks() == before


def test_an_interrupted_erasure_is_finished_under_the_same_pseudonym(erase, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(rewriting.Table, "purge", interrupt)
        assert erase(ANA, "--evidence-only", "--yes").status == 130
    done = erase(ANA, "--evidence-only", "--yes").json
    assert not files_holding(tmp_path, ANA)
    evidence = Evidence(str(tmp_path / "evidence"))
    assert evidence.context().erasures.pseudonyms == [done["pseudonym"]]
    assert evidence.events.scan().filter(principal=done["pseudonym"]).collect().height == 1


def test_an_event_stored_under_both_names_is_kept_once(tmp_path):
    read = event(NINE, ANA)
    store_of(tmp_path, [read, event(NINE, ANA)], stored_at_us=DAY_US)
    events = store_of(tmp_path, [read], stored_at_us=2 * DAY_US).events
    rewriting.drop_second_copies(events, ANA)
    assert events.scan().collect()["stored_at"].to_list() == [from_us(DAY_US)] * 2


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ((ANA, "--evidence-only", "--dry-run"), 0, ""),
        ((ANA, "--evidence-only"), 2, "--yes"),
        ((ANA, "--yes"), 2, "--evidence-only"),
        (("anna@x.io", "--evidence-only", "--yes"), 2, "spelling"),
        (("hr", "--evidence-only", "--yes"), 2, "not an e-mail address"),
    ],
)
def test_nothing_changes_on_a_dry_run_or_a_refusal(erase, tmp_path, arguments, status, said):
    before = sorted(tmp_path.rglob("*"))
    done = erase(*arguments)
    assert (done.status, said in done.err) == (status, True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("held", "status"), [([], 2), ([ANA], 2), (["hr"], 2), (["bo@x.io"], 0)])
def test_a_legal_hold_refuses_those_whom_it_covers(erase, tmp_path, held, status):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        json.dumps({"evidence": {"legal_holds": [{"reason": "Suit", "principals": held}]}})
    )
    done = erase(ANA, "--evidence-only", "--yes", "--policy", policy)
    assert (done.status, "Suit" in done.err) == (status, bool(status))


@pytest.mark.parametrize(
    ("policy", "retention_ms", "more", "days"),
    [
        ("delete", 2 * 86_400_000, {}, 3),
        ("delete", -1, {}, None),
        ("compact", 1, {}, None),
        ("compact", 1, {"max.compaction.lag.ms": "86400000"}, 3),
    ],
)
def test_kafka_is_given_a_date_only_where_its_settings_promise_one(
    policy, retention_ms, more, days
):
    config = {"cleanup.policy": policy, "retention.ms": retention_ms, "segment.ms": 86_400_000}
    until_us, _ = erasure_leftovers.kept_until("audit", config | more, 0)
    assert (until_us and until_us // DAY_US) == days
