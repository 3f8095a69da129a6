"""Having the stored days judged again, once, after the events' format has changed what they mean.

An event may now be another principal's, and so another partition's, which only the evidence can
tell that partition. What the agents then find are corrections, and page nobody.
"""

import logging
from collections.abc import Callable, Mapping

import polars as pl

from pipeline.baseline.learner import FIRST_DAY
from pipeline.catalog.administration_events import administration_facts, reader_of
from pipeline.catalog.event_parameters import COLUMNS
from pipeline.evidence.store import Evidence
from pipeline.evidence.table import UPGRADED_FROM
from pipeline.kafka.context_topic import Update
from pipeline.kafka.reader import Partition
from pipeline.kafka.services import Services
from pipeline.model.facts import Fact
from pipeline.model.times import DAY_US

log = logging.getLogger(__name__)


def is_judged_by_older_meanings(evidence: Evidence) -> bool:
    events = evidence.events
    return events.note("format") == "1" or bool(events.note(UPGRADED_FROM))


def stored_administration(evidence: Evidence) -> list[Fact]:
    """The facts about shares, admins and logging, which an earlier release left in the records."""
    facts = []
    for day in evidence.days():
        events = evidence.events.scan(day * DAY_US, (day + 1) * DAY_US - 1)
        occurring = events.select(pl.col("action").unique()).collect().to_series()
        if actions := list(filter(reader_of, occurring)):
            chosen = events.filter(pl.col("action").is_in(actions)).select(*COLUMNS, "record")
            facts += administration_facts(chosen.collect(), actions)
    return facts


class Upgrade:
    """Asks the agents. A crash before it has noted that makes it ask again, harmlessly."""

    def __init__(
        self, services: Services, evidence: Evidence, ends: Mapping[Partition, int]
    ) -> None:
        """`ends` is how far the topics went before this release took over."""
        self._services, self._evidence, self._ends = services, evidence, ends
        evidence.events.upgrade_format()
        evidence.lineage.upgrade_format()
        self._is_due = is_judged_by_older_meanings(evidence)

    def step(self, stored: Callable[[Partition], int]) -> None:
        """`stored` gives how far the evidence covers a partition."""
        if not self._is_due or any(stored(place) < end for place, end in self._ends.items()):
            return
        services, evidence = self._services, self._evidence
        if evidence.events.read_latest(evidence.days_to_judge):
            log.info("Judging the stored days again, by what events mean in this release.")
            facts = evidence.events.read_latest(lambda: stored_administration(evidence))
            services.context.catch_up()
            update = Update(facts=services.context.latest.unknown(facts), is_quiet=True)
            services.context.publish(services.sender(), update)
            services.context.catch_up()
            services.mark_partitions(rejudge_from_day=FIRST_DAY)
        evidence.events.set_note(UPGRADED_FROM, lambda _: "")
        self._is_due = False
