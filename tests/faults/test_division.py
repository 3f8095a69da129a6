"""Workers that divide the archiver's and the relay's partitions, and take over each other's."""

import signal
from collections import Counter
from contextlib import closing

import orjson
import psutil
import pytest

from auditline.app.status import read_status
from pipeline.evidence.store import Evidence
from pipeline.kafka.progress import FEED, INLET
from pipeline.kafka.reader import Partition
from pipeline.kafka.sender import Sender, new_producer
from tests.support.faults.rig import TRIPWIRE

PARTS = ("archiver", FEED + INLET)


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.long)])
def test_each_event_is_stored_once_as_workers_join_freeze_and_die(rig, exports, store, request):
    if store == "s3":
        rig.evidence = rig.settings["evidence"] = request.getfixturevalue("s3_url")
    raw, sent = [Partition(rig.topics["audit.raw"], n) for n in range(4)], Counter()

    def send(export):
        with closing(new_producer(rig.connection)) as producer:
            sender = Sender(rig.connection, producer)
            for number, line in enumerate(export.read_bytes().splitlines()):
                sender.send(raw[0].topic, line, partition=number % 4)
                sent[orjson.loads(line)["event_id"]] += 1
            sender.confirm()

    def wait_for_division(*workers):
        def is_divided():
            return all([rig.holder(f"{p}/{n}") for n in range(4)] == [*workers] for p in PARTS)

        rig.wait_for(is_divided, "the partitions to be divided")

    def status():
        found = read_status(rig.connection, rig.topics)
        return found, {part["part"]: part for part in found["parts"]}

    def is_stored():
        found, parts = status()
        return found["events_stored"] >= len(sent) and not any(parts[p]["lag"] for p in PARTS)

    first = rig.worker("archiver", "relay")
    wait_for_division(first, first, first, first)
    second = rig.worker("archiver", "relay", module=TRIPWIRE)
    elsewhere = rig.worker("archiver", evidence=rig.folder / "elsewhere")
    send(exports.audit[0])
    wait_for_division(first, first, second, second)
    rig.wait_for(lambda: "Working on" in elsewhere.output and is_stored(), "the first events")

    second.arm("events-unstored SIGSTOP")
    send(exports.audit[1])
    frozen = psutil.Process(second.pid)
    rig.wait_for(lambda: frozen.status() == psutil.STATUS_STOPPED, "the freeze")
    wait_for_division(first, first, first, first)
    rig.wait_for(is_stored, "the frozen worker's events")
    second.send(signal.SIGCONT)
    rig.wait_for(lambda: "StaleWriterError" in second.output, "its commit to be refused")
    elsewhere.terminate()
    wait_for_division(first, first, second, second)

    send(exports.audit[2])
    first.kill()
    send(exports.audit[3])
    wait_for_division(second, second, second, second)
    rig.wait_for(is_stored, "the dead worker's events")

    found, parts = status()
    assert found["events_stored"] == len(sent)
    assert all(parts[part]["running"] for part in PARTS)
    assert not any(name.startswith(tuple(f"{part}/" for part in PARTS)) for name in parts)
    assert Counter(Evidence(rig.evidence).events.scan().collect()["event_id"]) == sent
    assert Evidence(str(rig.folder / "elsewhere")).events.count() == 0
