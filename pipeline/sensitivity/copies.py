"""The copies of each rule's data, in each metastore."""

from collections.abc import Mapping
from functools import reduce

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, Keyed, derived, derived_mapping, earlier_value
from pipeline.catalog.indexes import gathered
from pipeline.lineage.history import LineageHistory
from pipeline.lineage.metastores import ANY_OTHER, PLACED_KINDS, name_of
from pipeline.lineage.placed import PlacedLineage, metastores_in, stated_metastores
from pipeline.model import spans
from pipeline.sensitivity.covering import Covering, Coverings, covering_kinds
from pipeline.sensitivity.paths import DatasetColumn
from pipeline.sensitivity.propagation import Copies, Paths, Propagation, Sources, Spread


class CopyIndex(ContextPart):
    """A `metastore_id` of "" asks about the copies in any. Each is worked out at its first use."""

    def inside(self, metastore_id: str) -> list[Mapping[str, Paths]]:
        """The copies of one rule after another."""
        rules = range(len(self.context.policy.sensitive))
        return [self.of_rule(rule, metastore_id) for rule in rules]

    def of_rule(self, rule: int, metastore_id: str) -> Keyed[str, Paths]:
        return self._of_rule(rule, self._as_known(metastore_id))

    def names(self, metastore_id: str) -> Keyed[str, bool]:
        """Those of every rule's copies."""
        return self._names(self._as_known(metastore_id))

    @derived
    def metastores(self) -> tuple[str, ...]:
        """Those that have lineage of their own. `ANY_OTHER` has what names no metastore."""
        policy = self.context.policy
        named = metastores_in(self.context, covering_kinds(policy)) if policy.sensitive else []
        has_rest = named and "" in stated_metastores(self.context, PLACED_KINDS)
        return (*named, ANY_OTHER) if has_rest else (*named,)

    @derived
    def _as_known(self, metastore_id: str) -> str:
        named = [each for each in self.metastores() if each != ANY_OTHER]
        if not (named and metastore_id) or named == [metastore_id]:
            return ""
        return metastore_id if metastore_id in named else ANY_OTHER

    @derived_mapping
    def _of_rule(self, rule: int, metastore_id: str) -> Copies:
        among = tuple(
            each for each in self.metastores() if metastore_id == ANY_OTHER or each != ANY_OTHER
        )
        if metastore_id or PlacedLineage(self.context, among).placement.is_split:
            by_name = _ByName(self.context, among, rule, metastore_id).paths()
            return {name: reduce(_merged, by_key.values()) for name, by_key in by_name.items()}
        return _ByKey(self.context, among).spread(rule).copies

    @derived_mapping
    def _names(self, metastore_id: str) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for copies in self.inside(metastore_id):
            found |= dict.fromkeys(copies, True)
        return found


class _ByKey(ContextPart):
    """The copies between keys, where what names no metastore holds in each of these."""

    def __init__(self, context: Context, metastores: tuple[str, ...]) -> None:
        super().__init__(context, metastores)
        self._lineage = PlacedLineage(context, metastores)

    @derived
    def spread(self, rule: int) -> Spread:
        return Propagation(self._lineage.by_keys).spread(self._sources(rule), earlier_value())

    @derived_mapping
    def copies(self, rule: int) -> Copies:
        return self.spread(rule).copies

    @derived
    def _sources(self, rule: int) -> Sources:
        """The rule's own tables and columns, among those that lineage leads out of."""
        return [each for key in self._coverable() for each in self._covered(key).get(rule, ())]

    @derived
    def _coverable(self) -> list[str]:
        may_cover = Coverings(self.context).in_bulk()
        datasets = LineageHistory(self._lineage.by_keys).sources
        if self._lineage.placement.is_split:
            return sorted(key for key in datasets if may_cover(name_of(key)))
        return sorted(filter(may_cover, datasets))

    @derived
    def _covered(self, key: str) -> dict[int, Sources]:
        placement = self._lineage.placement
        # With one metastore, asking about it is asking about all.
        where = placement.metastore_of(key) if placement.is_split else ""

        def sources(covering: Covering) -> Sources:
            # The walk itself follows renames.
            reasons = covering.reasons(name_of(key), where, under_any_name=False)
            return [(DatasetColumn(key, reason.column), reason.when) for reason in reasons]

        found = enumerate(map(sources, Coverings(self.context).each))
        return {rule: covered for rule, covered in found if covered}


class _ByName(ContextPart):
    """One rule's copies in one metastore, or with "" in any, under their names."""

    def __init__(
        self, context: Context, metastores: tuple[str, ...], rule: int, metastore_id: str
    ) -> None:
        super().__init__(context, metastores, rule, metastore_id)
        self._placement = PlacedLineage(context, metastores).placement
        self._by_key = _ByKey(context, metastores).copies(rule)
        self._metastore_id = metastore_id

    @derived
    def _keys(self) -> set[str]:
        return set(self._by_key)

    @gathered(_keys)
    def paths(self, key: str) -> Copies:
        if self._metastore_id and self._placement.metastore_of(key) not in ("", self._metastore_id):
            return {}
        named = (
            {tuple(step._replace(dataset=name_of(step.dataset)) for step in path): when}
            for path, when in self._by_key[key].items()
        )
        return {name_of(key): reduce(_merged, named)}


def _merged(ours: Paths, theirs: Paths) -> Paths:
    return ours | {path: spans.union(ours.get(path, ()) + when) for path, when in theirs.items()}
