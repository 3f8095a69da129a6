"""Turning a topic of plain JSON events into audit batches."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from kafka import errors

from pipeline.bus.lease import InOffice
from pipeline.bus.patience import patiently
from pipeline.bus.progress import INLETS
from pipeline.bus.services import Services
from pipeline.bus.tail import ExpiredError, Place, Record, Tail
from pipeline.errors import InputError
from pipeline.times import SECOND_US
from producers.live import Feed
from producers.parsed import ReadOptions
from producers.read import read_documents
from producers.source_topic import Description, SourceTopic

log = logging.getLogger(__name__)

_GATHER_S = 0.1
_GATHER_RECORDS = 20_000
_GATHER_BYTES = 32 << 20
_LOOK_AT_TOPIC_S = 10
# Saved among the offsets, to say which topic they count in. No place is named without a slash.
_IDENTITY = "identity"


def run_relay(services: Services, inlet: str, in_office: InOffice) -> None:
    """One of our own raw topics."""
    feed = Feed(services, inlet, expected=False)
    topic = SourceTopic(services.connection, services.topics[INLETS[inlet]])
    relay(feed, topic, ReadOptions(now_us=0), in_office, skip_expired=services.skip_expired)


def relay(
    feed: Feed,
    topic: SourceTopic,
    options: ReadOptions,
    keep_going: Callable[[], bool],
    *,
    skip_expired: bool = False,
    once: bool = False,
) -> None:
    """A partition that the feed has never read is taken from its oldest record.

    With `once`, it returns on reaching what was the topic's end when it began.
    """
    while keep_going() and (found := _wait_for(topic, feed, keep_going)):
        if feed.positions.get(_IDENTITY, found.identity) != found.identity:
            log.warning(
                "%s is not the topic that the feed %s last read: it was made again, or is on "
                "another cluster. Reading it from its oldest record.",
                topic.name,
                feed.name,
            )
            feed.positions.clear()
        feed.positions[_IDENTITY] = found.identity
        with topic.explained():
            tail = Tail(topic.connection, wait_ms=200)
        with tail:
            with topic.explained():
                ends = tail.ends(found.places)
                tail.start_at(_resumed(feed, tail.starts(found.places), ends, skip_expired))
            look_at = time.monotonic() + _LOOK_AT_TOPIC_S
            while keep_going() and _step(feed, topic, tail, options):
                if once and all(tail.positions[place] >= end for place, end in ends.items()):
                    return
                topic.connection.on_wait()
                if time.monotonic() >= look_at:
                    if _describe(topic) != found:
                        break
                    look_at = time.monotonic() + _LOOK_AT_TOPIC_S


def _describe(topic: SourceTopic) -> Description | None:
    with topic.explained():
        return patiently(topic.connection, topic.describe)


def _wait_for(topic: SourceTopic, feed: Feed, keep_going: Callable[[], bool]) -> Description | None:
    if not (found := _describe(topic)):
        log.warning("The topic %s has been deleted. Waiting for it to be made again.", topic.name)
    while not found and keep_going():
        feed.save()
        time.sleep(1)
        found = _describe(topic)
    return found


def _resumed(
    feed: Feed, starts: Mapping[Place, int], ends: Mapping[Place, int], skip_expired: bool
) -> dict[Place, int]:
    offsets = {place: feed.positions.get(str(place), start) for place, start in starts.items()}
    if any(offset > ends[place] for place, offset in offsets.items()):
        # Where topics have no ids, this is the only sign of one that was made again.
        log.warning("The feed %s is past its topic's end, so it reads it all again.", feed.name)
        return dict(starts)
    for place, start in starts.items():
        if offsets[place] < start:
            lost = f"Offsets {offsets[place]} to {start - 1} of {place} expired unread."
            if not skip_expired:
                raise InputError(
                    f"{lost} To go on without them, start once with --skip-expired, then replay "
                    "the exports for that time."
                )
            log.warning("%s Going on without them.", lost)
            offsets[place] = start
    return offsets


def _step(feed: Feed, topic: SourceTopic, tail: Tail, options: ReadOptions) -> bool:
    """Pass on what has arrived. False if an offset is no longer in the topic."""
    by_place: defaultdict[Place, list[tuple[int, bytes | None]]] = defaultdict(list)
    with topic.explained():
        try:
            records = _gather(tail)
        except ExpiredError:
            return False
        except errors.LogTruncationError:
            log.warning("%s was cut back or made again, so all of it is read again.", topic.name)
            feed.positions.clear()
            return False
    for record in records:
        by_place[record.place].append((record.offset, record.value))
    if by_place:
        now = replace(options, now_us=int(time.time() * SECOND_US))
        feed.publish([read_documents(found, str(p), now) for p, found in by_place.items()])
    feed.save({str(place): offset for place, offset in tail.positions.items()})
    return True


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
