"""Running a command and measuring its whole process tree, the broker apart."""

import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

AUDITLINE = [sys.executable, "-P", "-m", "auditline"]


@dataclass(frozen=True)
class Measured:
    status: int
    output: str
    wall_s: float
    cpu_s: float
    # The highest sum of resident memory, sampled five times a second. Pages of libraries, which
    # the processes share, are counted for the process that has the most.
    peak_mb: float
    broker_peak_mb: float
    errors: str = ""


def measure(command: Sequence[object]) -> Measured:
    cpu: dict[int, float] = {}
    peak = broker_peak = 0
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        root = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        while True:
            ours = libraries = broker = 0
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    memory = process.memory_info()
                    if process.name() == "java":
                        broker += memory.rss
                    else:
                        shared = getattr(memory, "shared", 0)
                        ours, libraries = ours + memory.rss - shared, max(libraries, shared)
            peak, broker_peak = max(peak, ours + libraries), max(broker_peak, broker)
            with suppress(psutil.TimeoutExpired):
                status = root.wait(0.2)
                break
        wall_s = time.monotonic() - started
        output.seek(0)
        errors.seek(0)
        text, said = output.read(), errors.read()
    return Measured(status, text, wall_s, sum(cpu.values()), peak / 1e6, broker_peak / 1e6, said)
