"""An archiver that wakes after another has taken over."""

import pytest

from consumers.archiver.write_buffers import WriteBuffer
from pipeline.evidence import layouts, upkeep
from pipeline.evidence.store import Evidence
from pipeline.kafka.reader import Partition
from pipeline.model.errors import StaleWriterError
from pipeline.model.rejects import RejectDocument

PLACE = Partition("rejects")


def _buffer(folder):
    return WriteBuffer(
        Evidence(str(folder), writing_for="topics").rejects, layouts.reject_rows, 100
    )


def _store(buffer, offset):
    buffer.put(RejectDocument(id=str(offset), file="a.json", line=offset, reason="bad", text=""))
    buffer.cover(PLACE, offset + 1)
    buffer.commit()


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
