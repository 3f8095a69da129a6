"""Lineage rows that show a read become events, which cover nothing and count nowhere."""

import polars as pl

from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.open_days import OpenDays
from pipeline.evidence import compaction
from pipeline.model.events import EVENT_SCHEMA, IDENTITY, TIME_US
from pipeline.model.times import DAY_US, from_us
from pipeline.policy.schema import Policy
from pipeline.queries.access.period import Period, coverage_of
from producers.parsers.messages import read_documents
from tests.support.builders import at, context, event, frame
from tests.support.commands import run
from tests.support.evidence import NOW, store, writer
from tests.support.reading import OPTIONS, read, write

HEADER = (
    "source_table_full_name,source_path,target_table_full_name,target_type,created_by,"
    "direct_access,event_time\n"
)
ROWS = [
    "a.b.read,,,,Eve@x.io,true",
    "a.b.beneath,,,,eve@x.io,false",
    ",s3://Bucket/k,,,eve@x.io,true",
    "a.b.copied,,a.b.copy,TABLE,eve@x.io,true",
    "a.b.refreshed,,a.b.mv,MATERIALIZED_VIEW,eve@x.io,true",
    "a.b.viewed,,a.b.v,VIEW,eve@x.io,true",
    ",,a.b.written,TABLE,eve@x.io,true",
    "a.b.by_nobody,,,,,true",
]
TABLES = HEADER + "".join(f"{row},2026-03-05T10:00:00.123Z\n" for row in ROWS)
COLUMNS = (
    "source_table_full_name,source_column_name,target_table_full_name,source_type,created_by,event_time\n"
    + "".join(f"a.b.read,{name},,TABLE,eve@x.io,2026-03-05T10:00:00.123456Z\n" for name in "xyz")
)


def test_a_source_and_a_person_show_a_read_unless_a_view_is_being_defined(tmp_path):
    parsed = read(write(tmp_path, TABLES))
    assert parsed.lineage_reads.select("principal", "object", "access").rows() == [
        ("eve@x.io", "a.b.read", "data"),
        ("eve@x.io", "a.b.beneath", "indirect"),
        ("eve@x.io", "s3://bucket/k", "data"),
        ("eve@x.io", "a.b.copied", "data"),
        ("eve@x.io", "a.b.refreshed", "data"),
    ]
    assert (parsed.usable_rows, parsed.events.height) == (len(ROWS), 0)


def test_a_statement_is_one_event_a_table_in_either_system_table_and_on_a_topic(tmp_path):
    of_table = read(write(tmp_path, TABLES)).lineage_reads[IDENTITY][:1]
    assert read(write(tmp_path, COLUMNS)).lineage_reads[IDENTITY].equals(of_table)
    row = pl.read_csv(TABLES.encode())[:1].write_ndjson().encode()
    assert read_documents([(0, row)], "topic", OPTIONS).lineage_reads[IDENTITY].equals(of_table)


def test_a_row_with_no_time_of_its_own_is_no_event(tmp_path):
    undated = HEADER.replace(",event_time", "") + ROWS[0]
    assert read(write(tmp_path, undated), as_of_us=at("05 10:00")).lineage_reads.is_empty()


def test_lineage_alone_makes_no_check_on_events_pass_and_each_row_counts_once(tmp_path):
    report = run("backtest", write(tmp_path, TABLES, "lineage.csv"), "--json").json
    assert report["input"] == {"rows": 8, "accepted": 8, "duplicates": 0, "rejected": 0}
    assert report["coverage"]["events"] == 0
    assert "pass" not in {check["status"] for check in report["checks"]}


def test_stored_reads_cover_no_day_even_after_merging(tmp_path):
    reads = read(write(tmp_path, TABLES)).lineage_reads[EVENT_SCHEMA.names()].to_dicts()
    evidence = writer(tmp_path / "evidence")
    early = [row | {"event_time": from_us(at("02 11:00"))} for row in reads]
    store(evidence.events, [event("02 09:00"), *early[:1], *reads[:1]])
    store(evidence.events, [event("02 10:00"), *early[1:], *reads[1:]])
    for paths in compaction.idle_merges(evidence.events.files(), from_us(NOW)):
        evidence.events.merge(paths)
    days = [at("02 00:00") // DAY_US, at("05 00:00") // DAY_US]
    assert (evidence.events.files().height, evidence.events.count()) == (3, 12)
    assert (evidence.days(), evidence.days_to_judge()) == (days[:1], days)
    assert evidence.newest_event_us() == evidence.covered_days().newest_us == at("02 10:00")
    assert evidence.coverage(Policy()).events == 2
    assert coverage_of(evidence, Period(at("02 09:30"), at("09 00:00")))["events"] == 1
    query = "SELECT count(*) * 1111 FROM system.access.audit"
    assert "2222" in run("sql", query, "--evidence", evidence.url).out.replace(",", "")


def test_lineage_that_runs_ahead_makes_no_audit_event_late(tmp_path):
    days = OpenDays(ReadContext(context()))
    days.add(frame([event("01 09:00")]))
    days.add(read(write(tmp_path, TABLES)).lineage_reads)
    days.add(frame([event("01 10:00")]))
    days.flush()
    assert not days.dirty.has_closed_days
    newest_us = pl.concat(days.events.frames()).select(TIME_US.max()).item()
    assert newest_us > days.marks.watermark_us == at("01 10:00")
