"""The alert consumer's state in Kafka: the alerts, and the fences topic that commits with them."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from pydantic import BaseModel, Field

from consumers.common.stale_findings import Fences
from pipeline.alerts.alert_map import AlertMap
from pipeline.alerts.history_alerts import NoteAges
from pipeline.baseline.candidates import Candidate, DaySummary
from pipeline.checks.common.failures import UNJUDGED, CheckFailure
from pipeline.checks.common.history import Notes, saved_notes
from pipeline.kafka import envelope
from pipeline.kafka.reader import PartitionReader
from pipeline.kafka.services import Services
from pipeline.kafka.topic_retention import keys_before
from pipeline.kafka.transactions import TransactionWriter
from pipeline.model.alerts import Alert
from pipeline.model.day_notes import DayNote
from pipeline.model.times import NEVER

POSITIONS = "fences"
# Raise it when a release makes the checks on facts find something else in the same facts.
MEANINGS = 2


class Positions(Fences):
    """How far the alert consumer has got in each of its inputs."""

    runs_offset: int = 0
    # The time of the earliest run that was ever judged. If it is gone, some runs have expired.
    first_run_us: int = NEVER
    # The MEANINGS by which the facts before `context_position` were judged.
    meanings: int = 1
    note_ages: NoteAges = Field(default_factory=NoteAges)


class AlertState(NamedTuple):
    """Everything that the fences topic holds."""

    positions: Positions
    volume: list[Candidate | DaySummary]
    failures: list[CheckFailure]
    # Parsed as they are taken, since there is one for every active day of every principal.
    notes: Iterator[DayNote]


def new_alert_writer(services: Services) -> closing[TransactionWriter]:
    """This fences the former writer, so call it before reading the state."""
    return closing(TransactionWriter(services.connection, f"{services.topics.prefix}.alerts"))


def load_alerts(services: Services, reader: PartitionReader) -> tuple[AlertMap, int]:
    """The current alerts, and the offset after the topic's last record."""
    alerts, end = AlertMap(), 0
    for record in reader.read_all(services.place("alerts")):
        end = record.offset + 1
        if record.value is None:
            alerts.pop((record.key or b"").decode(errors="replace"), None)
            continue
        # The archiver reports a stranger's record.
        with suppress(ValueError):
            alert = Alert.of_document(record.value)
            alerts[alert.id] = alert
    return alerts, end


def delete_expired_alerts(
    services: Services, reader: PartitionReader, writer: TransactionWriter
) -> None:
    """Write a tombstone for each alert that retention has taken from the evidence."""
    place = services.place("alerts")
    for expired in (each for each in services.context.log.expired_since(0) if each.alerts):
        for key in keys_before(reader, place, expired.before_us).intersection(expired.alerts):
            writer.send(place.topic, None, key=key)
        writer.commit()


def load_state(services: Services, reader: PartitionReader) -> AlertState:
    latest: dict[str, memoryview] = {}
    for record in reader.read_all(services.place("fences")):
        key = (record.key or b"").decode(errors="replace")
        if record.value is None and key != POSITIONS:
            latest.pop(key, None)
        with suppress(envelope.MalformedRecordError):
            latest[key] = envelope.unseal(_kind_of(key), record.value)[1]
    positions = envelope.decompress(latest.pop(POSITIONS)) if POSITIONS in latest else b"{}"
    days = [latest.pop(key) for key in list(latest) if _kind_of(key) == "note"]
    notes = (note for day in days for note in saved_notes(day))
    state = AlertState(Positions.model_validate_json(positions), [], [], notes)
    for key, packed in latest.items():
        document = envelope.decompress(packed)
        if _kind_of(key) == UNJUDGED:
            state.failures.append(CheckFailure.model_validate_json(document))
        else:
            model = DaySummary if key.startswith("tally") else Candidate
            state.volume.append(model.model_validate_json(document))
    return state


def send_state(
    services: Services, writer: TransactionWriter, changes: Iterable[tuple[str, BaseModel | None]]
) -> None:
    """Write keys of the fences topic. A value of None deletes its key."""
    for key, model in changes:
        record = None
        if model is not None:
            record = envelope.seal(
                _kind_of(key), {}, envelope.compress(model.model_dump_json().encode())
            )
        writer.send(services.topics["fences"], record, key=key)


def send_notes(services: Services, writer: TransactionWriter, notes: Notes) -> None:
    """Write the notes that have changed.

    They are small and many, so compressing each would gain little and give up the interpreter's
    lock each time.
    """
    for key, value in notes.take_unsaved():
        record = None if value is None else envelope.seal("note", {}, value)
        writer.send(services.topics["fences"], record, key=key)


def _kind_of(key: str) -> str:
    if key == POSITIONS:
        return "fences"
    if key.startswith("note/"):
        return "note"
    return UNJUDGED if key.startswith(UNJUDGED) else "volume"
