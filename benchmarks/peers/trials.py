"""Running each program on each path. Every trial has new topics and state, and is verified."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import orjson
from kafka import KafkaProducer

from benchmarks.measure import AUDITLINE
from benchmarks.peers.checks import Document
from benchmarks.peers.job import Job
from benchmarks.peers.live import measure_delays
from benchmarks.peers.timing import Sample, so_far, timed
from benchmarks.peers.tools import PRODUCER
from benchmarks.peers.workload import BenchmarkError, Workload, our_alerts, peer_alerts
from pipeline.evidence.store import Evidence
from pipeline.kafka.connection import Connection
from pipeline.kafka.drain import wait_until_drained
from pipeline.kafka.progress import FEED, INLET, ProgressBoard
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.topics import Topics, ensure_topics

OURS, FLOOR = "auditline", "floor"
_SILENCE_S = 120
# A peer takes JSON, so DuckDB converts the rows while it runs.
_FROM_PARQUET = 'rows=$1; shift; "$0" -m benchmarks.peers.to_json "$rows" | "$@" /dev/stdin'


@dataclass(frozen=True)
class Trial:
    connection: Connection
    commands: Mapping[str, list[str]]
    work: Workload
    folder: Path
    topics: Topics

    def scan(self, *, parquet: bool) -> Sample:
        command = self._auditline("scan", *self.work.arguments(parquet=parquet), "--json")
        sample, _ = timed(command, self.folder, self.work.rows, statuses=(0, 1))
        self._verify_ours()
        return sample

    def backtest(self, *, parquet: bool) -> Sample:
        command = [*AUDITLINE, "backtest", *self.work.arguments(parquet=parquet), "--json"]
        sample, output = timed(command, self.folder, self.work.rows, statuses=(0, 1))
        self.work.verify("backtest", our_alerts(json.loads(output)["alerts"]))
        return sample

    def floor(self, *, parquet: bool) -> Sample:
        export = self.work.parquet if parquet else self.work.export
        command = [sys.executable, "-m", "benchmarks.peers.floor", export]
        sample, output = timed(command, self.folder, self.work.rows)
        if int(output) != self.work.rows:
            raise BenchmarkError(f"DuckDB parsed {output.strip()} of {self.work.rows} events.")
        return sample

    def replay(self, *, events: bool) -> None:
        """Sends the policy, grants and groups, and perhaps the events."""
        arguments = self.work.arguments()[0 if events else 1 :]
        timed(self._auditline("replay", *arguments), self.folder, 0)

    def load_json(self) -> None:
        topic, bootstrap = self.topics["audit.raw"], self.connection.bootstrap
        if PRODUCER in self.commands:
            timed([*self.commands[PRODUCER], bootstrap, topic, self.work.export], self.folder, 0)
            return
        options = {"compression_type": "lz4", "batch_size": 512 << 10, "linger_ms": 100}
        producer = KafkaProducer(**self.connection.client_options(), **options)
        with closing(producer), self.work.export.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                key = orjson.loads(line)["user_identity"]["email"].encode()
                producer.send(topic, line.rstrip(), key)
                # kafka-python's buffer has no bound.
                if number % 50_000 == 0:
                    producer.flush()
            producer.flush()

    def drain(self, processes: int) -> Sample:
        """A worker, until its last alert. It goes on until the evidence is stored too."""
        found: list[tuple[float, float, int]] = []

        def until() -> None:
            alerts_end = self._last_alert()
            found.append((*so_far(self.folder), alerts_end))
            wait_until_drained(self.connection, self.topics)

        whole = self._worker(until, processes)
        [(wall_s, cpu_s, alerts_end)] = found
        self.work.verify(OURS, our_alerts(self._read(self.topics["alerts"], alerts_end)))
        self._verify_ours()
        stored = {"stored_wall_s": whole.wall_s, "stored_cpu_s": whole.cpu_s}
        return replace(whole, wall_s=wall_s, cpu_s=cpu_s, **stored)  # type: ignore[arg-type]

    def _last_alert(self) -> int:
        """Waits for each stage in turn, and gives the end of the alerts topic."""
        with (
            PartitionReader(self.connection) as reports,
            PartitionReader(self.connection) as offsets,
        ):
            board = ProgressBoard(reports, self.topics)
            stages = (("audit.raw", FEED + INLET), ("audit", "agent/{}"), ("findings", "alerts"))
            for role, part in stages:
                for place, end in offsets.ends(offsets.partitions_of(self.topics[role])).items():
                    while board.position(part.format(place.partition), place) < end:
                        if not board.refresh(_SILENCE_S):
                            raise BenchmarkError(f"The worker is silent. See {self.folder}/log.")
            return board.position("alerts", Partition(self.topics["alerts"]))

    def live(self, seconds: int) -> Sample:
        found: list[tuple[int, float, float]] = []
        sample = self._worker(
            lambda: found.append(measure_delays(self.connection, self.topics, self.work, seconds)),
            processes=3,
        )
        [(events, median_s, p99_s)] = found
        return replace(sample, events=events, median_delay_s=median_s, p99_delay_s=p99_s)

    def peer(self, name: str, *, produces: bool = False, parquet: bool = False) -> Sample:
        alerts, rules = self.topics[name], self.work.rules
        with self.connection.admin() as admin:
            admin.create_topics({alerts: {"num_partitions": 1, "replication_factor": 1}})
        job = Job(
            self.connection.bootstrap,
            self.topics["audit.raw"],
            alerts,
            self.work.ends,
            rules.limit,
            rules.readers,
            self.folder / name,
        )
        command: list[object] = [*self.commands[name], *job.arguments()]
        if parquet:
            command = ["sh", "-c", _FROM_PARQUET, sys.executable, self.work.parquet, *command]
        elif produces:
            command.append(self.work.export)
        sample, _ = timed(command, self.folder, self.work.rows)
        self.work.verify(name, peer_alerts(self._read(alerts)))
        return sample

    def _worker(self, until: Callable[[], object], processes: int) -> Sample:
        command = self._auditline("worker", "--processes", processes)
        return timed(command, self.folder, self.work.rows, until=until)[0]

    def _auditline(self, *arguments: object) -> list[object]:
        cluster = ["--bootstrap", self.connection.bootstrap, "--prefix", self.topics.prefix]
        places = ["--home", self.folder / "home", "--evidence", self.folder / "evidence"]
        return [*AUDITLINE, *arguments, *cluster, *places]

    def _verify_ours(self) -> None:
        self.work.verify(OURS, our_alerts(self._read(self.topics["alerts"])))
        events = Evidence(str(self.folder / "evidence")).events.scan()
        if (stored := events.select("event_id").collect().height) != self.work.rows:
            raise BenchmarkError(f"The evidence holds {stored:,} of {self.work.rows:,} events.")

    def _read(self, topic: str, end: int = sys.maxsize) -> list[Document]:
        with PartitionReader(self.connection, wait_ms=50) as tail:
            [place] = tail.partitions_of(topic)
            records = tail.read_all(place)
            return [
                orjson.loads(each.value) for each in records if each.value and each.offset < end
            ]


@contextmanager
def new_trial(
    connection: Connection, commands: Mapping[str, list[str]], work: Workload, scratch: Path
) -> Iterator[Trial]:
    """Making topics is in nobody's time."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        prefix = Path(name).name.replace("_", "-")
        yield Trial(connection, commands, work, Path(name), ensure_topics(connection, prefix, None))
        with connection.admin() as admin:
            admin.delete_topics([t for t in admin.list_topics() if t.startswith(f"{prefix}.")])
