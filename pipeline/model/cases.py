"""A case: one violation as a check finds it, before it is given an owner and becomes an alert."""

import hashlib
from functools import lru_cache
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from pipeline.model.times import date_of

EVIDENCE_IDS = 20

Severity = Literal["low", "medium", "high", "critical"]
# The graver, the higher.
SEVERITY_RANKS: dict[Severity, int] = {name: n for n, name in enumerate(get_args(Severity))}


def is_graver(severity: Severity, than: Severity) -> bool:
    return SEVERITY_RANKS[severity] > SEVERITY_RANKS[than]


class Case(BaseModel):
    """The whole current value of one violation. A later case with the same id replaces it."""

    model_config = ConfigDict(frozen=True)

    check: str
    principal: str | None
    object: str | None = None
    # None for a standing condition, such as a direct grant.
    day: int | None = None
    # What else tells cases apart: a share's recipient, or the metastore of a table's namesake.
    apart: str = ""
    state: Literal["open", "resolved"] = "open"
    # Only where it differs from the check's own.
    severity: Severity | None = None
    # None when the case rests on a snapshot that has no time of its own.
    first_us: int | None
    last_us: int | None
    # For a standing condition: since when it has held without a break, as far as we know.
    since_us: int | None = None
    count: int = 1
    summary: str
    evidence: list[str] = []
    details: dict[str, Any] = {}

    @property
    def id(self) -> str:
        return case_id(self.check, self.principal, self.object, self.day, self.apart)


def case_id(
    check: str, principal: str | None, name: str | None, day: int | None, apart: str
) -> str:
    """Hash what identifies a case. Changing this would raise every stored alert anew."""
    key = "\0".join((check, principal or "", name or "", _date(day), apart))
    return hashlib.sha256(key.encode()).hexdigest()[:16]


@lru_cache(maxsize=1_024)
def _date(day: int | None) -> str:
    return "" if day is None else date_of(day).isoformat()
