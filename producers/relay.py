"""Turning a topic of plain JSON events into audit batches."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from pipeline.bus.lease import InOffice
from pipeline.bus.progress import INLET
from pipeline.bus.services import Services
from pipeline.bus.tail import Place, Record, Tail
from pipeline.times import SECOND_US
from producers.live import Feed
from producers.parsed import ReadOptions
from producers.read import read_documents

_GATHER_S = 0.1
_GATHER_RECORDS = 20_000
_GATHER_BYTES = 32 << 20
_LOOK_FOR_PARTITIONS_S = 30


def run_relay(services: Services, in_office: InOffice) -> None:
    """Our own inlet."""
    feed = Feed(services, INLET, expected=False)
    with Tail(services.connection, wait_ms=200) as tail:
        topic, options = services.topics["audit.raw"], ReadOptions(now_us=0)
        relay(services, feed, tail, topic, options, in_office)


def relay(
    services: Services,
    feed: Feed,
    tail: Tail,
    topic: str,
    options: ReadOptions,
    keep_going: Callable[[], bool],
) -> None:
    """A partition that the feed has never read is taken from its oldest record."""
    look_at = 0.0
    while keep_going():
        if time.monotonic() >= look_at:
            look_at = time.monotonic() + _LOOK_FOR_PARTITIONS_S
            if (places := tail.places_of(topic)) != list(tail.positions):
                saved = [
                    (p, feed.positions.get(str(p), at)) for p, at in tail.starts(places).items()
                ]
                tail.start_at(services.still_held(tail, sorted(saved)))
        by_place: defaultdict[Place, list[tuple[int, bytes | None]]] = defaultdict(list)
        for record in _gather(tail):
            by_place[record.place].append((record.offset, record.value))
        if by_place:
            now = replace(options, now_us=int(time.time() * SECOND_US))
            feed.publish([read_documents(found, str(p), now) for p, found in by_place.items()])
        feed.save({str(place): offset for place, offset in tail.positions.items()})


def _gather(tail: Tail) -> list[Record]:
    """A moment's wait turns a trickle of records into one batch."""
    records = tail.read(0.2)
    size = sum(len(record.value or b"") for record in records)
    until = time.monotonic() + _GATHER_S
    while 0 < len(records) < _GATHER_RECORDS and size < _GATHER_BYTES and time.monotonic() < until:
        more = tail.read(max(0, until - time.monotonic()))
        size += sum(len(record.value or b"") for record in more)
        records += more
    return records
