"""A partition's past is the evidence and then its log, with no gap between them."""

from contextlib import closing

import polars as pl
import pytest
from kafka import KafkaAdminClient, TopicPartition

from consumers.agent.stored_events import StoredEvents
from pipeline.catalog.context import Context
from pipeline.engine.closed_days import Reading
from pipeline.evidence.store import Evidence
from pipeline.kafka import audit_batches
from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import ExpiredError
from pipeline.kafka.services import Services
from pipeline.kafka.topics import ensure_topics
from pipeline.model.errors import StorageError
from tests.support.builders import at, event, frame
from tests.support.evidence import store


def readers(snapshot):
    reading = Reading(at("02 00:00"), at("03 00:00"), None, Context().erasures, range(3))
    return sorted(pl.concat(snapshot.events(reading))["principal"])


def test_records_that_are_deleted_under_a_snapshot_are_never_skipped(bootstrap, prefix, tmp_path):
    connection, events = Connection(bootstrap), [event("02 09:00", name) for name in "abc"]
    with (
        closing(Services(connection, ensure_topics(connection, prefix, 1))) as services,
        closing(KafkaAdminClient(**connection.client_options())) as admin,
    ):
        place, source = services.place("audit"), StoredEvents(services, str(tmp_path))
        records = [next(audit_batches.encode(frame([each]), 1, 0, ""))[1] for each in events]
        services.sender().deliver(place.topic, records, partition=0)
        before_any = source.open(0, is_continued=False)
        assert readers(before_any) == list("abc")

        table = Evidence(str(tmp_path), writing_for=services.topics.identity).events
        store(table, events[:1], offsets={table.source(place): 1})
        admin.delete_records({TopicPartition(*place): 1})
        with pytest.raises(StorageError):
            readers(before_any)
        assert readers(source.open(0, is_continued=False)) == list("abc")

        admin.delete_records({TopicPartition(*place): 2})
        with pytest.raises(ExpiredError):
            readers(source.open(0, is_continued=False))
        services.skip_expired = True
        assert readers(source.open(0, is_continued=False)) == list("ac")
        source.reader.close()
