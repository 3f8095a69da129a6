"""Audit rows about shares, admins and logging, and what the checks make of them."""

from dataclasses import replace
from itertools import count

from auditline.app.backtest import judge
from pipeline.alerts.check_results import verdicts
from pipeline.catalog.context import Context
from pipeline.checks.common.failures import UNJUDGED
from pipeline.coverage.events import Coverage
from pipeline.model.events import EVENT_SCHEMA
from pipeline.policy.schema import Policy
from producers.parsers.files import read_rows
from producers.publishing.new_facts import new_facts
from tests.support import reading
from tests.support.builders import PAYROLL, PAYROLL_RULE, at

_ids = count()


def did(time, actor, action, status=200, /, **parameters):
    """`did("02 09:30", "eve", ...)` is eve@x.io's request at that time in March 2026."""
    return reading.event(action, status, **parameters) | {
        "event_time": f"2026-03-{time.replace(' ', 'T')}:00.000Z",
        "user_identity": {"email": actor and f"{actor}@x.io"},
        "event_id": f"a{next(_ids):05}",
    }


def put(time, actor, name=PAYROLL, action="ADD", share="out", **more):
    updates = [{"action": action, "data_object": {"name": name, **more}}]
    return did(time, actor, "updateShare", name=share, updates=updates)


def grant(time, actor, recipient="acme", op="add", share="out"):
    changes = [{"principal": recipient, op: ["SELECT"]}]
    return did(time, actor, "updateSharePermissions", name=share, changes=changes)


def shared_read(time, recipient, table=PAYROLL):
    row = did(time, None, "deltaSharingQueriedTable", recipient_name=recipient)
    return row | {"response": {"status_code": 200, "result": f'{{"tableName": "{table}"}}'}}


def listing(time, *rows):
    """The facts of an export whose rows are given as dicts."""
    options = replace(reading.OPTIONS, as_of_us=at(time))
    parsed = read_rows(rows, "listing", options)
    assert not parsed.rejects
    return list(parsed.listed)


class Judged:
    """One check's alerts and result, from audit rows, listings and further facts."""

    def __init__(self, check, rows=(), listed=(), facts=(), **policy):
        policy = Policy.model_validate({"sensitive": [PAYROLL_RULE], **policy})
        parsed = read_rows(rows, "audit", reading.OPTIONS)
        assert not parsed.rejects
        self.events = parsed.events[EVENT_SCHEMA.names()].sort("event_time")
        self.facts = [*new_facts(Context(policy), listed, parsed.changes).facts, *facts]
        self.context = Context(policy).extended(self.facts)
        self.every = judge([self.events], self.context)
        assert not [alert.summary for alert in self.every if UNJUDGED in alert.details]
        self.alerts = sorted((a for a in self.every if a.check == check), key=lambda a: a.summary)
        self._check = check

    @property
    def brief(self):
        return [(alert.severity, alert.principal, alert.object) for alert in self.alerts]

    @property
    def result(self):
        coverage = Coverage()
        coverage.add(self.events.lazy(), self.context.policy)
        results = verdicts(self.every, coverage, self.context)
        return next(each for each in results if each["name"] == self._check)
