"""Each check's result: fail, pass, unknown or off."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from pipeline.alerts import Alert
from pipeline.context import Context
from pipeline.coverage import Coverage
from pipeline.rules.base import Gap
from pipeline.rules.catalog import CHECKS


def verdicts(alerts: Iterable[Alert], coverage: Coverage, context: Context) -> list[dict[str, Any]]:
    groups: dict[str, Counter[str]] = {name: Counter() for name in CHECKS}
    for alert in alerts:
        if alert.is_hit and alert.check in groups:
            groups[alert.check][alert.owner_group] += 1
    results = []
    for name, check in CHECKS.items():
        settings = context.policy.checks.of(name)
        hits = groups[name].total()
        gap = check.gap(coverage, context) if settings.enabled else Gap("off", "disabled")
        results.append(
            {
                "name": name,
                "owner": settings.owner or context.policy.platform_owner,
                "hits": hits,
                "status": "fail" if hits else gap.status if gap else "pass",
                "reason": gap.reason if gap and not hits else None,
                "owner_groups": dict(sorted(groups[name].items())),
            }
        )
    return results
