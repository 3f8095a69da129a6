"""A log of nothing but violations, beside an ordinary one: `python -m benchmarks.situations.flood`.

Both are scanned. With --restart, a new worker is then timed until it has loaded the alerts of the
flood. The exports take about a kilobyte a row, and are not kept.
"""

import argparse
import re
import shutil
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.events import Traffic, write_events
from benchmarks.measure import AUDITLINE, Measured, measure
from pipeline.evidence.store import Evidence
from pipeline.kafka.progress import ProgressBoard
from pipeline.kafka.reader import PartitionReader
from tests.support.brokers import cluster
from tests.support.faults.rig import Rig, open_rig

_ROWS_A_PRINCIPAL = 1_000


def scan(rig: Rig, traffic: Traffic, rows: int) -> Measured:
    principals = max(rows // _ROWS_A_PRINCIPAL, 1)
    data = write_events(rig.folder / "exports", rows, principals=principals, traffic=traffic)
    settings = [f"--{key}={rig.settings[key]}" for key in ("bootstrap", "prefix", "evidence")]
    files = [*data.paths, "--policy", data.policy, "--home", rig.folder / "scan"]
    run = measure([*AUDITLINE, "scan", *files, *settings])
    shutil.rmtree(rig.folder / "exports")
    if run.status != 1 or not (alerts := re.search(r"([\d,]+) open alerts", run.output)):
        raise SystemExit(f"The scan exited {run.status}, with no alerts.\n{run.errors[-2000:]}")
    if (stored := Evidence(rig.evidence).events.count()) != rows:
        raise SystemExit(f"The evidence holds {stored:,} events.")
    print(
        f"{traffic}: {alerts[1]} alerts in {run.wall_s:.1f} s, {run.cpu_s:.1f} CPU s "
        f"and {run.peak_mb:,.0f} MB",
        flush=True,
    )
    return run


def restart(rig: Rig) -> None:
    with PartitionReader(rig.connection) as reader:
        board = ProgressBoard(reader, rig.topics)
        before, began_s, worker = board.parts["alerts"], time.monotonic(), rig.worker()
        while (report := board.parts["alerts"]).worker == before.worker:
            rig.connection.on_wait()
            board.refresh(0.1)
    processes = [root := psutil.Process(worker.pid), *root.children(recursive=True)]
    print(
        f"restart: {report.counts['alerts']:,} alerts in {time.monotonic() - began_s:.1f} s, "
        f"{sum(sum(each.cpu_times()[:2]) for each in processes):.1f} CPU s "
        f"and {sum(each.memory_full_info().pss for each in processes) / 1e6:,.0f} MB"
    )
    worker.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--restart", action="store_true", help="time a restart too")
    parser.add_argument("--data", type=Path, metavar="DIR", help="for temporary files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="auditline-flood-", dir=options.data) as name:
        folder = Path(name)
        with cluster(folder / "kafka") as kafka:
            with open_rig(folder / "usual", kafka.bootstrap) as rig:
                usual = scan(rig, "usual", options.rows)
            with open_rig(folder / "flood", kafka.bootstrap) as rig:
                flood = scan(rig, "forbidden", options.rows)
                print(
                    f"The flood takes {flood.wall_s / usual.wall_s:.2f} times as long, "
                    f"and {flood.cpu_s / usual.cpu_s:.2f} times the CPU, the broker's apart."
                )
                if options.restart:
                    restart(rig)


if __name__ == "__main__":
    main()
