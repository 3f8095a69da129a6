"""Sending a load to Kafka. Running it twice, or again after a crash, adds nothing."""

import time
from collections.abc import Callable, Iterable, Iterator

import polars as pl

from pipeline import batches
from pipeline.bus.services import Services
from pipeline.context_log import Update
from pipeline.events import TIME_US, time_span
from pipeline.lineage import batches as link_batches
from pipeline.lineage.facts import lineage_news
from pipeline.policy import Policy
from pipeline.times import SECOND_US
from producers.load import Load
from producers.snapshots import news

_PACE_S = 0.1


def replay(
    services: Services,
    load: Load,
    policy: Policy | None,
    speed: float | None,
    on_events: Callable[[int], None],
) -> int:
    """Returns when Kafka holds it all, with the number of snapshot rows that were duplicates."""
    sender, feed, topics = services.sender(), services.context, services.topics
    feed.catch_up()
    facts, duplicate_rows = news(feed.latest, load.listed, load.changes)
    facts += lineage_news(feed.latest, load.links)
    in_force = feed.log.policies()[-1:]
    # The facts of all files come first, so that no event is judged without them.
    stamp = feed.publish(
        sender, Update(facts=facts, policy=None if in_force == [policy] else policy)
    )
    for record in link_batches.encode(load.links, load.id):
        sender.send(topics["lineage"], record)
    for reject in load.rejects():
        sender.reject(topics, reject)
    frames = load.staging.in_order()
    for events in _paced(frames, speed) if speed else frames:
        for partition, record in batches.encode(events, topics.partitions, stamp, load.id):
            sender.send(topics["audit"], record, partition=partition)
        on_events(events.height)
    sender.confirm()
    return duplicate_rows


def _paced(frames: Iterable[pl.DataFrame], speed: float) -> Iterator[pl.DataFrame]:
    """Release each event when its time comes, at `speed` event seconds a second."""
    started, origin_us = time.monotonic(), None
    for waiting in frames:
        if origin_us is None:
            origin_us = time_span(waiting)[0]
        while waiting.height:
            elapsed_us = min((time.monotonic() - started) * speed * SECOND_US, 2**61)
            due = waiting.select((origin_us + int(elapsed_us) >= TIME_US).sum()).item()
            if due:
                yield waiting[:due]
            waiting = waiting[due:]
            if waiting.height:
                time.sleep(_PACE_S)
