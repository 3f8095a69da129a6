"""Sensitive tags that were removed and soon put back, and what was sensitive but for that."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived
from pipeline.catalog.indexes import gathered, indexed
from pipeline.catalog.renames import NameHistory
from pipeline.catalog.tags import Tags
from pipeline.catalog.timeline import in_metastore, metastores_of
from pipeline.checks.common.brief_access import AccessPeriod, is_dated
from pipeline.checks.common.readers import Reach, ReadersOf
from pipeline.model import names, spans
from pipeline.model.facts import Fact
from pipeline.model.times import MINUTE_US, parse_minutes
from pipeline.sensitivity.covering import Covering
from pipeline.sensitivity.tables import Sensitivity

# Of the facts of one instant, the one with the greatest event id has the last word.
_LAST_EVENT_ID = "\uffff"


class Untagging(NamedTuple):
    """A brief time in which an object or a column bore none of one rule's tags."""

    # Its `column` is the tag's name.
    period: AccessPeriod
    rule: int
    # Each name of the table, schema or catalog that the tag had made sensitive.
    bearers: frozenset[str]
    # The facts that would have kept the tag in place, against its removal and any list since.
    keeping: frozenset[Fact]


@indexed
def _retagged(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {fact.object: True for fact in facts if fact.is_change}


class BriefUntagging(ContextPart):
    """The untaggings in one context."""

    @property
    @derived
    def found(self) -> frozenset[Untagging]:
        return frozenset(self._gather())

    @cached_property
    def with_tags_kept(self) -> Context:
        """The context as it would be had those tags stayed."""
        keeping = sorted(fact for each in self.found for fact in each.keeping)
        return self.context.supposing("tags kept", keeping) if keeping else self.context

    def bearers_above(self, table: str) -> set[str]:
        """The objects whose tags may make the table sensitive, itself or as a copy."""
        kept = Sensitivity.of(self.with_tags_kept)
        sources = (path[0].dataset for copies in kept.copies for path in copies.get(table, ()))
        return {parent for name in (table, *sources) for parent in names.with_parents(name)}

    def escaped(
        self, untagging: Untagging, reader: str, table: str, metastore_id: str, time_us: int
    ) -> bool:
        """Whether a read gained by the untagging.

        It did if it would have broken the rule. So did any read by whoever removed the tag, since
        masks and row filters can go by tags.
        """
        period, rule, bearers, _ = untagging
        kept = Sensitivity.of(self.with_tags_kept)
        is_held = rule in kept.holding_at(table, metastore_id, time_us)
        if not (is_held and period.holds_at(time_us)):
            return False
        paths = kept.copies_in(metastore_id)[rule].get(table, {})
        sources = [path[0].dataset for path, when in paths.items() if spans.contains(when, time_us)]
        above = (parent for name in (table, *sources) for parent in names.with_parents(name))
        if bearers.isdisjoint(above):
            return False
        actual = Sensitivity.of(self.context)
        return reader == period.changes[0].actor or not (
            rule in actual.holding_at(table, metastore_id, time_us)
            or actual.may_read(rule, reader, table, metastore_id, time_us)
            or actual.is_approved_recipient(reader)
        )

    def differences(self, before: "BriefUntagging") -> Reach:
        """Those whose reads may be judged differently here. Both must have the same settings."""
        if not (before.found or self.found):
            return
        was, now = (Sensitivity.of(each.with_tags_kept) for each in (before, self))
        yield from ((ReadersOf(name), time_us) for name, time_us in now.differences(was))
        for period, rule, bearers, _ in before.found ^ self.found:
            copies = (
                name
                for kept in (was, now)
                for name, paths in kept.copies[rule].items()
                if any(bearers.intersection(names.with_parents(p[0].dataset)) for p in paths)
            )
            yield from ((ReadersOf(name), period.start_us) for name in (*bearers, *copies))

    @derived
    def _retagged(self) -> set[str]:
        stated = _retagged(self.context, "tag").keys()
        return {*stated, *Tags.of(self.context).renames.renamed(stated)}

    @gathered(_retagged)
    def _gather(self, name: str) -> dict[Untagging, bool]:
        return {
            untagging: True
            for rule, covering in enumerate(self._coverings)
            if len(facts := covering.tagged.get(names.table_of(name), {}).get(name, ())) > 1
            and any(fact.is_change for fact in facts)
            for name_history in covering.tags.renames.name_histories(name)
            for untagging in self._of(rule, covering, name_history)
        }

    @cached_property
    def _coverings(self) -> list[Covering]:
        return Sensitivity.of(self.context).coverings

    def _of(self, rule: int, covering: Covering, name_history: NameHistory) -> Iterator[Untagging]:
        within_us = parse_minutes(self.context.policy.checks.temporary_access.within) * MINUTE_US
        bearers = frozenset(names.table_of(span.name) for span in name_history)
        every = [fact for fact in covering.tags.facts(name_history) if fact.kind == "tag"]
        for metastore_id in metastores_of(every):
            facts = in_metastore(every, metastore_id)
            held = covering.its_tags(covering.tags.on(name_history, metastore_id))
            when = spans.union((tag.start_us, tag.end_us) for tag in held)
            for (_, start_us), (end_us, _) in pairwise(when):
                tag, value = min(each[:2] for each in held if each.end_us == start_us)
                during = [fact for fact in facts if start_us <= fact.time_us < end_us]
                begun = [f for f in during if f.time_us == start_us and f.subject == tag]
                ended = [
                    fact
                    for fact in facts
                    if fact.time_us == end_us and fact.op != "remove" and is_dated(fact)
                    if covering.is_its_tag(fact.subject, fact.value)
                ]
                if not (begun and min(begun).is_change and ended) or end_us - start_us > within_us:
                    continue
                changes = min(begun), min(ended)
                period = AccessPeriod(
                    start_us, end_us, "tag", changes[1].object, names.EVERYONE, tag, changes=changes
                )
                keeping = frozenset(
                    fact._replace(op="add", subject=tag, value=value, event_id=_LAST_EVENT_ID)
                    for fact in during
                )
                yield Untagging(period, rule, bearers, keeping)
