"""The principal-days on which a check raised an exception, and the one alert about each check."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from pipeline.checks.common.failures import UNJUDGED, CheckFailure
from pipeline.model.cases import Case
from pipeline.model.names import partition_of
from pipeline.model.times import date_of
from pipeline.model.wording import counted

# A day's principals are saved in this many records, so that each fits Kafka.
_RECORDS_A_DAY = 16
_NAMED = 20


class UnjudgedDays:
    """Holds each such principal-day until findings cover it without a failure."""

    def __init__(self) -> None:
        # Whether the alerts may differ since `cases` was last called.
        self.has_changed = False
        # By check and day, the cause for each principal.
        self._causes: defaultdict[tuple[str, int], dict[str, str]] = defaultdict(dict)
        self._unsaved: set[tuple[str, int]] = set()
        # Of what the alert consumer judges itself, and so judges again whenever it starts.
        self._own: list[CheckFailure] = []

    @property
    def first_day(self) -> int | None:
        """The earliest day that the agents must judge again."""
        return min((day for _, day in self._causes), default=None)

    def principals(self) -> set[str]:
        return {name for held in self._causes.values() for name in held}

    def covers(self, check: str, day: int, principal: str) -> bool:
        return principal in self._causes.get((check, day), ())

    def restore(self, failure: CheckFailure) -> None:
        assert failure.day is not None
        self._causes[failure.check, failure.day] |= dict.fromkeys(failure.principals, failure.cause)

    def take(
        self,
        failures: Iterable[CheckFailure],
        is_covered: Callable[[str], bool],
        principals: set[str],
        days: Container[int],
    ) -> None:
        """Replace what is held of the covered checks, for these principals on these days."""
        new: defaultdict[tuple[str, int], dict[str, str]] = defaultdict(dict)
        for failure in failures:
            if failure.day is not None and failure.day in days:
                names = principals.intersection(failure.principals)
                new[failure.check, failure.day] |= dict.fromkeys(names, failure.cause)
        for check, day in new.keys() | self._causes.keys():
            if day in days and is_covered(check):
                held = self._causes.get((check, day), {})
                others = {name: cause for name, cause in held.items() if name not in principals}
                self._put(check, day, others | new[check, day])

    def take_local(self, failures: list[CheckFailure]) -> None:
        self.has_changed |= failures != self._own
        self._own = failures

    def keep_only(self, checks: Container[str]) -> None:
        self.has_changed = True
        for check, day in [key for key in self._causes if key[0] not in checks]:
            self._put(check, day, {})

    def rename(self, names_of: Callable[[Iterable[str]], list[str]]) -> None:
        for (check, day), held in list(self._causes.items()):
            self._put(check, day, dict(zip(names_of(held), names_of(held.values()), strict=True)))

    def take_unsaved(self) -> Iterator[tuple[str, CheckFailure | None]]:
        """What changed since the last call, as keys and values for a compacted topic."""
        unsaved, self._unsaved = self._unsaved, set()
        for check, day in unsaved:
            held, shares = self._causes.get((check, day), {}), defaultdict(list)
            for name in held:
                shares[partition_of(name, _RECORDS_A_DAY)].append(name)
            for number in range(_RECORDS_A_DAY):
                saved = None
                if names := shares[number]:
                    saved = CheckFailure(
                        check=check, cause=held[names[0]], day=day, principals=names
                    )
                yield f"{UNJUDGED}/{check}/{day}/{number}", saved

    def cases(self) -> list[Case]:
        self.has_changed = False
        by_check = defaultdict(list)
        for (check, day), held in sorted(self._causes.items()):
            cause = held[min(held)]
            by_check[check].append(
                CheckFailure(check=check, cause=cause, day=day, principals=[*held])
            )
        for failure in self._own:
            by_check[failure.check].append(failure)
        return [_case(check, failures) for check, failures in by_check.items()]

    def _put(self, check: str, day: int, causes: dict[str, str]) -> None:
        if causes != self._causes.get((check, day), {}):
            self.has_changed = True
            self._unsaved.add((check, day))
            self._causes[check, day] = causes
            if not causes:
                del self._causes[check, day]


def _case(check: str, failures: list[CheckFailure]) -> Case:
    days = Counter[str]()
    for failure in failures:
        if failure.day is not None:
            days[str(date_of(failure.day))] += len(failure.principals)
    names = sorted({name for failure in failures for name in failure.principals})
    said: dict[str, Any] = {"cause": failures[0].cause, "days": days, "principals": names[:_NAMED]}
    where = f" on {counted(days.total(), 'principal-day')}" if days else ""
    said["reason"] = f"it failed{where}: {said['cause']}"
    return Case(
        check=check,
        principal=None,
        apart=UNJUDGED,
        severity="high",
        first_us=None,
        last_us=None,
        summary=(
            f"The check {check} may be missing violations, because {said['reason']}. This is a bug "
            "in auditline. Nothing is lost: what it missed is judged once it is fixed"
        ),
        details={UNJUDGED: said},
    )
