"""Measures every program on every path, on one broker, and prints the tables."""

import argparse
import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from auditline.broker import embedded_broker
from benchmarks.events import write_events
from benchmarks.peers.checks import VOLUME
from benchmarks.peers.report import PATHS, Results, Series, hardware, markdown, verdicts
from benchmarks.peers.timing import Sample
from benchmarks.peers.tools import (
    FAUST,
    FLINK,
    HERE,
    PRODUCER,
    QUIX,
    STREAMS,
    MissingToolError,
    command_of,
)
from benchmarks.peers.trials import FLOOR, OURS, Trial, new_trial
from benchmarks.peers.workload import BenchmarkError, Workload, whole_workload
from pipeline.kafka.connection import Connection
from pipeline.model.errors import AuditlineError

PROGRAMS = {
    "file": (OURS, STREAMS, FLINK),
    "parquet": (OURS, STREAMS, FLINK),
    "topic": (OURS, STREAMS, FLINK),
    "json": (OURS, STREAMS, FLINK, QUIX, FAUST),
    "backtest": (OURS, FLOOR),
    "backtest-parquet": (OURS, FLOOR),
    "live": (OURS,),
}
_HANDFUL = 100

NewTrial = Callable[[], AbstractContextManager[Trial]]


def one_round(
    fresh: NewTrial, paths: Collection[str], names: Collection[str], live_s: int
) -> Iterator[tuple[str, str, Sample]]:
    def on(path: str) -> list[str]:
        return [name for name in PROGRAMS[path] if name in names and path in paths]

    for path, parquet in (("file", False), ("parquet", True)):
        for name in on(path):
            with fresh() as trial:
                scan = trial.scan if name == OURS else partial(trial.peer, name, produces=True)
                yield path, name, scan(parquet=parquet)
    if OURS in on("topic"):
        with fresh() as trial:
            trial.replay(events=True)
            yield "topic", OURS, trial.drain(processes=2)
    # Plain JSON is also the peers' own format, so one measurement serves both paths.
    if readers := dict.fromkeys([*on("json"), *(name for name in on("topic") if name != OURS)]):
        with fresh() as trial:
            trial.load_json()
            for name in readers:
                if name == OURS:
                    trial.replay(events=False)
                sample = trial.drain(processes=3) if name == OURS else trial.peer(name)
                for path in ("json",) if name == OURS else ("topic", "json"):
                    if name in on(path):
                        yield path, name, sample
    for path, parquet in (("backtest", False), ("backtest-parquet", True)):
        for name in on(path):
            with fresh() as trial:
                yield path, name, (trial.backtest if name == OURS else trial.floor)(parquet=parquet)
    if on("live") and live_s:
        with fresh() as trial:
            trial.replay(events=False)
            yield "live", OURS, trial.live(live_s)


def run(options: argparse.Namespace, scratch: Path, results: Results, notes: list[str]) -> None:
    names = {name for path in options.paths for name in PROGRAMS[path] if name in options.only}
    commands = {}
    wanted = names - {OURS, FLOOR} | ({PRODUCER} if {"topic", "json"} & {*options.paths} else set())
    for name in sorted(wanted):
        try:
            commands[name] = command_of(name, options.data)
        except MissingToolError as error:
            names.discard(name)
            notes.append(f"Skipped {'the Java producer' if name == PRODUCER else name}: {error}.")
            print(notes[-1], file=sys.stderr)
    whole = whole_workload(
        write_events(options.data, options.rows, traffic=options.traffic), scratch
    )
    over = sum(key[0] == VOLUME for key in whole.expected)
    notes.append(
        f"Each run's alerts are checked against `backtest`'s: {len(whole.expected) - over:,} for "
        f"non-members, and {over:,} for more than {whole.rules.limit} reads in an hour."
    )
    stages: list[tuple[Workload, set[str], bool]] = [
        (whole.head(_HANDFUL, scratch), names, True),
        (whole, names - {FAUST}, False),
        (whole.head(options.faust_rows, scratch), names & {FAUST}, False),
    ]
    with embedded_broker(scratch / "broker", login=False) as broker:
        broker.wait_ready()
        # Programs take turns, so that a machine that slows down slows them all.
        for number in range(1, options.runs + 1):
            for work, who, is_start in stages:
                fresh = partial(new_trial, Connection(broker.bootstrap), commands, work, scratch)
                live_s = 0 if is_start else options.live_seconds
                for path, name, sample in one_round(fresh, options.paths, who, live_s):
                    series = results[path, name]
                    (series.starts if is_start else series.runs).append(sample)
                    _tell(f"Run {number}, {path}, {name}", sample)
                    _save(options.json, results, notes)


def _tell(what: str, sample: Sample) -> None:
    delays = ""
    if sample.p99_delay_s:
        delays = f"; delay {sample.median_delay_s:.2f} s, 99% within {sample.p99_delay_s:.2f} s"
    print(
        f"{what}, {sample.events:,} events: {sample.wall_s:.2f} s, {sample.cpu_s:.2f} CPU s, "
        f"{sample.peak_mb:,.0f} MB{delays}",
        file=sys.stderr,
    )


def _save(file: Path | None, results: Results, notes: list[str]) -> None:
    if file:
        found = [{"path": p, "program": name, **asdict(s)} for (p, name), s in results.items()]
        ratios = [verdict._asdict() for verdict in verdicts(results)]
        document = {"version": 1, "notes": notes, "measurements": found, "targets": ratios}
        file.write_text(json.dumps(document, indent=1))


def between(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return number


def _options() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add, everyone = parser.add_argument, (*PROGRAMS["json"], FLOOR)
    add("--rows", type=between(1_000, 10**9), default=2_000_000)
    add("--traffic", choices=("usual", "reads"), default="usual", help="the mix, or plain reads")
    add("--runs", type=between(1, 99), default=3)
    add("--only", nargs="+", choices=everyone, default=everyone)
    add("--paths", nargs="+", choices=PATHS, default=list(PATHS))
    add("--faust-rows", type=between(1_000, 10**9), default=100_000, help="Faust gets the first N")
    add("--live-seconds", type=between(1, 3_600), default=30)
    data = HERE.parents[1] / "build" / "peers"
    add("--data", type=absolute, default=data, metavar="DIR", help="for events and built peers")
    add("--json", type=absolute, metavar="FILE", help="every measurement, saved as each ends")
    return parser.parse_args()


def main() -> None:
    options = _options()
    # The Python peers import this package.
    os.chdir(HERE.parents[1])
    results: Results = defaultdict(Series)
    notes = [
        f"{hardware()}. The broker shares the cores, and is left out of CPU time and memory.",
        f"Whole processes, start to exit: medians of {options.runs}, with the lowest and highest. "
        f"Start-up is the same command on {_HANDFUL} events, and is part of the other times.",
        "From a topic, auditline is timed to its last alert, with the archiver running. It has "
        "`--processes 2` on its own format, and 3 on plain JSON and live.",
        "auditline runs every check and stores the evidence. A peer runs two checks on events "
        f"keyed by principal. Faust gets at most the first {options.faust_rows:,} events.",
    ]
    try:
        options.data.mkdir(parents=True, exist_ok=True)
        _save(options.json, results, notes)
        with tempfile.TemporaryDirectory(prefix="run-", dir=options.data) as scratch:
            run(options, Path(scratch), results, notes)
    except (BenchmarkError, AuditlineError, OSError) as error:
        sys.exit(f"The benchmark failed. {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    print(markdown(results, notes))


if __name__ == "__main__":
    main()
