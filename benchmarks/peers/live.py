"""The delay from producing an event on the raw topic to reading its alert, at a steady rate."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import cycle, islice
from os import urandom
from typing import Any

import numpy as np
import orjson
from confluent_kafka import Producer

from benchmarks.peers.checks import NON_MEMBER, Document
from benchmarks.peers.workload import BenchmarkError, Workload
from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.topics import Topics

RATE = 5_000
# Events are sent this many at a time. The last of each lot is a forbidden read by a new principal.
_LOT = 100
_DISTINCT_EVENTS = 50_000
_PATIENCE_S = 90


def measure_delays(
    connection: Connection, topics: Topics, work: Workload, seconds: int
) -> tuple[int, float, float]:
    """The events sent, and the median and 99th percentile of the delay. The worker may be cold."""
    with work.export.open("rb") as lines:
        events = cycle([orjson.loads(line) for line in islice(lines, _DISTINCT_EVENTS)])
    table = f"{work.rules.readers.read_text().split()[0]}.probed"
    strangers = [f"stranger{n}@example.com" for n in range(seconds * RATE // _LOT)]
    # kafka-python would need most of a core at this rate, on a machine that the worker shares.
    # The broker syncs each batch to disk, and with a short linger would itself fall behind.
    options = {"compression.type": "lz4", "linger.ms": "100", "partitioner": "murmur2_random"}
    producer = Producer({"bootstrap.servers": connection.bootstrap, **options})
    with (
        PartitionReader(connection) as tail,
        ThreadPoolExecutor(1) as pool,
    ):
        tail.start_at({Partition(topics["alerts"]): 0})
        raw, first = topics["audit.raw"], "first@example.com"
        _send(producer, raw, [_forbidden_read(first, table)])
        _watch(tail, {first}, 0)
        watching = pool.submit(_watch, tail, set(strangers), seconds)
        due = {}
        for stranger, at in zip(strangers, _ticks(), strict=False):
            # Counted from when it was due, so a producer that falls behind hides no delay.
            due[stranger] = at
            lot = [*islice(events, _LOT - 1), _forbidden_read(stranger, table)]
            _send(producer, raw, lot)
        producer.flush(_PATIENCE_S)
        producer.close()
        if (behind_s := time.monotonic() - at) > 0.05 * seconds + 0.1:
            print(f"The producer ended {behind_s:.1f} s behind its rate.", file=sys.stderr)
        delays = [seen - due[stranger] for stranger, seen in watching.result().items()]
    median_s, p99_s = np.percentile(delays, [50, 99], method="higher")
    return len(strangers) * _LOT, float(median_s), float(p99_s)


def _ticks() -> Iterator[float]:
    at = time.monotonic()
    while True:
        time.sleep(max(0, at - time.monotonic()))
        yield at
        at += _LOT / RATE


def _send(producer: Any, topic: str, events: list[Document]) -> None:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    for event in events:
        fresh = {"event_time": now, "event_date": now[:10], "event_id": urandom(16).hex()}
        producer.produce(topic, orjson.dumps(event | fresh), event["user_identity"]["email"])
    producer.poll(0)


def _watch(tail: PartitionReader, strangers: set[str], seconds: int) -> dict[str, float]:
    """When each one's alert could first be read. A tail sees only committed records."""
    seen: dict[str, float] = {}
    deadline = time.monotonic() + seconds + _PATIENCE_S
    while missing := len(strangers) - len(seen):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{missing:,} forbidden reads had no alert in {_PATIENCE_S} s.")
        for record in tail.read(0.5):
            alert = orjson.loads(record.value or b"")
            if alert["check"] == NON_MEMBER and alert["principal"] in strangers:
                seen.setdefault(alert["principal"], time.monotonic())
    return seen


def _forbidden_read(principal: str, table: str) -> Document:
    return {
        "user_identity": {"email": principal},
        "service_name": "unityCatalog",
        "action_name": "generateTemporaryTableCredential",
        "request_params": {"table_full_name": table, "operation": "READ"},
        "response": {"status_code": 200},
    }
