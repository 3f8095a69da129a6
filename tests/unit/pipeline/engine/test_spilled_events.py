"""A disk that takes no events gives one clear error."""

import tempfile
from functools import partial
from pathlib import Path

import pytest

from pipeline.engine.spilled_events import SpilledEvents
from pipeline.model.columns import coded, new_codes
from pipeline.model.errors import StorageError
from pipeline.model.events import in_schema
from tests.support.builders import event, frame

FULL = Path("/dev/full")


def spill():
    codes = new_codes()
    SpilledEvents(codes).add(coded(in_schema(frame([event("02 09:00", "a")])), codes))


@pytest.mark.skipif(not FULL.exists(), reason="needs a device that is always full")
def test_a_full_disk_does_not_fail_again_as_the_file_is_closed(monkeypatch):
    opened = []

    def full_file(**options):
        opened.append(FULL.open("r+b", **options))
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", full_file)
    with pytest.raises(StorageError, match="No space left"):
        spill()
    opened[0].close()


def test_having_no_temporary_folder_at_all_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", partial(list, [tmp_path / "gone"]))
    with pytest.raises(StorageError, match="set TMPDIR"):
        spill()
