"""A topic read in whole batches gives what a consumer gives record by record, on real Kafka."""

import json
from contextlib import closing
from random import Random

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from kafka import KafkaProducer

from pipeline.kafka import record_batches as batches
from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.record_batches import RecordBatch
from pipeline.model.times import parse_iso
from producers.parsers.common.parsed import ReadOptions
from producers.parsers.messages import read_documents
from producers.relay.batch_parsing import parse_batches
from tests.support.record_batches import read_in_batches
from tests.support.spoiled_rows import spoiled
from tests.support.worlds import make_world

# Either side of where a length takes another byte, and of where Arrow keeps a value inline.
SIZES = (0, 1, 12, 13, 56, 57, 63, 64, 900, 8_180, 8_191, 8_192, 70_000)


def produce(bootstrap, topic, rng):
    def some(producer, count):
        for _ in range(count):
            value = None if rng.random() < 0.05 else rng.randbytes(rng.choice(SIZES))
            key = b"k" if value is None else rng.choice([None, b"", b"k" * 200])
            headers = rng.choice([[], [], [("other", b"x")], [("a", b""), ("wanted", b"yes")]])
            producer.send(topic, value, key, headers, partition=0)
        producer.flush()

    options = {"bootstrap_servers": bootstrap, "linger_ms": 50, "batch_size": 300_000}
    for compression in (None, "gzip", "snappy", "lz4", "zstd"):
        with closing(KafkaProducer(**options, compression_type=compression)) as producer:
            some(producer, 80)
    with closing(KafkaProducer(**options, transactional_id=topic)) as producer:
        producer.init_transactions()
        for end in ("commit", "abort", "commit", "abort"):
            producer.begin_transaction()
            some(producer, 20)
            getattr(producer, f"{end}_transaction")()


def test_every_compression_size_and_transaction_from_any_offset(bootstrap, prefix, monkeypatch):
    connection, place = Connection(bootstrap), Partition(prefix)
    with connection.admin() as admin:
        admin.create_topics({prefix: {"num_partitions": 1, "replication_factor": 1}})
    produce(bootstrap, prefix, Random(1))
    with PartitionReader(connection, wait_ms=20) as reader:
        reader.start_at({place: 0})
        # With the four transactions' markers.
        end = 5 * 80 + 4 * 21
        records = list(reader.read_to({place: end}))
    expected = [
        (r.offset, r.value or b"", r.headers if "wanted" in dict(r.headers) else None)
        for r in records
    ]
    assert len(expected) == 5 * 80 + 2 * 20
    assert read_in_batches(connection, place, 0, end) == expected
    monkeypatch.setattr(batches, "_TAKEN_BYTES", 1)
    for start in (87, 425):
        later = [each for each in expected if each[0] >= start]
        assert read_in_batches(connection, place, start, end) == later


@pytest.mark.parametrize("odd", [30, 1_500])
def test_batches_give_the_events_facts_and_rejects_of_the_general_reader(odd):
    rng, rows = Random(odd), make_world(2).audit
    values = [json.dumps(row).encode() for row in rows]
    values += [json.dumps(spoiled(rng, rng.choice(rows))).encode() for _ in range(odd)]
    values += [b"", b"\xff{}", b"17", b'{"cut": ', json.dumps(rows[:3]).encode()]
    values += [json.dumps(row, indent=1).encode() for row in rows[:9]]
    values += [b"\xef\xbb\xbf" + values[0], b" " + values[1] + b"\r\n"]
    rng.shuffle(values)
    options = ReadOptions(now_us=parse_iso("2027-01-01"))
    shares = {Partition("raw", number): values[number::2] for number in range(2)}
    given = [
        RecordBatch(place, np.arange(len(some)) * 2 + 5, pa.array(some, pa.binary_view()), {})
        for place, some in shares.items()
    ]
    reading = parse_batches(given, options)
    general = [
        read_documents([(n * 2 + 5, value) for n, value in enumerate(some)], str(place), options)
        for place, some in shares.items()
    ]
    events = pl.concat(piece.events for piece in general)
    assert reading.events.sort(pl.all()).equals(events.sort(pl.all()))
    for field in ("changes", "rejects"):
        ours, theirs = (
            sorted(repr(each) for piece in pieces for each in getattr(piece, field))
            for pieces in (reading.pieces, general)
        )
        assert ours == theirs != []
