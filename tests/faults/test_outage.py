"""A broker that goes away is waited for."""

import threading
import time
from contextlib import closing

import pytest

from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.sender import Sender, new_producer
from pipeline.kafka.topics import ensure_topics
from tests.support.brokers import cluster
from tests.support.faults.outcome import assert_exact, outcome_of
from tests.support.faults.rig import open_rig

# Longer than the session timeout, and than a request's timeout in the producers.
OUTAGE_S = 17


@pytest.fixture
def kafka(tmp_path):
    with cluster(tmp_path / "kafka") as started:
        yield started


class Backlog(threading.Thread):
    """Tries to send far more than a sender may hold."""

    RECORDS, RECORD_BYTES = 200, 500_000

    def __init__(self, connection, producer, topic):
        super().__init__(daemon=True)
        self.accepted = 0
        self._sender, self._topic = Sender(connection, producer), topic

    def run(self):
        for _ in range(self.RECORDS):
            self._sender.send(self._topic, bytes(self.RECORD_BYTES))
            self.accepted += 1
        self._sender.confirm()


@pytest.mark.long
def test_replay_and_worker_outlast_an_outage_in_bounded_memory(tmp_path, kafka, exports, expected):
    connection = Connection(kafka.bootstrap)
    place = Partition(ensure_topics(connection, "backlog", 1)["findings"])
    with open_rig(tmp_path, connection) as rig, closing(new_producer(connection)) as producer:
        producer.partitions_for(place.topic)
        backlog = Backlog(connection, producer, place.topic)
        worker = rig.worker()
        rig.wait_for_holder("agent/0")
        replay = rig.start("replay", *exports.everything, "--speed", 100_000, "--wait")
        replay.must_live = True
        rig.wait_for(lambda: rig.sent() > exports.rows / 10, "events to flow")
        kafka.kill(1)
        back_at = time.monotonic() + OUTAGE_S
        backlog.start()
        rig.wait_for(lambda: time.monotonic() > back_at, "the outage to end")
        rig.wait_for(lambda: "Waiting for the Kafka broker" in replay.output, "a word to the user")
        assert 0 < backlog.accepted * Backlog.RECORD_BYTES < 20 << 20

        kafka.start(1)
        replay.succeed()
        backlog.join()
        assert worker.is_alive
        rig.finish()
        assert_exact(outcome_of(rig), expected)
    with PartitionReader(connection) as reader:
        assert reader.ends([place]) == {place: Backlog.RECORDS}


@pytest.mark.long
def test_clients_find_the_successor_of_a_dead_leader(tmp_path):
    with cluster(tmp_path, nodes=3) as kafka:
        connection = Connection(kafka.bootstrap)
        topic = ensure_topics(connection, "three", 1)["findings"]
        with closing(new_producer(connection)) as producer, PartitionReader(connection) as reader:
            sender = Sender(connection, producer)
            sender.deliver(topic, [b"before"])
            assert [record.value for record in reader.read_all(Partition(topic))] == [b"before"]
            with connection.admin() as admin:
                (partition,) = admin.describe_topics([topic])[0]["partitions"]
            kafka.kill(partition["leader_id"])
            assert sender.deliver(topic, [b"after"]) == range(1, 2)
            reader.start_at({Partition(topic): 1})
            assert [record.value for record in reader.read_to({Partition(topic): 2})] == [b"after"]


def test_offsets_are_asked_again_while_only_some_leaders_are_known(rig, monkeypatch):
    with PartitionReader(rig.connection) as reader:
        metadata = reader._consumer._cluster
        leader_of, unknown = metadata.leader_for_partition, [-1] * 2

        def leader_late(partition):
            return unknown.pop() if partition.partition and unknown else leader_of(partition)

        reader.ends(rig.audit)
        monkeypatch.setattr(metadata, "leader_for_partition", leader_late)
        assert reader.ends(rig.audit) == dict.fromkeys(rig.audit, 0)
    assert not unknown
