"""The measurements as Markdown, and each ratio beside its target."""

import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.peers.live import RATE
from benchmarks.peers.timing import Sample
from benchmarks.peers.tools import FAUST, FLINK, QUIX, STREAMS
from benchmarks.peers.trials import FLOOR, OURS

PATHS = {
    "file": "JSON Lines to alerts and evidence",
    "parquet": "Parquet to alerts and evidence",
    "topic": "Loaded topic, each in its own format",
    "json": "Loaded topic of plain JSON",
    "backtest": "`backtest` of JSON Lines",
    "backtest-parquet": "`backtest` of Parquet",
    "live": f"Inlet to alerts at {RATE:,} events a second",
}
# The path, the rivals of which the faster counts, the measure, and how many times as fast to be.
_TARGETS = (
    ("file", (STREAMS, FLINK), "wall_s", 1.5),
    ("parquet", (STREAMS, FLINK), "wall_s", 1.5),
    ("topic", (STREAMS, FLINK), "wall_s", 2),
    ("topic", (STREAMS, FLINK), "cpu_s", 3),
    ("json", (STREAMS, FLINK), "wall_s", 0.7),
    ("json", (QUIX,), "wall_s", 1.5),
    ("json", (FAUST,), "wall_s", 20),
)
_FLOOR_TIMES = 4
_DELAY_S = 1


@dataclass
class Series:
    runs: list[Sample] = field(default_factory=list)
    # The same command on a handful of events.
    starts: list[Sample] = field(default_factory=list)

    def cost(self, measure: str, *, net: bool = False) -> float | None:
        """Median seconds an event. Without start-up, None if the rest is lost in the noise."""
        whole: float = median(getattr(run, measure) for run in self.runs)
        if not net:
            return whole / self.runs[0].events
        rest = whole - median(getattr(run, measure) for run in self.starts) if self.starts else 0
        return rest / self.runs[0].events if rest > 0.1 * whole else None


Results = dict[tuple[str, str], Series]


class Verdict(NamedTuple):
    path: str
    what: str
    measured: float
    without_start_up: float | None
    target: str
    is_met: bool


def verdicts(results: Results) -> Iterator[Verdict]:
    """Judged on whole processes."""
    ran = {key: series for key, series in results.items() if series.runs}
    for path, rivals, measure, target in _TARGETS:
        names = [name for name in rivals if (path, name) in ran]
        if names and (path, OURS) in ran:
            whole, net = _ratios([ran[path, name] for name in names], ran[path, OURS], measure)
            rate = "Events a CPU second" if measure == "cpu_s" else "Events a second"
            rival = f"the better of {' and '.join(names)}" if names[1:] else names[0]
            what = f"{rate}, ours over {rival}"
            yield Verdict(path, what, whole, net, f"at least {target}", whole >= target)
    for path in ("backtest", "backtest-parquet"):
        if (path, OURS) in ran and (path, FLOOR) in ran:
            whole, net = _ratios([ran[path, OURS]], ran[path, FLOOR], "wall_s")
            what, most = "Time, ours over the floor", f"at most {_FLOOR_TIMES}"
            yield Verdict(path, what, whole, net, most, whole <= _FLOOR_TIMES)
    if live := ran.get(("live", OURS)):
        delays = [run.p99_delay_s or 0 for run in live.runs]
        what, p99 = f"99th percentile in seconds, {_spread(delays)}", median(delays)
        yield Verdict("live", what, p99, None, f"at most {_DELAY_S}", p99 <= _DELAY_S)


def _ratios(above: Sequence[Series], below: Series, measure: str) -> tuple[float, float | None]:
    def ratio(net: bool) -> float:
        least = min(series.cost(measure, net=net) or 0 for series in above)
        return least / cost if (cost := below.cost(measure, net=net)) else 0

    return ratio(False), ratio(True) or None


def markdown(results: Results, notes: Sequence[str]) -> str:
    lines = [
        "| Path | Program | Events | Wall s | CPU s | Events a second | Peak MB "
        "| Start-up wall s | Start-up CPU s |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for path, title in PATHS.items():
        for (_, name), series in (item for item in results.items() if item[0][0] == path):
            if runs := series.runs:
                events = runs[0].events
                rate = "-" if path == "live" else f"{events / median(r.wall_s for r in runs):,.0f}"
                peak = _spread([run.peak_mb for run in runs], 0)
                cells = [title, name, f"{events:,}", *_times(runs), rate, peak]
                lines.append(_row(*cells, *_times(series.starts)))
                if stored := [_until_stored(run) for run in runs if run.stored_wall_s]:
                    what = f"{name}, until the evidence is stored too"
                    lines.append(_row(title, what, f"{events:,}", *_times(stored), *"----"))
    lines += ["", _row("Path", "Measure", "Measured", "Without start-up", "Target", "Met")]
    lines.append("|---|---|--:|--:|---|---|")
    for path, what, measured, net, target, is_met in verdicts(results):
        numbers = f"{measured:.2f}", f"{net:.2f}" if net else "-"
        lines.append(_row(PATHS[path], what, *numbers, target, "yes" if is_met else "no"))
    return "\n".join([*lines, "", *(f"- {note}" for note in notes)])


def _until_stored(run: Sample) -> Sample:
    return replace(run, wall_s=run.stored_wall_s or 0, cpu_s=run.stored_cpu_s or 0)


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _times(runs: Sequence[Sample]) -> list[str]:
    return [_spread([run.wall_s for run in runs]), _spread([run.cpu_s for run in runs])]


def _spread(values: Sequence[float], digits: int = 2) -> str:
    if not values:
        return "-"
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({low} to {high})" if values[1:] else middle


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return (
        f"{os.cpu_count()} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
