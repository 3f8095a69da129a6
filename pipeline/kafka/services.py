"""What the parts of one process share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pipeline.kafka import audit_batches
from pipeline.kafka.connection import Connection
from pipeline.kafka.context_topic import ContextFeed
from pipeline.kafka.reader import ExpiredError, Partition, PartitionReader
from pipeline.kafka.sender import Sender, new_producer
from pipeline.kafka.topics import Topics

_ROOMY_SESSION_S = 10


@dataclass
class Services:
    """The connection, topics, producer and context that the parts of one process share."""

    connection: Connection
    topics: Topics
    # Go on from the oldest record there is, where retention deleted some unread.
    skip_expired: bool = False
    # How long a dead worker keeps its partitions and roles.
    session_timeout_s: float = 10
    context: ContextFeed = field(init=False)
    _producer: Any = field(init=False)

    def __post_init__(self) -> None:
        self.context = ContextFeed(self.connection, self.topics)
        self._producer = new_producer(self.connection)

    @property
    def heartbeat_s(self) -> float:
        """The group heartbeat's interval. It is long, since heartbeats are most of idle cost."""
        return self.session_timeout_s / (4 if self.session_timeout_s >= _ROOMY_SESSION_S else 10)

    def close(self) -> None:
        """Close the clients. Whatever was not confirmed may be dropped."""
        self._producer.close(timeout=1)
        self.context.close()

    def sender(self) -> Sender:
        return Sender(self.connection, self._producer)

    def place(self, role: str, partition: int = 0) -> Partition:
        return Partition(self.topics[role], partition)

    @property
    def audit_partitions(self) -> list[Partition]:
        return [self.place("audit", number) for number in range(self.topics.partitions)]

    def mark_partitions(
        self, rejudge_from_day: int | None = None, *, ends_load: bool = False
    ) -> None:
        """Tell every agent how far the context goes, and perhaps to judge some days again."""
        sender, stamp = self.sender(), self.context.log.position
        marker = audit_batches.marker(stamp, rejudge_from_day, ends_load=ends_load)
        for place in self.audit_partitions:
            sender.send(place.topic, marker, partition=place.partition)
        sender.confirm()

    def has_events(self) -> bool:
        with PartitionReader(self.connection) as reader:
            return any(reader.ends(self.audit_partitions).values())

    def start_offsets(
        self, reader: PartitionReader, wanted: Iterable[tuple[Partition, int]]
    ) -> dict[Partition, int]:
        """The offsets to start from, having checked that retention has not passed them."""
        offsets = dict(wanted)
        for place, start in reader.starts(offsets).items():
            if offsets[place] < start:
                if not self.skip_expired:
                    raise ExpiredError(place, offsets[place])
                offsets[place] = start
        return offsets
