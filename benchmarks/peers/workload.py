"""The events, the policy, and the alerts that every program must raise on them."""

import csv
import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import duckdb
from kafka.partitioner import murmur2

from auditline.app.policy_file import load_policy
from benchmarks.events import Dataset, parquet_of
from benchmarks.measure import AUDITLINE
from benchmarks.peers.checks import NON_MEMBER, VOLUME, Document
from pipeline.kafka.topics import DEFAULT_PARTITIONS

# Check, principal, object and day -> count.
Alerts = dict[tuple[str, str, str | None, str], int]


class BenchmarkError(Exception):
    """A measurement that cannot be trusted."""


@dataclass(frozen=True)
class Rules:
    limit: int
    policy: Path
    # The same rules as a lookup table, for the peers.
    readers: Path
    context: tuple[Path, ...]


@dataclass(frozen=True)
class Workload:
    export: Path
    rows: int
    rules: Rules

    def arguments(self, *, parquet: bool = False) -> list[object]:
        export = self.parquet if parquet else self.export
        return [export, *self.rules.context, "--policy", self.rules.policy]

    @property
    def parquet(self) -> Path:
        return parquet_of(self.export)

    def head(self, rows: int, folder: Path) -> "Workload":
        if rows >= self.rows:
            return self
        path = folder / f"first-{rows}.jsonl"
        with self.export.open("rb") as lines:
            path.write_bytes(b"".join(islice(lines, rows)))
        return Workload(path, rows, self.rules)

    @cached_property
    def ends(self) -> tuple[int, ...]:
        """The events in each partition, when the principal is the key."""
        ends = [0] * DEFAULT_PARTITIONS
        query = "SELECT user_identity.email, count(*) FROM read_parquet(?) GROUP BY 1"
        with duckdb.connect() as database:
            for principal, events in database.execute(query, [str(self.parquet)]).fetchall():
                ends[(murmur2(principal.encode()) & 0x7FFFFFFF) % len(ends)] += events
        return tuple(ends)

    @cached_property
    def expected(self) -> Alerts:
        command = map(str, [*AUDITLINE, "backtest", *self.arguments(), "--json"])
        done = subprocess.run(list(command), capture_output=True, text=True)
        if done.returncode not in (0, 1):
            raise BenchmarkError(f"backtest failed: {done.stderr}")
        return our_alerts(json.loads(done.stdout)["alerts"])

    def verify(self, name: str, found: Alerts) -> None:
        expected = self.expected
        if wrong := [key for key in expected | found if found.get(key) != expected.get(key)]:
            examples = "".join(
                f"\n  {key}: count {found.get(key)}, not {expected.get(key)}" for key in wrong[:5]
            )
            raise BenchmarkError(
                f"{name} differs from backtest in {len(wrong):,} alerts, of {len(expected):,} "
                f"expected on {self.rows:,} events:{examples}"
            )


def our_alerts(revisions: Iterable[Document]) -> Alerts:
    """Those that a peer raises too. It has no baseline, and does not judge lookups by grants."""
    current = {a["id"]: a for a in sorted(revisions, key=lambda a: a["revision"])}
    return {
        (a["check"], a["principal"], a["object"], a["first_event_time"][:10]): a["count"]
        for a in current.values()
        if a["state"] == "open" and _is_shared(a)
    }


def _is_shared(alert: Document) -> bool:
    if alert["check"] == VOLUME:
        return "limit" in alert["details"]["signals"]
    return (alert["check"], alert["details"].get("evidence_kind")) == (NON_MEMBER, "data_access")


def peer_alerts(revisions: Iterable[Document]) -> Alerts:
    """A peer sends an alert again each time that its count rises."""
    return {(a["check"], a["principal"], a["object"], a["day"]): a["count"] for a in revisions}


def policy_with_limit(data: Dataset, folder: Path) -> tuple[int, Path]:
    """The events span a week whatever their number, so the limit grows with them."""
    limit = max(2, data.rows // 10_000)
    checks = {VOLUME: {"limit": {"reads": limit, "window": "1h"}}}
    policy = folder / "policy.yaml"
    policy.write_text(f"{data.policy.read_text()}checks: {json.dumps(checks)}\n")
    return limit, policy


def whole_workload(data: Dataset, folder: Path) -> Workload:
    (limit, policy), readers = policy_with_limit(data, folder), folder / "readers.tsv"
    readers.write_text("".join(_readers(data)))
    rules = Rules(limit, policy, readers, (data.grants, data.groups))
    return Workload(data.audit[0], data.rows, rules)


def _readers(data: Dataset) -> Iterable[str]:
    """A fixed table is right only while no event changes an allowed group, so that is checked."""
    members = defaultdict(list)
    with data.groups.open() as file:
        for row in csv.DictReader(file):
            members[row["group"]].append(row["member"])
    changed = _changed_groups(data.audit[0])
    for rule in load_policy(data.policy).sensitive:
        allowed = list(rule.allowed_groups)
        for name in allowed:
            allowed += [member for member in members.get(name, ()) if member not in allowed]
        if touched := changed.intersection(allowed):
            raise BenchmarkError(f"Events change {min(touched)}, which the peers take as fixed.")
        for tables in rule.tables:
            yield from (f"{tables.removesuffix('.*')}\t{name}\n" for name in allowed)


def _changed_groups(export: Path) -> set[str]:
    query = "SELECT DISTINCT request_params.targetGroupName FROM read_ndjson(?, columns = ?)"
    columns = {"request_params": "STRUCT(targetGroupName VARCHAR)"}
    with duckdb.connect() as database:
        return {name for (name,) in database.execute(query, [str(export), columns]).fetchall()}
