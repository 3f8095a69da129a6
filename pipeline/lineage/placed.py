"""A context's lineage between keys, which keep the tables of two metastores apart.

pipeline/lineage/metastores.py says what a key is.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived, derived_mapping
from pipeline.catalog.indexes import gathered, indexed
from pipeline.lineage.metastores import (
    LINKING_KINDS,
    PLACED_KINDS,
    UNSURE,
    Placement,
    Statement,
    in_order,
    is_table,
)
from pipeline.model.facts import Fact, Kind
from pipeline.model.names import is_container


@indexed
def _by_metastore(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {fact.metastore_id: True for fact in facts}


@indexed
def _homes(facts: tuple[Fact, ...]) -> dict[str, set[str]]:
    """For each table at either end, the metastores that the facts put it in."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for _, *ends, metastore_id in map(_statement, facts):
        for name in filter(is_table, ends) if metastore_id else ():
            found[name].add(metastore_id)
    return found


@derived
def stated_metastores(context: Context, kinds: tuple[Kind, ...]) -> set[str]:
    """Those that these kinds of fact name, with "" if some fact names none."""
    return {each for kind in kinds for each in _by_metastore(context, kind)}


def metastores_in(context: Context, also: tuple[Kind, ...] = ()) -> list[str]:
    """Those named by lineage, lists of tables and these kinds of fact, if lineage names any."""
    linked = stated_metastores(context, LINKING_KINDS) - {""}
    return sorted(linked and (linked | stated_metastores(context, ("storage", *also))) - {""})


class PlacedLineage(ContextPart):
    """What names no metastore holds in each of `everywhere`."""

    def __init__(self, context: Context, everywhere: tuple[str, ...]) -> None:
        super().__init__(context, everywhere)
        self.everywhere = everywhere

    @cached_property
    def placement(self) -> Placement:
        # Its own `PlacedLineage`, or the two would keep each other and the context alive.
        lineage = PlacedLineage(self.context, self.everywhere)
        return _ContextPlacement(lineage) if self.everywhere else Placement()

    @property
    def by_keys(self) -> Context:
        """A context whose lineage is between keys. With one metastore, it is the context itself."""
        return self._by_keys() if self.placement.is_split else self.context

    @derived
    def metastores(self) -> list[str]:
        return in_order(stated_metastores(self.context, PLACED_KINDS).union(self.everywhere) - {""})

    @derived
    def homes(self, name: str) -> set[str]:
        found = (_homes(self.context, kind).get(name, {}).values() for kind in PLACED_KINDS)
        return {metastore_id for stated in found for each in stated for metastore_id in each}

    @derived
    def has_containers(self) -> bool:
        return any(any(map(is_container, _homes(self.context, kind))) for kind in PLACED_KINDS)

    @derived_mapping
    def implied(self) -> Mapping[str, set[str]]:
        # A flow joins only tables that have a home, so with one metastore it implies nothing.
        is_one = len(stated_metastores(self.context, PLACED_KINDS) - {""}) < 2
        unplaced = [
            _statement(fact)
            for kind in LINKING_KINDS
            if not (is_one and kind == "flow")
            for name in _by_metastore(self.context, kind).get("", ())
            for fact in self.context.facts(kind)[name]
            if not fact.metastore_id
        ]
        return _ContextPlacement(self)._find_implied(unplaced)

    @derived
    def _by_keys(self) -> Context:
        by_kind = {
            kind: _PlacedKind(self.context, self.everywhere, kind).facts() for kind in PLACED_KINDS
        }
        return self.context.variant(f"placed in {self.everywhere}", by_kind)


class _PlacedKind(ContextPart):
    def __init__(self, context: Context, everywhere: tuple[str, ...], kind: Kind) -> None:
        super().__init__(context, everywhere, kind)
        self._placement = PlacedLineage(context, everywhere).placement
        self._facts = context.facts(kind)

    @derived
    def facts(self) -> dict[str, tuple[Fact, ...]]:
        # A key is of one name.
        return {key: facts for key, by_name in self._placed().items() for facts in by_name.values()}

    @derived
    def _names(self) -> set[str]:
        return set(self._facts)

    @gathered(_names)
    def _placed(self, name: str) -> dict[str, tuple[Fact, ...]]:
        found: defaultdict[str, dict[Fact, None]] = defaultdict(dict)
        for stated in self._facts[name]:
            pairs = self._placement.ends(*_statement(stated))
            is_unsure = stated.kind == "alias" and len(pairs) > 1
            fact = stated._replace(value=UNSURE) if is_unsure else stated
            for source, target in pairs:
                is_same = source == fact.object and target in ("", fact.subject)
                keyed = fact._replace(object=source, subject=target or fact.subject)
                found[source][fact if is_same else keyed] = None
        return {key: tuple(facts) for key, facts in found.items()}


class _ContextPlacement(Placement):
    """Looks names up in the context's indexes, so that a new link places only its own ends."""

    def __init__(self, lineage: PlacedLineage) -> None:
        self._lineage = lineage
        self._everywhere = set(lineage.everywhere)

    @property
    def metastores(self) -> list[str]:  # type: ignore[override]
        return self._lineage.metastores()

    @property
    def _has_containers(self) -> bool:  # type: ignore[override]
        return self._lineage.has_containers()

    @property
    def _implied(self) -> Mapping[str, set[str]]:  # type: ignore[override]
        return self._lineage.implied()

    def _stated_in(self, name: str) -> set[str]:
        return self._lineage.homes(name)


def _statement(fact: Fact) -> Statement:
    target = fact.subject if fact.kind in LINKING_KINDS else ""
    return fact.kind, fact.object, target, fact.metastore_id
