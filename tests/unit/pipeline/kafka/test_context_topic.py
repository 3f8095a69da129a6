"""Which version a context record gets, so that an older worker stops at what it cannot read."""

from typing import get_args

import pytest

from pipeline.kafka import envelope
from pipeline.kafka.context_topic import ContextLog, Update
from pipeline.model.facts import Fact, Kind

FIRST = ["grant", "owner", "tag", "member", "mask", "row_filter", "principal", "feed"]
FIRST += ["flow", "definition", "alias", "rename"]
SECOND = ["erasure", "decision", "clock"]


@pytest.mark.parametrize("kind", get_args(Kind))
def test_a_record_has_the_oldest_version_whose_readers_know_its_facts(kind):
    [record] = Update(facts=[Fact("grant", "add", 1, "a"), Fact(kind, "add", 1, "a")]).records()
    header, _ = envelope.unseal("context", record)
    assert header["version"] == (1 if kind in FIRST else 2 if kind in SECOND else 3)


@pytest.mark.parametrize("count", [0, 1, 200, 450])
def test_an_update_is_ordinary_json_and_is_read_the_same_without_its_lines(count):
    facts = [Fact("tag", "add", number, "a", "]", "x\n],") for number in range(count)]
    update, log = Update(facts=facts, is_quiet=True), ContextLog()
    [record] = update.records()
    assert (
        Update.model_validate_json(envelope.Assembler("context").take(0, record).payload())
        == update
    )
    log.take(0, record)
    log.take(1, *envelope.seal_in_parts("context", {}, update.model_dump_json().encode()))
    assert [entry.update.model_dump() for entry in log.entries] == [update.model_dump()] * 2
