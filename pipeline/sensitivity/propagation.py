"""Following sensitive data along lineage, to every dataset that holds a copy of it.

It goes by column between two datasets whose column lineage is known, and by table otherwise. It
stops at a step that masks, that only shapes the target, or that the policy calls anonymising.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, changed_keys, derived
from pipeline.catalog.renames import Rename, Renames
from pipeline.lineage.history import Flow, LineageHistory
from pipeline.lineage.metastores import name_of
from pipeline.lineage.steps import is_explained, unmasked
from pipeline.lineage.walk import reachable, walk_items
from pipeline.model import patterns, spans
from pipeline.model.names import is_internal
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS, NEVER
from pipeline.sensitivity.arrivals import Arrival, Nearest, Uncovered
from pipeline.sensitivity.paths import EVERY_COLUMN, DatasetColumn, Path, shortened

# The paths that bring the data to one dataset from its sources, and when each does.
Paths = dict[Path, Spans]
Copies = dict[str, Paths]
Sources = list[tuple[DatasetColumn, Spans]]


class _Edge(NamedTuple):
    """A flow that carries values as they are."""

    target: str
    # Both are "" for a flow between whole datasets.
    source_column: str
    target_column: str
    when: Spans
    # What was copied stays. A view, or a model that is rebuilt, holds only what it now selects.
    is_lasting: bool


class _Outlets(NamedTuple):
    """All the ways by which data leaves one dataset."""

    edges: tuple[_Edge, ...]
    other_names: tuple[str, ...]
    renames: tuple[Rename, ...]

    def targets(self, unless_in: "_Outlets | None" = None) -> Iterator[str]:
        edges: Iterable[_Edge] = self.edges
        if unless_in:
            edges = set(edges).difference(unless_in.edges)
        yield from (edge.target for edge in edges)
        yield from self.other_names
        yield from (rename.new for rename in self.renames)


@dataclass(eq=False)
class Spread:
    """The copies, with all that they were found from, so that the next walk can be a short one."""

    # By dataset, what a walk begins with there.
    starts: dict[str, list[Arrival]]
    moves: list[Rename]
    copies: Copies = field(default_factory=dict)
    # Of every dataset that the data reaches, at least.
    outlets: dict[str, _Outlets] = field(default_factory=dict)
    # The datasets that turned a group away. If there are any, the next two were used.
    crowded: set[str] = field(default_factory=set)
    ranks: dict[Spans, tuple[int, int, Spans]] = field(default_factory=dict)
    changes_us: list[int] = field(default_factory=list)


class Propagation(ContextPart):
    """Finds the copies of sensitive columns, by one context's lineage and policy."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._history = LineageHistory(context)
        self._anonymising = context.policy.anonymising

    @property
    @derived
    def _moves(self) -> Renames:
        """The renames of schemas and catalogs. A walk asks about them at every step."""
        return Renames(Renames.of_containers(self.context).stated)

    def spread(
        self, sources: Iterable[tuple[DatasetColumn, Spans]], earlier: Spread | None = None
    ) -> Spread:
        """A copy is sensitive while it holds the data and its source counts as sensitive.

        With what any `earlier` call gave, the result is the same. What is in a dataset depends only
        on what is upstream, so only what lies downstream of a difference is worked out again.
        """
        ordered = sorted((source, when) for source, when in sources if when)
        starts = self._starts(ordered)
        by_dataset: defaultdict[str, list[Arrival]] = defaultdict(list)
        for arrival in starts:
            by_dataset[arrival.path[-1].dataset].append(arrival)
        found = Spread(dict(by_dataset), self._moves.stated)
        is_alike = earlier and earlier.moves == found.moves
        if not (earlier and is_alike and self._update(found, earlier, ordered, starts)):
            found.copies, found.crowded = self._nearest(found, starts, None)
            if found.crowded:
                self._rank(found, ordered)
                self._add_remaining_times(found, starts, found.copies, None)
        return found

    def _update(
        self, found: Spread, earlier: Spread, sources: Sources, starts: list[Arrival]
    ) -> bool:
        """Fill in `found` by a walk of what differs. False if it takes a whole walk."""
        found.outlets = {dataset: self._outlets(dataset) for dataset in earlier.outlets}
        differing = changed_keys(earlier.starts, found.starts)
        for dataset in changed_keys(earlier.outlets, found.outlets):
            was, now = earlier.outlets[dataset], found.outlets[dataset]
            differing.update(was.targets(now), now.targets(was))
        if earlier.crowded:
            self._rank(found, sources)
            if found.changes_us != earlier.changes_us:
                return False
            moved = changed_keys(earlier.ranks, found.ranks)
            differing.update(each.path[-1].dataset for each in starts if each.sensitive in moved)
        if not differing:
            found.copies, found.crowded = earlier.copies, earlier.crowded
            return True
        stale = set(reachable(differing, lambda each: self._leaving(found, each).targets()))
        feeding: defaultdict[str, list[str]] = defaultdict(list)
        for dataset, outlets in found.outlets.items():
            for target in outlets.targets():
                feeding[target].append(dataset)
        needed = set(reachable(stale, feeding.__getitem__))
        copies, crowded = self._nearest(found, starts, needed)
        found.crowded = (earlier.crowded - stale) | crowded
        if bool(found.crowded) != bool(earlier.crowded):
            return False
        if found.crowded:
            self._add_remaining_times(found, starts, copies, needed)
        found.copies = dict(earlier.copies)
        for dataset in stale:
            if dataset not in copies:
                found.copies.pop(dataset, None)
            elif copies[dataset] != found.copies.get(dataset):
                found.copies[dataset] = copies[dataset]
        return True

    def _starts(self, sources: Sources) -> list[Arrival]:
        start = [each for source, group in sources for each in _stored((source,), ALL_TIME, group)]
        # The policy gives a table's present name, but it was as sensitive under its earlier ones.
        for source, group in sources:
            for way in self._history.renames.former_names(source.dataset):
                path = (source, *(DatasetColumn(former.name, source.column) for former in way))
                start.append(Arrival(path, ((way[-1].start_us, way[-1].end_us),), group))
        return start

    def _nearest(
        self, spread: Spread, starts: list[Arrival], within: Container[str] | None
    ) -> tuple[Copies, set[str]]:
        """The copies by the nearest groups of sources, and where there were more."""
        found: Copies = {}
        nearest = Nearest()
        for path, when in self._walk(spread, starts, nearest.admits, within):
            paths = found.setdefault(path[-1].dataset, {})
            paths[path] = spans.added(paths.get(path, ()), when)
        return found, nearest.crowded

    def _rank(self, spread: Spread, sources: Sources) -> None:
        """The earliest group is to be followed first, so that most later ones stop at once."""
        copied: defaultdict[Spans, list[int]] = defaultdict(list)
        for source, group in sources:
            edges = self._leaving(spread, source.dataset).edges
            copied[group] += (edge.when[0][0] for edge in edges if edge.when)
        spread.ranks = {
            group: (max(group[0][0], min(times, default=ALWAYS)), -group[-1][1], group)
            for group, times in copied.items()
        }
        spread.changes_us = self._changes_us()

    @derived
    def _changes_us(self) -> list[int]:
        changes = chain(self.context.every("definition"), self.context.every("rename"))
        return sorted({fact.time_us for fact in changes})

    def _add_remaining_times(
        self, spread: Spread, starts: list[Arrival], found: Copies, within: Container[str] | None
    ) -> None:
        groups: defaultdict[Spans, list[Arrival]] = defaultdict(list)
        for arrival in starts:
            groups[arrival.sensitive].append(arrival)
        known: defaultdict[DatasetColumn, Spans] = defaultdict(tuple)
        for paths in found.values():
            for path, when in paths.items():
                known[path[-1]] = spans.added(known[path[-1]], when)
        uncovered = Uncovered(spread.changes_us)
        for group in sorted(groups, key=spread.ranks.__getitem__):
            for path, when in self._walk(spread, groups[group], uncovered.admits, within):
                if not spans.covers(known[path[-1]], when):
                    known[path[-1]] = spans.added(known[path[-1]], when)
                    paths = found.setdefault(path[-1].dataset, {})
                    paths[path] = spans.added(paths.get(path, ()), when)

    def _is_copy(self, path: Path) -> bool:
        return not is_internal(name_of(path[-1].dataset)) and not self._is_only_moved(path)

    def _longer(self, path: Path, dataset: str, column: str) -> Path:
        longer = (*path, DatasetColumn(dataset, column))
        short = shortened(longer)
        # A gap would hide that every step was a move.
        return longer if short is longer or self._is_only_moved(longer) else short

    def _is_only_moved(self, path: Path) -> bool:
        """A table whose schema or catalog was renamed is still the source, and no copy of it."""
        return all(
            self._is_moved(one.dataset, other.dataset) or self._is_moved(other.dataset, one.dataset)
            for one, other in pairwise(path)
        )

    def _is_moved(self, old: str, new: str) -> bool:
        return any(rename.new == new for rename in self._moves.away_from(old))

    def _walk(
        self,
        spread: Spread,
        starts: Sequence[Arrival],
        admits: Callable[[Arrival], bool],
        within: Container[str] | None,
    ) -> Iterator[tuple[Path, Spans]]:
        """The paths to copies, nearest first, with when each brings sensitive data."""

        def follow(arrival: Arrival) -> Iterator[Arrival]:
            return self._follow(arrival, self._leaving(spread, arrival.path[-1].dataset), within)

        def is_new(arrival: Arrival) -> bool:
            return (within is None or arrival.path[-1].dataset in within) and admits(arrival)

        arrivals = chain.from_iterable(walk_items(starts, follow, is_new))
        for path, held, group, awaits_rename in arrivals:
            is_copy = not awaits_rename and self._is_copy(path)
            if is_copy and (when := spans.intersection(held, group)):
                yield path, when

    def _follow(
        self, arrival: Arrival, outlets: _Outlets, within: Container[str] | None
    ) -> Iterator[Arrival]:
        path, held, group, awaits_rename = arrival
        column = path[-1].column
        if awaits_rename:
            for time_us, _, name in outlets.renames:
                if spans.contains(held, time_us):
                    longer = self._longer(path, name, column)
                    yield Arrival(longer, ((time_us, NEVER),), group)
                    # A rename away from the new name at the same instant moves another table.
                    yield Arrival(longer, ((time_us + 1, NEVER),), group, awaits_rename=True)
            return
        for edge in outlets.edges:
            if within is not None and edge.target not in within:
                continue
            is_carried = not edge.source_column or overlap(column, edge.source_column)
            if is_carried and (when := spans.intersection(held, edge.when)):
                longer = self._longer(path, edge.target, _arriving(column, edge))
                if edge.is_lasting:
                    yield from _stored(longer, ((when[0][0], NEVER),), group)
                else:
                    yield Arrival(longer, when, group)
        for other in outlets.other_names:
            if path[-2:-1] != (DatasetColumn(other, column),):
                yield from _stored(self._longer(path, other, column), held, group)

    def _leaving(self, spread: Spread, dataset: str) -> _Outlets:
        if (outlets := spread.outlets.get(dataset)) is None:
            outlets = spread.outlets[dataset] = self._outlets(dataset)
        return outlets

    @derived
    def _outlets(self, source: str) -> _Outlets:
        by_target: defaultdict[tuple[str, str], list[Flow]] = defaultdict(list)
        for flow in self._history.flows_reading(source):
            by_target[flow.source, flow.target].append(flow)
        return _Outlets(
            tuple(sorted(edge for flows in by_target.values() for edge in self._carrying(flows))),
            tuple(self._history.stored_as(source)),
            tuple(self._history.renames.away_from(source)),
        )

    def _carrying(self, flows: list[Flow]) -> Iterator[_Edge]:
        """Of the flows between two datasets, those that carry values as they are."""
        steps = {flow.step for flow in flows}
        carrying = unmasked(steps, name_of(flows[0].target), self._anonymising)
        for flow in (flow for flow in flows if flow.step in carrying):
            step = flow.step
            since_us = self._unexplained_from(flow, flows) if is_explained(step, steps) else ALWAYS
            columns = step.columns if step.source_column else ("", "")
            for name, when in self._history.when_held(flow).items() if since_us < NEVER else ():
                when = spans.intersection(when, ((since_us, NEVER),))
                yield _Edge(name, *columns, when, is_lasting=not flow.is_defining)

    def _unexplained_from(self, by_table: Flow, flows: list[Flow]) -> int:
        """When the column flows stop explaining a table-level one; `NEVER` if they still do.

        A model that is rewritten so that its columns are unknown goes by table from then on.
        """
        by_column = [flow for flow in flows if flow.step.source_column]
        if not all(flow.is_defining for flow in (by_table, *by_column)):
            return NEVER
        held = (when for flow in by_column for when in self._history.when_held(flow).values())
        ended_us = max((when[-1][1] for when in held if when), default=NEVER)
        return ended_us if self._history.is_stated_since(by_table, ended_us) else NEVER


def _stored(path: Path, when: Spans, group: Spans) -> tuple[Arrival, Arrival]:
    """The arrivals of data that is stored in a table, and so also moves when that is renamed."""
    return Arrival(path, when, group), Arrival(path, when, group, awaits_rename=True)


def _arriving(sensitive: str, edge: _Edge) -> str:
    """What is sensitive in the edge's target. Its `source_column` must overlap `sensitive`."""
    taken, made = edge.source_column, edge.target_column
    # A struct that is copied as it is keeps its fields apart. Under another name it may have been
    # reshaped, or the field drawn out of it, so all of that column counts.
    if made and made == taken and sensitive.startswith(f"{taken}."):
        return sensitive
    return made or EVERY_COLUMN


def overlap(sensitive: str, taken: str) -> bool:
    """Whether taking the one column takes any of the sensitive one. A struct holds its fields."""
    if taken == EVERY_COLUMN or patterns.matches(sensitive, taken):
        return True
    if "." in taken and patterns.matches(f"{sensitive}.*", taken):
        return True
    parts = sensitive.split(".")
    return any(patterns.matches(".".join(parts[:end]), taken) for end in range(1, len(parts)))
