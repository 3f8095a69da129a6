"""What judging activity produces: findings for the alert consumer."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from pipeline.baseline.candidates import VolumeFindings
from pipeline.checks.common.failures import CheckFailure
from pipeline.model.cases import Case
from pipeline.model.day_notes import DayNote

_CASES = TypeAdapter(list[Case])
# The document is ordinary JSON. Its lines let a reader take the cases a group at a time.
_OPENING, _BETWEEN, _CLOSING = b'{"cases":[\n', b",\n", b"\n],"
_GROUP_CASES = 5_000


class QueryRun(BaseModel):
    """The run of a SQL check that some findings come from."""

    check: str
    # Whether the run could see everything, so that a condition which it lacks has ended.
    is_whole: bool
    at_us: int = 0


class Turn(NamedTuple):
    """Where an agent's findings stand in its partition's log, as offsets."""

    # How far the baselines behind them were right. For the other checks it is `offset`.
    learned_offset: int
    # They are what the records before this one give.
    offset: int
    # With them, every record before this one has had its effect on every day.
    settled_offset: int


@dataclass(frozen=True)
class _Days:
    """A range of days, less those that are spared."""

    first: int
    last: int
    spared: Container[int]
    is_overruled: Callable[[int], bool]

    def __contains__(self, day: Any) -> bool:
        if day is None or day in self.spared:
            return False
        return bool(self.first <= day <= self.last) and not self.is_overruled(day)


class Findings(BaseModel):
    """Every activity case and every note of some principals on some days.

    The list is complete: a case in that scope that it lacks has ceased to exist, and its alert is
    withdrawn.
    """

    principals: list[str]
    # A partition's number and how many there are, if the scope is everybody who falls in it.
    whole_partition: tuple[int, int] | None = None
    first_day: int
    last_day: int
    # These days have lost events, so their cases can raise an alert but not lessen one.
    thinned_days: list[int] = []
    cases: list[Case]
    notes: list[DayNote] = []
    # The notes are being rebuilt from the evidence, and more follow. Nothing is judged by them yet.
    is_restoring: bool = False
    # Where a check raised. Its cases there are unknown, and so have not ceased to exist.
    failures: list[CheckFailure] = []
    # The ids of cases that no new event caused.
    corrections: list[str] = []
    # The ids of cases that only replayed history caused.
    quiet: list[str] = []
    # Read volume is judged apart from the other checks, so findings may speak for either or both.
    covers_rules: bool = True
    volume: VolumeFindings | None = None
    # Set when the cases are instead the rows of one run of this SQL check.
    query: QueryRun | None = None
    # More cases, in groups as `packed` gives them. Text takes a quarter of the room of objects.
    packed_cases: list[bytes] = Field(default=[], exclude=True)
    # From an agent. It travels in the message's header.
    turn: Turn | None = Field(default=None, exclude=True)
    # Set by the receiver: ranges of days on which newer findings have had their say.
    overruled: list[tuple[int, int]] = Field(default=[], exclude=True)

    @property
    def days(self) -> Container[int]:
        """The days on which what it lacks has ceased to exist."""
        spared = {*self.thinned_days, *(self.volume.spared_days if self.volume else ())}
        return _Days(self.first_day, self.last_day, spared, self.is_overruled)

    def is_overruled(self, day: int) -> bool:
        return any(first_day <= day <= last_day for first_day, last_day in self.overruled)

    def document(self) -> bytes:
        if not self.packed_cases:
            return self.model_dump_json().encode()
        rest = self.model_dump_json(exclude={"cases"}).encode().removeprefix(b"{")
        packed_cases = [
            piece
            for group in (*packed(self.cases), *self.packed_cases)
            for piece in (_BETWEEN, group)
        ]
        return b"".join((_OPENING, *packed_cases[1:], _CLOSING, rest))

    @classmethod
    def from_document(cls, document: bytes) -> "Findings":
        """Parse a message. Only its first group of cases is unpacked, to bound memory."""
        if not document.startswith(_OPENING):
            return cls.model_validate_json(document)
        end = document.rindex(_CLOSING)
        first, *packed_cases = document[len(_OPENING) : end].split(_BETWEEN)
        findings = cls.model_validate_json(_OPENING + first + document[end:])
        findings.packed_cases = packed_cases
        return findings


def packed(cases: list[Case]) -> Iterator[bytes]:
    for start in range(0, len(cases), _GROUP_CASES):
        yield _CASES.dump_json(cases[start : start + _GROUP_CASES])[1:-1]


def unpacked(group: bytes) -> list[Case]:
    return _CASES.validate_json(b"[" + group + b"]")
