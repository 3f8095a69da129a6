"""Agents judge past days exactly, wherever the evidence stands against their own offsets."""

import pytest

from pipeline.kafka.reader import PartitionReader
from tests.support.faults.outcome import assert_exact, outcome_of


def wait_for_audit(rig, part_of):
    with PartitionReader(rig.connection) as reader:
        ends = reader.ends(rig.audit)

    def has_passed():
        rig.board.refresh(0.05)
        return all(rig.board.position(part_of(at), at) >= end for at, end in ends.items())

    rig.wait_for(has_passed, "the audit topic to be read")


@pytest.mark.long
def test_with_the_evidence_ahead_behind_or_elsewhere(rig, exports, expected):
    rig.worker("alerts")
    archiver, agents = rig.worker("archiver"), rig.worker("agents")
    rig.start("replay", *exports.audit[8:16], *exports.context).succeed()
    rig.drain()
    agents.terminate()

    rig.start("replay", *exports.audit[:4], *exports.audit[16:]).succeed()
    wait_for_audit(rig, lambda _: "archiver")
    archiver.terminate()
    astray = rig.worker("agents", evidence=None)
    assert (astray.wait(), "archiver's --evidence" in astray.output) == (2, True), astray.output

    rig.worker("agents")
    rig.start("replay", *exports.audit[4:8], *exports.late_facts).succeed()
    wait_for_audit(rig, lambda place: f"agent/{place.partition}")
    rig.worker("archiver")
    rig.finish()
    assert_exact(outcome_of(rig), expected)
