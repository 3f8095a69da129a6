"""Made-up exports, and the undisturbed run that every other run is compared with."""

from bisect import insort
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import orjson

from benchmarks.events import START, Traffic, write_events
from pipeline.model.times import SECOND_US, parse_iso
from tests.support import data_leaving as leaving
from tests.support.faults.outcome import Outcome, outcome_of
from tests.support.faults.rig import open_rig


@dataclass(frozen=True)
class Exports:
    # In order of time, over a week.
    audit: tuple[Path, ...]
    # Small exports of changes to groups and owners, dated in the week's first two days.
    late_facts: tuple[Path, ...]
    rows: int
    # Arguments that give `replay` or `scan` the policy, grants and groups.
    context: tuple[object, ...]

    @property
    def everything(self) -> tuple[object, ...]:
        return (*self.audit, *self.late_facts, *self.context)


def write_exports(
    folder: Path, rows: int, files: int, *, principals: int = 2_000, traffic: Traffic = "reads"
) -> Exports:
    data = write_events(folder, rows, files=files, principals=principals, traffic=traffic)
    audit, added = _with_data_leaving(folder, data.audit)
    # A limit that the busiest principals pass at any size, so that counts keep being revised.
    limit = f"{{reads: {max(rows // 10_000, 5)}, window: 1h}}"
    policy = data.policy.with_name("low-limit.yaml")
    policy.write_text(
        f"{data.policy.read_text()}  - {orjson.dumps(leaving.RULE).decode()}\n"
        f"checks:\n  unusual_read_volume: {{limit: {limit}}}\n"
    )
    context = (data.grants, data.groups, "--policy", policy, "--as-of", START.date())
    late_facts = tuple(_late_facts(folder, data.groups, n) for n in range(files // 4))
    added += sum(measure(path)[0] for path in late_facts)
    return Exports(audit, late_facts, rows + added, context)


def _late_facts(folder: Path, groups: Path, number: int) -> Path:
    """One change that raises alerts, one that withdraws some, and one that reroutes some."""
    staff = [line.split(",") for line in groups.read_text().splitlines() if "-staff," in line]
    teams = sorted({group for group, _ in staff})
    group, other = teams[number % len(teams)], teams[(number + 1) % len(teams)]
    # The first are the busiest.
    leaver, mover = [name for of, name in staff if of == group][2 * (number // len(teams)) :][:2]
    # At midnight, so that no day's count is only lessened.
    when = (START + timedelta(days=1 + number % 2)).isoformat()
    catalog = f"prd_{group.removesuffix('-staff')}"
    changes = [
        ("removePrincipalFromGroup", {"targetGroupName": group, "targetUserName": leaver}),
        ("addPrincipalToGroup", {"targetGroupName": other, "targetUserName": mover}),
        ("updateCatalog", {"name_arg": catalog, "owner": f"stewards{number}"}),
    ]
    rows = [
        {
            "event_id": f"late-{number}-{action}",
            "event_time": when,
            "user_identity": {"email": "admin@example.com"},
            "service_name": "accounts" if "Group" in action else "unityCatalog",
            "action_name": action,
            "request_params": parameters,
            "response": {"status_code": 200},
        }
        for action, parameters in changes
    ]
    path = folder / f"late-facts-{number:03}.jsonl"
    path.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
    return path


def _with_data_leaving(folder: Path, audit: tuple[Path, ...]) -> tuple[tuple[Path, ...], int]:
    """Copies of the files with a nightly job, its sudden sweep and a download across midnight."""
    on, job, tables = leaving.on, leaving.JOB, leaving.TABLES
    events = [e for day in range(5) for e in leaving.sweep(on(day, 2), job, tables[:8])]
    events += leaving.sweep(on(5, 15), job, tables[10:25])
    events += leaving.read(on(3, 23, 50)) + leaving.download(on(4, 0, 10), rows=500_000)
    waiting = sorted((orjson.dumps(leaving.audit_row(e)) for e in events), key=_time_of)
    copies = tuple(folder / path.name for path in audit)
    for path, copy in zip(audit, copies, strict=True):
        lines = path.read_bytes().splitlines()
        while waiting and _time_of(waiting[0]) <= _time_of(lines[-1]):
            insort(lines, waiting.pop(0), key=_time_of)
        copy.write_bytes(b"\n".join([*lines, b""]))
    return copies, len(events)


def _time_of(line: bytes) -> int:
    return parse_iso(orjson.loads(line)["event_time"])


def measure(export: Path) -> tuple[int, float]:
    """Its rows, and the event seconds that they span."""
    lines = export.read_bytes().splitlines()
    first, last = (_time_of(lines[index]) for index in (0, -1))
    return len(lines), (last - first) / SECOND_US


def undisturbed(folder: Path, bootstrap: str, exports: Exports) -> Outcome:
    with open_rig(folder, bootstrap, session_timeout=None) as rig:
        rig.worker()
        replay = rig.start("replay", *exports.everything)
        replay.popen.wait()
        replay.succeed()
        rig.finish()
        found = outcome_of(rig)
    assert found.events.height == exports.rows
    assert leaving.high_alerts(map(orjson.loads, found.alerts.values())) >= {
        ("sensitive_access_burst", leaving.JOB),
        ("sensitive_download", leaving.ANA),
    }
    return found
