import os
import stat
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from auditline.app import homes
from auditline.app.settings import Settings
from pipeline.alerts.folding import AlertFolder, Revision
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.dirty import Scope
from pipeline.engine.held_events import HeldEvents
from pipeline.engine.judging import Judge
from pipeline.evidence import layouts
from pipeline.evidence.holds import holds_on_person
from pipeline.evidence.partition_events import PartitionEvents
from pipeline.evidence.partition_ranges import Partitions
from pipeline.evidence.store import Evidence
from pipeline.model.links import Link, link_frame
from pipeline.model.rejects import RejectDocument
from pipeline.model.times import DAY_US, from_us, now_us
from pipeline.policy.schema import Policy
from tests.support.builders import PAYROLL, PAYROLL_RULE, alerts_of, at, context, event, fact
from tests.support.commands import run
from tests.support.evidence import column, data_files, retain, store, store_now, writer
from tests.support.stores import store_of

NON_MEMBER = "sensitive_read_by_non_member"
DAY = at("02 00:00") // DAY_US


def test_rows_go_by_when_they_were_stored_and_their_files_go_too(url):
    events = writer(url).events
    store(events, [event("02 09:00", "old"), event("03 09:00", "old")], 396, {"audit/0": 7})
    store(events, [event("01 09:00", "young"), event("03 10:00", "young")], 394)
    events.merge(list(events.files().filter(pl.col("date").dt.day() == 3)["path"]))
    after = retain(url)
    assert column(after.events, "principal") == ["young", "young"]
    assert (len(data_files(after.events)), after.events.offset("audit/0")) == (2, 7)
    assert (after.days(), sorted(after.covered_days().whole)) == ([DAY - 1, DAY + 1], [DAY - 1])


def test_files_without_stored_times_in_their_statistics_expire(tmp_path):
    events = writer(tmp_path).events
    as_released = {"delta.dataSkippingStatsColumns": "event_time"}
    DeltaTable(events.url).alter.set_table_properties(as_released)
    store(events, [event("02 09:00", "old")], 396)
    store(events, [event("02 09:00", "young")], 1)
    assert events.files()["first_stored"].null_count() == 2
    assert column(retain(tmp_path).events, "principal") == ["young"]


def test_no_file_is_opened_when_nothing_is_due(tmp_path):
    events = writer(tmp_path).events
    store(events, [event("02 09:00")], 394)
    for path in data_files(events):
        Path(path).write_bytes(b"")
    assert retain(tmp_path).events.count() == 1


@pytest.mark.parametrize(
    ("scope", "kept"),
    [
        ({}, "abcde"),
        ({"since": "2026-03-03", "until": "2026-03-04"}, "bc"),
        ({"principals": ["Eve@x.io"]}, "ac"),
        ({"principals": ["hr"]}, "b"),
        ({"objects": [PAYROLL]}, "acd"),
        ({"objects": ["crm.*"], "since": "2026-03-05"}, "de"),
    ],
    ids=["all", "span", "person", "group", "table", "pattern-and-span"],
)
def test_a_hold_keeps_what_it_covers_and_no_more(tmp_path, scope, kept):
    evidence = writer(tmp_path)
    store(evidence.facts, layouts.fact_rows([fact("member", "listed", "01 00:00", "hr", "bo")]))
    rows = [
        event("02 09:00", event_id="a"),
        event("03 00:00", "bo", "crm.a.b", event_id="b"),
        event("04 23:59", "root", "hr", event_id="c", record='{"to": "EVE@x.io"}'),
        event("05 00:00", "cy", "crm.a.b", event_id="d", more_objects=[PAYROLL]),
        event("06 09:00", "cy", "crm.a.b", event_id="e", record='{"to": "steve@x.io"}'),
    ]
    store(evidence.events, rows, 400)
    reject = RejectDocument(id="r", file="f", line=1, reason="bad", text="")
    store(evidence.rejects, layouts.reject_rows([reject]), 400)
    after = retain(tmp_path, legal_holds=[{"reason": "case 7", **scope}])
    assert ("".join(column(after.events, "event_id")), after.rejects.count()) == (kept, 1)
    after = retain(tmp_path)
    assert (after.events.count(), after.rejects.count()) == (0, 0)


def test_erasure_can_ask_which_holds_cover_a_person():
    holds = [{"reason": "hr", "principals": ["hr"]}, {"reason": "table", "objects": [PAYROLL]}]
    known = context(groups={"hr": ["bo@x.io"]}, evidence={"legal_holds": holds})
    assert [hold.reason for hold in holds_on_person(known, "BO@x.io")] == ["hr", "table"]
    assert [hold.reason for hold in holds_on_person(known, "eve@x.io")] == ["table"]


def test_a_fact_stays_while_it_is_in_force_or_judges_a_retained_event(tmp_path):
    evidence = writer(tmp_path)
    owners = [fact("owner", "listed", f"0{n} 00:00", PAYROLL, f"o{n}") for n in range(1, 7)]
    store(evidence.facts, layouts.fact_rows(owners), 400)
    store(evidence.events, [event("04 09:00")], 10)
    after = retain(tmp_path)
    # The one before says since when the owner at the event had been so.
    assert column(after.facts, "subject") == ["o3", "o4", "o5", "o6"]
    assert after.facts_from_us() == at("04 09:00")
    assert column(retain(tmp_path, retention_days=5).facts, "subject") == ["o5", "o6"]


def test_grants_that_followed_a_rename_stay_though_the_old_name_has_others_now(tmp_path):
    old, new = "a.b.staging", "a.b.live"
    facts = [
        fact("grant", "listed", "01 00:00", old, "hr", "SELECT"),
        fact("rename", "add", "02 00:00", old, new),
        *(fact("grant", "listed", f"0{day} 00:00", old, f"g{day}", "SELECT") for day in (3, 4, 5)),
    ]
    store(writer(tmp_path).facts, layouts.fact_rows(facts), 400)
    assert "hr" in column(retain(tmp_path).facts, "subject")


def test_an_edge_keeps_its_first_and_last_sighting(tmp_path):
    times = [at(f"0{day} 09:00") for day in range(1, 5)]
    links = [Link("flow", "dbt", t, t, "a.b.c", target="a.b.d", actor=str(t)) for t in times]
    links += [Link("use", "audit", times[0], times[0], "a.b.c", actor="eve@x.io")]
    links += [Link("flow", "declared", None, None, "a.b.x", target="a.b.y")]
    store(writer(tmp_path).lineage, link_frame(links), 400)
    seen = retain(tmp_path).lineage.scan().collect()["last_seen"]
    assert set(seen) == {from_us(times[0]), from_us(times[-1]), None}
    assert len(seen) == 3


def test_an_open_alert_and_the_policy_in_force_stay(tmp_path):
    [alert] = alerts_of(NON_MEMBER, [event("02 09:00")], sensitive=[PAYROLL_RULE])
    stories = {"open": ["open", "open"], "over": ["open", "resolved"], "held": ["open", "resolved"]}
    revisions = [
        alert.model_copy(update={"id": name, "principal": name, "revision": n, "state": state})
        for name, states in stories.items()
        for n, state in enumerate(states, 1)
    ]
    evidence = writer(tmp_path)
    store(evidence.alerts, layouts.alert_rows([Revision(a, False) for a in revisions]), 400)
    documents = [Policy(platform_owner=name).model_dump_json() for name in "ab"]
    store(evidence.policies, pl.DataFrame({"position": [1, 2], "document": documents}), 400)
    after = retain(tmp_path, legal_holds=[{"reason": "case 7", "principals": ["held"]}])
    assert column(after.alerts, "id") == ["held", "held", "open"]
    after = retain(tmp_path)
    assert [(a.id, a.revision) for a in after.current_alerts()] == [("open", 2)]
    assert (after.policies.count(), after.policy().platform_owner) == (1, "b")


def test_judging_a_thinned_day_again_raises_new_alerts_and_lessens_none(tmp_path):
    old = [event("02 09:00"), event("02 09:01"), event("02 09:02", "bo@x.io")]
    store_of(tmp_path, old, stored_at_us=at("02 10:00"), sensitive=[PAYROLL_RULE])
    url = tmp_path / "evidence"
    late = [event("02 11:00"), event("02 11:00", "bo@x.io", "a.b.c"), event("02 11:00", "cy@x.io")]
    store(writer(url).events, late)
    evidence = retain(url)
    stored, context = PartitionEvents(evidence, "audit/0", Partitions([0], 1)), evidence.context()
    events = HeldEvents(ReadContext(context))
    for read in stored.read(DAY * DAY_US, (DAY + 1) * DAY_US - 1, None, context.erasures):
        events.add(read)
    judge = Judge(events, (0, 1), stored.thinned_days)
    alert_folder = AlertFolder(context, evidence.current_alerts())
    alert_folder.take_findings(judge.rules(Scope(0, DAY, everyone=True), range(DAY, DAY + 1)))
    assert [(a.principal, a.state) for a, _ in alert_folder.revisions(0)] == [("cy@x.io", "open")]


@pytest.fixture
def home(tmp_path):
    """One day that is due, a gap, and one that is not; and an old rejects file."""
    evidence = writer(tmp_path / "evidence")
    store_now(evidence.events, [event("02 09:00")], 400)
    store_now(evidence.events, [event("05 09:00")], 100)
    (tmp_path / "rejects").mkdir()
    for name in ("0123456789ab.jsonl", "my notes.jsonl"):
        (tmp_path / "rejects" / name).touch()
        os.utime(tmp_path / "rejects" / name, (0, 0))
    return tmp_path


def test_status_and_a_dry_run_say_what_retain_then_removes(home):
    status = run("evidence", "status", "--home", home, "--json").json
    events = status["tables"][0]
    assert (events["rows"], events["files"], events["rows_due"]) == (2, 2, 1)
    assert status["gaps"] == [{"from": "2026-03-03", "to": "2026-03-04"}]
    assert events["next_due"][:10] == str(from_us(now_us() + 295 * DAY_US).date())
    assert "Nothing was changed" in run("evidence", "retain", "--dry-run", "--home", home).out
    done = run("evidence", "retain", "--home", home, "--json").json
    assert (done["tables"][0]["rows_due"], done["files_deleted"]) == (1, 1)
    assert [path.name for path in (home / "rejects").iterdir()] == ["my notes.jsonl"]


@pytest.mark.parametrize(
    "published",
    [{"legal_holds": [{"reason": "case 7"}]}, {"retention_days": 36_500}],
    ids=["hold", "longer"],
)
def test_a_policy_file_that_is_silent_does_not_undo_the_published_one(home, published):
    document = Policy(evidence=published).model_dump_json()
    store(writer(home / "evidence").policies, pl.DataFrame({"position": 1, "document": document}))
    (home / "other.yaml").write_text("platform_owner: ops\n")
    result = run("evidence", "retain", "--home", home, "--policy", home / "other.yaml")
    assert (result.status, "case 7" in result.out) == (0, "legal_holds" in published)
    assert Evidence(str(home / "evidence")).events.count() == 2
    assert len(list((home / "rejects").iterdir())) == 2


@pytest.mark.parametrize(
    "section",
    ["{retention_days: 0}", "{legal_holds: [{since: 2026-03-02}]}"],
    ids=["no-days", "no-reason"],
)
def test_a_bad_policy_removes_nothing(home, section):
    (home / "bad.yaml").write_text(f"evidence: {section}\n")
    result = run("evidence", "retain", "--home", home, "--policy", home / "bad.yaml")
    assert (result.status, "bad.yaml:1" in result.err) == (2, True)
    assert Evidence(str(home / "evidence")).events.count() == 2


def test_a_writer_closes_what_was_left_open_and_expires_rejects_files(home):
    for path in (home, *home.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    os.umask(0o022)
    homes.live_home(Settings(home=home))
    store(writer(home / "evidence").events, [event("06 09:00")])
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.rglob("*")} == {0o700, 0o600}
    assert [path.name for path in (home / "rejects").iterdir()] == ["my notes.jsonl"]


def test_an_unnamed_home_under_a_hold_is_not_pushed_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = []
    for number in range(5):
        with homes.scan_home(Settings()) as home:
            if number == 0:
                store_of(home, evidence={"legal_holds": [{"reason": "case 7"}]})
            os.utime(home / "in-use", (number, number))
            homes.mark_started(Settings(), home)
            made.append(home)
    assert [home.exists() for home in made] == [True, False, True, True, True]
