"""Keeping the compacted incidents topic equal to the incidents of the alerts topic."""

import hashlib
import time

import orjson

from pipeline.alerts.incidents import IncidentFolder
from pipeline.kafka.reader import Record
from pipeline.model.alerts import Alert
from pipeline.model.incidents import Incident

# A record must fit a megabyte, and a standing incident can have any number of alerts.
_MOST_ITEMS = {"alerts": 5_000, "aliases": 5_000, "owner_groups": 30, "checks": 100}
# Folding again costs as much as the incidents that are touched are large, and alerts wait for it.
# So while findings keep coming, a slow fold is followed by a rest of so many times its length.
_SLOW_S, _REST = 0.05, 10
# So many alerts in one commit are a flood, and whatever is folded during it is soon outdated.
_FLOOD_ALERTS, _FLOOD_REST_S = 5_000, 5


def incident_record(incident: Incident) -> bytes:
    document = incident.model_dump()
    cut = {key: document[key][:most] for key, most in _MOST_ITEMS.items()}
    return orjson.dumps({**document, **cut, "alert_count": len(incident.alerts)})


class IncidentsTopic:
    """Says what to write. It keeps no state but the topic, which the first `changes` puts right."""

    def __init__(self) -> None:
        self._folder = IncidentFolder()
        # By key, a digest of what the topic holds.
        self._written: dict[str, bytes] = {}
        self._unconfirmed: set[str] = set()
        self._rests_until_s = 0.0
        # Alerts since the last `changes`.
        self._taken = 0

    def restore(self, record: Record) -> None:
        """Take the topic's records, in order, before the first `changes`."""
        key = (record.key or b"").decode(errors="replace")
        if record.value is None:
            self._written.pop(key, None)
        else:
            self._written[key] = _digest(record.value)
            self._unconfirmed.add(key)

    def take(self, alert: Alert) -> None:
        self._folder.take(alert)
        self._taken += 1

    @property
    def is_behind(self) -> bool:
        return self._folder.has_changes

    def changes(self, *, has_backlog: bool) -> list[tuple[str, bytes | None]]:
        """The keys and values to write, where None deletes. They count as written from now on."""
        if self._taken >= _FLOOD_ALERTS:
            self._rests_until_s = max(self._rests_until_s, time.monotonic() + _FLOOD_REST_S)
        self._taken = 0
        if has_backlog and time.monotonic() < self._rests_until_s:
            return []
        began_s = time.thread_time()
        values: dict[str, bytes | None] = dict.fromkeys(sorted(self._unconfirmed))
        self._unconfirmed = set()
        for key, incident in self._folder.changes():
            value = incident_record(incident) if incident else None
            if value and self._written.get(key) == _digest(value):
                values.pop(key, None)
            else:
                values[key] = value
        if (took_s := time.thread_time() - began_s) > _SLOW_S:
            self._rests_until_s = time.monotonic() + _REST * took_s
        # Deletions come last, so that a reader never sees an alert in no incident.
        gone = [key for key, value in values.items() if not value and key in self._written]
        for key in gone:
            del self._written[key]
        new = {key: value for key, value in values.items() if value}
        self._written |= {key: _digest(value) for key, value in new.items()}
        return [*new.items(), *((key, None) for key in gone)]


def _digest(value: bytes) -> bytes:
    return hashlib.blake2b(value, digest_size=16).digest()
