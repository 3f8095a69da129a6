"""Turning a topic of plain JSON events into audit batches."""

import time
from collections import defaultdict

from pipeline.bus.lease import InOffice
from pipeline.bus.progress import Progress, ProgressBoard, Reporter
from pipeline.bus.services import Services
from pipeline.bus.tail import Place, Record, Tail
from pipeline.times import SECOND_US
from producers.live import Publisher
from producers.parsed import ReadOptions
from producers.read import read_documents

_GATHER_S = 0.1
_GATHER_RECORDS = 20_000


def run_relay(services: Services, in_office: InOffice) -> None:
    """Our own inlet. The position is saved after the events, so a crash repeats and never skips."""
    topic = services.topics["audit.raw"]
    publisher = Publisher(services, topic)
    reporter = Reporter(services.sender(), services.topics)
    with Tail(services.connection, wait_ms=200) as tail:
        board = ProgressBoard(tail, services.topics)
        places = tail.places_of(topic)
        tail.start_at(services.still_held(tail, ((p, board.position("relay", p)) for p in places)))
        while in_office():
            by_place: defaultdict[Place, list[tuple[int, bytes | None]]] = defaultdict(list)
            for record in _gather(tail):
                by_place[record.place].append((record.offset, record.value))
            options = ReadOptions(now_us=int(time.time() * SECOND_US))
            if by_place:
                publisher.publish([read_documents(d, str(p), options) for p, d in by_place.items()])
            positions = {str(place): offset for place, offset in tail.positions.items()}
            reporter.report(Progress(part="relay", positions=positions))


def _gather(tail: Tail) -> list[Record]:
    """A moment's wait turns a trickle of records into one batch."""
    records = tail.read(0.2)
    until = time.monotonic() + _GATHER_S
    while records and len(records) < _GATHER_RECORDS and (left := until - time.monotonic()) > 0:
        records += tail.read(left)
    return records
