"""Where an erased person's name stays, because auditline cannot change it there at once."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from pipeline.kafka.services import Services
from pipeline.kafka.topic_erasure import CLEARED
from pipeline.kafka.topic_retention import CLOSE_SEGMENTS_EVERY_S
from pipeline.kafka.topics import TOPIC_SPECS, describe_configs
from pipeline.model.text import decode_text
from pipeline.model.times import iso
from pipeline.privacy.erasures import Erasures

_NO_LIMIT_MS = 2**62
_NAMELESS = ("progress",)
_NOT_CLEARED = "To clear it, lift any legal hold, allow Delete on it, and erase again."
# An earlier release's topic, which nothing reads or clears.
_RETIRED = "repairs"
_REMARKS = {
    _RETIRED: "An earlier release made it and nothing reads it, so delete the topic.",
    **dict.fromkeys(CLEARED, _NOT_CLEARED),
    "alerts": "The latest revision of each alert has the pseudonym.",
    **dict.fromkeys(
        ("fences", "incidents", "reads"), "The latest record under each key has the pseudonym."
    ),
}


class InTopic(NamedTuple):
    """One topic that may still hold the name, and until when."""

    topic: str
    # None where the topic's settings promise no date.
    until: str | None
    why: str


def in_kafka(services: Services, cleared: Collection[str], now_us: int) -> list[InTopic]:
    """The topics that may hold the name, judged by the settings that they really have."""
    wanted = [role for role in TOPIC_SPECS if role not in (*_NAMELESS, *cleared)]
    with services.connection.admin() as admin:
        if services.topics[_RETIRED] in admin.list_topics():
            wanted.append(_RETIRED)
        configs = describe_configs(admin, [services.topics[role] for role in wanted])
    found = []
    for role in wanted:
        topic = services.topics[role]
        until_us, why = kept_until(role, configs[topic], now_us)
        why = f"{why} {_REMARKS.get(role, '')}".strip()
        found.append(InTopic(topic, None if until_us is None else iso(until_us), why))
    return found


def kept_until(role: str, config: Mapping[str, str], now_us: int) -> tuple[int | None, str]:
    """When a record written now has gone. Kafka frees a whole segment at a time."""
    if not {"cleanup.policy", "retention.ms", "segment.ms"} <= config.keys():
        return None, "The cluster does not show its settings to this login."
    retention_ms, segment_ms = int(config["retention.ms"]), int(config["segment.ms"])
    if role == "checkpoints":
        return None, "Unreadable after each agent's next checkpoint; on disk until a segment rolls."
    if "delete" in config["cleanup.policy"] and 0 <= retention_ms < _NO_LIMIT_MS:
        return _after(now_us, retention_ms + segment_ms), "By its retention.ms and segment.ms."
    if "compact" not in config["cleanup.policy"]:
        return None, "Its records do not expire."
    if (lag_ms := int(config.get("max.compaction.lag.ms", _NO_LIMIT_MS))) < _NO_LIMIT_MS:
        until_us = _after(now_us, lag_ms + segment_ms + CLOSE_SEGMENTS_EVERY_S * 1_000)
        return until_us, "By its max.compaction.lag.ms and segment.ms, if workers run."
    least_ms = int(config.get("min.compaction.lag.ms", 0))
    least = f", which can wait until {iso(_after(now_us, least_ms))} or later" if least_ms else ""
    return None, f"Until Kafka compacts it{least}. Set max.compaction.lag.ms for a deadline."


def lines_naming(path: Path, erasures: Erasures) -> list[int]:
    lines = decode_text(path.read_bytes()).split("\n")
    pairs = zip(lines, erasures.in_names(lines), strict=True)
    return [number for number, (before, after) in enumerate(pairs, 1) if before != after]


def _after(now_us: int, length_ms: int) -> int:
    """To the second, and no later than a date can be written."""
    return min(now_us // 1_000_000 + length_ms // 1_000 + 1, 253_402_300_799) * 1_000_000
