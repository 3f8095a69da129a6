"""What a local commit has forced to the disk when it returns, and what a torn one leaves."""

import os
from pathlib import Path

import pytest

from pipeline.evidence import commits
from pipeline.evidence.store import Evidence
from pipeline.model.errors import DamagedEvidenceError, StorageError
from tests.support.builders import event
from tests.support.evidence import column, store, writer


@pytest.fixture
def synced(monkeypatch):
    """The inodes given to fsync, in order."""
    found = []
    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: found.append(os.fstat(descriptor).st_ino))
    return found


def filled(url, count=2):
    events = writer(url).events
    for number in range(1, count + 1):
        store(events, [event("02 09:00", f"p{number}")], offsets={"audit/0": number})
    return events


def entries(table):
    return sorted(Path(table.url, "_delta_log").glob("*.json"))


def test_an_append_syncs_its_file_then_its_commit_and_every_folder_above(tmp_path, synced):
    events = filled(tmp_path / "new/evidence", 1)
    assert {path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*"))} <= set(synced)
    synced.clear()
    store(events, [event("03 09:00")], offsets={"audit/0": 2})
    [file], entry = Path(events.url).glob("*03/part-*"), entries(events)[-1]
    in_order = (file, file.parent, Path(events.url), entry, entry.parent)
    assert synced == [path.stat().st_ino for path in in_order]


def test_a_successor_syncs_the_last_commit_before_it_trusts_its_offsets(tmp_path, synced):
    last = entries(filled(tmp_path))[-1]
    synced.clear()
    assert writer(tmp_path).events.offset("audit/0") == 2
    assert last.stat().st_ino in synced


def test_a_checkpoint_is_synced(tmp_path, synced, monkeypatch):
    monkeypatch.setattr(commits, "_SHORT_LOG", 1)
    filled(tmp_path).trim_log()
    [checkpoint] = tmp_path.glob("events/_delta_log/*.checkpoint.parquet")
    assert checkpoint.stat().st_ino in synced


def test_an_append_whose_commit_cannot_be_synced_fails_and_keeps_its_files(tmp_path, monkeypatch):
    events = filled(tmp_path, 1)

    def fsync(descriptor):
        if len(entries(events)) == 3:
            raise OSError(5, "Input/output error")

    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(StorageError, match="may have been saved"):
        store(events, [event("02 09:00", "p2")], offsets={"audit/0": 2})
    assert column(Evidence(str(tmp_path)).events, "principal") == ["p1", "p2"]


@pytest.mark.parametrize(
    "tear",
    [
        lambda content: b"",
        lambda content: bytes(len(content)),
        lambda content: content[:-9],
        lambda content: content.rpartition(b"\n")[0],
    ],
    ids=["empty", "zeros", "within a line", "without its offsets"],
)
def test_a_torn_last_commit_is_undone_with_its_offsets(tmp_path, tear, caplog):
    last = entries(filled(tmp_path))[-1]
    last.write_bytes(tear(last.read_bytes()))
    events = writer(tmp_path).events
    assert (events.offset("audit/0"), column(events, "principal")) == (1, ["p1"])
    assert "as after a power cut" in caplog.text
    store(events, [event("02 09:00", "p2")], offsets={"audit/0": 2})
    assert column(Evidence(str(tmp_path)).events, "principal") == ["p1", "p2"]


def test_more_than_a_power_cut_can_tear_is_left_for_a_repair(tmp_path):
    for entry in entries(filled(tmp_path))[-2:]:
        entry.write_bytes(b"")
    with pytest.raises(DamagedEvidenceError, match="evidence repair"):
        writer(tmp_path).events.count()
