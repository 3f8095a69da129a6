"""Several writers on one table."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from pipeline.evidence import commits, compaction, parquet
from pipeline.evidence.object_stores import DeltaObjects
from pipeline.evidence.storage import Folder
from pipeline.evidence.store import Evidence
from pipeline.model.errors import StaleWriterError
from tests.support.builders import event
from tests.support.evidence import column, data_files, store, writer


def renamed(rows):
    return rows.with_columns(pl.col("principal").replace("eve@x.io", "p1"))


def filled(url, count=3):
    events = writer(url).events
    for number in range(count):
        store(events, [event(f"02 09:{number:02}")], offsets={"audit/0": number + 1})
    return events


def test_writers_that_create_and_append_at_once_lose_nothing(url):
    def write(number):
        events = writer(url).events
        for _ in range(4):
            store(events, [event("02 09:00", f"p{number}")])
        return events.id

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(write, range(3)))) == 1
    assert column(Evidence(url).events, "principal") == sorted(["p0", "p1", "p2"] * 4)


def test_a_stale_writer_stays_refused_though_other_appends_refresh_it(url):
    stale, current = filled(url, 1), writer(url).events
    store(current, [event("02 09:00")], offsets={"audit/0": 2})
    store(stale, [event("02 09:00")], offsets={"audit/1": 1})
    for _ in range(2):
        with pytest.raises(StaleWriterError):
            store(stale, [event("02 09:00")], offsets={"audit/0": 2})
    assert Evidence(url).events.count() == 3


def test_a_rewrite_keeps_offsets_and_times_and_the_archiver_goes_on(url):
    archiver = filled(url)
    store(archiver, [event("03 09:00", "bo@x.io", more_objects=["a.b.c"])], days_ago=7)
    before, eraser = archiver.scan().collect(), Evidence(url).events
    assert (eraser.rewrite(renamed), eraser.purge()) == (3, 3)
    after = archiver.read_latest(lambda: archiver.scan().collect())
    assert after.sort("event_id").equals(renamed(before).sort("event_id"))
    store(archiver, [event("02 10:00", "cy@x.io")], offsets={"audit/0": 4})
    assert len(data_files(archiver)) == Evidence(url).events.count() == 5


def test_a_rewrite_changes_a_file_whose_first_batches_are_untouched(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    events, names = writer(tmp_path).events, ["a", "b", "c", "d", "eve@x.io", "f", "eve@x.io"]
    store(events, [event("02 09:00", name) for name in names])
    events.rewrite(renamed)
    assert column(events, "principal") == ["a", "b", "c", "d", "f", "p1", "p1"]


@pytest.mark.parametrize("purges", [False, True])
def test_a_rewrite_follows_rows_that_are_merged_under_it(url, purges):
    archiver, pending = filled(url), [True]

    def change(rows):
        if pending and pending.pop():
            archiver.merge(list(archiver.files()["path"]))
            if purges:
                archiver.purge()
        return renamed(rows)

    Evidence(url).events.rewrite(change)
    assert column(Evidence(url).events, "principal") == ["p1"] * 3


def test_a_rewrite_follows_rows_that_were_merged_after_its_files_were_chosen(tmp_path):
    archiver, other = filled(tmp_path), Evidence(str(tmp_path)).events
    chosen = list(other.files()["path"])
    archiver.merge(chosen)
    # Retention leaves its note between choosing and rewriting.
    other.set_note("any", lambda _: "note")
    other.rewrite(renamed, chosen)
    assert column(other, "principal") == ["p1"] * 3


def test_a_merge_never_brings_back_what_a_rewrite_took_out(url):
    archiver = filled(url)
    Evidence(url).events.rewrite(renamed)
    archiver.merge(list(archiver.files()["path"]))
    assert column(Evidence(url).events, "principal") == ["p1"] * 3


def test_a_purge_cannot_lose_a_file_that_is_about_to_be_committed(url, monkeypatch):
    eraser, write, purged = filled(url, 1), Folder.write, []

    def write_then_purge(folder, path, content):
        write(folder, path, content)
        if not purged:
            purged.append(Evidence(url).events.purge())

    monkeypatch.setattr(Folder, "write", write_then_purge)
    eraser.rewrite(renamed)
    assert (purged, column(Evidence(url).events, "principal")) == ([1], ["p1"])


def test_an_append_that_began_before_a_purge_is_written_again(url, monkeypatch):
    events, write, purged = filled(url, 1), Folder.write, []

    def write_then_purge(folder, path, content):
        write(folder, path, content)
        purged.append(0 if purged else Evidence(url).events.purge())

    monkeypatch.setattr(Folder, "write", write_then_purge)
    store(events, [event("02 10:00")], offsets={"audit/0": 2})
    assert purged == [1, 0]
    assert len(data_files(events)) == events.scan().collect().height == 2


def test_a_quiet_day_becomes_one_file_under_a_running_question(url):
    events = filled(url)
    question = Evidence(url).events.scan()
    assert not list(compaction.idle_merges(events.files(), datetime(2020, 1, 1, tzinfo=UTC)))
    for paths in compaction.idle_merges(events.files(), datetime.now(UTC)):
        events.merge(paths)
    assert events.purge(compaction.GRACE_HOURS) == 0
    assert question.collect().sort("event_id").equals(events.scan().collect())
    assert (events.files().height, events.offset("audit/0")) == (1, 3)


def test_a_file_just_replaced_has_its_grace_however_old_it_is(tmp_path):
    events = filled(tmp_path)
    orphan = Path(events.url, "event_date=2026-03-02/part-orphan.parquet")
    orphan.write_bytes(b"left by a crash")
    for path in data_files(events):
        os.utime(path, (0, 0))
    events.merge(list(events.files()["path"]))
    assert (events.purge(compaction.GRACE_HOURS), orphan.exists()) == (1, False)


def test_another_delta_reader_takes_our_merged_files(tmp_path):
    events = filled(tmp_path)
    store(events, [event("02 10:00", more_objects=["a.b.c"])])
    events.merge(list(events.files()["path"]))
    read = pl.DataFrame(DeltaTable(events.url).to_pyarrow_table(engine="datafusion"))
    assert (read.height, read["more_objects"].drop_nulls().to_list()) == (4, [["a.b.c"]])


def test_the_handler_for_other_clouds_lists_reads_writes_and_deletes(tmp_path):
    objects = DeltaObjects(tmp_path.as_uri(), {})
    objects.write("a/b", b"abc")
    assert (objects.sizes("a"), objects.sizes("none")) == ({"a/b": 3}, {})
    assert objects.read("a/b") == b"abc"
    objects.delete("a/b")
    with pytest.raises(FileNotFoundError):
        objects.size("a/b")


def test_a_trimmed_log_keeps_offsets_and_still_refuses_a_stale_writer(url, monkeypatch):
    monkeypatch.setattr(commits, "_SHORT_LOG", 1)
    stale, events = filled(url, 1), writer(url).events
    store(events, [event("02 09:00")], offsets={"audit/0": 2})
    events._delta.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    events.trim_log()
    if "://" not in url:
        assert len(list(Path(events.url, "_delta_log").glob("*.json"))) == 1
    with pytest.raises(StaleWriterError):
        store(stale, [event("02 09:00")], offsets={"audit/0": 2})
    assert (Evidence(url).events.offset("audit/0"), Evidence(url).events.count()) == (2, 2)
