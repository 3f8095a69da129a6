import random

import polars as pl
import pytest

from pipeline.kafka import audit_batches, envelope
from pipeline.model.errors import InputError
from pipeline.model.events import CHECK_SCHEMA
from pipeline.model.names import partition_of
from tests.support.builders import event, frame


def test_a_batch_keeps_every_column_and_each_principal_keeps_to_one_partition():
    events = frame([event("02 09:00", f"p{i % 7}", more_objects=["a"]) for i in range(50)])
    records = list(audit_batches.encode(events, 3, 12, "load"))
    decoded = [
        (partition, audit_batches.decode(record, whole=True)) for partition, record in records
    ]
    assert pl.concat(batch.events for _, batch in decoded).sort("event_id").equals(events)
    for partition, batch in decoded:
        assert {partition_of(name, 3) for name in batch.events["principal"]} == {partition}
        assert (batch.stamp, batch.load) == (12, "load")
    assert audit_batches.decode(records[0][1], whole=False).events.schema == CHECK_SCHEMA


def test_rows_that_do_not_compress_are_split_to_fit_kafka():
    rng = random.Random(1)
    events = frame([event("02 09:00", record=rng.randbytes(350_000).hex()) for _ in range(7)])
    records = [record for _, record in audit_batches.encode(events, 1, 0, "")]
    assert max(map(len, records)) < 1_000_000
    assert pl.concat(audit_batches.decode(r, whole=True).events for r in records).equals(events)


def test_any_damage_is_noticed():
    [(_, record)] = audit_batches.encode(frame([event("02 09:00")]), 1, 0, "")
    flipped = record[:-1] + bytes([record[-1] ^ 1])
    for value in (None, b"", b"{}", record[:-1], flipped, envelope.seal("findings", {})):
        with pytest.raises(envelope.MalformedRecordError):
            audit_batches.decode(value, whole=False)


def test_a_newer_format_is_refused_and_not_stepped_over():
    with pytest.raises(InputError, match="Upgrade auditline"):
        audit_batches.decode(envelope.seal("audit", {"version": 99}), whole=False)


def test_interleaved_messages_come_out_whole_and_a_torn_one_never_does():
    payloads = [random.Random(seed).randbytes(2_000_000) for seed in (1, 2)]
    torn, whole = (list(envelope.seal_in_parts("findings", {}, payload)) for payload in payloads)
    assembler = envelope.Assembler("findings")
    log = [torn[0], whole[0], torn[1], whole[1], whole[2]]
    messages = [m for offset, value in enumerate(log) if (m := assembler.take(offset, value))]
    assert [message.payload() for message in messages] == payloads[1:]
    assert assembler.resume_offset(5) == 0
    assembler.forget(lambda header: True)
    assert assembler.resume_offset(5) == 5
