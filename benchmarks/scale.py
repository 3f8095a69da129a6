"""A scan's pace and memory at ten times the events: `python -m benchmarks.scale`."""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.events import write_events
from benchmarks.measure import AUDITLINE, Measured, measure
from benchmarks.peers.report import hardware
from benchmarks.peers.workload import BenchmarkError, policy_with_limit
from pipeline.evidence.store import Evidence

SHAPES: dict[str, dict[str, Any]] = {
    "usual": {},
    "many-principals": {"principals": 100_000},
    "one-principal": {"traffic": "one-principal"},
    "forbidden": {"traffic": "forbidden"},
}


def scan(shape: str, rows: int, scratch: Path | None) -> tuple[Measured, str]:
    """With the number of open alerts. The export takes 1,060 bytes a row, and is not kept."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        data = write_events(folder, rows, **SHAPES[shape])
        _, policy = policy_with_limit(data, folder)
        run = measure([*AUDITLINE, "scan", *data.paths, "--policy", policy, "--home", folder / "h"])
        alerts = re.search(r"([\d,]+) open alerts", run.output)
        if run.status != 1 or not alerts:
            raise BenchmarkError(f"It exited {run.status}, with no alerts.\n{run.errors[-2000:]}")
        if (stored := Evidence(str(folder / "h/evidence")).events.count()) != rows:
            raise BenchmarkError(f"The evidence holds {stored:,} events.")
    return run, alerts[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--data", type=Path, metavar="DIR", help="for temporary files")
    options = parser.parse_args()
    print(f"{hardware()}. One run each. CPU time includes the broker, and memory leaves it out.\n")
    print("| Shape | Events | Alerts | Wall s | CPU s | µs an event | Over the first | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    failures = []
    for shape in options.shapes:
        first_us = None
        for rows in options.rows:
            try:
                run, alerts = scan(shape, rows, options.data)
            except BenchmarkError as error:
                failures.append(f"The scan of {rows:,} {shape} events failed. {error}")
                continue
            each_us = run.wall_s / rows * 1e6
            first_us = first_us or each_us
            print(
                f"| {shape} | {rows:,} | {alerts} | {run.wall_s:.0f} | {run.cpu_s:.0f} "
                f"| {each_us:.1f} | {each_us / first_us:.2f} | {run.peak_mb:,.0f} |",
                flush=True,
            )
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
