"""Publishing what a live source delivers, piece by piece."""

from pipeline import batches
from pipeline.bus.services import Services
from pipeline.context_log import Update
from pipeline.events import EVENT_SCHEMA
from producers.parsed import Parsed
from producers.snapshots import news


class Publisher:
    """For one thread."""

    def __init__(self, services: Services, name: str) -> None:
        self._services = services
        self._name = name
        self._sender = services.sender()

    def publish(self, pieces: list[Parsed]) -> None:
        """Returns when Kafka holds it all. Publishing the same again adds nothing."""
        feed, topics = self._services.context, self._services.topics
        listed = [row for piece in pieces for row in piece.listed]
        changes = [fact for piece in pieces for fact in piece.changes]
        if listed or changes:
            feed.catch_up()
        facts = news(feed.latest, listed, changes).facts if listed or changes else []
        stamp = feed.publish(self._sender, Update(facts=facts))
        for piece in pieces:
            for reject in piece.rejects:
                self._sender.reject(topics, reject)
            events = piece.events[EVENT_SCHEMA.names()]
            for partition, record in batches.encode(events, topics.partitions, stamp, self._name):
                self._sender.send(topics["audit"], record, partition=partition)
        self._sender.confirm()
