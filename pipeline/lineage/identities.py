"""Which dataset a name meant at a given time, through aliases and renames.

A dataset goes by its latest name:

    time  ──────────────┬──────────────┬──────────────►
    a     the first     │ another table, which is `a` today
    b                   │ the first    │
    c                                  │ the first, which is `c` today
"""

from bisect import bisect_right
from collections import defaultdict
from functools import cache, partial

import polars as pl

from pipeline.catalog.renames import Rename, Renames, is_renamed
from pipeline.lineage.spellings import Spellings
from pipeline.lineage.swaps import Swaps
from pipeline.model.links import FIRST_US, LAST_US
from pipeline.model.names import fold_objects
from pipeline.model.times import ALWAYS, NEVER


class Identities:
    """The aliases and renames among stored links, applied to whole columns of names at once."""

    def __init__(self, links: pl.LazyFrame) -> None:
        is_rename = pl.col("kind") == "rename"
        stated = (
            links.filter(pl.col("kind").is_in(["alias", "rename"]))
            .select(
                fold_objects(pl.col("source")),
                fold_objects(pl.col("target")),
                # A rename with no time has always held, which makes it an alias.
                renames=is_rename & LAST_US.is_not_null(),
                time=pl.when(is_rename).then(LAST_US).otherwise(FIRST_US).fill_null(ALWAYS),
            )
            .filter(pl.col("source") != pl.col("target"))
            .unique()
            .sort("source", "time", "target")
            .collect()
        )
        spelled = _distinct_names(links)
        addresses = set(spelled.filter(pl.col("name").str.contains("://", literal=True))["folded"])
        locations = set(stated.filter(~pl.col("renames"))["source"])
        self.spellings = Spellings(addresses, locations)
        # A stated alias or rename says more than the look of a name does.
        unstated = sorted(addresses - {*stated["source"], *stated["target"]})
        respelled = pl.DataFrame(
            [(name, self.spellings.dataset(name), False, ALWAYS) for name in unstated],
            schema=stated.schema,
            orient="row",
        )
        stated = pl.concat([stated, respelled.filter(pl.col("source") != pl.col("target"))])
        # For each alias, oldest first: when it was stated, and the name that it stood for.
        self._aliases: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        renames = stated.filter("renames")
        # An alias is stated again at every run. That matters only if its target may have changed.
        source, target = pl.col("source"), pl.col("target")
        matters = (
            source.ne_missing(source.shift())
            | target.ne_missing(target.shift())
            | is_renamed(target, set(renames["source"]))
        )
        aliases = stated.filter(~pl.col("renames")).filter(matters)
        # Nearly all are a table's one storage path, with no history to work through.
        renamed = {*renames["source"], *renames["target"]}
        is_plain = (
            source.is_unique()
            & ~source.is_in(target.implode())
            & ~target.is_in(source.implode())
            & ~is_renamed(source, renamed)
            & ~is_renamed(target, renamed)
        )
        for name, other, _, time_us in aliases.filter(~is_plain).rows():
            self._aliases[name].append((time_us, other))
        outside_renames = cache(partial(_names_outside_renames, links))
        self.renames = Renames(
            (
                Rename(time_us, self._unaliased(old, time_us)[0], self._unaliased(new, time_us)[0])
                for old, new, _, time_us in renames.rows()
            ),
            lambda name: name in outside_renames(),
        )
        self._swaps = Swaps(self.renames, links, renamed, spelled)
        known = outside_renames() if self.renames.containers else set()
        moved = filter(self.renames.away_from, self.renames.renamed(sorted(filter(None, known))))
        names = (*self._aliases, *moved)
        involved = pl.DataFrame(
            [row for name in names for row in self._meanings_of(name)],
            schema={"name": pl.String(), "until": pl.Int64(), "dataset": pl.String()},
            orient="row",
        )
        plain = aliases.filter(is_plain).select(name=source, until=NEVER, dataset=target)
        # Rows for each `name` that is not simply itself: up to `until` it meant `dataset`.
        self.meanings = pl.concat([involved.unique(maintain_order=True), plain])

    @property
    def changing(self) -> pl.Series:
        """The names whose meaning depends on the time."""
        return self.meanings.filter(pl.col("until") < NEVER)["name"].unique()

    def resolved(self, names: pl.Series, times_us: pl.Series) -> pl.Series:
        """The dataset that each folded name meant at its time."""
        asked = pl.DataFrame({"name": names, "time": times_us}).with_row_index().sort("time")
        found = asked.join_asof(
            self.meanings.sort("until"),
            left_on="time",
            right_on="until",
            by="name",
            strategy="forward",
            check_sortedness=False,
        )
        return found.sort("index").select(pl.coalesce("dataset", "name")).to_series()

    def _meanings_of(self, name: str) -> list[tuple[str, int, str]]:
        ends = {NEVER, *(rename.time_us for rename in self._swaps.moves_from(name))}
        ends.update(time_us - 1 for time_us, _ in self._aliases.get(name, ())[1:])
        latest_name = self._swaps.latest_name
        return [(name, until, latest_name(*self._unaliased(name, until))) for until in sorted(ends)]

    def _unaliased(self, name: str, time_us: int) -> tuple[str, int]:
        """The name behind any aliases, and the time at which it was given as their target."""
        visited: list[str] = []
        while stated := self._aliases.get(name):
            if name in visited:
                # Sources disagree on which is the alias. A catalog name is the better known.
                return min(visited[visited.index(name) :], key=lambda n: ("://" in n, n)), time_us
            visited.append(name)
            time_us, name = stated[max(bisect_right(stated, time_us, key=lambda s: s[0]) - 1, 0)]
        return name, time_us


def _distinct_names(links: pl.LazyFrame) -> pl.DataFrame:
    names = pl.concat(links.select(name=end) for end in ("source", "target")).unique()
    return names.collect(engine="streaming").with_columns(folded=fold_objects(pl.col("name")))


def _names_outside_renames(links: pl.LazyFrame) -> set[str]:
    others = links.filter(pl.col("kind") != "rename")
    names = pl.concat(others.select(name=end) for end in ("source", "target")).unique()
    return set(names.select(fold_objects(pl.col("name"))).collect().to_series())
