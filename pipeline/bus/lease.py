"""Running a part on one worker at a time.

A lease only spares wasted work: a frozen worker can wake believing that it still holds one. Each
part is safe without it, by transactions or because repeating its work changes nothing.
"""

import logging
import threading
from collections.abc import Callable

from kafka import ConsumerRebalanceListener, errors

from pipeline.bus.connection import is_refusal
from pipeline.bus.services import Services
from pipeline.bus.tail import new_consumer
from pipeline.errors import StaleWriterError

log = logging.getLogger(__name__)

# Whether to go on. A part that hears no finishes its step and returns.
InOffice = Callable[[], bool]


class Lease(ConsumerRebalanceListener):  # type: ignore[misc]
    """Held by whichever member of a consumer group has the context topic's only partition."""

    def __init__(self, services: Services, part: str) -> None:
        self._services = services
        self._part = part
        self._held = threading.Event()
        self._released = threading.Event()

    def keep(self) -> None:
        """Stay in the group until `serve` has returned. Runs in a thread of its own."""
        services = self._services
        consumer = new_consumer(
            services.connection,
            group_id=f"{services.topics.prefix}.{self._part}",
            auto_offset_reset="latest",
            session_timeout_ms=int(services.session_timeout_s * 1_000),
            heartbeat_interval_ms=int(services.session_timeout_s * 100),
            max_poll_interval_ms=int(services.session_timeout_s * 2_000),
        )
        consumer.subscribe([services.topics["context"]], listener=self)
        while not self._released.is_set():
            try:
                consumer.poll(timeout_ms=50 if self._held.is_set() else 200)
                consumer.pause(*consumer.assignment())
            except errors.KafkaError as error:
                if is_refusal(error):
                    raise
                log.info("The %s lease will be asked for again: %r", self._part, error)
                self._released.wait(0.5)
            if self._held.is_set():
                self._released.wait(0.5)
        consumer.close(autocommit=False, timeout_ms=2_000)

    def on_partitions_revoked(self, revoked: object) -> None:
        """Most rebalances give the lease straight back, so the part carries on meanwhile."""

    def on_partitions_assigned(self, assigned: set[object]) -> None:
        if assigned:
            self._held.set()
        else:
            self._held.clear()

    def serve(self, part: Callable[[InOffice], None], stop: threading.Event) -> None:
        """Run the part whenever we hold the lease. Each run starts afresh from what is stored."""
        try:
            while not stop.is_set():
                if not self._held.wait(0.2):
                    continue
                log.info("This worker now runs the %s.", self._part)
                try:
                    part(lambda: self._held.is_set() and not stop.is_set())
                except (errors.KafkaError, StaleWriterError) as error:
                    if is_refusal(error):
                        raise
                    log.warning("The %s starts again, after %r.", self._part, error)
                    stop.wait(1)
        finally:
            self._released.set()
