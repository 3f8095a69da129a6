"""Working out only what each new fact reaches gives what working everything out would."""

from itertools import count

import polars as pl
import pytest

from pipeline.alerts.folding import AlertFolder
from pipeline.catalog.context import Context
from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.registry import judge_activity
from pipeline.engine.findings import Findings
from pipeline.model.events import without_duplicates
from pipeline.model.times import DAY_US
from tests.support.random_facts import START_US, RandomEstate
from tests.support.seeds import seeds

FIRST_DAY = START_US // DAY_US
STEPS = 10


class Pipeline:
    """An agent and the alert consumer, without Kafka."""

    def __init__(self, estate, context):
        self._events, self.context = without_duplicates(estate.events), context
        self.folder = AlertFolder(context)
        self.folder.open_runs().take(estate.runs)
        self.folder.take_context(context)
        self._judge(set(self._events["principal"]), FIRST_DAY)

    def move_to(self, context, pieces):
        """The alert consumer has time for only so many pieces of its work."""
        scope = affected_by(ReadContext(self.context), ReadContext(context))
        self.context, done = context, count()
        self.folder.begin_context(context)
        self.folder.catch_up(lambda: next(done) < pieces)
        self.folder.revisions(0)
        if scope:
            principals = scope.principals or set(self._events["principal"])
            if scope.readers:
                principals = scope.readers.among(self._events, context)
            self._judge(principals, max(scope.since_us // DAY_US, FIRST_DAY))

    def alerts(self):
        self.folder.catch_up()
        self.folder.revisions(0)
        return {
            alert.id: alert.model_dump(exclude={"revision"})
            for alert in self.folder.current.values()
            if alert.state != "withdrawn"
        }

    def _judge(self, principals, first_day):
        events = self._events.filter(pl.col("principal").is_in(principals))
        cases, failures, notes = judge_activity(events, ReadContext(self.context), first_day)
        assert not failures, failures
        days = {"first_day": first_day, "last_day": FIRST_DAY + 9}
        self.folder.take_findings(Findings(principals=principals, cases=cases, notes=notes, **days))


@pytest.mark.parametrize("seed", seeds(0, 4))
def test_alerts_that_follow_each_change_are_those_from_scratch(seed):
    estate = RandomEstate(seed)
    rng, policy = estate.rng, estate.policy()
    facts = [fact for _ in range(rng.choice([5, 25, 50])) for fact in estate.facts()]
    following = Pipeline(estate, Context(policy).extended(facts))
    for _ in range(STEPS):
        for _ in range(rng.randint(1, 3)):
            new, edit = estate.facts(), estate.policy() if rng.random() < 0.03 else None
            facts, policy, before = facts + new, edit or policy, following.context
            following.move_to(before.extended(new, edit), pieces=rng.choice([0, 5, 500]))
            if rng.random() < 0.2:
                # The agents of one worker share what is derived, and some are behind the others.
                affected_by(ReadContext(following.context), ReadContext(before))
        scratch = Pipeline(estate, Context(policy).extended(rng.sample(facts, len(facts))))
        assert following.alerts() == scratch.alerts()
