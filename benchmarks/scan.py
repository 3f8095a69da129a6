"""File to last alert and stored evidence, whole processes: `python -m benchmarks.scan`."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.events import write_events
from benchmarks.measure import AUDITLINE, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--order", choices=("time", "newest", "shuffled"), default="newest")
    parser.add_argument("--command", choices=("scan", "backtest"), default="scan")
    parser.add_argument("--parquet", action="store_true", help="in place of JSON Lines")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(".auditline/benchmark-data"))
    options = parser.parse_args()
    data = write_events(options.data, options.rows, order=options.order)
    data = data.as_parquet() if options.parquet else data
    size = sum(path.stat().st_size for path in data.audit)
    print(f"{options.rows:,} rows of {size // options.rows} bytes, order: {options.order}")
    runs = []
    for _ in range(options.runs):
        with tempfile.TemporaryDirectory() as home:
            arguments = [*data.paths, "--policy", data.policy, "--home", home, "--json"]
            run = measure([*AUDITLINE, options.command, *arguments])
        if run.status != 1:
            raise SystemExit(f"{options.command} exited {run.status}, where 1 was expected")
        report = json.loads(run.output)
        if report["coverage"]["events"] != options.rows:
            raise SystemExit(f"{report['coverage']['events']:,} events were stored")
        print(
            f"{run.wall_s:.1f} s wall, {run.cpu_s:.1f} s CPU, {run.peak_mb:,.0f} MB "
            f"(broker {run.broker_peak_mb:,.0f} MB), {len(report['alerts']):,} alerts"
        )
        runs.append(run)
    wall_s, peak_mb = statistics.median(r.wall_s for r in runs), max(r.peak_mb for r in runs)
    print(f"median {wall_s:.1f} s, peak {peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
