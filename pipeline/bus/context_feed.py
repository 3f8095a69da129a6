"""Keeping a ContextLog up to date with the context topic."""

import threading

from pipeline import wire
from pipeline.bus.connection import Connection
from pipeline.bus.sender import Sender
from pipeline.bus.tail import Place, Record, Tail
from pipeline.bus.topics import Topics
from pipeline.context import Context
from pipeline.context_log import ContextLog, Update
from pipeline.rejects import Reject


class ContextFeed:
    """Any thread may use it. Only one reads from Kafka at a time, and the rest gain by that."""

    def __init__(self, connection: Connection, topics: Topics) -> None:
        self.log = ContextLog()
        self.place = Place(topics["context"])
        # Records that were stepped over, for the archiver to report.
        self.rejects: list[Reject] = []
        self._tail = Tail(connection, wait_ms=100)
        self._tail.start_at({self.place: 0})
        self._lock = threading.Lock()

    def close(self) -> None:
        self._tail.close()

    @property
    def latest(self) -> Context:
        return self.log.context_at(self.log.position)

    def catch_up(self) -> int:
        """Read to the topic's present end, and give the position."""
        with self._lock:
            for record in self._tail.read_to(self._tail.ends([self.place])):
                self._take(record)
            self.log.position = self._tail.positions[self.place]
            return self.log.position

    def reach(self, stamp: int) -> int:
        """Read as far as a stamp. One beyond the topic's end is cut back, so it wedges nobody."""
        return stamp if stamp <= self.log.position else min(stamp, self.catch_up())

    def publish(self, sender: Sender, update: Update) -> int:
        """Confirm an update unless it is empty, and give a stamp that covers it."""
        if not update.facts and not update.policy:
            return self.log.position
        return sender.deliver(self.place.topic, update.records()).stop

    def _take(self, record: Record) -> None:
        try:
            self.log.take(record.offset, record.value)
        except wire.MalformedRecordError as error:
            self.rejects.append(record.rejected(error))
