"""Agents, repair and the casebook together, under schedules that real Kafka is slow to give.

Each seed picks the order of events, facts and policy edits, and when each part runs, falls behind
or starts again from an old checkpoint. tests/integration/test_repair.py does the like on Kafka.
"""

from dataclasses import replace
from itertools import pairwise
from random import Random

import polars as pl
import pytest

from consumers.lanes import Fences, agent_lane, repair_lane
from consumers.repair import judge_day
from pipeline import batches
from pipeline.casebook import Casebook
from pipeline.context import Context
from pipeline.context_log import ContextLog, Update
from pipeline.events import IDENTITY, TIME_US
from pipeline.findings import RepairRequest
from pipeline.open_days import OpenDays
from pipeline.policy import Policy
from pipeline.times import DAY_US, parse_iso
from producers.load import Load
from producers.parsed import ReadOptions
from producers.read import find_sources, read_sources
from producers.snapshots import news
from tests import oracle
from tests.worlds import make_world


class Agent:
    def __init__(self, schedule, number):
        self.schedule, self.number, self.log = schedule, number, []
        self.saved = (0, 0, None, None)
        self.restart()

    def restart(self):
        self.offset, self.stamp, marks, held = self.saved
        lens = self.schedule.context.lens_at(self.stamp)
        self.days = OpenDays(lens, marks and replace(marks), held)

    def run(self, records, save):
        for stamp, _, events in self.log[self.offset : self.offset + records]:
            for lens, reach in self.schedule.context.steps(self.stamp, stamp):
                self.days.refocus(lens, reach)
            self.days.add(events)
            self.offset, self.stamp = self.offset + 1, max(self.stamp, stamp)
        findings, stale = self.days.flush()
        if findings:
            self.schedule.deliver(agent_lane(self.number), self.offset, findings)
        if stale:
            request = RepairRequest(partition=self.number, offset=self.offset, **stale._asdict())
            self.schedule.requests.append(request)
        if save:
            self.saved = (self.offset, self.stamp, replace(self.days.marks), self.days.held)


class Schedule:
    def __init__(self, partitions):
        self.context, self.fences, self.book = ContextLog(), Fences(), Casebook(Context())
        self.agents = [Agent(self, number) for number in range(partitions)]
        self.requests, self.repaired, self.sent = [], 0, []

    def publish(self, update):
        for record in update.records():
            self.context.take(self.context.position, record)
        self.book.take_context(self.context.context_at(self.context.position))
        for agent in self.agents:
            agent.log.append(batches.decode(batches.marker(self.context.position), whole=False))

    def send(self, events):
        self.sent.append(events)
        for number, record in batches.encode(events, len(self.agents), self.context.position, ""):
            self.agents[number].log.append(batches.decode(record, whole=False))

    def deliver(self, lane, turn, findings):
        header = {"lane": lane, "turn": turn}
        if not self.fences.is_stale(header):
            self.book.take_findings(findings, self.fences.admit(header, findings))
            self.book.revisions(0)

    def repair(self):
        requests, self.repaired = self.requests[self.repaired :], len(self.requests)
        if not requests:
            return
        stored = pl.concat(self.sent).unique(IDENTITY)
        lens = self.context.lens_at(self.context.position)
        for day in stored.select(TIME_US // DAY_US).to_series().unique():
            if due := [r for r in requests if r.first_day <= day <= r.last_day]:
                span = TIME_US.is_between(day * DAY_US - lens.lookback_us, (day + 1) * DAY_US - 1)
                findings = judge_day(day, stored.lazy().filter(span), due, lens, len(self.agents))
                self.deliver(repair_lane(day), self.repaired, findings)


def check(seed, folder):
    world, rng = make_world(seed), Random(seed)
    paths = [world.write_audit(folder / "audit.jsonl"), *world.write_context(folder)]
    options = ReadOptions(now_us=parse_iso("2027-01-01"), as_of_us=parse_iso(world.as_of))
    with Load() as load:
        load.read(read_sources(find_sources(list(map(str, paths))), options), lambda _: None)
        [events] = load.staging.in_order()
    cuts = [0, *sorted(rng.sample(range(1, events.height), 7)), events.height]
    steps = [events[start:end] for start, end in pairwise(cuts)] + [events.sample(15, seed=seed)]
    if rng.random() < 0.5:
        rng.shuffle(steps)
    facts = [[] for _ in range(4)]
    for fact in news(Context(), load.listed, load.changes).facts:
        rng.choice(facts).append(fact)
    policies = [rng.choice([world.policy, *world.policy_edits]) for _ in range(3)]
    for step in (*facts, *policies):
        steps.insert(rng.randint(0, len(steps)), step)

    schedule = Schedule(rng.choice([1, 2, 3]))
    for step in steps:
        if isinstance(step, dict):
            in_force = step
            schedule.publish(Update(policy=Policy.model_validate(step)))
        elif isinstance(step, list):
            schedule.publish(Update(facts=step))
        else:
            schedule.send(step)
        agent = rng.choice(schedule.agents)
        if rng.random() < 0.2:
            agent.restart()
        agent.run(rng.randint(0, 5), save=rng.random() < 0.3)
        if rng.random() < 0.3:
            schedule.repair()
    for agent in schedule.agents:
        agent.run(len(agent.log), save=False)
    schedule.repair()
    schedule.book.revisions(0)
    alerts = [alert.model_dump() for alert in schedule.book.current.values()]
    assert oracle.comparable(alerts) == oracle.expected(world, in_force)


@pytest.mark.parametrize("seed", range(200, 225))
def test_the_drained_alerts_are_the_oracles(seed, tmp_path):
    check(seed, tmp_path)
