"""Agents, the store and the alert folder together, under schedules that real Kafka is slow to give.

Each seed picks the order of events, facts and policy edits, and when each part runs, falls behind,
fails, or loses its partition and goes on. tests/integration/test_rejudging.py does it on Kafka.
"""

from itertools import pairwise
from random import Random

import pytest

from pipeline.catalog.context import Context
from pipeline.kafka.context_topic import Update
from pipeline.model.times import parse_iso
from pipeline.policy.schema import Policy
from producers.formats.sources import find_sources
from producers.parsers.common.parsed import ReadOptions
from producers.parsers.files import read_sources
from producers.publishing.new_facts import new_facts
from producers.replay.load import Load
from tests.support import oracle
from tests.support.schedules import Schedule
from tests.support.seeds import seeds
from tests.support.worlds import make_world


def check(seed, folder):
    world, rng = make_world(seed), Random(seed)
    paths = [world.write_audit(folder / "audit.jsonl"), *world.write_context(folder)]
    options = ReadOptions(now_us=parse_iso("2027-01-01"), as_of_us=parse_iso(world.as_of))
    with Load() as load:
        load.read(read_sources(find_sources(list(map(str, paths))), options), lambda _: None)
        [events] = load.sorter.in_order()
    cuts = [0, *sorted(rng.sample(range(1, events.height), 7)), events.height]
    steps = [events[start:end] for start, end in pairwise(cuts)] + [events.sample(15, seed=seed)]
    if rng.random() < 0.5:
        rng.shuffle(steps)
    facts = [[] for _ in range(4)]
    for fact in new_facts(Context(), load.listed, load.changes).facts:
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
        schedule.run_something(rng)
    alerts = schedule.drained()
    assert oracle.comparable(alerts) == oracle.expected(world, in_force)


@pytest.mark.parametrize("seed", seeds(200, 8))
def test_the_drained_alerts_are_the_oracles(seed, tmp_path):
    check(seed, tmp_path)
