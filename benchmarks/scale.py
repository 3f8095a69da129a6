"""The pace and memory of `scan` and `backtest` by size: `python -m benchmarks.scale`."""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.events import Dataset, write_events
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
COMMANDS = ("scan", "backtest")


def run_on(data: Dataset, command: str, folder: Path) -> tuple[Measured, str]:
    """With the number of open alerts."""
    _, policy = policy_with_limit(data, folder)
    home = ["--home", folder / "h"] if command == "scan" else []
    run = measure([*AUDITLINE, command, *data.paths, "--policy", policy, *home])
    alerts = re.search(r"([\d,]+) open alerts", run.output)
    if run.status != 1 or not alerts:
        raise BenchmarkError(f"It exited {run.status}, with no alerts.\n{run.errors[-2000:]}")
    if home and (stored := Evidence(str(folder / "h/evidence")).events.count()) != data.rows:
        raise BenchmarkError(f"The evidence holds {stored:,} events.")
    return run, alerts[1]


def measure_shape(shape: str, options: argparse.Namespace) -> Iterator[str]:
    """Print a row for each size and command, and give the failures. No export is kept."""
    first_us: dict[str, float] = {}
    for rows in options.rows:
        with tempfile.TemporaryDirectory(dir=options.data) as name:
            data = write_events(Path(name), rows, **SHAPES[shape])
            for command in options.commands:
                try:
                    run, alerts = run_on(data, command, Path(name))
                except BenchmarkError as error:
                    yield f"The {command} of {rows:,} {shape} events failed. {error}"
                    continue
                each_us = run.wall_s / rows * 1e6
                over_first = each_us / first_us.setdefault(command, each_us)
                print(
                    f"| {shape} | {command} | {rows:,} | {alerts} | {run.wall_s:.0f} "
                    f"| {run.cpu_s:.0f} | {each_us:.1f} | {over_first:.2f} | {run.peak_mb:,.0f} |",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument("--data", type=Path, metavar="DIR", help="for temporary files")
    options = parser.parse_args()
    print(f"{hardware()}. One run each. CPU time includes the broker, and memory leaves it out.\n")
    print(
        "| Shape | Command | Events | Alerts | Wall s | CPU s | µs an event | Over the first "
        "| Peak MB |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    failures = [failure for shape in options.shapes for failure in measure_shape(shape, options)]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
