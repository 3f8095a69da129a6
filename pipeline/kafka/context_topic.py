"""The context topic: updates of facts and policy, in order.

A stamp is an offset in this topic. A batch or message carries the stamp of the context that it
needs.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from pydantic import BaseModel

from pipeline.catalog.context import Context
from pipeline.checks.affected import AffectedScope, affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.kafka import envelope
from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import Partition, PartitionReader, Record
from pipeline.kafka.sender import Sender
from pipeline.kafka.topics import Topics
from pipeline.model.facts import AccountKind, AdministrationKind, Fact
from pipeline.model.rejects import Reject
from pipeline.policy.schema import Policy

_KEPT_VERSIONS = 6
# The oldest version of the record whose readers know each kind of fact. Any other needs the newest.
_FIRST_VERSION = {
    **dict.fromkeys(("grant", "owner", "tag", "member", "mask", "row_filter", "principal"), 1),
    **dict.fromkeys(("flow", "definition", "alias", "rename", "feed"), 1),
    **dict.fromkeys(("erasure", "decision", "clock"), 2),
    **dict.fromkeys(("view", "classification", "columns", "storage", "shared", "recipient"), 3),
    **dict.fromkeys((*get_args(AdministrationKind), *get_args(AccountKind)), 3),
}


class Update(BaseModel):
    """One load's facts and policy. They take effect together or not at all."""

    facts: list[Fact] = []
    policy: Policy | None = None
    # It comes from a replay of history, so the alerts that it raises page nobody.
    is_quiet: bool = False
    # For a policy that these topics were given from the evidence: its position there.
    stored_position: int | None = None

    def records(self) -> Iterator[bytes]:
        # A worker that does not know these kinds must stop here, and not step over them.
        needed = (_FIRST_VERSION.get(fact.kind, envelope.NEWEST_CONTEXT) for fact in self.facts)
        header = {"version": max(needed, default=1)}
        return envelope.seal_in_parts("context", header, self.model_dump_json().encode())


class Entry(NamedTuple):
    """An update, and its position in the topic."""

    # The offset after the update's last record.
    position: int
    update: Update


class ContextLog:
    """The updates read so far, and the context at any position, which is an offset not yet read.

    One thread may `take` records while others read.
    """

    def __init__(self) -> None:
        self.position = 0
        self.entries: list[Entry] = []
        self._assembler = envelope.Assembler("context")
        self._lock = threading.Lock()
        # By how many entries they hold.
        self._read_contexts: dict[int, ReadContext] = {}
        self._reaches: dict[int, AffectedScope | None] = {}

    def take(self, offset: int, value: bytes | None) -> None:
        """Add a record. Raises MalformedRecordError, having stepped over it."""
        try:
            if message := self._assembler.take(offset, value):
                update = Update.model_validate_json(message.payload())
                self.entries.append(Entry(offset + 1, update))
        except ValueError as error:
            raise envelope.MalformedRecordError(f"not a valid update: {error}") from None
        finally:
            self.position = offset + 1

    def between(self, start: int, end: int) -> Sequence[Entry]:
        return self.entries[self._count(start) : self._count(end)]

    def policies(self) -> list[Policy]:
        return [entry.update.policy for entry in self.entries if entry.update.policy]

    def context_at(self, position: int) -> Context:
        return self.read_context_at(position).context

    def read_context_at(self, position: int) -> ReadContext:
        return self._read_context(self._count(position))

    def steps(self, start: int, end: int) -> Iterator[tuple[ReadContext, AffectedScope | None]]:
        """Every update between two positions, one by one.

        Comparing just the ends would miss an edit that was undone, after somebody had acted on it.
        """
        for count in range(self._count(start) + 1, self._count(end) + 1):
            before, read_context = self._read_context(count - 1), self._read_context(count)
            if count not in self._reaches:
                self._reaches = {n: r for n, r in self._reaches.items() if n > count - 100}
                self._reaches[count] = affected_by(before, read_context)
            yield read_context, self._reaches[count]

    def _count(self, position: int) -> int:
        return bisect_right(self.entries, position, key=lambda entry: entry.position)

    def _read_context(self, count: int) -> ReadContext:
        with self._lock:
            read_context = self._read_contexts.pop(count, None) or self._build(count)
            self._read_contexts[count] = read_context
            if len(self._read_contexts) > _KEPT_VERSIONS:
                del self._read_contexts[next(iter(self._read_contexts))]
            return read_context

    def _build(self, count: int) -> ReadContext:
        base = max((kept for kept in self._read_contexts if kept < count), default=0)
        context = self._read_contexts[base].context if base else Context()
        updates = [entry.update for entry in self.entries[base:count]]
        policy = next((update.policy for update in reversed(updates) if update.policy), None)
        return ReadContext(
            context.extended((f for update in updates for f in update.facts), policy)
        )


class ContextFeed:
    """Keeps a `ContextLog` up to date with the topic. Any thread may use it."""

    def __init__(self, connection: Connection, topics: Topics) -> None:
        self.log = ContextLog()
        self.place = Partition(topics["context"])
        # Records that were stepped over, for the archiver to report.
        self.rejects: list[Reject] = []
        self._reader = PartitionReader(connection, wait_ms=100)
        self._reader.start_at({self.place: 0})
        self._lock = threading.Lock()

    def close(self) -> None:
        self._reader.close()

    @property
    def latest(self) -> Context:
        return self.log.context_at(self.log.position)

    def catch_up(self) -> int:
        """Read to the topic's present end, and give the position."""
        with self._lock:
            for record in self._reader.read_to(self._reader.ends([self.place])):
                self._take(record)
            self.log.position = self._reader.positions[self.place]
            return self.log.position

    def reach(self, stamp: int) -> int:
        """Read as far as a stamp. One beyond the topic's end is cut back, so that nobody blocks."""
        return stamp if stamp <= self.log.position else min(stamp, self.catch_up())

    def publish(self, sender: Sender, update: Update) -> int:
        """Send an update unless it is empty, wait for Kafka, and return a stamp that covers it."""
        if not update.facts and not update.policy:
            return self.log.position
        return sender.deliver(self.place.topic, update.records()).stop

    def _take(self, record: Record) -> None:
        try:
            self.log.take(record.offset, record.value)
        except envelope.MalformedRecordError as error:
            self.rejects.append(record.rejected(error))
