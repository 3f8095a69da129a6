"""Sensitive data was read from a network that is new to the principal.

People move about, so that alone is low. A new kind of client or a fresh token as well is how a
stolen credential looks, and is high.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from pipeline.catalog.context import Context
from pipeline.checks.common import check
from pipeline.checks.common.activity import Activity
from pipeline.checks.common.check import Check, Gap
from pipeline.checks.common.habits import HOUR_US
from pipeline.checks.common.history import History
from pipeline.checks.common.origin_notes import (
    INSIDE,
    NEEDS,
    SESSION_US,
    TOKEN,
    OriginDay,
    Reads,
    origin_days,
)
from pipeline.coverage.events import LEARNED_DAYS, Coverage
from pipeline.coverage.exports import Export
from pipeline.model.cases import EVIDENCE_IDS, Case, Severity
from pipeline.model.day_notes import DayNote
from pipeline.model.times import DAY_US, MINUTE_US, date_of
from pipeline.model.wording import counted, first_few

NAME = "sensitive_read_from_new_origin"

# A principal is judged once it has this many active days, the first `LEARNED_DAYS` ago or more.
_ACTIVE_DAYS = 4
# A network stays new for this long, or logging in before midnight would make it usual.
_NEW_US = 12 * HOUR_US
# How long a token is fresh: where one may have been used, and where a browser signed in instead.
_FRESH_US, _FRESH_UNUSED_US = 7 * DAY_US, 12 * HOUR_US
_COLLEAGUES = 3
# Habits are judged by this many of the latest active days.
_HABIT_DAYS = 20
_RANK = get_args(Severity).index


def summarise(activity: Activity) -> Iterator[DayNote]:
    for (principal, day), found in origin_days(activity).items():
        data = found.model_dump(mode="json", exclude_defaults=True)
        yield DayNote(kind=NAME, principal=principal, day=day, data=data)


@dataclass
class _Past:
    """What a principal's days so far have shown."""

    days: list[int] = field(default_factory=list)
    # How many of them show an address that is no cluster's.
    placed_days: int = 0
    first_used_us: dict[str, int] = field(default_factory=dict)
    # The network from which each kind of client was first used.
    clients: dict[str, str] = field(default_factory=dict)
    # Whether each day brought a new network.
    changes: list[bool] = field(default_factory=list)
    tokens: list[tuple[int, str]] = field(default_factory=list)
    # The worst that was said of each network while it was new.
    reported: dict[str, Severity] = field(default_factory=dict)
    last: OriginDay = field(default_factory=OriginDay)

    def add(self, day: int, note: OriginDay) -> None:
        is_new = not note.networks.keys() <= self.first_used_us.keys()
        self.changes.append(is_new or note.has_more_networks)
        self.days.append(day)
        self.placed_days += bool(note.networks)
        used = {reads.network: reads.since_us for reads in note.reads if reads.network}
        for network, time_us in (used | note.networks).items():
            self.first_used_us.setdefault(network, time_us)
        self.clients = note.clients | self.clients
        self.tokens += note.tokens
        self.last = note

    def is_new(self, network: str, time_us: int) -> bool:
        return network != INSIDE and time_us - self.first_used_us.get(network, time_us) <= _NEW_US

    def is_learned(self, day: int) -> bool:
        return len(self.days) >= _ACTIVE_DAYS and day - self.days[0] >= LEARNED_DAYS

    def keeps_moving(self, *, is_person: bool) -> bool:
        """Whether new networks are its habit. A person's first days show their usual places."""
        changes = self.changes[2 if is_person else 1 :][-_HABIT_DAYS:]
        return sum(changes) >= (max(3, len(changes) / 2) if is_person else 2)

    def keeps_making_tokens(self) -> bool:
        recent = set(self.days[-_HABIT_DAYS:])
        days = recent.intersection(time_us // DAY_US for time_us, _ in self.tokens)
        return len(days) >= max(3, len(recent) / 2)


class _Finding(NamedTuple):
    reads: Reads
    severity: Severity
    new_client: str | None
    # Its time and its event's id.
    token: tuple[int, str] | None
    # Why it is not as bad as it looks.
    excuse: str | None


def find(history: History) -> Iterator[Case]:
    # A day's verdict depends on what was said the day before.
    from_day = history.first_day - 1
    if not any("reads" in note.data for note in history.notes(NAME, history.first_day)):
        return
    if _keeps_to_usual_networks(history, from_day):
        return
    past = _Past()
    for note in history.notes(NAME):
        today = OriginDay.model_validate(note.data)
        if note.day >= from_day and today.reads and past.is_learned(note.day):
            found = list(_findings(history, note.day, today, past))
            for each in sorted(found, key=lambda each: _RANK(each.severity)):
                past.reported[each.reads.network or ""] = each.severity
            if found:
                yield _case(history.principal, note.day, found, past)
        past.add(note.day, today)


def _keeps_to_usual_networks(history: History, from_day: int) -> bool:
    """Whether the last weeks show that no read from this day on has a new network.

    It spares most principals a pass over their whole history.
    """
    usual, used = {INSIDE, None}, set[str | None]()
    for note in history.notes(NAME, from_day - _HABIT_DAYS):
        if note.day < from_day - 1:
            usual.update(note.data.get("networks", ()))
        else:
            day = OriginDay.model_validate(note.data)
            used.update(reads.network for reads in day.reads)
            used.add(day.evening.network if day.evening else None)
    return used <= usual


def _findings(history: History, day: int, today: OriginDay, past: _Past) -> Iterator[_Finding]:
    for reads in today.reads:
        evening = past.last.evening
        if reads.network is None and evening and reads.first_us < evening.until_us + SESSION_US:
            reads = reads.model_copy(update={"network": evening.network, "client": evening.client})
        if reads.network is None or not past.is_new(reads.network, reads.first_us):
            continue
        found, said = _weighed(history, day, reads, today, past), past.reported.get(reads.network)
        if found and (said is None or _RANK(found.severity) > _RANK(said)):
            yield found


def _weighed(
    history: History, day: int, reads: Reads, today: OriginDay, past: _Past
) -> _Finding | None:
    def is_new(client: str) -> bool:
        """Whether it was never used but from networks that are new."""
        place = past.clients.get(client) or today.clients.get(client)
        return place is not None and past.is_new(place, reads.first_us)

    has_token_login = reads.network in (*today.token_logins, *past.last.token_logins)
    clients = [reads.client, *([TOKEN] if has_token_login else [])]
    # Where only clusters' rows or no user agents were logged, every client would seem new.
    knows_clients = past.placed_days >= _ACTIVE_DAYS and bool(past.clients)
    new_client = next(filter(is_new, clients), None) if knows_clients else None
    has_browser = reads.network in (*today.browsers, *past.last.browsers)
    token = _fresh_token(history, reads, today, past, has_token_login or not has_browser)
    signs = bool(new_client) + bool(token)
    is_person = history.context.type_of(history.principal) == "person"
    severity: Severity = "high" if signs else "low"
    excuse = None
    if today.has_more_networks or past.keeps_moving(is_person=is_person):
        if not (new_client or (token and is_person)):
            return None
        if not (is_person and signs == 2):
            severity, excuse = "medium", "its networks often change"
    if _is_used_by_colleagues(history, reads.network or "", day):
        if not signs:
            return None
        severity, excuse = "low", "colleagues use that network"
    return _Finding(reads, severity, new_client, token, excuse)


def _fresh_token(
    history: History, reads: Reads, today: OriginDay, past: _Past, may_be_used: bool
) -> tuple[int, str] | None:
    if past.keeps_making_tokens():
        return None
    given = [(f.time_us, f.event_id) for f in history.context.about("token", history.principal)]
    from_us = reads.first_us - (_FRESH_US if may_be_used else _FRESH_UNUSED_US)
    made = (*past.tokens, *today.tokens, *given)
    return max((token for token in made if from_us <= token[0] <= reads.last_us), default=None)


def _is_used_by_colleagues(history: History, network: str, day: int) -> bool:
    """A share's recipients are outsiders, and their networks are no place of work."""
    others: set[str] = set()
    for note in history.mentioning(NAME, "networks", network, day):
        if history.context.type_of(note.principal) in ("person", "service_principal"):
            others |= {note.principal} - {history.principal}
        if len(others) >= _COLLEAGUES:
            return True
    return False


def _case(principal: str, day: int, found: list[_Finding], past: _Past) -> Case:
    severity = max((each.severity for each in found), key=_RANK)
    # A morning at a new home address is no part of the evening's theft.
    worst = {each.reads.network for each in found if each.severity == severity}
    found = sorted(
        (each for each in found if each.reads.network in worst),
        key=lambda each: (-_RANK(each.severity), each.reads.first_us),
    )
    first, every = found[0], [each.reads for each in found]
    tables = sorted({table for reads in every for table in reads.tables})
    networks = sorted(filter(None, worst))
    counts = [reads.rows for reads in every if reads.rows is not None]
    rows = sum(counts) if counts else None
    signs = [f"{first.new_client} for the first time"] if first.new_client else []
    if first.token:
        signs.append(f"a token made {_before(first.reads.first_us - first.token[0])}")
    summary = f"{principal} read {first_few(tables, 3)}"
    summary += "" if rows is None else f" ({counted(rows, 'row')})"
    summary += f" from {first_few(networks, 2)}, not seen in their "
    summary += counted(len(past.days), "earlier active day")
    summary += f", with {' and '.join(signs)}" if signs else ""
    summary += f"; {first.excuse}" if first.excuse else ""
    evidence = [*(first.token[1:] if first.token else ()), *(i for r in every for i in r.evidence)]
    signals = {"new_network": True, "new_client": first.new_client, "fresh_token": first.token}
    return Case(
        check=NAME,
        principal=principal,
        day=day,
        first_us=min(reads.first_us for reads in every),
        last_us=max(reads.last_us for reads in every),
        count=sum(reads.count for reads in every),
        summary=summary,
        evidence=list(dict.fromkeys(evidence))[:EVIDENCE_IDS],
        details={
            "signals": [signal for signal, shown in signals.items() if shown],
            "level": severity,
            "networks": networks,
            "clients": sorted({reads.client for reads in every} - {""}),
            "usual_clients": sorted(past.clients),
            "tables": tables,
            "rules": sorted({rule for reads in every for rule in reads.rules}),
            "rows": rows,
        },
    )


def _before(length_us: int) -> str:
    for unit_us, unit in ((DAY_US, "day"), (HOUR_US, "hour"), (MINUTE_US, "minute")):
        if length_us >= unit_us:
            return f"{counted(length_us // unit_us, unit)} before"
    return "at the time"


def gap(coverage: Coverage, context: Context) -> Gap | None:
    placed = coverage.days_with_origins
    if not placed:
        return Gap(
            "off",
            "no event has a caller's own address; export source_ip_address and user_agent, and "
            "the accounts events too",
            Export.AUDIT,
        )
    if coverage.last_us and coverage.last_us // DAY_US - min(placed) < LEARNED_DAYS:
        return Gap(
            "off",
            f"every network is new in the first {LEARNED_DAYS} days with addresses; load more "
            f"history, or it turns on by itself on {date_of(min(placed) + LEARNED_DAYS)}",
            Export.MORE_DAYS,
        )
    if found := check.no_sensitive_reads_possible(coverage, context):
        return found
    days = coverage.days or {(coverage.last_us or 0) // DAY_US: coverage}
    blind = [day for day, on_day in days.items() if on_day.reads and not on_day.addresses]
    if dates := [str(date_of(day)) for day in sorted(blind) if day > min(placed)]:
        return Gap(
            "unknown",
            f"no event of {first_few(dates, 3)} has an address; export source_ip_address too",
            Export.AUDIT,
        )
    return None


CHECK = Check(
    NAME,
    "high",
    gap,
    on_history=find,
    summarise=summarise,
    needs=NEEDS,
    without_traits=lambda _: {},
    severity_of=lambda details: details.get("level"),
)
