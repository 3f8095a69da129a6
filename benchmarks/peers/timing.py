"""One measurement of one program."""

import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.measure import measure
from benchmarks.peers.workload import BenchmarkError

_LONGEST_S = 1800
_SHELL = 'echo $$ >"$0/pid"; exec "$@" 2>"$0/log"'


@dataclass(frozen=True)
class Sample:
    events: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    # Where the times above end at the last alert: the whole process, with the evidence stored.
    stored_wall_s: float | None = None
    stored_cpu_s: float | None = None
    # Only on the live path.
    median_delay_s: float | None = None
    p99_delay_s: float | None = None


def timed(
    command: Sequence[object],
    folder: Path,
    events: int,
    *,
    until: Callable[[], object] | None = None,
    statuses: Sequence[int] = (0,),
) -> tuple[Sample, str]:
    """From start to exit, with its output. A command that serves is stopped after `until`."""
    wrapped = ["timeout", "--foreground", _LONGEST_S, "sh", "-c", _SHELL, folder, *command]
    (folder / "pid").unlink(missing_ok=True)
    before_s = _children_cpu_s()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(measure, wrapped)
        if until:
            try:
                until()
            finally:
                while not running.done() and not _stop(folder / "pid"):
                    time.sleep(0.05)
        found = running.result()
    if found.status not in statuses:
        log = (folder / "log").read_text(errors="replace")[-3000:]
        raise BenchmarkError(f"{command[0]} ended with status {found.status}:\n{log}")
    # Sampling misses a process's last moments, and the system's count misses orphans.
    cpu_s = max(found.cpu_s, _children_cpu_s() - before_s)
    # `measure` takes any JVM for the broker, which here is outside the tree.
    return Sample(events, found.wall_s, cpu_s, found.peak_mb + found.broker_peak_mb), found.output


def so_far(folder: Path) -> tuple[float, float]:
    """The wall and processor time of the command that is running in this folder."""
    process = psutil.Process(int((folder / "pid").read_text()))
    cpu_s = sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))
    return time.time() - (folder / "pid").stat().st_mtime, cpu_s


def _stop(pid_file: Path) -> bool:
    with suppress(OSError, ValueError):
        os.kill(int(pid_file.read_text()), signal.SIGTERM)
        return True
    return False


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
