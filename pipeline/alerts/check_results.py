"""Each check's result: fail, pass, unknown, off or error."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pipeline.catalog.context import Context
from pipeline.checks import custom
from pipeline.checks.common.check import Check, Gap
from pipeline.checks.common.failures import UNJUDGED
from pipeline.checks.registry import checks_of
from pipeline.coverage.events import Coverage
from pipeline.coverage.exports import Export
from pipeline.coverage.warnings import Caveat
from pipeline.model.alerts import HIT_STATES, Alert, State
from pipeline.model.times import DAY_US, date_of, parse_iso
from pipeline.policy.schema import Policy


class CountKey(NamedTuple):
    """What alerts are counted by."""

    check: str
    owner_group: str
    state: State
    is_hit: bool
    # It says that a check could not run.
    is_failure: bool
    day: int | None


class AlertCounts:
    """How many alerts there are of each kind, counted in one pass however many there are."""

    def __init__(self, alerts: Iterable[Alert] = ()) -> None:
        # By check, owning group, state, whether it is a failure, and the date as text.
        self._counts: defaultdict[tuple[str, str, State, bool, str], int] = defaultdict(int)
        # By check, what its alert says of its failures.
        self._unjudged: dict[str, dict[str, Any]] = {}
        for alert in alerts:
            self.add(alert)

    def add(self, alert: Alert) -> Alert:
        details, date = alert.details, (alert.first_event_time or "")[:10]
        is_failure = custom.FAILURE in details or UNJUDGED in details
        self._counts[alert.check, alert.owner_group, alert.state, is_failure, date] += 1
        if UNJUDGED in details and alert.state != "withdrawn":
            self._unjudged[alert.check] = details[UNJUDGED]
        return alert

    def failure_of(self, check: str, day: int | None = None) -> Gap | None:
        """Why the check is unknown, if it has raised: on that day, or on any."""
        said = self._unjudged.get(check)
        if said and (day is None or not said["days"] or str(date_of(day)) in said["days"]):
            return Gap("unknown", said["reason"])
        return None

    @property
    def first_unjudged_day(self) -> int | None:
        dates = (each for said in self._unjudged.values() for each in said["days"])
        return min((parse_iso(date) // DAY_US for date in dates), default=None)

    @classmethod
    def of(cls, alerts: "AlertsOrCounts") -> "AlertCounts":
        return alerts if isinstance(alerts, AlertCounts) else cls(alerts)

    def __iter__(self) -> Iterator[tuple[CountKey, int]]:
        for (check, group, state, is_failure, date), count in self._counts.items():
            day = parse_iso(date) // DAY_US if date else None
            yield CountKey(check, group, state, state in HIT_STATES, is_failure, day), count


AlertsOrCounts = Iterable[Alert] | AlertCounts


def verdicts(
    alerts: AlertsOrCounts,
    coverage: Coverage,
    context: Context,
    queried: Mapping[str, Gap | None] | None = None,
) -> list[dict[str, Any]]:
    """Every check's result. `queried` has the gap, if any, of each SQL check that has run."""
    checks, queried = checks_of(context.policy), queried or {}
    groups: dict[str, Counter[str]] = {name: Counter() for name in checks}
    counts = AlertCounts.of(alerts)
    for kind, count in counts:
        if kind.is_hit and kind.check in groups and not kind.is_failure:
            groups[kind.check][kind.owner_group] += count
    results = []
    for name, check in checks.items():
        is_enabled = context.policy.settings_of(name).enabled
        gap = queried[name] if name in queried else is_enabled and gap_of(check, coverage, context)
        gap = counts.failure_of(name) or gap or None
        result = verdict(name, groups[name].total(), gap, context.policy)
        results.append({**result, "owner_groups": dict(sorted(groups[name].items()))})
    return results


def gap_of(check: Check, coverage: Coverage, context: Context) -> Gap | None:
    """Why a check cannot pass for want of evidence: its own reason, or lost rows that it needs."""
    if gap := check.gap(coverage, context):
        return gap
    tables = ["alerts", "policies", "facts"]
    tables += ["runs"] if check.on_runs else ["lineage"]
    tables += [] if check.on_runs or check.on_context else ["events"]
    return next((Gap("unknown", e.reason) for e in coverage.lost if e.table in tables), None)


def verdict(name: str, hits: int, gap: Gap | None, policy: Policy) -> dict[str, Any]:
    settings = policy.settings_of(name)
    if not settings.enabled:
        gap = Gap("off", "disabled")
    if hits and gap and gap.status != "error":
        gap = None
    return {
        "name": name,
        "owner": settings.owner or policy.platform_owner,
        "hits": hits,
        "status": gap.status if gap else "fail" if hits else "pass",
        "reason": gap.reason if gap else None,
    }


def wanted_exports(
    checks: Iterable[Mapping[str, Any]],
    caveats: Iterable[Caveat],
    coverage: Coverage,
    context: Context,
) -> list[dict[str, Any]]:
    """The exports that would let more be judged, the most useful first. `checks` are results.

    A result in doubt counts for twice as much as a check that is merely off.
    """
    known, worth = checks_of(context.policy), Counter[Export]()
    helped: defaultdict[Export, list[str]] = defaultdict(list)
    for check in checks:
        name, status = check["name"], check["status"]
        if status in ("unknown", "off") and context.policy.settings_of(name).enabled:
            gap = gap_of(known[name], coverage, context)
            if gap and gap.export and gap.reason == check["reason"]:
                helped[gap.export].append(name)
                worth[gap.export] += 2 if status == "unknown" else 1
    settled = Counter(
        export for export, _ in {(c.export, c.of_several or c.text) for c in caveats} if export
    )
    for export in settled:
        # Without its members, every reader of a rule's data is taken for an outsider.
        worth[export] += len(known) if export == Export.GROUPS else 2
    return [
        {"export": str(export), "checks": helped[export], "warnings": settled[export]}
        for export in sorted(worth, key=lambda each: (-worth[each], list(Export).index(each)))
    ]
