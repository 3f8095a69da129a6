"""The alerts that rest on facts alone, and the owners that facts give to all other alerts."""

from collections.abc import Iterable

from pipeline.alerts.routing import Router
from pipeline.alerts.store import AlertStore, Draft
from pipeline.catalog.context import Context
from pipeline.checks.common.failures import CheckFailure
from pipeline.checks.registry import judge_context
from pipeline.model.alerts import Alert


class FactAlerts:
    """Drafts alerts from the checks on facts, and withdraws those that are gone."""

    def __init__(self, store: AlertStore) -> None:
        self.failures: list[CheckFailure] = []
        # What was known before the policy was last edited.
        self.before_edit = Context()
        self._store = store
        self._alert_ids: set[str] = set()

    def adopt(self, alert: Alert) -> None:
        """Take over a stored alert."""
        self._alert_ids.add(alert.id)

    def judge(
        self, context: Context, before: Context, draft: Draft, is_quiet: bool, corrects_all: bool
    ) -> None:
        # What the new policy finds in the old facts was there all along.
        edited = context.policy != before.policy
        if edited or is_quiet:
            self.before_edit = context if is_quiet else before
        old_news = judge_context(before.extended(policy=context.policy)).cases if edited else []
        corrections = [case.id for case in old_news if case.state == "open"]
        cases, self.failures, _ = judge_context(context)
        failed = {failure.check for failure in self.failures}
        quiet = [case.id for case in cases] if is_quiet else []
        corrections = quiet if corrects_all else corrections
        found = {alert.id for alert in draft(cases, corrections, quiet)}
        for alert_id in self._alert_ids - found:
            if self._store.latest(alert_id).check in failed:
                found.add(alert_id)
            else:
                self._store.withdraw(alert_id)
        self._alert_ids = found


def reroute(store: AlertStore, router: Router, groups_of_ids: Iterable[Iterable[str]]) -> None:
    """Correct the alerts to which the router gives another owner or severity."""
    for ids in groups_of_ids:
        for alert in map(store.latest, ids):
            if (routed := router.rerouted(alert)) is not alert:
                store.draft(routed, corrects=True)
