"""Archivers beside one another, and one that wakes after another has taken over."""

from contextlib import nullcontext

import pytest

from consumers.archiver import event_buffer
from consumers.archiver.event_buffer import EventBuffer
from consumers.archiver.write_buffers import WriteBuffer
from pipeline.catalog.context import Context
from pipeline.evidence import layouts, upkeep
from pipeline.evidence.storage import Folder
from pipeline.evidence.store import Evidence
from pipeline.kafka import audit_batches
from pipeline.kafka.reader import Partition
from pipeline.model.errors import StaleWriterError
from pipeline.model.rejects import RejectDocument
from tests.support.builders import event, frame
from tests.support.evidence import writer

PLACE = Partition("rejects")


def _buffer(folder):
    return WriteBuffer(
        Evidence(str(folder), writing_for="topics").rejects, layouts.reject_rows, 100
    )


def _store(buffer, offset):
    buffer.put(
        PLACE, RejectDocument(id=str(offset), file="a.json", line=offset, reason="bad", text="")
    )
    buffer.cover(PLACE, offset + 1)
    buffer.commit([PLACE])


@pytest.mark.parametrize("wakes_into_compaction", [False, True])
def test_a_woken_archiver_stores_nothing_twice(tmp_path, monkeypatch, wakes_into_compaction):
    frozen = _buffer(tmp_path)
    _store(frozen, 0)
    _store(frozen, 1)
    _store(_buffer(tmp_path), 2)
    if wakes_into_compaction:
        monkeypatch.setattr(upkeep, "_SMALL_FILES", 2)
        frozen.table.compact()
    with pytest.raises(StaleWriterError):
        _store(frozen, 2)
    assert Evidence(str(tmp_path)).rejects.count() == 3


def _events(url):
    return EventBuffer(writer(url).events, 4, Context)


def _put(buffer, number, events):
    [(_, record)] = audit_batches.encode(frame(events), 1, 0, "load")
    buffer.put(Partition("audit", number), audit_batches.decode(record, whole=True), len(events))
    buffer.cover(Partition("audit", number), 1)


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_an_archiver_is_refused_only_if_another_stored_its_event_meanwhile(
    tmp_path, monkeypatch, is_a_copy
):
    ours, theirs, write = _events(tmp_path), _events(tmp_path), Folder.write
    mine = event("02 09:00")
    _put(ours, 0, [mine])
    _put(theirs, 1, [mine if is_a_copy else event("02 09:00")])

    def write_as_they_commit(folder, path, content):
        write(folder, path, content)
        if places := theirs.waiting:
            theirs.commit(places)

    monkeypatch.setattr(Folder, "write", write_as_they_commit)
    with pytest.raises(StaleWriterError) if is_a_copy else nullcontext():
        ours.commit(ours.waiting)
    assert Evidence(str(tmp_path)).events.count() == (1 if is_a_copy else 2)


def test_a_full_buffer_commits_its_largest_partition_and_keeps_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(event_buffer, "_BYTES", 6)
    buffer = _events(tmp_path)
    for number, count in enumerate((1, 3, 2)):
        _put(buffer, number, [event("02 09:00") for _ in range(count)])
    buffer.commit(buffer.due())
    assert [buffer.stored(Partition("audit", number)) for number in range(3)] == [0, 1, 0]
    assert (buffer.table.count(), buffer.is_full) == (3, False)
