"""One backlog divided among workers: `python -m benchmarks.situations.several_workers`.

The rows reach the raw topic in one transaction, which commits when the workers have divided the
partitions. Workers that share two cores are no quicker than one, so read the CPU time of each.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.events import Dataset, write_events
from pipeline.evidence.store import Evidence
from pipeline.kafka.progress import FEED, INLET
from pipeline.kafka.sender import Sender, new_producer
from tests.support.brokers import cluster
from tests.support.faults.rig import Process, Rig, open_rig

DIVIDED = {"relayed": FEED + INLET, "judged": "agent", "stored": "archiver"}


def held(rig: Rig, part: str) -> Counter[int | None]:
    """How many of a part's partitions each process has."""
    holders = (rig.holder(f"{part}/{number}") for number in range(rig.topics.partitions))
    return Counter(holder.pid if holder else None for holder in holders)


def cpu_s(worker: Process) -> float:
    root = psutil.Process(worker.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (root, *root.children(recursive=True)))


def run(rig: Rig, data: Dataset, count: int) -> set[tuple[str, str, int]]:
    """Print a row for each worker, and return the alerts."""
    rig.start("replay", data.grants, data.groups, "--policy", data.policy).succeed()
    options = {"transactional_id": rig.topics.prefix, "transaction_timeout_ms": 900_000}
    options |= {"compression_type": "lz4", "linger_ms": 100, "delivery_timeout_ms": 600_000}
    with closing(new_producer(rig.connection, **options)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        sender = Sender(rig.connection, producer)
        with data.audit[0].open("rb") as lines:
            for number, line in enumerate(lines):
                sender.send(rig.topics["audit.raw"], line, partition=number % rig.topics.partitions)
        sender.confirm()
        workers = [rig.worker() for _ in range(count)]
        pids = {worker.pid for worker in workers}
        rig.wait_for(
            lambda: all(held(rig, part).keys() == pids for part in DIVIDED.values()), "the division"
        )
        idle_s, began_s = list(map(cpu_s, workers)), time.monotonic()
        producer.commit_transaction()
    rig.wait_for(lambda: Evidence(rig.evidence).events.count(), "the first events")
    rig.drain()
    wall_s, shares = time.monotonic() - began_s, [held(rig, part) for part in DIVIDED.values()]
    for worker, before_s in zip(workers, idle_s, strict=True):
        cells = [count, f"{wall_s:.1f}", *(share[worker.pid] for share in shares)]
        memory_mb = psutil.Process(worker.pid).memory_info().rss / 1e6
        cells += [f"{cpu_s(worker) - before_s:.1f}", f"{memory_mb:,.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    evidence = Evidence(rig.evidence)
    if (stored := evidence.events.count()) != data.rows:
        raise SystemExit(f"The evidence holds {stored:,} events.")
    return {(a.id, a.state, a.count) for a in evidence.current_alerts() if a.state != "withdrawn"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, nargs="+", choices=(1, 2, 4), default=[1, 2, 4])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="auditline-workers-") as name:
        folder, alerts = Path(name), []
        data = write_events(folder, options.rows)
        shares = " | ".join(f"Partitions {what}" for what in DIVIDED)
        print(f"| Workers | Wall s | {shares} | CPU s | MB at the end |\n" + "|--:" * 7 + "|")
        with cluster(folder / "kafka") as kafka:
            for count in options.workers:
                with open_rig(folder / str(count), kafka.bootstrap, session_timeout=10) as rig:
                    alerts.append(run(rig, data, count))
        if any(each != alerts[0] for each in alerts):
            raise SystemExit("The alerts depend on the number of workers.")
        print(f"\nEach run stored every event once, and gave the same {len(alerts[0]):,} alerts.")


if __name__ == "__main__":
    main()
