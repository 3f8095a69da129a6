"""Which sensitive data an object in a share gives away, and when."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived_mapping
from pipeline.catalog.indexes import indexed
from pipeline.catalog.renames import Renames
from pipeline.catalog.shares import Stay
from pipeline.model import spans
from pipeline.model.facts import Fact
from pipeline.model.spans import Spans
from pipeline.sensitivity.shared_tables import SharedTables
from pipeline.sensitivity.tables import Sensitivity

# No table has this name, so a rule that covers it covers whatever is made in the schema.
_ANY_TABLE = "\0"


class SensitivePart(NamedTuple):
    """One rule's data in a shared object."""

    rule: int
    # The table or volume; "" for whatever a schema holds.
    table: str
    when: Spans
    # False if the rule's pattern may fit a table in a schema whose tables are not known.
    is_certain: bool = True


class SharedData(ContextPart):
    """The policy's sensitive rules, applied to what shares hold."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sensitivity = Sensitivity.of(context)
        self._renames = Renames.of(context)

    def inside(self, held: Stay, metastore_id: str) -> list[SensitivePart]:
        """The sensitive data that it put in its share. A share keeps it through a rename."""
        if held.type == "other":
            return []
        found: list[SensitivePart] = []
        for name, since_us, until_us in self._renames.later_names(held.name, held.start_us):
            during = spans.intersection(((held.start_us, held.end_us),), ((since_us, until_us),))
            find = self._in_schema if held.type == "schema" else self._in_table
            found += find(name, metastore_id, during)
        return found

    def _in_table(self, name: str, metastore_id: str, during: Spans) -> Iterator[SensitivePart]:
        for rule, when in self._sensitivity.holding(name, metastore_id).items():
            if shared := spans.intersection(when, during):
                yield SensitivePart(rule, name, shared)

    def _in_schema(self, schema: str, metastore_id: str, during: Spans) -> list[SensitivePart]:
        tables = sorted({*self._listed().get(schema, ()), *self._marked().get(schema, ())})
        found = [part for name in tables for part in self._in_table(name, metastore_id, during)]
        whole = self._in_table(f"{schema}.{_ANY_TABLE}", metastore_id, during)
        found += [part._replace(table="") for part in whole]
        if found or self._is_exported(schema):
            return found
        return [
            SensitivePart(
                rule, "", during, any(p.startswith(f"{schema}.") for p in each.rule.table_patterns)
            )
            for rule, each in enumerate(self._sensitivity.coverings)
            if during and each.reaches_inside(schema, metastore_id, during)
        ]

    @derived_mapping
    def _listed(self) -> dict[str, set[str]]:
        """By schema, the tables and volumes that the policy names or an export lists."""
        known = SharedTables.of(self.context).known.values()
        return _by_schema(name for names in known for name in names)

    @derived_mapping
    def _marked(self) -> dict[str, set[str]]:
        """By schema, those that a tag, a column or lineage may make sensitive."""
        sensitivity = self._sensitivity
        covered = (n for each in sensitivity.coverings for n in (*each.tagged, *each.with_columns))
        return _by_schema((*covered, *(n for copies in sensitivity.copies for n in copies)))

    def _is_exported(self, schema: str) -> bool:
        """Whether an export of tables or of their owners lists the schema's tables."""
        return schema in _listing(self.context, "storage") or schema in _listing(
            self.context, "owner"
        )


@indexed
def _listing(facts: tuple[Fact, ...]) -> dict[str, set[str]]:
    return _by_schema(fact.object for fact in facts if fact.is_snapshot)


def _by_schema(names: Iterable[str]) -> dict[str, set[str]]:
    found: defaultdict[str, set[str]] = defaultdict(set)
    for name in names:
        if name.count(".") == 2 and "://" not in name:
            found[name.rpartition(".")[0]].add(name)
    return found
