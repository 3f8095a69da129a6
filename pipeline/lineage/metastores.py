"""Keeping the tables of one name in two metastores apart, for the graph and the context alike.

Each table gets a *key*: its name, with a prefix for any metastore but the first. Walks, renames and
definitions go by keys, and so need know nothing of metastores. With one metastore, keys are names.

- A link that names a metastore is between the tables there.
- A link that names none holds in each. It also crosses, if its ends have no metastore in common.
- A path, a topic, and a table that nothing puts in a metastore are one dataset for all.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Final

import polars as pl

from pipeline.lineage.walk import reachable
from pipeline.model.facts import Kind
from pipeline.model.names import fold_objects, is_container, with_parents

# Stands for every metastore that nothing names.
ANY_OTHER: Final = "\0"
# The `value` of an alias that may be of either of two tables, and so must not join them.
UNSURE: Final = "unsure"
LINKING_KINDS: tuple[Kind, ...] = ("flow", "alias", "rename")
PLACED_KINDS: tuple[Kind, ...] = (*LINKING_KINDS, "definition", "storage")
# The last in ASCII, so the first metastore's tables come first and folding keys stays quick.
_MARK = "\x7f"
_PREFIX = re.compile(rf"^{_MARK}([0-9]{{1,6}}){_MARK}")

# A link's kind, source, target and metastore. Either end may be "".
Statement = tuple[str, str, str, str]


def name_of(key: str) -> str:
    return _PREFIX.sub("", key) if key.startswith(_MARK) else key


def in_order(metastores: Iterable[str]) -> list[str]:
    return sorted(metastores, key=lambda each: (each == ANY_OTHER, each))


def names_of(keys: pl.Series) -> pl.Series:
    return keys.str.replace(_PREFIX.pattern, "")


class Placement:
    """The keys for some links. Those that name no metastore hold in `everywhere` too."""

    def __init__(
        self, statements: Collection[Statement] = (), everywhere: Iterable[str] = ()
    ) -> None:
        self._everywhere = set(everywhere)
        named = {metastore for *_, metastore in statements if metastore} | self._everywhere
        self.metastores = in_order(named)
        self._stated: defaultdict[str, set[str]] = defaultdict(set)
        for _, *ends, metastore in statements:
            for name in filter(is_table, ends) if metastore else ():
                self._stated[name].add(metastore)
        self._has_containers = any(map(is_container, self._stated))
        self._implied = self._find_implied(each for each in statements if not each[3])

    @property
    def is_split(self) -> bool:
        return len(self.metastores) > 1

    def key(self, name: str, metastore_id: str) -> str:
        if not self._places(name):
            return name
        return self.prefix(metastore_id) + name

    def keys(self, name: str, metastore_id: str = "") -> list[str]:
        """The keys of the tables of this name in the metastore, or with "" in any."""
        places = self._places(name)
        if places and metastore_id:
            return [self.key(name, metastore_id)] if metastore_id in self.metastores else []
        return [self.prefix(each) + name for each in sorted(places)] or [name]

    def metastore_of(self, key: str) -> str:
        """The dataset's metastore; "" if it is one for all."""
        if (found := _PREFIX.match(key)) and int(found[1]) < len(self.metastores):
            return self.metastores[int(found[1])]
        return self.metastores[0] if self._places(key) else ""

    def ends(self, kind: str, source: str, target: str, metastore_id: str) -> list[tuple[str, str]]:
        """Each pair of keys between which the link holds."""
        if metastore_id:
            return [(self.key(source, metastore_id), self.key(target, metastore_id))]
        if kind == "rename" and is_container(source):
            return [(each + source, each + target) for each in map(self.prefix, self.metastores)]
        places = self._places(source) | self._places(target)
        pairs = [(each, each) for each in places]
        if kind == "flow" and self._homes(source).isdisjoint(self._homes(target)):
            pairs += product(self._homes(source), self._homes(target))
        found = {(self.key(source, one), self.key(target, other)) for one, other in pairs}
        return sorted(found) or [(source, target)]

    def prefix(self, metastore_id: str) -> str:
        index = self.metastores.index(metastore_id)
        return f"{_MARK}{index}{_MARK}" if index else ""

    def _homes(self, name: str) -> set[str]:
        """Where links put the table. The rename of a schema puts all that it holds there."""
        own = self._stated_in(name)
        if own or not (self._has_containers and is_table(name)):
            return own
        return own.union(*(self._stated_in(parent) for parent in with_parents(name)))

    def _places(self, name: str) -> set[str]:
        places = self._homes(name).union(self._implied.get(name, ()))
        return places and places | self._everywhere

    def _stated_in(self, name: str) -> set[str]:
        return self._stated.get(name, set())

    def _find_implied(self, unplaced: Iterable[Statement]) -> Mapping[str, set[str]]:
        """A table that a link without a metastore joins to one in a metastore is there too."""
        joined: defaultdict[str, list[str]] = defaultdict(list)
        for kind, source, target, _ in unplaced:
            is_joining = is_table(source) and is_table(target)
            if is_joining and (kind == "rename" or (self._homes(source) and self._homes(target))):
                joined[source].append(target)
                joined[target].append(source)
        implied: defaultdict[str, set[str]] = defaultdict(set)
        for metastore in self.metastores:
            start = [name for name in joined if metastore in self._homes(name)]
            for name in reachable(start, joined.__getitem__):
                implied[name].add(metastore)
        return implied


def is_table(name: str) -> bool:
    return bool(name) and "://" not in name


def placed_links(
    links: pl.LazyFrame, metastore_id: str = "", listed: Collection[tuple[str, str]] = ()
) -> tuple[pl.LazyFrame, Placement]:
    """The links between keys. `listed` has tables with their metastores, from lists of tables."""
    stated = set(links.select("metastore_id").unique().collect().to_series()) - {""}
    if not stated or len({*stated, metastore_id, *(each for _, each in listed)} - {""}) < 2:
        return links, Placement()
    on, where = ["kind", "source", "target", "metastore_id"], pl.col("metastore_id")
    ends = pl.col("source", "target")
    distinct = links.select(on).unique().collect()
    # Parsers fold names already, and folding again at every scan would double its cost.
    if not distinct.with_columns(folded := fold_objects(ends).fill_null("")).equals(distinct):
        links, distinct = links.with_columns(folded), distinct.with_columns(folded).unique()
    named = pl.concat(distinct.filter(where != "").select(where, name=end) for end in on[1:3])
    homes = {*named.select("name", where).unique().rows(), *listed}
    unstated = distinct.filter(where == "").rows()
    placement = Placement(
        [*unstated, *(("node", name, "", each) for name, each in homes)],
        filter(None, [metastore_id]),
    )
    keys = pl.LazyFrame(
        [(*each, *pair) for each in unstated for pair in placement.ends(*each)],
        dict.fromkeys([*on, "source_key", "target_key"], pl.String),
        orient="row",
    )
    repeated = links.filter(where == "").join(keys, on=on)
    repeated = repeated.with_columns(source="source_key", target="target_key")
    # Most links name their metastore, and their keys need no look-up.
    prefix = where.replace_strict(
        {m: placement.prefix(m) for m in placement.metastores}, default=""
    )
    placed = links.filter(where != "").with_columns(
        pl.when((end != "") & ~end.str.contains("://", literal=True))
        .then(prefix + end)
        .otherwise(end)
        .alias(name)
        for name in on[1:3]
        for end in [pl.col(name)]
    )
    return pl.concat([placed, repeated.drop("source_key", "target_key")]), placement
