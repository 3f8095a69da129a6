"""Getting records out of the topics: by the policy's retention, and at once.

A legal hold stops their expiry.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kafka import TopicPartition
from kafka.admin import ConfigResource

from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.topics import TOPIC_SPECS, Topics, describe_configs, not_shown
from pipeline.kafka.transactions import TransactionWriter
from pipeline.model.errors import UnreachableError
from pipeline.policy.evidence import EvidenceSettings

# For "topic key": the operator's own value, then any others that are our doing.
Choices = dict[str, list[int]]

CLOSE_SEGMENTS_EVERY_S = 86_400
_DAY_MS = 86_400_000
_LONGEST_MS = 2**63 - 1
_LEAST_LAG, _MOST_LAG = "min.compaction.lag.ms", "max.compaction.lag.ms"
# The settings that we govern, each with the value that stops removal. The least lag comes before
# the greatest, which Kafka does not allow to be below it.
_UNDER_HOLD = {
    "retention.ms": -1,
    "retention.bytes": -1,
    _LEAST_LAG: _LONGEST_MS,
    _MOST_LAG: _LONGEST_MS,
    "segment.ms": None,
}


def apply_retention(
    connection: Connection,
    topics: Topics,
    settings: EvidenceSettings,
    choices: Choices,
    remember: Callable[[Choices], None],
) -> None:
    """Set the topics' retention by the policy.

    `choices` is what was last remembered, so that a lifted hold can put things back.

    Raises UnreachableError, with what to do, if the cluster refuses to show or change a setting.
    """
    governed = {
        topics[role]: _limits(shape.config, settings) for role, shape in TOPIC_SPECS.items()
    }
    with connection.admin() as admin:
        found = describe_configs(admin, governed)
        hidden: dict[str, list[str]] = {}
        changes: dict[str, dict[str, str]] = {}
        during: Choices = {}
        after: Choices = {}
        for name, limits in governed.items():
            for key in limits:
                place = f"{name} {key}"
                if key not in found[name]:
                    hidden.setdefault(name, []).append(key)
                    # The operator's value is needed again once the setting is shown.
                    after |= {place: choices[place]} if place in choices else {}
                    continue
                now = int(found[name][key])
                chosen = choices[place][0] if now in choices.get(place, ()) else now
                wanted = (settings.legal_holds and _UNDER_HOLD[key]) or _within(limits[key], chosen)
                if key == _MOST_LAG:
                    least = (found[name] | changes.get(name, {})).get(_LEAST_LAG, 0)
                    wanted = max(wanted, int(least))
                if wanted != now:
                    changes.setdefault(name, {})[key] = str(wanted)
                    during[place] = [chosen, now, wanted]
                if wanted != chosen:
                    after[place] = [chosen, wanted]
        if changes:
            # First, so that a crash cannot make our value pass for the operator's.
            remember(after | during)
            _alter(admin, changes)
        remember(after)
    if hidden:
        raise UnreachableError(not_shown(hidden))


def delete_before(connection: Connection, offsets: Mapping[Partition, int]) -> None:
    """Make the records before these offsets unreadable. Brokers free the disk by the segment.

    Raises UnreachableError if the cluster refuses.
    """
    with connection.admin() as admin:
        admin.delete_records({TopicPartition(*place): at for place, at in offsets.items()})


def keys_before(
    reader: PartitionReader, place: Partition, cutoff_us: int, end: int | None = None
) -> set[str]:
    """The keys whose latest record has a value, and is from before the time and the offset."""
    is_old: dict[bytes, bool] = {}
    for record in reader.read_all(place):
        is_before = record.timestamp_ms * 1_000 < cutoff_us and (end is None or record.offset < end)
        is_old[record.key or b""] = is_before and record.value is not None
    return {key.decode(errors="replace") for key, goes in is_old.items() if goes}


def close_segments(writer: TransactionWriter, names: Iterable[str]) -> None:
    """Let Kafka compact topics that get no records, by a transaction that is aborted.

    Kafka compacts only closed segments, and closes one only when it has a record to add.
    """
    for name in names:
        writer.send(name, None, key="")
    writer.abort()


def _limits(created_with: Mapping[str, str], settings: EvidenceSettings) -> dict[str, int | None]:
    """A topic's governed settings, each with the most that it may be if there is no hold."""
    most = settings.retention_days * _DAY_MS
    limits: dict[str, int | None] = {}
    if created_with.get("retention.ms", "-1") != "-1":
        limits |= {"retention.ms": most, "retention.bytes": None}
    else:
        # Until a segment is closed, Kafka neither compacts it nor frees its disk.
        limits["segment.ms"] = _DAY_MS
    if _LEAST_LAG in created_with:
        limits[_LEAST_LAG] = most
    if _MOST_LAG in created_with:
        limits[_MOST_LAG] = min(most, int(created_with[_MOST_LAG]))
    return limits


def _within(limit: int | None, chosen: int) -> int:
    return chosen if limit is None else limit if chosen < 0 else min(chosen, limit)


def _alter(admin: Any, changes: dict[str, dict[str, str]]) -> None:
    resources = [ConfigResource("TOPIC", name, configs) for name, configs in changes.items()]
    results = admin.alter_configs(resources, raise_on_unknown=False).get("topic", {})
    if refused := [name for name in changes if results.get(name) != "OK"]:
        commands = (
            f"kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic {name} --add-config "
            + ",".join(f"{key}={value}" for key, value in sorted(changes[name].items()))
            for name in refused
        )
        raise UnreachableError(
            f"The cluster refused the change ({results.get(refused[0])}). Allow the workers "
            f"AlterConfigs, or run: {'; '.join(commands)}"
        )
