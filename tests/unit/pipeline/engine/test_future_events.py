"""An event dated ahead of its arrival is kept and judged, and moves nobody's time."""

import json

from auditline.console.api.activity import span_of
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.open_days import OpenDays
from pipeline.model.times import DAY_US, MINUTE_US, iso, now_us
from tests.support.builders import PAYROLL_RULE, at, context, event, frame
from tests.support.commands import run
from tests.support.evidence import store, writer

SOUND = [event("02 22:30", "ana@x.io"), event("02 22:50", "bo@x.io")]
AHEAD = event("03 19:00", "eve@x.io")
ARRIVAL = at("02 23:00")


def test_the_watermark_and_rolling_counts_stay_and_the_event_is_judged():
    days = OpenDays(ReadContext(context(sensitive=[PAYROLL_RULE], groups={"hr": ["ana@x.io"]})))
    days.add(frame([*SOUND, AHEAD]), sent_us=ARRIVAL)
    findings = days.flush()[0]
    assert days.marks.watermark_us == at("02 22:50")
    assert days.marks.first_open_day <= ARRIVAL // DAY_US
    assert sorted(days.rolling_reads()["principal"]) == ["ana@x.io", "bo@x.io"]
    assert {case.principal for case in findings.cases} == {"bo@x.io", "eve@x.io"}


def test_reads_end_at_the_last_event_that_could_have_happened(tmp_path):
    evidence = writer(tmp_path / "evidence")
    store(evidence.events, [*SOUND, AHEAD], now=ARRIVAL)
    found = run("reads", "--window", "1h", "--home", tmp_path, "--json").json
    assert [row["principal"] for row in found] == ["ana@x.io", "bo@x.io"]
    assert span_of(evidence, 7)[0].last_day == "2026-03-02"


def test_evidence_of_nothing_but_such_events_still_answers(tmp_path):
    evidence = writer(tmp_path)
    store(evidence.events, [AHEAD], now=ARRIVAL)
    assert evidence.newest_event_us() == at("03 19:00")


def test_it_makes_no_pipeline_of_an_old_export_overdue(tmp_path):
    def row(time_us):
        who = {"email": "ana@x.io"}
        named = {"service_name": "unityCatalog", "action_name": "getTable", "user_identity": who}
        return json.dumps({"event_time": iso(time_us), "event_id": str(time_us), **named})

    ran = {"pipeline_id": "nightly", "run_id": "1", "status": "completed"}
    ran["completed_at"] = "2026-03-02T01:10:00Z"
    (tmp_path / "runs.jsonl").write_text(json.dumps(ran))
    (tmp_path / "audit.jsonl").write_text(f"{row(ARRIVAL)}\n{row(now_us() + 600 * MINUTE_US)}\n")
    (tmp_path / "policy.yaml").write_text("pipelines:\n  - {id: nightly, every: 1d}\n")
    files = [tmp_path / name for name in ("runs.jsonl", "audit.jsonl")]
    report = run("backtest", *files, "--policy", tmp_path / "policy.yaml", "--json").json
    assert (report["input"]["accepted"], report["alerts"]) == (3, [])
