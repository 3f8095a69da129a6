"""Read alerts while an estate keeps changing: `python -m benchmarks.situations.changing_estate`.

A worker is given the estate and a history that raises its alerts. A live feed then sends one change
and one forbidden read at each tick. A delay runs from when the read was due to when its alert could
be read, so a feed that falls behind hides nothing.
"""

import argparse
import csv
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import orjson

from pipeline.evidence.store import Evidence
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.services import Services
from pipeline.model.times import now_us
from producers.formats.sources import find_sources
from producers.parsers.common.parsed import Parsed, ReadOptions
from producers.parsers.files import read_sources
from producers.publishing.feed import Feed
from tests.support.brokers import cluster
from tests.support.faults.rig import Rig, open_rig

Row = dict[str, Any]

CATALOGS, LAYERS, TEAMS = 20, 5, 400
# The first two catalogs hold the sensitive data, and only its readers have grants there.
POLICY = """sensitive:
  - {name: payroll, tables: [prd_00.layer_0.*], allowed_groups: [team_0]}
  - {name: personal, tags: [pii], allowed_groups: [team_1]}
"""
PRIVILEGES = ("SELECT", "MODIFY", "APPLY TAG", "REFRESH", "BROWSE")
TABLE = ("table_catalog", "table_schema", "table_name")
_PATIENCE_S = 120


class Estate:
    """Tables in layers, each fed by a few in the layer before, nearly always in its own catalog."""

    def __init__(self, tables: int) -> None:
        self._rng, self._size = random.Random(0), tables
        self._width = tables // (CATALOGS * LAYERS)

    def write(self, folder: Path, alerts: int) -> list[Path]:
        """Five grants and two and a half edges a table. Half of the alerts are about reads."""
        rng, now = self._rng, datetime.now(UTC)
        grants = [
            (*self._name(catalog, layer, number).split("."), self._team(catalog), privilege)
            for catalog in range(CATALOGS)
            for layer in range(LAYERS)
            for number in range(self._width)
            for privilege in PRIVILEGES
        ]
        grants += [
            (*self._table().split("."), self._person(), "SELECT") for _ in range(alerts // 2)
        ]
        members = [(f"team_{n // 20}", f"person_{n}@example.com") for n in range(TEAMS * 20)]
        tags = [(*self._name(1, 0, n).split("."), "pii", "yes") for n in range(self._width)]
        edges = [self.edge(now - timedelta(days=9)) for _ in range(self._size * 5 // 2)]
        reads = [
            self.forbidden_read(self._person(), now - timedelta(days=7 * rng.random()))
            for _ in range(alerts // 2)
        ]
        folder.mkdir()
        return [
            _write_csv(folder / "grants.csv", (*TABLE, "grantee", "privilege_type"), grants),
            _write_csv(folder / "members.csv", ("group", "member"), members),
            _write_csv(folder / "tags.csv", (*TABLE, "tag_name", "tag_value"), tags),
            _write_rows(folder / "lineage.jsonl", edges),
            _write_rows(folder / "audit.jsonl", reads),
        ]

    def forbidden_read(self, principal: str, at: datetime) -> Row:
        asked = {"table_full_name": self._table(0, 0), "operation": "READ"}
        return _audited(at, "generateTemporaryTableCredential", asked, principal)

    def grant(self, at: datetime) -> Row:
        """To a team or a person, on a table or a schema, which is often a sensitive one."""
        rng, table = self._rng, self._often_sensitive()
        level, name = rng.choice([("table", table)] * 9 + [("schema", table.rpartition(".")[0])])
        grantee = rng.choice([self._team(CATALOGS), self._person()])
        changes = [{"principal": grantee, rng.choice(["add", "add", "remove"]): ["SELECT"]}]
        on = {"securable_type": level, "securable_full_name": name}
        return _audited(at, "updatePermissions", on | {"changes": orjson.dumps(changes).decode()})

    def member(self, at: datetime) -> Row:
        team = self._team(self._rng.randrange(4))
        joined = {"targetGroupName": team, "targetUserName": self._person()}
        return _audited(at, "addPrincipalToGroup", joined) | {"service_name": "accounts"}

    def tag(self, at: datetime) -> Row:
        on = {"securable_type": "table", "securable_full_name": self._table()}
        changes = '{"add_tags": [{"key": "pii", "value": "yes"}]}'
        return _audited(at, "UpdateTagSecurableAssignments", on | {"changes": changes})

    def owner(self, at: datetime) -> Row:
        given = {"full_name_arg": self._often_sensitive(), "owner": self._team(CATALOGS)}
        return _audited(at, "updateTables", given)

    def rename(self, at: datetime) -> Row:
        name = f"renamed_{self._rng.getrandbits(32)}"
        return _audited(at, "updateTables", {"full_name_arg": self._table(), "new_name": name})

    def edge(self, at: datetime) -> Row:
        rng = self._rng
        catalog, layer = rng.randrange(CATALOGS), rng.randrange(1, LAYERS)
        return {
            "source_table_full_name": self._table(catalog, layer - 1),
            "target_table_full_name": self._table(None if rng.random() < 0.002 else catalog, layer),
            "event_time": at,
        }

    def _often_sensitive(self) -> str:
        return self._table(self._rng.choice([0, 1, None, None]))

    def _table(self, catalog: int | None = None, layer: int | None = None) -> str:
        draw = self._rng.randrange
        catalog = draw(CATALOGS) if catalog is None else catalog
        return self._name(catalog, draw(LAYERS) if layer is None else layer, draw(self._width))

    def _name(self, catalog: int, layer: int, number: int) -> str:
        return f"prd_{catalog:02}.layer_{layer}.table_{number:05}"

    def _team(self, catalog: int) -> str:
        return f"team_{catalog if catalog < 2 else self._rng.randrange(2, TEAMS)}"

    def _person(self) -> str:
        return f"person_{self._rng.randrange(40, TEAMS * 20)}@example.com"


CHANGES: dict[str, Callable[[Estate, datetime], Row]] = {
    change.__name__: change
    for change in (
        Estate.grant,
        Estate.member,
        Estate.tag,
        Estate.owner,
        Estate.rename,
        Estate.edge,
    )
}


def _audited(at: datetime, action: str, params: Row, principal: str = "root@example.com") -> Row:
    return {
        "event_time": at,
        "event_id": uuid4().hex,
        "user_identity": {"email": principal},
        "service_name": "unityCatalog",
        "action_name": action,
        "request_params": params,
        "response": {"status_code": 200},
    }


def _write_csv(path: Path, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows((headers, *rows))
    return path


def _write_rows(path: Path, rows: Iterable[Row]) -> Path:
    path.write_bytes(b"\n".join(map(orjson.dumps, rows)))
    return path


def parsed(folder: Path, *rows: Row) -> list[Parsed]:
    paths = [str(_write_rows(folder / f"live-{n}.jsonl", [row])) for n, row in enumerate(rows)]
    return list(read_sources(find_sources(paths), ReadOptions(now_us())))


def measure_delays(
    rig: Rig, estate: Estate, kinds: Sequence[str], ticks: int, every_s: float
) -> list[float]:
    """For each tick, the seconds until its read's alert. An extra first tick starts the feed."""
    alerts, changes = Partition(rig.topics["alerts"]), cycle(CHANGES[kind] for kind in kinds)
    first, *strangers = (f"stranger_{number}@example.com" for number in range(ticks + 1))
    with (
        closing(Services(rig.connection, rig.topics)) as services,
        PartitionReader(rig.connection) as tail,
        ThreadPoolExecutor(1) as pool,
    ):
        feed = Feed(services, "changes", expected=False)

        def send(stranger: str) -> None:
            now = datetime.now(UTC)
            rows = next(changes)(estate, now), estate.forbidden_read(stranger, now)
            feed.publish(parsed(rig.folder, *rows))

        tail.start_at(tail.ends([alerts]))
        send(first)
        _watch(tail, {first}, _PATIENCE_S)
        watching = pool.submit(_watch, tail, set(strangers), ticks * every_s + _PATIENCE_S)
        due = {name: time.monotonic() + every_s * n for n, name in enumerate(strangers, 1)}
        for stranger, due_s in due.items():
            time.sleep(max(0, due_s - time.monotonic()))
            send(stranger)
        seen = watching.result()
    return [seen[stranger] - due_s for stranger, due_s in due.items()]


def _watch(tail: PartitionReader, strangers: set[str], patience_s: float) -> dict[str, float]:
    seen: dict[str, float] = {}
    deadline = time.monotonic() + patience_s
    while missing := len(strangers) - len(seen):
        if time.monotonic() > deadline:
            raise SystemExit(f"{missing} forbidden reads had no alert")
        for record in tail.read(0.5):
            if (principal := orjson.loads(record.value or b"{}").get("principal")) in strangers:
                seen.setdefault(principal, time.monotonic())
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=40_000)
    parser.add_argument("--alerts", type=int, default=5_000, help="at least")
    parser.add_argument("--ticks", type=int, default=45)
    parser.add_argument("--every", type=float, default=2, help="seconds between ticks")
    parser.add_argument("--changes", choices=CHANGES, nargs="+", default=["grant"], help="in turn")
    options = parser.parse_args()
    estate = Estate(options.tables)
    with (
        tempfile.TemporaryDirectory(prefix="auditline-estate-") as name,
        cluster((folder := Path(name)) / "kafka") as kafka,
        open_rig(folder / "rig", kafka.bootstrap) as rig,
    ):
        (policy := folder / "policy.yaml").write_text(POLICY)
        rig.start("policy", "publish", "--policy", policy).succeed()
        rig.start("replay", *estate.write(folder / "exports", options.alerts)).succeed()
        began_s, worker = time.monotonic(), rig.worker()
        rig.drain()
        count = len(list(Evidence(rig.evidence).current_alerts()))
        print(f"{count:,} alerts, {time.monotonic() - began_s:.1f} s after the start", flush=True)
        idle_s = worker.cpu_s
        delays = measure_delays(rig, estate, options.changes, options.ticks, options.every)
        rig.drain()
        median_s, p99_s = np.percentile(delays, [50, 99], method="higher")
        print(f"From a read to its alert: median {median_s:.2f} s, 99th percentile {p99_s:.2f} s")
        busy_s = (worker.cpu_s - idle_s) / (options.ticks + 1)
        print(f"The worker: {busy_s:.2f} CPU s a tick, and {worker.memory_mb:,.0f} MB")
        rig.finish()


if __name__ == "__main__":
    main()
