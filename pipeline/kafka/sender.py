"""Sending records with bounded memory, and knowing that they arrived."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson
from kafka import KafkaProducer, errors

from pipeline.kafka.connection import Connection, OutageWait, retry_through_outage
from pipeline.kafka.topics import Topics
from pipeline.model.rejects import Reject

_UNCONFIRMED_BYTES = 16 << 20
_UNCONFIRMED_RECORDS = 5_000
_LONGEST_MS = 2**31 - 1


class _Producer(KafkaProducer):  # type: ignore[misc]
    """A producer whose `close` does not wait for unconfirmed records."""

    def flush(self, timeout: float | None = None) -> None:
        """Only `close` calls this. A timeout would leave it open, and hide why we are closing."""
        with suppress(errors.KafkaTimeoutError):
            super().flush(timeout)


def new_producer(connection: Connection, **options: Any) -> Any:
    """Make an idempotent producer, which retries for as long as the broker is away."""
    settings = {
        **connection.client_options(),
        "acks": "all",
        "delivery_timeout_ms": _LONGEST_MS,
        "request_timeout_ms": 15_000,
        "max_block_ms": 5_000,
        "batch_size": 256 << 10,
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        **options,
    }
    return retry_through_outage(connection, lambda: _Producer(**settings))


def reject_record(reject: Reject) -> bytes:
    return orjson.dumps(reject.document(whole=False))


class Sender:
    """Sends records, and confirms that they arrived.

    For one thread. Several senders may share a producer.

    kafka-python does not bound its buffer, and its `flush` does not raise for a failed send, so
    we keep and check the futures ourselves.
    """

    def __init__(self, connection: Connection, producer: Any) -> None:
        self._connection = connection
        self._producer = producer
        self._unconfirmed: deque[tuple[Any, int]] = deque()
        self._bytes = 0

    def send(
        self,
        topic: str,
        value: bytes | None,
        *,
        partition: int = 0,
        key: str | None = None,
        headers: list[tuple[str, bytes]] | None = None,
    ) -> Any:
        """Queue a record, blocking while too much is unconfirmed. It may not yet have arrived."""
        while self._bytes > _UNCONFIRMED_BYTES or len(self._unconfirmed) > _UNCONFIRMED_RECORDS:
            self._confirm_oldest()
        encoded = None if key is None else key.encode()
        future = retry_through_outage(
            self._connection,
            lambda: self._producer.send(topic, value, encoded, headers, partition),
        )
        self._unconfirmed.append((future, len(value or b"")))
        self._bytes += len(value or b"")
        return future

    def deliver(self, topic: str, values: Iterable[bytes], *, partition: int = 0) -> range:
        """Send at least one record and confirm. Gives the offsets from the first to the last."""
        futures = [self.send(topic, value, partition=partition) for value in values]
        self.confirm()
        return range(futures[0].value.offset, futures[-1].value.offset + 1)

    def reject(self, topics: Topics, reject: Reject) -> None:
        self.send(topics["rejects"], reject_record(reject), key=reject.id)

    def confirm(self) -> None:
        """Return only when the cluster holds everything sent so far."""
        while self._unconfirmed:
            self._confirm_oldest()

    def _confirm_oldest(self) -> None:
        future, size = self._unconfirmed[0]
        patience = OutageWait(self._connection)
        while not future.is_done:
            try:
                future.get(timeout=0.5)
            except errors.KafkaError:
                if not future.is_done:
                    patience.still_waiting()
        if future.failed():
            raise future.exception
        self._unconfirmed.popleft()
        self._bytes -= size
