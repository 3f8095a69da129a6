"""Alerts by id, with only the ids in memory. One mistake in a policy can raise millions."""

import sqlite3
from collections.abc import Iterable, Iterator, MutableMapping, ValuesView
from contextlib import contextmanager
from itertools import chain, islice

from pipeline.model.alerts import Alert
from pipeline.model.errors import StorageError

# An alert takes up to 4 KB as an object and a document.
_IN_MEMORY = 20_000
_PAGE = 2_000
# Old releases of SQLite take at most 999 values.
_AT_ONCE = 499


class AlertMap(MutableMapping[str, Alert]):
    """A mapping for one thread. Alerts that rarely change move to a temporary SQLite file."""

    def __init__(self, alerts: Iterable[Alert] = ()) -> None:
        """Of several under one id, the last counts."""
        # Numbered in order of arrival, so the file only grows at its end and needs no index.
        self._rows: dict[str, int] = {}
        self._next_row = 0
        self._recent: dict[str, Alert] = {}
        # Of recent alerts, those that somebody has already had to write out.
        self._documents: dict[str, bytes] = {}
        self._file: sqlite3.Connection | None = None
        for alert in alerts:
            self[alert.id] = alert

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, alert_id: object) -> bool:
        return alert_id in self._rows

    def __getitem__(self, alert_id: str) -> Alert:
        return self._recent.get(alert_id) or Alert.of_own_document(self.document(alert_id))

    def __setitem__(self, alert_id: str, alert: Alert) -> None:
        if alert_id in self._rows:
            self._recent.pop(alert_id, None)
            self._documents.pop(alert_id, None)
        else:
            self._rows[alert_id] = self._next_row
            self._next_row += 1
        self._recent[alert_id] = alert
        if len(self._recent) > _IN_MEMORY:
            self._put_away(_IN_MEMORY // 4)

    def __delitem__(self, alert_id: str) -> None:
        row = self._rows.pop(alert_id)
        self._recent.pop(alert_id, None)
        self._documents.pop(alert_id, None)
        if self._file:
            with _explained(), self._file:
                self._file.execute("DELETE FROM alerts WHERE row = ?", (row,))

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._rows))

    def document(self, alert_id: str) -> bytes:
        if document := self._documents.get(alert_id):
            return document
        if alert := self._recent.get(alert_id):
            document = self._documents[alert_id] = alert.document()
            return document
        row, query = self._rows[alert_id], "SELECT document FROM alerts WHERE row = ?"
        assert self._file
        with _explained():
            return bytes(self._file.execute(query, (row,)).fetchone()[0])

    def values(self) -> ValuesView[Alert]:
        """Every alert. It is safe to replace one while iterating."""
        return _Alerts(self)

    def each(self) -> Iterator[Alert]:
        if not self._file:
            yield from list(self._recent.values())
            return
        for first in range(0, self._next_row, _PAGE):
            self._put_away(len(self._recent))
            query = "SELECT document FROM alerts WHERE row >= ? AND row < ? ORDER BY row"
            with _explained():
                page = self._file.execute(query, (first, first + _PAGE)).fetchall()
            yield from (Alert.of_own_document(document) for (document,) in page)

    def _put_away(self, count: int) -> None:
        ids = list(islice(self._recent, count))
        rows = [(self._rows[alert_id], self.document(alert_id)) for alert_id in ids]
        with _explained():
            if not self._file:
                self._file = sqlite3.connect("", check_same_thread=False)
                self._file.executescript(
                    "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF;"
                    "PRAGMA cache_size = -16000;"
                    "CREATE TABLE alerts (row INTEGER PRIMARY KEY, document BLOB)"
                )
            with self._file:
                # Many to a statement, since each gives up the interpreter's lock.
                for start in range(0, len(rows), _AT_ONCE):
                    some = rows[start : start + _AT_ONCE]
                    marks = ", ".join(["(?, ?)"] * len(some))
                    values = list(chain.from_iterable(some))
                    self._file.execute(f"INSERT OR REPLACE INTO alerts VALUES {marks}", values)
        for alert_id in ids:
            del self._recent[alert_id], self._documents[alert_id]


class _Alerts(ValuesView[Alert]):
    _mapping: AlertMap

    def __iter__(self) -> Iterator[Alert]:
        return self._mapping.each()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"Cannot keep alerts in a temporary file: {error}. Nothing is lost. Each alert needs "
            "about 1 KB: free some space or name another folder in TMPDIR, then start again."
        ) from None
