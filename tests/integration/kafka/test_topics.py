"""Topics on a real Kafka that has an authorizer, and that compacts without delay."""

import time
from contextlib import closing, suppress

import pytest
from kafka import KafkaProducer, errors
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ResourcePattern,
    ResourceType,
)
from kafka.record import MemoryRecords

from pipeline.kafka.connection import Connection, is_refusal
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.topic_retention import apply_retention, close_segments
from pipeline.kafka.topics import describe_configs, ensure_topics
from pipeline.kafka.transactions import TransactionWriter
from pipeline.model.errors import InputError, UnreachableError
from pipeline.policy.evidence import EvidenceSettings
from tests.support.brokers import cluster, wait_until
from tests.support.commands import run
from tests.support.record_batches import read_in_batches

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kafka")


@pytest.fixture(scope="module")
def connection(folder):
    more = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "log.cleaner.backoff.ms": 50,
    }
    with cluster(folder, overrides=more) as kafka:
        yield Connection(kafka.bootstrap)


def hide_settings(connection, topic):
    resource = ResourcePattern(ResourceType.TOPIC, topic)
    rules = [
        ACL("User:*", "*", ACLOperation.ALL, ACLPermissionType.ALLOW, resource),
        ACL("User:*", "*", ACLOperation.DESCRIBE_CONFIGS, ACLPermissionType.DENY, resource),
    ]
    with connection.admin() as admin:
        for rule in rules:
            admin.create_acls([rule])
        wait_until(lambda: not describe_configs(admin, [topic])[topic], "the ACL")


def alter(connection, topic, config):
    with connection.admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", topic, config)])
        wait_until(lambda: config.items() <= describe_configs(admin, [topic])[topic].items(), topic)


def test_settings_that_the_cluster_hides_are_named_as_unchecked(connection, prefix, tmp_path):
    topics = ensure_topics(connection, prefix, 1)
    asked = ("status", "--bootstrap", connection.bootstrap, "--prefix", prefix, "--home", tmp_path)
    assert "not checked" not in run(*asked).err
    hide_settings(connection, topics["alerts"])
    said = run(*asked).err
    assert "not checked" in said
    assert f"min.compaction.lag.ms of {prefix}.alerts. Grant this user DescribeConfigs" in said


def test_retention_reports_a_hidden_topic_keeps_its_choice_and_does_the_others(connection, prefix):
    topics, remembered = ensure_topics(connection, prefix, 1), []
    hide_settings(connection, topics["audit"])
    choice = {f"{prefix}.audit retention.ms": [1_000, -1]}
    with pytest.raises(UnreachableError, match=rf"retention.bytes of {prefix}.audit\. Grant"):
        apply_retention(
            connection, topics, EvidenceSettings(retention_days=2), choice, remembered.append
        )
    assert choice.items() <= remembered[-1].items()
    assert remembered[-1][f"{prefix}.rejects retention.ms"][-1] == 2 * 86_400_000


def test_an_alerts_topic_that_compacts_within_a_day_is_refused_with_a_fix(connection, prefix):
    alerts = ensure_topics(connection, prefix, 1)["alerts"]
    alter(connection, alerts, {"min.compaction.lag.ms": "0", "max.compaction.lag.ms": "60000"})
    with pytest.raises(InputError, match="ms=0 and needs at least 86400000") as refused:
        ensure_topics(connection, prefix, 1)
    fix = str(refused.value).rpartition("--add-config ")[2]
    alter(connection, alerts, dict(pair.split("=") for pair in fix.split(",")))
    ensure_topics(connection, prefix, 1)
    # What the shortest retention of a policy sets.
    alter(connection, alerts, {"min.compaction.lag.ms": "86400000"})
    ensure_topics(connection, prefix, 1)


def test_a_writer_commits_all_or_nothing_and_is_fenced_by_its_successor(connection, prefix):
    place = Partition(topic := ensure_topics(connection, prefix, 1)["alerts"])
    with closing(TransactionWriter(connection, prefix)) as first:
        first.send_all(topic, [("a", b"1", [("news", b"true")]), ("b", None, None)])
        first.commit()
        first.send(topic, b"lost", key="c")
        with closing(TransactionWriter(connection, prefix)) as second:
            with pytest.raises(errors.KafkaError) as fenced:
                first.commit()
            second.send(topic, b"2", key="d")
            second.commit()
            second.send(topic, b"void", key="e")
            second.abort()
    assert not is_refusal(fenced.value)
    with PartitionReader(connection) as reader:
        reader.start_at({place: 0})
        records = list(reader.read_to({place: second.ends[topic]}))
    written = [(b"a", b"1", (("news", b"true"),)), (b"b", None, ()), (b"d", b"2", ())]
    assert [(each.key, each.value, each.headers) for each in records] == written
    assert records[-1].offset + 1 == second.ends[topic]


@pytest.mark.parametrize("kind", [ResourceType.TOPIC, ResourceType.TRANSACTIONAL_ID])
def test_a_writer_without_its_acl_is_refused_and_does_not_wait(connection, prefix, kind):
    denied = ResourcePattern(kind, prefix)
    with connection.admin() as admin:
        admin.create_topics({prefix: {"num_partitions": 1, "replication_factor": 1}})
        admin.create_acls([ACL("User:*", "*", ACLOperation.WRITE, ACLPermissionType.DENY, denied)])

    def write_until_refused():
        while True:
            with closing(TransactionWriter(connection, prefix)) as writer:
                writer.send(prefix, b"1", key="a")
                writer.commit()

    with pytest.raises(UnreachableError, match="Grant this user"), connection.explained():
        write_until_refused()


def has_an_empty_marker(partition_folder):
    try:
        records = MemoryRecords(min(partition_folder.glob("*.log")).read_bytes())
    except (FileNotFoundError, ValueError):
        # The cleaner is swapping the segment.
        return False
    return any(b.is_control_batch and not b.records_count for b in iter(records.next_batch, None))


def test_both_readers_pass_a_marker_that_compaction_has_emptied(connection, folder, prefix):
    config = {
        "cleanup.policy": "compact",
        "delete.retention.ms": "0",
        "min.cleanable.dirty.ratio": "0",
        "segment.ms": "1",
    }
    with connection.admin() as admin:
        shape = {"num_partitions": 1, "replication_factor": 1, "configs": config}
        admin.create_topics({prefix: shape})
    address = {"bootstrap_servers": connection.bootstrap}
    with closing(KafkaProducer(**address, transactional_id=prefix)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(prefix, b"aborted", b"key").get(30)
        # A successor aborts it, so the marker is all that Kafka keeps of this producer.
        with closing(KafkaProducer(**address, transactional_id=prefix)) as successor:
            successor.init_transactions()
    with closing(KafkaProducer(**address)) as producer:

        def is_emptied():
            producer.send(prefix, b"later", b"key").get(30)
            time.sleep(0.1)
            return has_an_empty_marker(folder / "node-1" / "data" / f"{prefix}-0")

        wait_until(is_emptied, "compaction")
        last = producer.send(prefix, b"last", b"key").get(30).offset
    place = Partition(prefix)
    assert read_in_batches(connection, place, 0, last + 1)[-1] == (last, b"last", None)
    with PartitionReader(connection, wait_ms=20) as reader:
        assert list(reader.read_all(place))[-1].value == b"last"


def test_a_name_leaves_the_disk_of_a_compacted_topic_that_gets_no_more_records(
    connection, folder, prefix
):
    topics = ensure_topics(connection, prefix, 1)
    alter(connection, topics["fences"], {"max.compaction.lag.ms": "1000"})
    logs = (folder / "node-1" / "data" / f"{topics['fences']}-0").glob

    def is_on_disk():
        with suppress(FileNotFoundError):
            return any(b"lopez" in path.read_bytes() for path in logs("*.log"))
        return True

    with closing(TransactionWriter(connection, prefix)) as writer:
        for value in (b"lopez", b"pseudonym"):
            writer.send(topics["fences"], value, key="key")
        writer.commit()
        time.sleep(1.5)
        assert is_on_disk()
        close_segments(writer, [topics["fences"]])
    wait_until(lambda: not is_on_disk(), "compaction")
    with PartitionReader(connection, wait_ms=20) as reader:
        assert [r.value for r in reader.read_all(Partition(topics["fences"]))] == [b"pseudonym"]


def test_an_earlier_releases_compacted_topics_get_deadlines_except_under_a_hold(connection, prefix):
    topics, remembered, never = ensure_topics(connection, prefix, 1), [{}], str(2**63 - 1)
    names, most = [topics["alerts"], topics["fences"]], "max.compaction.lag.ms"
    alter(connection, names[0], {most: never, "min.compaction.lag.ms": str(40 * DAY_MS)})
    alter(connection, names[1], {most: never})

    def comes_to(wanted, **settings):
        def lags():
            with connection.admin() as admin:
                return [config[most] for config in describe_configs(admin, names).values()]

        policy = EvidenceSettings(**settings)
        apply_retention(connection, topics, policy, remembered[-1], remembered.append)
        wait_until(lambda: lags() == list(map(str, wanted)), f"lags of {wanted}")

    comes_to([40 * DAY_MS, DAY_MS])
    comes_to([never, never], legal_holds=[{"reason": "Suit"}])
    comes_to([2 * DAY_MS, DAY_MS], retention_days=2)
