"""A large home, filled by a real scan, for the benchmarks that ask questions of one."""

from datetime import timedelta
from pathlib import Path
from random import Random

from benchmarks.events import START, write_events
from benchmarks.measure import AUDITLINE, measure

DAYS = 92
END = (START + timedelta(days=DAYS)).date().isoformat()
_GRANTS_A_TABLE = 4


def stored_home(folder: Path, rows: int) -> Path:
    """Made once and kept. The exports take 1,060 bytes a row while it is being filled."""
    home = folder / f"home-{rows}"
    if (home / "filled").exists():
        return home
    data = write_events(folder, rows, days=DAYS)
    rng, grants = Random(1), ["principal,privilege,object"]
    for line in data.grants.read_text().splitlines():
        _, _, _, name, kind = line.split(",")
        if kind == "table" and ".restricted." not in name:
            teams = rng.sample(range(20), _GRANTS_A_TABLE)
            grants += [f"team{team:02}-staff,SELECT,{name}" for team in teams]
    more = folder / "table-grants.csv"
    more.write_text("\n".join(grants) + "\n")
    run = measure([*AUDITLINE, "scan", *data.paths, more, "--policy", data.policy, "--home", home])
    if run.status != 1:
        raise SystemExit(f"scan exited {run.status}, where 1 was expected")
    print(f"Stored {rows:,} events in {run.wall_s:.0f} s, with {run.peak_mb:,.0f} MB at the peak.")
    (home / "filled").touch()
    return home
