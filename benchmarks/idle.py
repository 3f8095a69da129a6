"""What an idle `up` costs, and how soon `--help` answers: `python -m benchmarks.idle`."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks.events import write_events
from benchmarks.measure import AUDITLINE

_SETTLE_S = 45
_HELP_RUNS = 21


def help_s() -> list[float]:
    def once() -> float:
        started = time.monotonic()
        subprocess.run([*AUDITLINE, "--help"], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - started

    return [once() for _ in range(_HELP_RUNS)]


def idle_shares(folder: Path, seconds: int) -> dict[str, float]:
    """Each process's share of a core, in a home that holds some evidence."""
    data, home = write_events(folder, 20_000), ["--home", str(folder / "home")]
    scan = [*AUDITLINE, "scan", *map(str, data.paths), "--policy", str(data.policy), *home]
    if subprocess.run(scan, capture_output=True).returncode not in (0, 1):
        raise SystemExit("The scan that fills the home failed.")
    up = psutil.Popen([*AUDITLINE, "up", *home], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        time.sleep(_SETTLE_S)
        if up.poll() is not None:
            raise SystemExit("`auditline up` did not start. Are its ports free?")
        processes = [up, *up.children(recursive=True)]
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(seconds)
        shares: dict[str, float] = {}
        for process, used in zip(processes, before, strict=True):
            name = _role(process)
            shares[name] = shares.get(name, 0) + (sum(process.cpu_times()[:2]) - used) / seconds
        return shares
    finally:
        up.terminate()
        up.wait()


def _role(process: psutil.Process) -> str:
    if process.name() == "java":
        return "the broker"
    return "the worker" if "worker" in process.cmdline() else "the inlet, console and supervision"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.idle", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds = parser.parse_args().seconds
    times = help_s()
    print(f"--help: {median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    with tempfile.TemporaryDirectory() as folder:
        shares = idle_shares(Path(folder), seconds)
    print(f"Idle for {seconds} s: {sum(shares.values()):.1%} of a core")
    for name, share in shares.items():
        print(f"  {share:.1%} {name}")


if __name__ == "__main__":
    main()
