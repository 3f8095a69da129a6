"""Working out only what each new fact reaches gives what working everything out would."""

import pytest

from auditline.app.backtest import judge
from pipeline.alerts.folding import AlertFolder
from pipeline.alerts.routing import ownership
from pipeline.catalog.context import Context
from pipeline.checks.common.read_context import ReadContext
from pipeline.kafka.context_topic import Update
from pipeline.lineage.views import Views
from pipeline.runs.downstream import Downstream
from pipeline.sensitivity.locations import Locations
from pipeline.sensitivity.shared_tables import SharedTables
from tests.support.random_facts import JOBS, PATHS, PEOPLE, TABLES, RandomEstate
from tests.support.schedules import Schedule
from tests.support.seeds import seeds


def standing(alerts):
    unnumbered = {"revision": None, "detected_at": None}
    return {alert["id"]: alert | unnumbered for alert in alerts if alert["state"] != "withdrawn"}


@pytest.mark.parametrize("seed", seeds(31, 2))
def test_alerts_that_follow_each_change_are_those_from_scratch(seed):
    estate = RandomEstate(seed)
    rng, policy = estate.rng, estate.policy()
    facts = [fact for _ in range(rng.choice([5, 25, 50])) for fact in estate.facts()]
    schedule = Schedule(rng.choice([1, 1, 2]))
    schedule.alert_folder.open_runs().take(estate.runs)
    schedule.publish(Update(facts=facts, policy=policy))
    schedule.send(estate.events)
    schedule.drained()
    for _ in range(8):
        for _ in range(rng.randint(1, 4)):
            new, edit = estate.facts(), estate.policy() if rng.random() < 0.03 else None
            facts, policy = facts + new, edit or policy
            # The alert consumer often has to leave some of its work for later.
            schedule.publish(Update(facts=new, policy=edit), has_time=lambda: rng.random() < 0.95)
            if rng.random() < 0.1:
                schedule.run_something(rng)
        at_once = Context(policy).extended(rng.sample(facts, len(facts)))
        expected = [alert.model_dump() for alert in judge([estate.events], at_once, estate.runs)]
        assert standing(schedule.drained()) == standing(expected)


def answers(context):
    """What the checks on activity and on runs ask of a context."""
    reading, views = ReadContext(context), Views.of(context)
    sensitivity, brief = reading.sensitivity, reading.brief_access.by_principal
    places = [(name, where) for name in (*TABLES, *PATHS) for where in ("", "m1", "m2", "m3")]
    return {
        "holding": [sensitivity.holding(*place) for place in places],
        "owners": [ownership(context, *place) for place in places],
        "copies": [dict(copies) for copies in sensitivity.copies],
        "allowed": [dict(allowed) for allowed in sensitivity.allowed],
        "groups": [context.membership.containing([person]) for person in PEOPLE],
        "views": {view: (when, views.beneath(view)) for view, when in views.when.items()},
        "paths": list(map(Locations.of(context).reached_by, PATHS)),
        "shared": SharedTables.of(context).ever_meant("pay"),
        "brief": {principal: set(periods) for principal, periods in brief.items()},
        "untagged": reading.brief_untagging.found,
        "protections": (reading.protection_changes, reading.protecting_functions),
        "downstream": [Downstream(context).beyond([], job) for job in JOBS],
    }


def alerts_on_facts(folder, context):
    folder.take_context(context)
    folder.revisions(0)
    return standing(alert.model_dump() for alert in folder.current.values())


@pytest.mark.parametrize("seed", seeds(100, 5))
def test_a_context_that_reuses_what_others_derived_answers_as_a_new_one_does(seed):
    estate = RandomEstate(seed)
    rng, policy, facts = estate.rng, estate.policy(), []
    context = Context(policy)
    folder, earlier = AlertFolder(context), []
    for _ in range(25):
        new = [fact for _ in range(rng.randint(1, 4)) for fact in estate.facts()]
        facts, context = facts + new, context.extended(new)
        fresh = Context(policy).extended(rng.sample(facts, len(facts)))
        assert alerts_on_facts(folder, context) == alerts_on_facts(AlertFolder(fresh), fresh)
        earlier.append((context, answers(fresh)))
        # The agents of one worker share what is derived, and some are behind the others.
        asked, expected = earlier.pop(rng.randrange(len(earlier)) if len(earlier) > 3 else -1)
        assert answers(asked) == expected
        earlier += [(asked.extended(), expected)] * (len(earlier) < 4)
