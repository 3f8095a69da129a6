"""How many alerts there are of each kind, counted in one pass however many there are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.alerts import Alert, State
from pipeline.rules import custom
from pipeline.times import DAY_US, parse_iso


class Kind(NamedTuple):
    check: str
    owner_group: str
    state: State
    is_hit: bool
    # It says that a check could not run.
    is_failure: bool
    day: int | None


class Census:
    def __init__(self, alerts: Iterable[Alert]) -> None:
        self._counts = Counter(map(_kind_of, alerts))

    @classmethod
    def of(cls, alerts: "Counted") -> "Census":
        return alerts if isinstance(alerts, Census) else cls(alerts)

    def __iter__(self) -> Iterator[tuple[Kind, int]]:
        return iter(self._counts.items())


Counted = Iterable[Alert] | Census


def _kind_of(alert: Alert) -> Kind:
    day = parse_iso(alert.first_event_time) // DAY_US if alert.first_event_time else None
    is_failure = custom.FAILURE in alert.details
    return Kind(alert.check, alert.owner_group, alert.state, alert.is_hit, is_failure, day)
