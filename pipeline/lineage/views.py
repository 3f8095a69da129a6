"""Which objects were views, and which tables lay beneath each, over time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import get_args

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, Keyed, derived, derived_mapping
from pipeline.catalog.indexes import gathered, indexed
from pipeline.catalog.timeline import in_metastore
from pipeline.lineage.history import Flow, LineageHistory
from pipeline.lineage.placed import metastores_in
from pipeline.model import patterns, spans
from pipeline.model.facts import Fact, Kind, LineageKind
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS

VIEW_KINDS: tuple[Kind, ...] = ("storage", *get_args(LineageKind))
_SYSTEM_TABLE = "system_table"


@indexed
def _showing_a_view(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {
        fact.object: True
        for fact in facts
        if fact.kind == "view"
        or (fact.kind == "storage" and fact.subject == "view")
        or (fact.kind == "definition" and fact.subject.startswith(_SYSTEM_TABLE))
    }


@indexed
def _holding_in(facts: tuple[Fact, ...], metastore_id: str) -> dict[str, tuple[Fact, ...]]:
    there = tuple(in_metastore(facts, metastore_id))
    return {there[0].object: there} if there else {}


class Views(ContextPart):
    """The views of one context. A list of tables decides where it gives a type, and else lineage.

    A materialized view is no view here: it stores its rows, and reading it reads nothing beneath.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._history = LineageHistory(context)

    def is_anonymising(self, name: str) -> bool:
        return self._test_of_anonymising()(name)

    @property
    def by_metastore(self) -> dict[str, "Views"]:
        """Each metastore's own views, if lineage has several. This object then has them all."""
        return {each: Views(self._context_in(each)) for each in self._split()}

    def inside(self, metastore_id: str) -> "Views":
        return Views(self._context_in(metastore_id)) if metastore_id in self._split() else self

    @cached_property
    def when(self) -> Keyed[str, Spans]:
        """Each name that was ever a view's, with the times."""
        return self._when()

    @derived
    def beneath(self, view: str) -> dict[str, Spans]:
        """The tables and views that a query of the view reads, at any depth, and when."""
        if self._split():
            return spans.united(each.beneath(view) for each in self.by_metastore.values())
        reached, waiting, selected = {view: ALL_TIME}, [view], self._sources()
        # Spans only grow, so this ends even when views select from each other.
        while waiting:
            name = waiting.pop()
            for source, when in spans.united(selected.get(name, {}).values()).items():
                before = reached.get(source, ())
                after = spans.union(before + spans.intersection(reached[name], when))
                if after != before:
                    reached[source] = after
                    waiting.append(source)
        del reached[view]
        return reached

    @derived
    def _test_of_anonymising(self) -> Callable[[str], bool]:
        return patterns.any_of(self.context.policy.anonymising.tables)

    @derived
    def _split(self) -> list[str]:
        named = metastores_in(self.context)
        return named if len(named) > 1 else []

    @derived
    def _context_in(self, metastore_id: str) -> Context:
        by_kind = {kind: self._facts_in(kind, metastore_id) for kind in VIEW_KINDS}
        return self.context.variant(f"views in {metastore_id}", by_kind)

    @derived
    def _facts_in(self, kind: Kind, metastore_id: str) -> dict[str, tuple[Fact, ...]]:
        there = _holding_in(self.context, kind, metastore_id)
        return {name: by_name[name] for name, by_name in there.items()}

    @derived_mapping
    def _when(self) -> Mapping[str, Spans]:
        if self._split():
            return spans.united(each.when for each in self.by_metastore.values())
        return {name: spans.united_values(by) for name, by in self._times().items()}

    @derived
    def _candidates(self) -> set[str]:
        kinds: tuple[Kind, ...] = ("view", "storage", "definition")
        return {name for kind in kinds for name in _showing_a_view(self.context, kind)}

    @gathered(_candidates)
    def _times(self, name: str) -> dict[str, Spans]:
        """When the object that first had this name was a view, under each of its names."""
        stated = [held for held in self.context.holdings("storage", name) if held.subject]
        when = spans.union((h.start_us, h.end_us) for h in stated if h.subject == "view")
        if not any(held.subject in ("view", "table") for held in stated):
            when = () if any(map(_is_a_write, self._history.flows_into([name]))) else ALL_TIME
        later = (
            {each.name: spans.intersection(when, ((each.start_us, each.end_us),))}
            for each in self._history.renames.later_names(name, ALWAYS)[1:]
        )
        return {
            view: times for view, times in spans.united([{name: when}, *later]).items() if times
        }

    @gathered(_candidates)
    def _sources(self, name: str) -> dict[str, dict[str, Spans]]:
        """For the view under each of its names, what it selects from itself, and when."""
        found: defaultdict[str, dict[str, Spans]] = defaultdict(dict)
        for flow in self._history.flows_into([name]):
            sources = self._read_by(flow.source)
            for view, held in self._history.when_held(flow).items():
                if when := spans.intersection(held, self.when.get(view, ())):
                    for source in sources:
                        found[view][source] = spans.union(found[view].get(source, ()) + when)
        return found

    def _read_by(self, source: str) -> set[str]:
        """A read of a path that is no table's is known under any of the path's spellings."""
        found = set(self._history.datasets_read(source))
        if any("://" in name for name in found):
            found.update(self._history.overlapping(source))
        return found


def _is_a_write(flow: Flow) -> bool:
    """The system tables' dated flows define a plain view, and only fill a materialized one."""
    return flow.step.origin == _SYSTEM_TABLE and not flow.is_defining and flow.first_us != ALWAYS
