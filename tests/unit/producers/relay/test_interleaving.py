from random import Random

import polars as pl
import pytest

from pipeline.kafka.reader import Partition
from producers.relay import interleaving
from producers.relay.interleaving import Interleaver
from tests.support.builders import event, frame

FAST, SLOW = Partition("raw", 0), Partition("raw", 1)


def hours(count):
    return frame([event(f"{2 + hour // 24:02} {hour % 24:02}:00") for hour in range(count)])


def take(order, positions, behind, **read):
    batches = {{"fast": FAST, "slow": SLOW}[name]: events for name, events in read.items()}
    times = {place: events["event_time"] for place, events in batches.items()}
    return order.take(pl.concat([frame([]), *batches.values()]), times, positions, behind)


@pytest.mark.parametrize("seed", range(5))
def test_a_backlog_read_unevenly_comes_out_whole_and_nothing_unsent_is_counted_safe(seed):
    rng, logs = Random(seed), {"fast": hours(400), "slow": hours(400)}
    places, positions = {"fast": FAST, "slow": SLOW}, {FAST: 0, SLOW: 0}
    order, given = Interleaver(positions), frame([])
    while behind := [place for place, offset in positions.items() if offset < 400]:
        read = {}
        for name, most in (("fast", 150), ("slow", 12)):
            if (place := places[name]) in behind and place not in order.ahead:
                read[name] = logs[name].slice(positions[place], rng.randint(1, most))
                positions[place] += read[name].height
        behind = [place for place in behind if positions[place] < 400]
        given = given.vstack(take(order, positions, behind, **read))
        for name, place in places.items():
            safe = logs[name]["event_id"][: order.safe_positions[place]]
            assert set(safe) <= set(given["event_id"])
    assert sorted(given["event_id"]) == sorted(pl.concat(logs.values())["event_id"])
    assert given["event_time"].is_sorted()
    assert order.safe_positions == positions


def test_a_partition_that_seems_behind_and_sends_nothing_does_not_hold_events_for_ever():
    order, positions = Interleaver({FAST: 0, SLOW: 0}), {FAST: 9, SLOW: 0}
    assert take(order, positions, [SLOW], fast=hours(9)).is_empty()
    assert sum(take(order, positions, [SLOW]).height for _ in range(10)) == 9
    assert order.safe_positions == positions


def test_order_gives_way_to_memory(monkeypatch):
    monkeypatch.setattr(interleaving, "_MOST_HELD_EVENTS", 8)
    order = Interleaver({FAST: 0, SLOW: 0})
    assert take(order, {FAST: 9, SLOW: 0}, [SLOW], fast=hours(9)).height == 9


def test_the_slowest_partition_is_not_paused_when_its_time_goes_back():
    order, log = Interleaver({FAST: 0, SLOW: 0}), hours(60)
    take(order, {FAST: 1, SLOW: 1}, [FAST, SLOW], fast=log[50:], slow=log[40:50])
    take(order, {FAST: 2, SLOW: 2}, [FAST, SLOW], fast=log[50:], slow=log[:10])
    assert order.ahead == [FAST]


def test_events_wait_for_the_backlog_of_another_worker():
    order, log = Interleaver({FAST: 0}), hours(9)
    times, other_us = {FAST: log["event_time"]}, log["event_time"].dt.epoch("us")[3]
    assert order.take(log, times, {FAST: 9}, [], other_us).height == 4
    assert order.safe_positions == {FAST: 0}
    assert order.take(log.clear(), {}, {FAST: 9}, []).height == 5


def test_live_events_do_not_wait_for_a_partition_that_is_a_moment_behind():
    order, positions = Interleaver({FAST: 0, SLOW: 0}), {FAST: 1, SLOW: 1}
    fast, slow = frame([event("02 09:01")]), frame([event("02 09:00")])
    assert take(order, positions, [SLOW], fast=fast, slow=slow).height == 2
