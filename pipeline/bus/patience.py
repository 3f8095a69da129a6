"""Waiting for a broker that has gone away."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from kafka import errors

from pipeline.bus.connection import Connection, is_refusal

log = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_NOTICE_S = 5
_NOTICE_EVERY_S = 30


class Patience:
    """One wait. It has no end of its own, but says now and then that it is going on."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._notice_at = time.monotonic() + _FIRST_NOTICE_S

    def still_waiting(self) -> None:
        self._connection.on_wait()
        if time.monotonic() >= self._notice_at:
            self._notice_at = time.monotonic() + _NOTICE_EVERY_S
            log.warning("Waiting for the Kafka broker at %s.", self._connection.bootstrap)


def patiently(connection: Connection, attempt: Callable[[], T]) -> T:
    """Repeat a request that is safe to repeat, for as long as the cluster does not answer it."""
    patience = Patience(connection)
    while True:
        try:
            return attempt()
        except errors.KafkaError as error:
            if is_refusal(error) or not is_passing(error):
                raise
        patience.still_waiting()
        time.sleep(0.2)


def is_passing(error: BaseException) -> bool:
    return isinstance(error, errors.KafkaTimeoutError) or bool(getattr(error, "retriable", False))
