"""The principals and days of one partition that must be judged again, and why.

New events, late events, late facts and policy edits all end up here. Checkpoints store these field
names, so that nothing dirty is lost in a crash.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from pipeline.checks.common.readers import users_of
from pipeline.model.times import DAY_US, NEVER

LAST_DAY = NEVER // DAY_US
# More names than this save no reading, and every dirty day would hold them.
_MOST_NAMES = 2_000

Rename = Callable[[Iterable[str]], list[str]]


@dataclass
class Scope:
    """Some principals from some day on. It is false when there is nothing to do."""

    # The partition's first record whose effect is waiting here.
    since_offset: int = NEVER
    first_day: int = LAST_DAY
    # Those whose past is to be put right, which pages nobody.
    principals: set[str] = field(default_factory=set)
    everyone: bool = False
    # The time of each principal's earliest new event, and of the earliest that was not replayed.
    news_from_us: dict[str, int] = field(default_factory=dict)
    live_from_us: dict[str, int] = field(default_factory=dict)
    # Whoever used one of these counts among the `principals`, once `with_users` has found them.
    objects: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return self.since_offset != NEVER

    @property
    def names(self) -> set[str] | None:
        """Whom to judge. None means all of the partition's."""
        return None if self.everyone else self.principals | self.news_from_us.keys()

    def widen(self, other: "Scope") -> None:
        self.since_offset = min(self.since_offset, other.since_offset)
        self.first_day = min(self.first_day, other.first_day)
        self.principals |= other.principals
        self.objects |= other.objects
        self.everyone |= other.everyone or len(self.principals) + len(self.objects) > _MOST_NAMES
        if self.everyone:
            self.principals, self.objects = set(), set()
        _lower(self.news_from_us, other.news_from_us.items())
        _lower(self.live_from_us, other.live_from_us.items())

    def with_users(self, events: Callable[[], Iterable[pl.DataFrame]]) -> "Scope":
        """A copy that names those who used its `objects` in these events."""
        if not self.objects:
            return self
        users = users_of(self.objects, events())
        return replace(self, principals=self.principals | users, objects=set())

    def corrects(self, principal: str, last_us: int) -> bool:
        """Whether no new event can have caused something that ended at this time."""
        is_again = self.everyone or principal in self.principals
        return is_again and last_us < self.news_from_us.get(principal, NEVER)

    def is_news(self, principal: str, day: int) -> bool:
        return self.news_from_us.get(principal, NEVER) // DAY_US <= day

    def is_quiet(self, principal: str, last_us: int) -> bool:
        """Whether only replayed history can have caused something that ended at this time."""
        return principal in self.news_from_us and last_us < self.live_from_us.get(principal, NEVER)

    def rename(self, names_of: Rename) -> None:
        # A path can hold a person's name, and is spelled here otherwise than in their events.
        self.widen(Scope(everyone=bool(self.objects)))
        self.principals = set(names_of(self.principals))
        self.news_from_us = _renamed(self.news_from_us, names_of)
        self.live_from_us = _renamed(self.live_from_us, names_of)


@dataclass
class Relearn:
    """Baselines that are out of date, and what has been judged by them meanwhile."""

    wrong: Scope = field(default_factory=Scope)
    # Findings by such baselines lose to those of a worker that has put them right, even if that
    # worker had read less. So they are all made again afterwards.
    provisional: Scope = field(default_factory=Scope)


@dataclass
class Dirty:
    """Everything that a partition has yet to judge."""

    # On the days in memory. Read volume costs far more than the other checks, so it goes apart.
    rules: Scope = field(default_factory=Scope)
    volume: Scope = field(default_factory=Scope)
    # On closed days: each by itself for the other checks, and all later ones too for read volume.
    closed: dict[int, Scope] = field(default_factory=dict)
    baselines: Relearn = field(default_factory=Relearn)
    # Taken from those two, and being judged now. What becomes dirty meanwhile is judged after.
    judging: dict[int, Scope] = field(default_factory=dict)
    relearning: Relearn = field(default_factory=Relearn)
    # The evidence may have days that the partition does not know of, which are dirty too.
    unknown_days: Scope = field(default_factory=Scope)

    @property
    def has_closed_days(self) -> bool:
        return bool(self.closed or self.judging or self.baselines.wrong or self.relearning.wrong)

    @property
    def rules_offset(self) -> int:
        """Every record before this one has had its full effect on all checks but read volume."""
        scopes = (self.rules, self.unknown_days, *self.closed.values(), *self.judging.values())
        return min(scope.since_offset for scope in scopes)

    @property
    def baselines_offset(self) -> int:
        """Likewise, on the baselines."""
        return min(self.baselines.wrong.since_offset, self.relearning.wrong.since_offset)

    @property
    def volume_offset(self) -> int:
        return min(self.baselines_offset, self.volume.since_offset)

    def finish_judging(self) -> None:
        self.judging.clear()

    def give_up_judging(self) -> None:
        while self.judging:
            day, scope = self.judging.popitem()
            self.closed.setdefault(day, Scope()).widen(scope)

    def give_up_relearning(self) -> None:
        begun, self.relearning = self.relearning, Relearn()
        self.baselines.wrong.widen(begun.wrong)
        self.baselines.provisional.widen(begun.provisional)

    def rename(self, names_of: Rename) -> None:
        learning = (s for r in (self.baselines, self.relearning) for s in (r.wrong, r.provisional))
        days = (*self.closed.values(), *self.judging.values())
        for scope in (self.rules, self.volume, *learning, *days):
            scope.rename(names_of)


def _lower(times: dict[str, int], others: Iterable[tuple[str, int]]) -> None:
    for name, time_us in others:
        if time_us < times.get(name, NEVER):
            times[name] = time_us


def _renamed(times: Mapping[str, int], names_of: Rename) -> dict[str, int]:
    renamed: dict[str, int] = {}
    _lower(renamed, zip(names_of(times), times.values(), strict=True))
    return renamed
