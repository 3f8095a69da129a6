"""A worker that is busy for minutes must not be taken for dead."""

import time
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import pytest

from consumers.agent import agents
from consumers.agent.partition import PartitionState
from pipeline.kafka import audit_batches, progress
from pipeline.kafka.connection import Connection
from pipeline.kafka.services import Services
from pipeline.kafka.topics import ensure_topics
from tests.support.builders import event, frame

PARTITIONS = RECORDS = 4
STEP_S = 20


@pytest.mark.parametrize("slow_step", ["_apply", "take", "flush", "checkpoint"])
def test_every_partition_is_heard_between_slow_steps(
    bootstrap, prefix, monkeypatch, tmp_path, slow_step
):
    clock, heard = SimpleNamespace(now=1_000), {}
    fake_time = SimpleNamespace(monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(agents, "time", fake_time)
    monkeypatch.setattr(progress, "time", fake_time)
    step, report = getattr(PartitionState, slow_step), progress.ProgressReporter.report

    def slowly(*arguments):
        step(*arguments)
        clock.now += STEP_S

    def noted(reporter, said):
        heard.setdefault(said.part, [1_000]).append(clock.now)
        report(reporter, said)

    monkeypatch.setattr(PartitionState, slow_step, slowly)
    monkeypatch.setattr(progress.ProgressReporter, "report", noted)
    [(_, record)] = audit_batches.encode(frame([event("02 09:00")]), 1, 0, "")
    connection = Connection(bootstrap)
    with closing(Services(connection, ensure_topics(connection, prefix, PARTITIONS))) as services:
        for topic, number in services.audit_partitions:
            services.sender().deliver(topic, [record] * RECORDS, partition=number)
        owner = agents.Agents(services, str(tmp_path))
        owner.assign(set(range(PARTITIONS)))
        for number in range(PARTITIONS) if slow_step == "take" else ():
            owner.take(number, 0, record)
        owner.tick(dict.fromkeys(range(PARTITIONS), RECORDS))
        if slow_step == "flush":
            owner.tick({})
        elif slow_step == "checkpoint":
            owner.save()
    assert clock.now >= 1_000 + PARTITIONS * STEP_S
    assert len(heard) == PARTITIONS
    for times in heard.values():
        assert max(b - a for a, b in pairwise([*times, clock.now])) <= STEP_S
