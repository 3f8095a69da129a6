"""Commits every event, link, run, fact, policy, alert revision and reject to the evidence, once."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from consumers.archiver.maintenance import Maintenance
from consumers.archiver.rejudging import Repairs
from consumers.archiver.run_joins import publish_missing_flows, unstored
from consumers.archiver.topic_rows import (
    events_in,
    new_fact_rows,
    policy_rows,
    reject_in,
    revision_in,
)
from consumers.archiver.upgrade import Upgrade
from consumers.archiver.write_buffers import WriteBuffer
from pipeline.catalog.context import Context
from pipeline.evidence import layouts
from pipeline.evidence.ownership import EvidenceOwner
from pipeline.evidence.store import Evidence
from pipeline.kafka import envelope
from pipeline.kafka.context_topic import Entry
from pipeline.kafka.frame_batches import LINK_BATCHES, RUN_BATCHES
from pipeline.kafka.lease import HoldsLease
from pipeline.kafka.progress import Progress, ProgressBoard, ProgressReporter
from pipeline.kafka.reader import Partition, PartitionReader, Record
from pipeline.kafka.services import Services
from pipeline.model.events import time_span, unseen
from pipeline.model.links import LINK_SCHEMA
from pipeline.model.run_events import unseen_reports

# Hears the name of each table just committed to. It must not block or raise.
OnCommit = Callable[[str], None]

_EVENT_BYTES = 64 << 20
_ROWS = 20_000
# While events pour in, repair waits for a lull, so as not to judge one day over and over.
_REPAIR_AT_LEAST_EVERY_S = 30


def run_archiver(
    services: Services,
    evidence_url: str,
    holds_lease: HoldsLease,
    on_commit: OnCommit | None = None,
    home: Path | None = None,
) -> None:
    """Run for as long as we hold the lease. With a home, retention covers its rejects files too."""
    identity = services.topics.identity
    EvidenceOwner(evidence_url).require(identity)
    evidence = Evidence(evidence_url, writing_for=identity)
    evidence.events.audit_partitions = services.topics.partitions
    with PartitionReader(services.connection, wait_ms=100, may_rest=True) as reader:
        archiver = Archiver(services, evidence, reader, on_commit, home)
        owner = EvidenceOwner(evidence_url)
        while holds_lease():
            owner.beat(identity)
            archiver.step()
        archiver.commit(everything=True)
        archiver.report()
    owner.release()


class Archiver:
    """Reads every stored topic into a write buffer for its table, and commits those.

    Delta refuses a commit whose offsets have moved, so a stale archiver stores nothing.
    """

    def __init__(
        self,
        services: Services,
        evidence: Evidence,
        reader: PartitionReader,
        on_commit: OnCommit | None = None,
        home: Path | None = None,
    ) -> None:
        self._on_commit = on_commit
        self._services = services
        self._evidence = evidence
        self._reader = reader
        self._sender = services.sender()
        self._reporter = ProgressReporter(self._sender, services.topics)

        def latest() -> Context:
            # Rows can be read ahead of an erasure or a policy that was published before them.
            services.context.catch_up()
            return services.context.latest

        self._events = WriteBuffer(
            evidence.events, _stacked, _EVENT_BYTES, latest, self._new_events
        )
        self._lineage = WriteBuffer(
            evidence.lineage, _stacked, _EVENT_BYTES, latest, self._new_links
        )
        self._runs = WriteBuffer(evidence.runs, _stacked, _EVENT_BYTES, latest, self._new_reports)
        self._facts = WriteBuffer(evidence.facts, self._new_facts, _ROWS, latest)
        self._policies = WriteBuffer(
            evidence.policies, partial(policy_rows, evidence.policies), _ROWS, latest
        )
        self._alerts = WriteBuffer(evidence.alerts, layouts.alert_rows, _ROWS, latest)
        self._rejects = WriteBuffer(
            evidence.rejects, layouts.reject_rows, _ROWS, latest, self._new_rejects
        )
        self._context = services.context.place
        self._buffer_of: dict[Partition, WriteBuffer[Any]] = {
            **dict.fromkeys(services.audit_partitions, self._events),
            services.place("lineage"): self._lineage,
            services.place("runs"): self._runs,
            services.place("alerts"): self._alerts,
            services.place("rejects"): self._rejects,
        }
        self._repairs_partition = services.place("repairs")
        repaired = ProgressBoard(reader, services.topics).position(
            "archiver", self._repairs_partition
        )
        wanted = [(place, buffer.stored(place)) for place, buffer in self._buffer_of.items()]
        start = services.start_offsets(reader, [*wanted, (self._repairs_partition, repaired)])
        self._repairs = Repairs(services, evidence, start[self._repairs_partition])
        self._repaired_at = time.monotonic()
        self._upgrade = Upgrade(services, evidence, reader.ends([*self._buffer_of]))
        self._maintenance = Maintenance(services, evidence, home)
        self._context_read = {
            buffer: buffer.stored(self._context) for buffer in (self._facts, self._policies)
        }
        reader.start_at({**start, self._context: services.context.catch_up()})

    def step(self) -> None:
        records = self._reader.read(0 if self._repairs.is_running else 0.1)
        for record in records:
            try:
                self._take(record)
            except envelope.MalformedRecordError as error:
                self._reject(record, error)
            if buffer := self._buffer_of.get(record.place):
                buffer.cover(record.place, record.offset + 1)
                # Compressed, one fetch can hold far more than a buffer.
                if buffer.is_full:
                    self.commit()
                    self._reporter.beat()
        for place, buffer in self._buffer_of.items():
            buffer.cover(place, self._reader.positions[place])
        self._take_context()
        self.commit()
        self._upgrade.step(lambda place: self._buffer_of[place].stored(place))
        overdue = time.monotonic() - self._repaired_at > _REPAIR_AT_LEAST_EVERY_S
        if self._events.is_empty or self._repairs.is_running or overdue:
            self._sender.confirm()
            self._repairs.step(
                self._reader.positions[self._repairs_partition],
                lambda number: self._events.stored(self._services.place("audit", number)),
            )
            self._repaired_at = time.monotonic()
        self._maintenance.step(is_idle=(self._events.is_empty and not records) or overdue)
        self.report()

    def commit(self, *, everything: bool = False) -> None:
        for buffer in dict.fromkeys((self._policies, self._facts, *self._buffer_of.values())):
            if everything or buffer.is_due:
                # No offset may pass a bad record before its reject is safe.
                self._sender.confirm()
                had_news, has_new_rows = not buffer.is_empty, buffer.commit()
                is_sent = buffer in (self._events, self._lineage, self._runs, self._policies)
                if has_new_rows and is_sent:
                    self._maintenance.allow_removal()
                if had_news and self._on_commit:
                    self._on_commit(buffer.table.layout.name)

    def report(self) -> None:
        positions = {str(place): buffer.stored(place) for place, buffer in self._buffer_of.items()}
        positions[str(self._context)] = min(s.stored(self._context) for s in self._context_read)
        positions[str(self._repairs_partition)] = self._repairs.done_offset
        counts = {
            "events": int(self._evidence.audit_files()["rows"].sum()),
            "rejects": self._evidence.rejects.count(),
            "days_repaired": self._repairs.days_repaired,
        }
        evidence_id = self._evidence.events.id
        self._reporter.report(
            Progress(part="archiver", positions=positions, counts=counts, evidence_id=evidence_id)
        )

    def _take(self, record: Record) -> None:
        buffer = self._buffer_of.get(record.place)
        if buffer is self._events:
            if (events := events_in(record)).height:
                self._events.put(events, int(events.drop("load_id").estimated_size()))
        elif buffer is self._lineage:
            links = LINK_BATCHES.decode(record.value)
            links = links.with_columns(is_quiet=LINK_BATCHES.is_quiet(record.value))
            self._lineage.put(links, int(links.estimated_size()))
        elif buffer is self._runs:
            reports = RUN_BATCHES.decode(record.value)
            self._runs.put(reports, int(reports.estimated_size()))
        elif buffer is self._alerts:
            self._alerts.put(revision_in(record))
        elif buffer is self._rejects:
            self._rejects.put(reject_in(record))
        elif record.place == self._repairs_partition:
            self._repairs.take(record)

    def _reject(self, record: Record, reason: Exception) -> None:
        self._sender.reject(self._services.topics, record.rejected(reason))

    def _take_context(self) -> None:
        feed = self._services.context
        position = feed.reach(self._reader.positions[self._context])
        for buffer, read in self._context_read.items():
            if position > read:
                for entry in feed.log.between(read, position):
                    buffer.put(entry)
                for reject in feed.rejects if buffer is self._facts else ():
                    if read <= reject.line < position:
                        self._sender.reject(self._services.topics, reject)
                buffer.cover(self._context, position)
                self._context_read[buffer] = position

    def _new_events(self, rows: pl.DataFrame) -> pl.DataFrame:
        events = rows.with_columns(event_date=pl.col("event_time").dt.date())
        # Date by date, so that one late row does not have all the time since then searched.
        return pl.concat(
            unseen(day, self._evidence.events.scan(*time_span(day)))
            for day in events.partition_by("event_date")
        )

    def _new_links(self, rows: pl.DataFrame) -> pl.DataFrame:
        table = self._evidence.lineage
        once = rows.unique(LINK_SCHEMA.names(), keep="first", maintain_order=True)
        links = unstored(once, table.scan())
        publish_missing_flows(self._services, self._sender, table, links)
        return links.drop("is_quiet")

    def _new_reports(self, rows: pl.DataFrame) -> pl.DataFrame:
        return unseen_reports(rows, self._evidence.runs.scan())

    def _new_facts(self, entries: list[Entry]) -> pl.DataFrame:
        stored = self._facts.stored(self._context)
        return new_fact_rows(self._evidence, self._services.context.log, stored, entries)

    def _new_rejects(self, rejects: pl.DataFrame) -> pl.DataFrame:
        rows = rejects.unique("id", keep="first", maintain_order=True)
        return rows.join(self._evidence.rejects.scan().select("id").collect(), on="id", how="anti")


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames)
