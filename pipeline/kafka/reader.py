"""Reading partitions from offsets that we keep ourselves, outside any consumer group."""

import time
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, NamedTuple, Self

from kafka import KafkaConsumer, TopicPartition, errors

from pipeline.kafka.client_patches import PartitionRecords, read_in_large_pieces
from pipeline.kafka.connection import Connection, OutageWait, retry_through_outage
from pipeline.model.errors import InputError
from pipeline.model.rejects import Reject

_REQUEST_MS = 5_000
# A fetch returns as soon as there is a record, so on a quiet topic a long wait only saves requests.
_QUIET_AFTER_S = 3
# But the first records after a lull can queue behind one such fetch, so it must stay short.
_QUIET_WAIT_MS = 500
# After a long silence that is rare enough to risk, and reads wait longer too. Waking up is nearly
# all that an idle worker costs.
_RESTING_AFTER_S = 15
_RESTING_WAIT_MS = 3_000
_RESTING_READ_S = 1


class Partition(NamedTuple):
    """One partition of one topic."""

    topic: str
    partition: int = 0

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}"


class Record(NamedTuple):
    """One Kafka record, and where it was read."""

    place: Partition
    offset: int
    value: bytes | None
    key: bytes | None = None
    headers: tuple[tuple[str, bytes], ...] = ()
    timestamp_ms: int = 0

    def rejected(self, reason: object) -> Reject:
        text = (self.value or b"").decode(errors="backslashreplace")
        return Reject(str(self.place), self.offset, str(reason), text)


class ExpiredError(InputError):
    """Retention deleted records before we read them."""

    def __init__(self, place: object, offset: int) -> None:
        super().__init__(
            f"{place} no longer holds offset {offset}, which this worker needs next: the records "
            "expired unread. If the evidence is kept elsewhere, name it with --evidence. To go on "
            "without them, start once with --skip-expired, then replay the exports for that time."
        )


def new_consumer(connection: Connection, **options: Any) -> Any:
    read_in_large_pieces()
    settings = {
        **connection.client_options(),
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "isolation_level": "read_committed",
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "fetch_max_bytes": 16 << 20,
        "max_partition_fetch_bytes": 4 << 20,
        "max_poll_records": 2_000,
        **options,
    }
    consumer = retry_through_outage(connection, lambda: KafkaConsumer(**settings))
    consumer._fetcher.PartitionRecords = PartitionRecords
    return consumer


class PartitionReader:
    """A consumer of committed records from given offsets. It is for one thread."""

    def __init__(
        self, connection: Connection, *, wait_ms: int = 500, may_rest: bool = False
    ) -> None:
        """A request for offsets can queue behind a fetch for `wait_ms`, or 0.5 s when quiet.

        With `may_rest` it can queue for seconds, and a read can outlast its timeout.
        """
        self._may_rest = may_rest
        self._connection = connection
        self._consumer = new_consumer(connection, fetch_max_wait_ms=wait_ms)
        self._wait_ms = wait_ms
        self._heard_at = time.monotonic()
        self.positions: dict[Partition, int] = {}
        # Read only to wake up, so it is no loss if their records are deleted unread.
        self.watched: set[Partition] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=500)

    def start_at(self, positions: Mapping[Partition, int]) -> None:
        """Read these partitions from now on, and no others."""
        self.positions = dict(positions)
        self._heard_at = time.monotonic()
        self._consumer.assign([TopicPartition(*place) for place in positions])
        for place, offset in positions.items():
            self._consumer.seek(TopicPartition(*place), offset)

    def read(self, timeout_s: float) -> list[Record]:
        """Return whatever has arrived. `positions` then points past it, and past any markers."""
        fetched = self._poll(timeout_s)
        records = [
            Record(
                Partition(*partition),
                found.offset,
                found.value,
                found.key,
                tuple(found.headers),
                found.timestamp,
            )
            for partition, batch in fetched.items()
            for found in batch
        ]
        for record in records:
            self.positions[record.place] = record.offset + 1
        for place, known in self.positions.items():
            self.positions[place] = max(known, self._position(place))
        return records

    def read_to(self, ends: Mapping[Partition, int]) -> Iterator[Record]:
        """Yield records until each partition is at the given end. Later ones may come too."""
        patience, self._heard_at = OutageWait(self._connection), time.monotonic()
        while any(self.positions[place] < end for place, end in ends.items()):
            if records := self.read(0.1):
                yield from records
                patience = OutageWait(self._connection)
            else:
                patience.still_waiting()

    def read_all(self, place: Partition) -> Iterator[Record]:
        """All that one partition holds now."""
        ends = self.ends([place])
        self.start_at(self.starts([place]))
        return self.read_to(ends)

    def partitions_of(self, topic: str) -> list[Partition]:
        found = retry_through_outage(
            self._connection, lambda: self._consumer.partitions_for_topic(topic)
        )
        return [Partition(topic, number) for number in sorted(found or ())]

    def starts(self, topic_partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(self._consumer.beginning_offsets, topic_partitions)

    def ends(self, topic_partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Each partition's offset just past its last committed record."""
        return self._offsets(self._consumer.end_offsets, topic_partitions)

    def _poll(self, timeout_s: float) -> dict[Any, list[Any]]:
        silence_s = time.monotonic() - self._heard_at
        wait_ms = _QUIET_WAIT_MS if silence_s > _QUIET_AFTER_S else self._wait_ms
        if silence_s > _RESTING_AFTER_S and timeout_s and self._may_rest:
            wait_ms, timeout_s = _RESTING_WAIT_MS, max(timeout_s, _RESTING_READ_S)
        self._consumer._fetcher.config["fetch_max_wait_ms"] = wait_ms
        try:
            fetched: dict[Any, list[Any]] = self._consumer.poll(timeout_ms=int(timeout_s * 1_000))
        except errors.OffsetOutOfRangeError as error:
            partition, offset = next(iter(error.args[0].items()))
            if (place := Partition(*partition)) not in self.watched:
                raise ExpiredError(place, offset) from None
            self.start_at(self.positions | self.starts([place]))
            return {}
        if fetched:
            self._heard_at = time.monotonic()
        return fetched

    def _offsets(self, ask: Any, topic_partitions: Iterable[Partition]) -> dict[Partition, int]:
        wanted = [TopicPartition(*place) for place in topic_partitions]

        def attempt() -> Any:
            try:
                return ask(wanted, timeout_ms=_REQUEST_MS)
            except KeyError as missing:
                # kafka-python's way of saying that it knows the leaders of only some of them.
                raise errors.LeaderNotAvailableError(str(missing)) from None

        found = retry_through_outage(self._connection, attempt)
        return {Partition(*partition): offset for partition, offset in found.items()}

    def _position(self, place: Partition) -> int:
        # Not `position`, which goes through the client's own thread, at 0.2 ms a time.
        found = self._consumer._subscription.assignment[TopicPartition(*place)].position
        return int(found.offset) if found else 0
