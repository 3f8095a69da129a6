"""A clue: the little of an alert that incidents rest on. There may be a million in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from pipeline.alerts.decisions import ASSIGNEE, HANDLING
from pipeline.alerts.incidents.steps import Step, is_to_a_group, steps_of
from pipeline.alerts.naming import DISPLAY_NAMES, label_in
from pipeline.alerts.objects import listed, tables_in
from pipeline.alerts.routing import STATED_SEVERITY
from pipeline.checks import custom
from pipeline.checks.common.failures import UNJUDGED
from pipeline.checks.registry import CHECKS, is_about_a_table
from pipeline.model.alerts import BLANK, Alert, State
from pipeline.model.cases import SEVERITY_RANKS, Severity
from pipeline.model.names import EVERYONE
from pipeline.model.sharing import KINDS_CACHED, SharedDetails, changed
from pipeline.model.times import DAY_US, parse_iso

LOW, MEDIUM, HIGH = (SEVERITY_RANKS[name] for name in ("low", "medium", "high"))
# The account's group of everybody, and each workspace's.
_EVERYBODY = frozenset((EVERYONE, "users"))
# Checks whose alerts a story adds up, so that they have no steps.
TOLD_BY_TOTALS = ("sensitive_read_by_non_member", "sensitive_download", "sensitive_bulk_read")


class Role(Enum):
    """The part that an alert can play in an incident."""

    # A state that nobody is known to have brought about.
    CONDITION = "condition"
    # A read by an outsider, and their lookup.
    READ = "read"
    LOOKUP = "lookup"
    # The actor was given a grant, a group or a role.
    ACCESS = "access"
    # The actor opened an object to a group.
    OPENING = "opening"
    COPY = "copy"
    # Anything else that was done, or that befell a pipeline or feed.
    ACT = "act"


@dataclass(frozen=True, eq=False, slots=True)
class Traits:
    """What many clues have in common, and so share one object for. It compares by identity."""

    check: str
    role: Role
    severity: Severity
    state: State
    owner_group: str
    # Which standing incident of the group takes it, if it is part of no event.
    cause: str
    rules: tuple[str, ...]
    # What makes it unusual or grave: the check's signals, and `self_granted` and the like.
    signs: frozenset[str]
    # Whether a standing incident is as severe as it is.
    keeps_severity: bool
    # Who else had a hand in it: those who granted the access, or started the job.
    helpers: tuple[str, ...]
    # To whom it opened data: a share's recipient, or a group.
    audience: str | None
    is_decided: bool
    assignee: str | None
    verdict: str | None


class Clue(NamedTuple):
    """One alert. Tuples sort by time, and then by id."""

    # Both are 0 if the alert has no time.
    first_us: int
    id: str
    last_us: int
    # Whose alerts it is folded with: the actor, or where there is none the thing that it is about.
    thread: str
    actor: str | None
    # The actor as a summary names them.
    label: str | None
    day: int
    events: int
    # Alerts that are alike have the same from here on.
    object: str | None
    # The tables that it names besides, and those after its object.
    tables: tuple[str, ...]
    objects: tuple[str, ...]
    rows: int | None
    steps: tuple[Step, ...]
    rank: int
    is_hit: bool
    traits: Traits


_SHARED_FROM = Clue._fields.index("object")
_traits = lru_cache(maxsize=10_000)(Traits)


def clue_of(alert: Alert) -> Clue:
    details, actor, first = alert.details, alert.principal, alert.first_event_time
    if type(details) is not SharedDetails or alert.check not in TOLD_BY_TOTALS:
        return _clue_of(alert)
    kind = alert.check, alert.severity, alert.state, alert.owner_group, alert.object, details
    shared, special = _shared_part(*kind)
    if not (shared and actor and first) or actor in special:
        return _clue_of(alert)
    first_us, last, actor = parse_iso(first), alert.last_event_time, intern(actor)
    last_us = parse_iso(last) if last and last != first else first_us
    own = first_us, alert.id, last_us, actor, actor, actor, first_us // DAY_US, alert.count
    return tuple.__new__(Clue, own + shared)


@lru_cache(maxsize=KINDS_CACHED)
def _shared_part(
    check: str, severity: Severity, state: State, group: str, name: str, details: SharedDetails
) -> tuple[tuple[Any, ...], frozenset[str]]:
    """The fields that are the same for every actor, if any are, and the actors who differ."""
    kind = {"check": check, "severity": severity, "state": state, "owner_group": group}
    anybody = {"principal": "\0", "first_event_time": "1970-01-01"}
    clue = _clue_of(changed(BLANK, kind | anybody | {"object": name, "details": details}))
    is_alike = not clue.steps and DISPLAY_NAMES not in details
    return clue[_SHARED_FROM:] if is_alike else (), _EVERYBODY.union(clue.traits.helpers)


def _clue_of(alert: Alert) -> Clue:
    # A check of the policy's own may use any of our keys for something else.
    details = alert.details if alert.check in CHECKS else {}
    role, helpers = _role(alert), listed(details, "changed_by") or listed(details, "run_by")
    actor, audience = alert.principal, details.get("recipient")
    if role is Role.OPENING:
        actor, audience = next(iter(helpers), None), alert.principal
    first, last = alert.first_event_time, alert.last_event_time or alert.first_event_time
    if role is Role.COPY:
        actor, audience = next(iter(helpers), None), None
        first = last = details.get("granted_at", first)
    first_us = parse_iso(first) if first else 0
    handling = alert.details.get(HANDLING) or {}
    signs, is_own = _signs(alert, details), alert.check not in CHECKS or UNJUDGED in details
    traits = _traits(
        alert.check,
        role,
        alert.severity,
        alert.state,
        alert.owner_group,
        _cause(alert, role),
        tuple(listed(details, "sensitive_rules") or listed(details, "rules")),
        signs,
        is_own or STATED_SEVERITY in details or "everybody" in signs,
        tuple(name for name in helpers if name != actor),
        audience,
        bool(handling),
        alert.details.get(ASSIGNEE),
        handling.get("verdict"),
    )
    # These come by the thousand, and their objects and amounts say all that a summary needs.
    is_plain = not is_own and (role is Role.CONDITION or alert.check in TOLD_BY_TOTALS)
    is_table = is_about_a_table(alert.check) or not alert.principal
    rows = details.get("rows")
    name = intern(alert.object) if alert.object and is_table else None
    tables = tuple(map(intern, tables_in(details)))
    return Clue(
        first_us,
        alert.id,
        parse_iso(last) if last and last != first else first_us,
        intern(actor or f"\0{_subject(alert, details)}"),
        actor and intern(actor),
        actor and intern(label_in(alert.details, actor)),
        first_us // DAY_US,
        alert.count,
        name,
        tables,
        (name, *tables) if name else tables,
        rows if isinstance(rows, int) else None,
        () if is_plain else steps_of(alert, actor),
        SEVERITY_RANKS[alert.severity],
        alert.is_hit,
        traits,
    )


def _role(alert: Alert) -> Role:
    check, details = alert.check, alert.details
    if check == "sensitive_copy_exposed" and (alert.first_event_time or "granted_at" in details):
        return Role.COPY
    is_listed = check in CHECKS and details.get("source") == "snapshot"
    is_new = check == "admin_granted" or (check in CHECKS and "is_new" in details)
    if check == "person_owner" or (not is_new and (is_listed or not alert.first_event_time)):
        return Role.CONDITION
    if check == "sensitive_read_by_non_member":
        return Role.LOOKUP if "route" in details else Role.READ
    if check == "sensitive_access_widened" and is_to_a_group(alert):
        return Role.OPENING
    is_access = check in ("sensitive_access_widened", "direct_user_grant", "admin_granted")
    return Role.ACCESS if is_access else Role.ACT


def _cause(alert: Alert, role: Role) -> str:
    if role is Role.LOOKUP:
        return "lookup"
    if alert.check == "sensitive_access_widened" and "groups" in alert.details:
        return "join"
    # A check that is broken is another matter than what it finds.
    is_broken = UNJUDGED in alert.details or custom.FAILURE in alert.details
    return f"{UNJUDGED} {alert.check}" if is_broken else alert.check


def _subject(alert: Alert, details: Mapping[str, Any]) -> str:
    """What an alert without an actor is about."""
    if alert.check not in CHECKS:
        return alert.check
    return str(details.get("copy_of") or alert.object or alert.check)


def _signs(alert: Alert, details: Mapping[str, Any]) -> frozenset[str]:
    signs = set(listed(details, "signals"))
    if details.get("self_granted") or (
        alert.principal in listed(details, "changed_by")
        and alert.check in ("direct_user_grant", "sensitive_access_widened")
    ):
        signs.add("self_granted")
    grantees = (alert.principal, *listed(details, "grantees"))
    if "sensitive_rules" in details and not _EVERYBODY.isdisjoint(grantees):
        signs.add("everybody")
    if details.get("new_tables"):
        signs.add("new_tables")
    if any("://" in name for name in listed(details, "logged_as")):
        signs.add("by_path")
    return frozenset(signs)
