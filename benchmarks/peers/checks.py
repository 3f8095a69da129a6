"""The two checks, for the Python peers. The framework keeps their state."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import orjson

from benchmarks.peers.job import Job

VOLUME, NON_MEMBER = "unusual_read_volume", "sensitive_read_by_non_member"
_SNAPSHOT = "metadataAndPermissionsSnapshot"
_CREDENTIAL = "generateTemporaryTableCredential"
_ACTIONS = frozenset(("getTable", _CREDENTIAL, _SNAPSHOT))
_WINDOW_MINUTES = 60

Document = dict[str, Any]


def is_read(event: Document) -> bool:
    return event["action_name"] in _ACTIONS and 200 <= event["response"]["status_code"] < 300


class Checks:
    def __init__(self, job: Job) -> None:
        self._limit = job.limit
        self._allowed: dict[str, set[str]] = {}
        for line in job.readers.read_text().splitlines():
            schema, principal = line.split("\t")
            self._allowed.setdefault(schema, set()).add(principal)

    def judge(
        self, read: Document, get: Callable[[str], Any], put: Callable[[str, Any], None]
    ) -> list[Document]:
        """A principal's reads must come in order of time."""
        principal, time = read["user_identity"]["email"], read["event_time"]
        table, day, minute = _table(read["request_params"]), time[:10], _minute(time[:16])
        found = []
        window: Any = get(principal) or (day, 0, 0, [], [])
        peak_day, peak, total, minutes, counts = window
        while minutes and minutes[0] <= minute - _WINDOW_MINUTES:
            del minutes[0]
            total -= counts.pop(0)
        if minutes and minutes[-1] == minute:
            counts[-1] += 1
        else:
            minutes.append(minute)
            counts.append(1)
        total, peak = total + 1, peak if day == peak_day else 0
        if total > self._limit and total > peak:
            peak = total
            found.append(_alert(VOLUME, principal, None, day, peak))
        put(principal, (day, peak, total, minutes, counts))
        is_data = read["action_name"] == _CREDENTIAL
        members = self._allowed.get(table.rpartition(".")[0]) if is_data else None
        if members is not None and principal not in members:
            key = f"{principal}\t{table}\t{day}"
            put(key, count := (get(key) or 0) + 1)
            found.append(_alert(NON_MEMBER, principal, table, day, count))
        return found


def _table(parameters: dict[str, str]) -> str:
    if securables := parameters.get("securables"):
        return str(orjson.loads(securables)[0]["full_name"])
    return parameters.get("full_name_arg") or parameters.get("table_full_name") or ""


@lru_cache(maxsize=16_384)
def _minute(time: str) -> int:
    return int(datetime.fromisoformat(f"{time}Z").timestamp()) // 60


def _alert(check: str, principal: str, table: str | None, day: str, count: int) -> Document:
    return {"check": check, "principal": principal, "object": table, "day": day, "count": count}
