"""Times, as whole microseconds since 1970 in UTC. Days and minutes are counted from there too."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
DAY_US = 24 * 60 * MINUTE_US
ALWAYS = -(2**62)
NEVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ZONE_NAME = re.compile(r"(Z|[+-]\d\d:\d\d)\[[\w/+:-]+\]$")
_UNIT_MINUTES = {"w": 10_080, "d": 1_440, "h": 60, "m": 1, "min": 1}


def now_us() -> int:
    """The wall clock. Checks never read it."""
    return to_us(datetime.now(UTC))


def to_us(moment: datetime) -> int:
    """Convert a datetime. One without a zone is taken as UTC, whatever the machine's zone."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


def from_us(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def iso(time_us: int) -> str:
    """ISO 8601 with a Z, and only as many fraction digits as the time needs (0, 3 or 6)."""
    minute, rest_us = divmod(time_us, MINUTE_US)
    digits = str(rest_us + 100 * SECOND_US)
    fraction = digits[3:] if rest_us % 1000 else digits[3:6] if rest_us % SECOND_US else ""
    return f"{_iso_minute(minute)}{digits[1:3]}{fraction and '.'}{fraction}Z"


@lru_cache(maxsize=16_384)
def _iso_minute(minute: int) -> str:
    return from_us(minute * MINUTE_US).isoformat()[:17]


def parse_datetime(text: str) -> datetime:
    """ISO 8601. The zone's name that Java adds is dropped, since the offset settles the time."""
    return datetime.fromisoformat(_ZONE_NAME.sub(r"\1", text) if "[" in text else text)


def parse_iso(text: str) -> int:
    return to_us(parse_datetime(text))


def date_of(day: int) -> date:
    return from_us(day * DAY_US).date()


def day_of(when: date) -> int:
    return (when - _EPOCH.date()).days


def parse_minutes(text: str) -> int:
    """The minutes in a length such as `5m`, `1h` or `7d`."""
    found = re.fullmatch(r"\s*(\d{1,6})\s*(w|d|h|min|m)\s*", text.lower())
    if not found:
        raise ValueError(f"{text!r} is not a length of time; write it like 5m, 1h or 7d")
    return int(found[1]) * _UNIT_MINUTES[found[2]]


def format_minutes(minutes: int) -> str:
    if minutes > 1_440 and minutes % 1_440 == 0:
        return f"{minutes // 1_440}d"
    return f"{minutes // 60}h" if minutes and minutes % 60 == 0 else f"{minutes}m"


# Later times leave no room for the arithmetic that questions do with them.
_TIMES = range(parse_iso("9999-01-01"))


class AsOf(NamedTuple):
    """The value of `--as-of`: a moment or, for a bare date, that whole UTC day."""

    first_us: int
    # The last moment that counts. Today's is now: its remaining hours have not happened.
    last_us: int
    # What a length such as `7d` counts back from. For a date, the midnight that ends it.
    end_us: int

    def is_unfinished_day(self, now_us: int) -> bool:
        """Whether it is a bare date that has yet to end."""
        return self.first_us < self.end_us and now_us < self.end_us


def parse_as_of(text: str | None, now_us: int) -> AsOf:
    """Parse `--as-of`, where None is now. Raises ValueError unless it is from 1970 to 9998."""
    if text is None:
        return AsOf(now_us, now_us, now_us)
    if (first_us := parse_iso(text)) not in _TIMES:
        raise ValueError(f"{text!r} is out of range")
    try:
        end_us = (day_of(date.fromisoformat(text)) + 1) * DAY_US
    except ValueError:
        return AsOf(first_us, first_us, first_us)
    return AsOf(first_us, now_us if first_us <= now_us < end_us else end_us - 1, end_us)
