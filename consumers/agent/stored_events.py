"""A partition's past events: from the evidence, and from its log where that is not yet stored."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pipeline.engine.closed_days import Reading
from pipeline.evidence.partition_events import PartitionEvents, of_principals
from pipeline.evidence.partition_ranges import Partitions
from pipeline.evidence.store import Evidence
from pipeline.kafka import audit_batches, envelope
from pipeline.kafka.progress import ProgressBoard
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.services import Services
from pipeline.model.errors import InputError, StorageError
from pipeline.model.events import TIME_US
from pipeline.model.times import DAY_US

# An archiver whose evidence was deleted makes it again when it starts.
_MISSING_FOR_S = 10


class StoredEvents:
    """A thread for reading the store, which may be slow or down. All but `submit` runs in it."""

    def __init__(self, services: Services, evidence_url: str) -> None:
        self.services, self._evidence = services, Evidence(evidence_url)
        self._thread = ThreadPoolExecutor(1, "closed-days")
        self._missing_since: float | None = None
        self._erased_by_version: tuple[int, Collection[str]] = (-1, ())

    def submit(self, job: Callable[[], object]) -> Future[object]:
        return self._thread.submit(job)

    @cached_property
    def reader(self) -> PartitionReader:
        return PartitionReader(self.services.connection, wait_ms=5)

    def open(self, partition: int, *, is_continued: bool) -> "_Stored":
        """The latest snapshot. Raises InputError if the topics feed evidence that we lack."""
        place, topics = self.services.place("audit", partition), self.services.topics
        ours = Partitions([partition], topics.partitions)
        self._evidence.events.refresh()
        if self._evidence.events.topics_identity != topics.identity:
            self._require_none_elsewhere(is_continued)
            return _Stored(self, place, ours, None, 0, (), ())
        self._missing_since = None
        found = PartitionEvents(self._evidence, place, ours)
        return _Stored(self, place, ours, found, found.offset, found.thinned_days, self._erased())

    def records(self, place: Partition, start: int, stop: int) -> Iterator[pl.DataFrame]:
        if start >= stop:
            return
        self.reader.start_at(self.services.start_offsets(self.reader, [(place, start)]))
        for record in self.reader.read_to({place: stop}):
            try:
                if record.offset < stop:
                    yield audit_batches.decode(record.value, whole=False).events
            except envelope.MalformedRecordError:
                # The archiver reports it.
                continue

    def _erased(self) -> Collection[str]:
        """An erasure is published before any row is rewritten, so these cover the snapshot."""
        version, context = self._evidence.events.version, self.services.context
        if self._erased_by_version[0] != version:
            context.reach(self.reader.ends([context.place])[context.place])
            self._erased_by_version = version, context.latest.erasures.pseudonyms
        return self._erased_by_version[1]

    def _require_none_elsewhere(self, is_continued: bool) -> None:
        """Until an archiver has made evidence, the log alone has every event."""
        reports = ProgressBoard(self.reader, self.services.topics).parts.values()
        if not (is_continued or any(report.evidence_id for report in reports)):
            return
        self._missing_since = self._missing_since or time.monotonic()
        problem = (
            f"The agents judge past days from the evidence of the {self.services.topics.prefix} "
            f"topics, and it is not at {self._evidence.url}. Give every worker the archiver's "
            "--evidence."
        )
        is_certain = time.monotonic() - self._missing_since > _MISSING_FOR_S
        raise InputError(problem) if is_certain else StorageError(problem)


@dataclass
class _Stored:
    """The `Stored` of `pipeline.engine.closed_days`."""

    source: StoredEvents
    place: Partition
    ours: Partitions
    evidence: PartitionEvents | None
    offset: int
    thinned_days: Collection[int]
    pseudonyms: Collection[str]

    def days(self, end_offset: int) -> Collection[int]:
        days = set(self.evidence.days if self.evidence else ())
        for events in self.source.records(self.place, self.offset, end_offset):
            days.update(events.select((TIME_US // DAY_US).unique()).to_series())
        return days

    def events(self, reading: Reading) -> Iterator[pl.DataFrame]:
        first_us, last_us, principals, erasures, offsets = reading
        if self.evidence:
            yield from self.evidence.read(first_us, last_us, principals, erasures)
        start = max(offsets.start, self.offset)
        for events in self.source.records(self.place, start, offsets.stop):
            if (within := events.filter(TIME_US.is_between(first_us, last_us))).height:
                yield of_principals(within.lazy(), self.ours, principals, erasures)
