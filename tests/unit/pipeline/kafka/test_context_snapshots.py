"""A reader that starts from a snapshot knows what one that read every record knows."""

import os
import random

import pytest

from pipeline.kafka import envelope
from pipeline.kafka.context_snapshots import position_to_clear, restated
from pipeline.kafka.context_topic import ABANDONED_AFTER_US, ContextLog, Update, snapshot_records
from pipeline.model.facts import Fact
from pipeline.model.times import now_us
from pipeline.policy.schema import Policy
from pipeline.privacy.erasures import new_erasure

ANA = "ana@example.com"
ERASURE = new_erasure(ANA, Policy(), 4, time_us=1)
KINDS = ("grant", "member", "erasure")


def read(records, start=0):
    log = ContextLog(start)
    for offset in range(start, len(records)):
        log.take(offset, records[offset], sent_us=offset)
    return log


def snapshot(records, covers):
    """Add one, and return the offset before which the records may go."""
    records += snapshot_records(restated(read(records).between(0, covers)), covers)
    return read(records).first_needed(covers, now_us())


def text_of(records):
    payloads = (envelope.unseal("context", record)[1] for record in records)
    return b"".join(map(envelope.decompress, payloads)).decode()


def known(log):
    context = log.context_at(log.position)
    quiet = {}
    for entry in log.entries:
        for fact in log.erasures.in_facts(entry.update.facts):
            quiet.setdefault(fact, entry.update.is_quiet)
    facts = {kind: dict(context.facts(kind)) for kind in KINDS}
    return facts, context.policy, log.policies(), quiet


def any_update(rng):
    who = rng.choice([ANA, "bo@example.com"])
    facts = [
        Fact(kind, rng.choice(["add", "remove"]), rng.randrange(4), name, who)
        for kind, name in rng.choices([("grant", "a.b.c"), ("member", "hr")], k=rng.randrange(3))
    ]
    policy = Policy(groups={"hr": [who]}) if rng.random() < 0.2 else None
    erasures = [ERASURE] * (rng.random() < 0.05)
    return Update(facts=facts + erasures, policy=policy, is_quiet=rng.random() < 0.3)


def large_update():
    return Update(facts=[Fact("grant", "add", 1, "a.b.c", os.urandom(1_000_000).hex())])


@pytest.mark.parametrize("seed", range(12))
def test_any_snapshots_leave_the_context_as_it_was(seed):
    rng, records, start = random.Random(seed), [], 0
    for _ in range(3):
        for _ in range(rng.randrange(1, 15)):
            records += any_update(rng).records()
        start = snapshot(records, rng.randint(max(start, 1), len(records)))
        log = read(records, start)
        assert (log.is_whole, known(log)) == (True, known(read(records)))


def test_a_reader_that_missed_records_is_not_whole_by_an_older_snapshot():
    records = [r for n in range(3) for r in Update(facts=[Fact("tag", "add", n, "a")]).records()]
    snapshot(records, 1)
    assert (read(records, 1).is_whole, read(records, 2).is_whole) == (True, False)


def test_a_name_is_to_be_cleared_until_no_record_has_it():
    grant = Update(
        facts=[Fact("grant", "add", 1, "a.b.c", ANA)], policy=Policy(groups={"a": [ANA]})
    )
    records = [*grant.records()]
    assert position_to_clear(read(records), 0) == 0
    records += Update(facts=[ERASURE]).records()
    # From an archiver and a producer that had not heard of it.
    snapshot(records, 1)
    assert position_to_clear(read(records), 2) == 3
    records += grant.records()
    assert position_to_clear(read(records), 3) == 4
    start = snapshot(records, 4)
    assert (ANA in text_of(records[start:]), ERASURE.object in text_of(records[start:])) == (
        False,
        True,
    )
    assert [position_to_clear(read(records, first), start) for first in (0, start)] == [0, 0]


def test_an_update_in_parts_is_kept_whole_unless_its_writer_died_long_ago():
    first, last = large_update().records()
    records = [first, *Update(policy=Policy()).records()]
    assert snapshot(records, 2) == 0
    assert read(records).first_needed(2, now_us() + ABANDONED_AFTER_US) == 2
    records.append(last)
    assert read(records).first_needed(2, now_us() + ABANDONED_AFTER_US) == 0
    # The rest of one that the snapshot has is of no use to anybody.
    records = [first, last]
    snapshot(records, 2)
    assert read(records, 1).first_needed(2, now_us()) == 2
