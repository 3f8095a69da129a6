"""A full disk is one clear error, and the same command finishes once there is room."""

import resource
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest

from pipeline.evidence.store import Evidence
from tests.support.faults.outcome import assert_exact, outcome_of
from tests.support.faults.rig import Launcher


class Disk:
    """A small tmpfs where we may mount one. Elsewhere, a limit on the size of each file."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.is_mounted = False
        with suppress(OSError):
            self.is_mounted = self._mount("-t", "tmpfs", "-o", "size=400m", "tmpfs")

    def run_short(self, process, kilobytes):
        """Call as soon as the process is started."""
        if self.is_mounted:
            assert self._mount("-o", f"remount,size={kilobytes}k")
        elif hasattr(resource, "prlimit"):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (kilobytes << 7,) * 2)
        else:
            pytest.skip("no way to fill a disk. Run on Linux, which has prlimit.")

    def make_room(self):
        assert not self.is_mounted or self._mount("-o", "remount,size=400m")

    def _mount(self, *options):
        return not subprocess.run(["mount", *options, self.folder], capture_output=True).returncode


@pytest.fixture
def disk(tmp_path, monkeypatch):
    # Under a limit on the size of files, Python would leave truncated bytecode in its cache.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    small = Disk(tmp_path / "disk")
    yield small
    if small.is_mounted:
        subprocess.run(["umount", "--lazy", small.folder], check=True)


def _complaint(process):
    assert process.wait() == 3, process.last_output()
    *before, message = process.output.splitlines()
    assert message.startswith("auditline: "), process.last_output()
    return message, [line for line in before if not _is_progress(line)]


def _is_progress(line):
    return " info: " in line or line.endswith("...") or "Waiting for the Kafka broker" in line


@pytest.mark.long
def test_full_disk_under_the_evidence(disk, rig, exports, expected):
    rig.evidence = rig.settings["evidence"] = str(disk.folder / "evidence")
    worker = rig.worker()
    disk.run_short(worker, 1_000)
    rig.start("replay", *exports.everything).succeed()
    message, noise = _complaint(worker)
    assert rig.evidence in message
    if disk.is_mounted:
        assert "the disk is full" in message and not noise
        disk.make_room()
        # That write was refused before it began. This one fails in the middle of a file.
        worker = rig.worker("archiver")
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (100_000,) * 2)
        message, _ = _complaint(worker)
    assert "File too large" in message

    rig.worker()
    rig.finish()
    assert_exact(outcome_of(rig), expected)


@pytest.mark.long
def test_full_disk_under_the_home_and_its_broker(disk, tmp_path, exports, expected):
    if not disk.is_mounted:
        pytest.skip("no right to mount a tmpfs, as a small disk for Kafka. Run as root on Linux.")
    launcher = Launcher(tmp_path, {"home": disk.folder / "home", "session_timeout": 3})
    try:
        scan = launcher.start("scan", *exports.everything)
        disk.run_short(scan, 2_500)
        message, noise = _complaint(scan)
        assert not noise
        # The broker or the archiver, whichever runs short first.
        assert "No space left on device" in message or "the disk is full" in message

        disk.make_room()
        scan = launcher.start("scan", *exports.everything)
        assert scan.wait() == 1, scan.last_output()
    finally:
        launcher.close()
    evidence = Evidence(str(scan.home / "evidence"))
    assert evidence.events.scan().collect()["event_id"].n_unique() == exports.rows
    assert evidence.events.count() == exports.rows
    assert replace(expected, published=evidence.current_alerts()).alerts == expected.alerts
