"""The flows in a context, each with the times at which it held and the names that it went by."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived
from pipeline.catalog.indexes import by_subject, indexed
from pipeline.catalog.renames import NameSpan, Renames
from pipeline.lineage.facts import definer, flow_step, start_of
from pipeline.lineage.metastores import UNSURE
from pipeline.lineage.spellings import Spellings, bucket_of
from pipeline.lineage.steps import Step
from pipeline.model import spans
from pipeline.model.facts import Fact, Kind
from pipeline.model.links import SAME_DEFINITION_US
from pipeline.model.spans import Spans
from pipeline.model.times import ALWAYS, NEVER


class Flow(NamedTuple):
    """One statement that data goes from `source` to `target`, under the names that it used."""

    source: str
    target: str
    step: Step
    # When it was first seen. A flow that is part of a definition has that definition's times.
    first_us: int

    @property
    def is_defining(self) -> bool:
        """Whether it is part of a view's or a model's definition, which a later one can end."""
        return bool(self.step.digest)


@indexed
def _addresses(facts: tuple[Fact, ...]) -> dict[str, set[str]]:
    """By bucket, the addresses at either end of a flow, of an alias, or of a stored table."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for fact in facts:
        named = {"flow": (fact.object, fact.subject), "alias": (fact.object,)}
        for name in named.get(fact.kind, (fact.value,)):
            if "://" in name:
                found[bucket_of(name)].add(name)
    return found


@indexed
def _by_path(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {fact.value: True for fact in facts if "://" in fact.value}


@indexed
def _with_paths(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {fact.object: True for fact in facts if "://" in fact.value}


@indexed
def _by_target(facts: tuple[Fact, ...]) -> dict[str, tuple[Fact, ...]]:
    found: defaultdict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        found[fact.subject].append(fact)
    return {target: tuple(flows) for target, flows in found.items()}


class LineageHistory(ContextPart):
    """The context's lineage as edges for a walk. Each part is worked out at its first use."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.renames = Renames.of(context)
        self._aliases = context.facts("alias")

    @property
    @derived
    def sources(self) -> set[str]:
        """Every dataset from which a flow, an alias or a rename leads."""
        aliased = list(self.context.every("alias"))
        linked = {*self.context.facts("flow"), *self._aliases}
        linked.update(fact.subject for fact in aliased if fact.value != UNSURE)
        if self._paths or self._aliases:
            linked.update([self._spellings(n).dataset(n) for n in linked if "://" in n])
        if self._paths:
            linked.update(_with_paths(self.context, "storage"), (f.subject for f in aliased))
        return linked.union(self.renames.renamed(linked))

    @derived
    def overlapping(self, name: str) -> list[str]:
        """The name, and the others through which some of its data can be read."""
        return self._spellings(name).overlapping(name) if "://" in name else [name]

    def datasets_at(self, name: str) -> list[str]:
        """The tables stored at an address, or else the one name for it. A table is itself."""
        if name in self._aliases:
            return sorted({max(self._aliases[name]).subject, *self._listed_at(name)})
        if "://" not in name or self.renames.cuts(name):
            return [name]
        dataset = self._dataset(name)
        if dataset in self._aliases:
            return self.datasets_at(dataset)
        return sorted(self._listed_at(dataset) or [dataset])

    def datasets_read(self, name: str) -> list[str]:
        """As `datasets_at`, with those above and beneath a path."""
        others = self._other_datasets(name) if "://" in name else ()
        return sorted({dataset for each in (name, *others) for dataset in self.datasets_at(each)})

    def stored_as(self, name: str) -> list[str]:
        """The dataset's other names, and the tables in whose location it lies."""
        if "://" not in name:
            return sorted(self._other_names(name))
        location = self._location_of(name) or name
        return sorted(
            {*self._other_names(name), *self._other_names(location), *self._listed_at(location)}
        )

    def flows_from(self, source: str) -> Iterator[Flow]:
        return map(_flow, self.context.facts("flow").get(source, ()))

    def flows_reading(self, name: str) -> Iterator[Flow]:
        """The flows from the dataset under any spelling, and from paths above or beneath it."""
        names = {name}
        if paths := self._paths:
            own = (each for each in (name, *self._listed(name)) if "://" in each)
            names.update(*(self.overlapping(each) for each in own if bucket_of(each) in paths))
        for source in sorted(names):
            yield from self.flows_from(source)

    def flows_into(self, targets: Collection[str]) -> Iterator[Flow]:
        index = _by_target(self.context, "flow")
        for target in sorted(targets):
            for _, facts in sorted(index.get(target, {}).items()):
                yield from map(_flow, facts)

    @property
    def aliases(self) -> dict[str, str]:
        """The table that each alias, such as a storage path, stands for."""
        return {name: max(facts).subject for name, facts in self._aliases.items()}

    @cached_property
    def _paths(self) -> Collection[str]:
        """The buckets with an address at either end of a flow."""
        return _addresses(self.context, "flow")

    def _spellings(self, name: str) -> Spellings:
        return self._spellings_in(bucket_of(name))

    @derived
    def _spellings_in(self, bucket: str) -> Spellings:
        def named(kind: Kind) -> set[str]:
            return set().union(*_addresses(self.context, kind).get(bucket, {}).values())

        return Spellings(named("flow"), named("alias") | named("storage"))

    # A new address in a bucket leaves nearly all of these as they were.
    @derived
    def _dataset(self, address: str) -> str:
        return self._spellings(address).dataset(address)

    @derived
    def _other_datasets(self, address: str) -> list[str]:
        return self._spellings(address).other_datasets(address)

    @derived
    def _location_of(self, address: str) -> str | None:
        return self._spellings(address).location_of(address)

    def _listed_at(self, path: str) -> set[str]:
        """The tables that a list of tables has ever put at a storage path."""
        unsure = (fact.subject for fact in self._aliases.get(path, ()) if fact.value == UNSURE)
        return {*_by_path(self.context, "storage").get(path, ()), *unsure}

    def _listed(self, table: str) -> set[str]:
        """The paths that hold a table's data but lead to no other table's name."""
        stored = (fact.value for fact in self.context.about("storage", table))
        unsure = (fact.object for fact in self._aliases_of(table) if fact.value == UNSURE)
        return {*(path for path in stored if "://" in path), *unsure}

    def _other_names(self, name: str) -> set[str]:
        """A table's aliases, or every table that an alias has ever stood for."""
        if not self._aliases:
            return set()
        aliases = (fact.object for fact in self._aliases_of(name) if fact.value != UNSURE)
        return {*aliases, *(fact.subject for fact in self._aliases.get(name, ()))}

    def _aliases_of(self, table: str) -> Iterator[Fact]:
        for alias in by_subject(self.context, "alias").get(table, ()):
            yield from (fact for fact in self._aliases[alias] if fact.subject == table)

    def when_held(self, flow: Flow) -> dict[str, Spans]:
        """When the flow led into its target, by the target's name.

        An ordinary flow holds from when it was first seen. A defining flow holds while the target's
        definition states it, and goes on under the target's later names. `Graph.is_ended` applies
        the same rules to the latest definitions.
        """
        source, target, step, first_us = flow
        if not flow.is_defining:
            return {target: ((first_us, NEVER),)}
        own = definer(step.origin, by_column=any(step.columns))
        by_table = definer(step.origin, by_column=False)
        found: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for time_us in self._digests(target, own).get(step.digest, ()):
            names = self.renames.later_names(target, time_us)
            held: Spans = (self._span(names, own, time_us),)
            next_us = self._span(names, by_table, time_us)[1]
            if next_us < held[0][1]:
                # A later table-level definition ends the column flows from sources that it omits.
                selected = self._when_selected(source, names, step.origin)
                held = spans.intersection(held, spans.union(((ALWAYS, next_us), *selected)))
            # Others may still select from the old name, until it is defined as something else.
            reused_us = self._span((NameSpan(target),), own, time_us)[1]
            for name, start_us, end_us in (NameSpan(target, ALWAYS, reused_us), *names[1:]):
                found[name] += spans.intersection(held, ((start_us, end_us),))
        return {name: spans.union(when) for name, when in found.items()}

    def is_stated_since(self, flow: Flow, since_us: int) -> bool:
        """Whether a definition made at this time or later states the defining flow."""
        step = flow.step
        times = self._digests(flow.target, definer(step.origin, by_column=any(step.columns)))
        return any(at >= since_us - SAME_DEFINITION_US for at in times.get(step.digest, ()))

    def _span(self, names: tuple[NameSpan, ...], by: str, time_us: int) -> tuple[int, int]:
        """From the first row of the definition at this time to the first row of the next."""
        times = self._definition_times(names, by)
        first = bisect_left(times, time_us - SAME_DEFINITION_US)
        following = bisect_right(times, time_us + SAME_DEFINITION_US)
        start_us = start_of(min([time_us, *times[first : first + 1]]))
        return start_us, times[following] if following < len(times) else NEVER

    @derived
    def _when_selected(self, source: str, names: tuple[NameSpan, ...], origin: str) -> Spans:
        """When the origin's table-level definition of the target named the source."""
        by_table = definer(origin, by_column=False)
        return spans.union(
            self._span(names, by_table, time_us)
            for name, start_us, end_us in names
            for digest in self._table_digests(source).get(name, ())
            for time_us in self._digests(name, by_table).get(digest, ())
            if start_us <= time_us < end_us
        )

    @derived
    def _table_digests(self, source: str) -> dict[str, set[str]]:
        """By target, the table-level definitions that name the source."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for flow in self.flows_from(source):
            if flow.is_defining and not any(flow.step.columns):
                found[flow.target].add(flow.step.digest)
        return found

    @derived
    def _definition_times(self, names: tuple[NameSpan, ...], by: str) -> list[int]:
        return sorted(
            time_us
            for name, start_us, end_us in names
            for times in self._digests(name, by).values()
            for time_us in times
            if start_us <= time_us < end_us
        )

    @derived
    def _digests(self, name: str, by: str) -> dict[str, list[int]]:
        """The times of each of the dataset's definitions by one definer, by digest."""
        found: defaultdict[str, list[int]] = defaultdict(list)
        for fact in self.context.facts("definition").get(name, ()):
            if fact.subject == by:
                found[fact.value].append(fact.time_us)
        return found


def _flow(fact: Fact) -> Flow:
    return Flow(fact.object, fact.subject, flow_step(fact), start_of(fact.time_us))
