"""Many dated exports of one estate, against one: `python -m benchmarks.situations.daily_snapshots`.

Each history is loaded beside a worker. That worker is then stopped, a forbidden read is sent, and a
new one is timed to the read's alert. The last history is one export and many small updates.
"""

import argparse
import csv
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson

from benchmarks.measure import AUDITLINE, measure
from pipeline.evidence.store import Evidence
from pipeline.kafka.context_topic import Update
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.services import Services
from pipeline.model.facts import Fact
from pipeline.model.times import now_us, to_us
from producers.formats.sources import find_sources
from producers.parsers.common.parsed import ReadOptions
from producers.parsers.files import read_sources
from producers.publishing.feed import Feed
from tests.support.brokers import cluster
from tests.support.faults.rig import Rig, open_rig

START = datetime(2026, 1, 1, tzinfo=UTC)
SENSITIVE = "hr.gold.payroll"
POLICY = f"sensitive: [{{name: payroll, tables: [{SENSITIVE}], allowed_groups: [hr]}}]\n"
TABLE = ("table_catalog", "table_schema", "table_name")

Row = tuple[str, ...]


def _table(number: int) -> Row:
    return f"prd_{number % 20:02}", f"schema_{number % 300:03}", f"table_{number:06}"


# For each kind of export: its headers, and row `n` with a drawn number `v` in it.
KINDS: dict[str, tuple[Row, Callable[[int, int], Row]]] = {
    "grants": (
        (*TABLE, "grantee", "privilege_type"),
        lambda n, v: (*_table(n // 4), f"team_{n % 4}_{v % 100}", "SELECT"),
    ),
    "owners": ((*TABLE, "table_owner"), lambda n, v: (*_table(n), f"team_{v % 400}")),
    "tags": (
        (*TABLE, "tag_name", "tag_value"),
        lambda n, v: (*_table(n // 2), f"tag_{n % 2}", f"value_{v % 50}"),
    ),
    "members": (
        ("group", "member"),
        lambda n, v: (f"team_{n // 20}", f"person_{n % 20}_{v % 400}@example.com"),
    ),
    "shares": (
        ("share_name", "shared_object"),
        lambda n, v: (f"share_{n // 20}", ".".join(_table(n % 20 + 20 * (v % 1_000)))),
    ),
    "columns": (
        (*TABLE, "column_name", "data_type"),
        lambda n, v: (*_table(n // 10), f"column_{n % 10}_{v % 50}", "STRING"),
    ),
}


def write_exports(folder: Path, kind: str, rows: int, days: int, changes: int) -> list[Path]:
    """One file a day. Each differs from the one before in `changes` rows."""
    rng, (headers, row) = random.Random(0), KINDS[kind]
    drawn, paths = [rng.randrange(10**6) for _ in range(rows)], []
    folder.mkdir()
    for day in range(days):
        paths.append(folder / f"{kind}-{day:03}.csv")
        with paths[-1].open("w", newline="") as file:
            as_of = (START + timedelta(days=day)).isoformat()
            csv.writer(file).writerow((*headers, "as_of"))
            csv.writer(file).writerows((*row(*each), as_of) for each in enumerate(drawn))
        for number in rng.sample(range(rows), changes):
            drawn[number] = rng.randrange(10**6)
    return paths


def in_one_load(rig: Rig, paths: list[Path]) -> str:
    settings = [f"--{key}={rig.settings[key]}" for key in ("bootstrap", "prefix", "evidence")]
    run = measure([*AUDITLINE, "replay", *paths, *settings, "--home", rig.folder / "load"])
    if run.status:
        raise SystemExit(run.errors)
    return f"sent in {run.cpu_s:.1f} CPU s and {run.peak_mb:,.0f} MB"


def day_by_day(rig: Rig, paths: list[Path]) -> str:
    with closing(Services(rig.connection, rig.topics)) as services:
        feed = Feed(services, "daily", expected=False)
        for path in paths:
            began_s = time.process_time()
            feed.publish(list(read_sources(find_sources([str(path)]), ReadOptions(now_us()))))
    return f"the last was sent in {time.process_time() - began_s:.1f} CPU s"


def with_updates(count: int) -> Callable[[Rig, list[Path]], str]:
    def load(rig: Rig, paths: list[Path]) -> str:
        day_by_day(rig, paths)
        with closing(Services(rig.connection, rig.topics)) as services:
            sender = services.sender()
            for record in _updates(count):
                sender.send(rig.topics["context"], record)
            sender.confirm()
        return f"{count:,} updates of one fact"

    return load


def _updates(count: int) -> Iterator[bytes]:
    for number in range(count):
        name, time_us = ".".join(_table(number % 5_000)), to_us(START) + number + 1
        fact = Fact("grant", "add", time_us, name, f"team_{number % 97}", "MODIFY", "table")
        yield from Update(facts=[fact._replace(event_id=f"e{number}")], is_quiet=True).records()


def run(rig: Rig, paths: list[Path], load: Callable[[Rig, list[Path]], str]) -> dict[str, float]:
    (policy := rig.folder / "policy.yaml").write_text(POLICY)
    rig.start("policy", "publish", "--policy", policy).succeed()
    print(f"  {load(rig, paths)}")
    first = rig.worker()
    rig.drain()
    first.terminate()
    # The context is snapshotted up to where every part has saved its state, as it now has.
    second = rig.worker()
    _read_forbidden(rig, "first@example.com")
    rig.drain()
    second.terminate()
    _read_forbidden(rig, "second@example.com")
    figures = _start_up(rig, "second@example.com")
    evidence = Evidence(rig.evidence)
    readers = [a.principal for a in evidence.current_alerts() if a.object == SENSITIVE]
    if sorted(map(str, readers)) != ["first@example.com", "second@example.com"]:
        raise SystemExit(f"The forbidden reads alerted for {readers}")
    with PartitionReader(rig.connection) as reader:
        records = reader.read_all(Partition(rig.topics["context"]))
        figures["context topic, kB"] = sum(len(record.value or b"") for record in records) / 1e3
    stored = (Path(evidence.facts.url, path) for path in evidence.facts.files()["path"])
    return figures | {"facts in the evidence, kB": sum(f.stat().st_size for f in stored) / 1e3}


def _read_forbidden(rig: Rig, principal: str) -> None:
    row = {
        "event_time": START + timedelta(days=100),
        "user_identity": {"email": principal},
        "service_name": "unityCatalog",
        "action_name": "getTable",
        "request_params": {"full_name_arg": SENSITIVE},
        "response": {"status_code": 200},
    }
    (path := rig.folder / "read.jsonl").write_bytes(orjson.dumps(row))
    rig.start("replay", path).succeed()


def _start_up(rig: Rig, principal: str) -> dict[str, float]:
    alerts = Partition(rig.topics["alerts"])
    with PartitionReader(rig.connection) as tail:
        tail.start_at(tail.ends([alerts]))
        began_s, worker = time.monotonic(), rig.worker()
        rig.wait_for(
            lambda: any(principal.encode() in (r.value or b"") for r in tail.read(0.05)), "an alert"
        )
    figures = {"to the first alert, s": time.monotonic() - began_s}
    figures["CPU by then, s"] = worker.cpu_s
    rig.drain()
    figures["memory, MB"] = worker.memory_mb
    worker.terminate()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=KINDS, default="grants")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--changes", type=int, default=0, help="rows that differ each day")
    parser.add_argument("--updates", type=int, default=20_000)
    parser.add_argument("--only", choices=("load", "daily", "updates"), action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="auditline-snapshots-") as name:
        folder = Path(name)
        size = options.rows, options.days, options.changes
        paths = write_exports(folder / "exports", options.kind, *size)
        histories = {
            "one": ("One export", paths[:1], in_one_load),
            "load": (f"{options.days} exports in one load", paths, in_one_load),
            "daily": (f"{options.days} exports day by day", paths, day_by_day),
            "updates": ("A long history of facts", paths[:1], with_updates(options.updates)),
        }
        with cluster(folder / "kafka") as kafka:
            one: dict[str, float] = {}
            for key in ("one", *options.only) if options.only else histories:
                title, files, load = histories[key]
                print(title, flush=True)
                with open_rig(folder / key, kafka.bootstrap) as rig:
                    figures = run(rig, files, load)
                one = one or figures
                for what, value in figures.items():
                    print(f"  {what}: {value:,.1f} ({value / one[what]:.2f} times)", flush=True)


if __name__ == "__main__":
    main()
