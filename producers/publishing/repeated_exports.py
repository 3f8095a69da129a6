"""Sending a dated export as its difference from the one before. See pipeline/catalog/repeats.py."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.membership import is_blank
from pipeline.catalog.repeats import REPEATABLE, Roster, Series, listing, rows_of
from pipeline.model.facts import Fact

# For fewer rows, naming the repeats would cost more than sending them.
FEWEST_ROWS = 10
# An estate may be exported in several loads a day, each of which repeats its own part.
_BASES_TRIED = 8


class _Source(NamedTuple):
    """A listing of an object that later ones can repeat."""

    time_us: int
    rows: frozenset[tuple[object, ...]]


class ExportDifferences:
    """Turns one load's whole listings into `facts` that say the same. Give it the oldest first."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.facts: list[Fact] = []
        self._sources: dict[tuple[Series, str], _Source] = {}
        # The known listings to which this load adds rows.
        self._grown: set[tuple[Series, str, int]] = set()
        # For each series, the id of this load's last export, and what that repeats.
        self._last: dict[Series, tuple[str, dict[str, int]]] = {}

    def take(self, listings: Iterable[list[Fact]]) -> list[list[Fact]]:
        """Takes the listings of one time, each of one object. Returns those that are news."""
        by_series: defaultdict[Series, list[list[Fact]]] = defaultdict(list)
        news: list[list[Fact]] = []
        others = []
        for rows in listings:
            if rows[0].op == "listed" and rows[0].kind in REPEATABLE:
                by_series[Series.of(rows[0])].append(rows)
            else:
                others.append(rows)
        if others:
            self.facts += (fresh := self._context.unknown(f for rows in others for f in rows))
            unknown = set(fresh)
            news += [rows for rows in others if not unknown.isdisjoint(rows)]
        groups = (each for series, each in by_series.items() if series.kind == "member")
        is_void = is_blank([rows[0] for each in groups for rows in each])
        for series, each in by_series.items():
            news += self._take(series, each, may_repeat=not (is_void and series.kind == "member"))
        return news

    def _take(
        self, series: Series, listings: list[list[Fact]], *, may_repeat: bool
    ) -> list[list[Fact]]:
        time_us, known = listings[0][0].time_us, self._context.facts(series.kind)
        known_repeats = self._repeated_at(series, time_us)
        repeated: dict[str, int] = {}
        news, whole = [], []
        for rows in listings:
            name, said = rows[0].object, _said(rows)
            facts = known.get(name, ())
            already = listing(facts, series, time_us) if facts else []
            for source_us in known_repeats.get(name, ()):
                already += listing(facts, series, source_us)
            if already:
                if not said <= _said(already):
                    news.append(rows)
                    self._add_to_known(series, rows)
                self._sources.pop((series, name), None)
                continue
            news.append(rows)
            source = self._sources.get((series, name))
            source = source or (self._known_before(series, name, time_us) if facts else None)
            if may_repeat and source and source.rows == said:
                repeated[name] = source.time_us
            else:
                source = _Source(time_us, said)
                whole += rows
            if may_repeat:
                self._sources[series, name] = source
        again = [rows for rows in news if rows[0].object in repeated]
        if sum(map(len, again)) >= FEWEST_ROWS:
            self.facts.append(self._export(series, time_us, repeated))
        else:
            for rows in again:
                self._sources[series, rows[0].object] = _Source(time_us, _said(rows))
                whole += rows
        self.facts += whole
        return news

    def _repeated_at(self, series: Series, time_us: int) -> dict[str, list[int]]:
        """The objects that the context has as repeated at this very time, with their sources."""
        repeats, found = self._context.repeats, defaultdict[str, list[int]](list)
        for key in (key for at, key in repeats.exports(series) if at == time_us):
            for name, source_us in repeats.sources(series, key).items():
                if not repeats.is_ended(series, name, source_us):
                    found[name].append(source_us)
        return found

    def _known_before(self, series: Series, name: str, time_us: int) -> _Source | None:
        """The last earlier listing that was sent whole.

        A repeat that was written out will not do, since another reader may not have needed it.
        """
        context = self._context
        facts = context.facts(series.kind)[name]
        times = {
            fact.time_us
            for fact in facts
            if fact.time_us < time_us and fact.op == "listed" and Series.of(fact) == series
        }
        if len(times) > 1:
            times -= {
                r.time_us for r in context.repeats.of(series.kind, name) if r.series == series
            }
        key = series, name, (source_us := max(times, default=0))
        if not times or key in self._grown or context.repeats.is_ended(*key):
            return None
        rows = listing(facts, series, source_us)
        if series.kind == "member" and rows[0] in context.membership.blank_lists:
            return None
        return _Source(source_us, _said(rows))

    def _add_to_known(self, series: Series, rows: list[Fact]) -> None:
        """Adds rows to a listing. Its repeats did not have them, so those are written out."""
        _, _, time_us, name, *_ = rows[0]
        facts, every = self._context.facts(series.kind)[name], self._context.repeats
        repeats = [r for r in every.of(series.kind, name) if r.series == series]
        self.facts += self._context.unknown(rows)
        self._grown.add((series, name, time_us))
        # What is added to a repeat stands beside it, and is never a source.
        if ending := [repeat for repeat in repeats if repeat.source_us == time_us]:
            self.facts += [fact for repeat in ending for fact in rows_of(repeat, facts)]
            self.facts.append(series.ending(name, time_us))

    def _export(self, series: Series, time_us: int, repeated: dict[str, int]) -> Fact:
        repeats = self._context.repeats
        if series in self._last:
            bases = [self._last[series]]
        else:
            earlier = [key for at, key in repeats.exports(series) if at < time_us]
            bases = [(key, repeats.sources(series, key)) for key in earlier[-_BASES_TRIED:][::-1]]
        rosters = [Roster(key, _difference(had, repeated)) for key, had in (*bases, ("", {}))]
        export = series.export(time_us, min(rosters, key=lambda roster: len(roster.sources)))
        self._last[series] = export.subject, repeated
        return export


def _difference(had: dict[str, int], has: dict[str, int]) -> dict[str, int | None]:
    return {**dict.fromkeys(had.keys() - has.keys()), **dict(has.items() - had.items())}


def _said(rows: Sequence[Fact]) -> frozenset[tuple[object, ...]]:
    """What a listing says, whenever it was made."""
    return frozenset([row[4:] for row in rows])
