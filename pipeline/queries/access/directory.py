"""Every known object and principal with its use, for the console to list and search."""

from datetime import timedelta
from typing import NamedTuple

import polars as pl

from pipeline.alerts.routing import Router
from pipeline.catalog.context import Context
from pipeline.catalog.grants import GRANT_KINDS, LEVELS
from pipeline.catalog.tags import TAG_KINDS
from pipeline.coverage.blind_spots import NAMING_KINDS
from pipeline.evidence.store import Evidence
from pipeline.model.events import DENIED, FAILED, IDENTITY, OK, further_objects
from pipeline.model.facts import Kind
from pipeline.model.names import table_of, with_parents
from pipeline.model.times import DAY_US, NEVER
from pipeline.policy.schema import Policy
from pipeline.queries.access.scope import ABOUT_A_GROUP
from pipeline.queries.access.stored_reads import StoredReads
from pipeline.sensitivity.tables import Sensitivity

_RECENT = timedelta(days=2)
_OUTCOME = pl.col("outcome")


class Usage(NamedTuple):
    """Rows of `principal`, `object`, `reads`, `refused`, `last_us` and `is_function`.

    A pair may have several rows. `last_us` is of the last read or refusal, and `object` is null
    where the event names nothing that is known to exist. An event counts once for each table that
    it read, and `is_further` marks all but its first.
    """

    # By what decides the reads, and the files that it was made from.
    parts: dict[tuple[object, frozenset[str]], pl.DataFrame]

    def rows(self) -> pl.LazyFrame:
        return pl.concat([part.lazy() for part in self.parts.values()])


def usage_of(evidence: Evidence, policy: Policy, last: Usage | None = None) -> Usage:
    """The usage in all the evidence, reusing the parts of `last` whose files are unchanged.

    The latest days are summed apart from the rest, because most new files are theirs.
    """
    files, date = evidence.events.files(), pl.col("date")
    is_recent, known = date > date.max() - _RECENT, last.parts if last else {}
    stored = StoredReads(evidence, policy)
    basis: object = policy.reads, policy.anonymising, stored.facts_that_bear()
    parts = {}
    for some in (files.filter(~is_recent), files.filter(is_recent)):
        key = basis, frozenset(some["path"])
        parts[key] = known[key] if key in known else _sum(evidence, stored, some)
    return Usage(parts)


def _sum(evidence: Evidence, stored: StoredReads, files: pl.DataFrame) -> pl.DataFrame:
    """The usage on the days of some files."""
    # Most failures are somebody's typing mistakes, and name no real object.
    real = pl.when(_OUTCOME != FAILED, ~ABOUT_A_GROUP).then("object")
    pair = pl.col("principal").cast(pl.Categorical), real.cast(pl.Categorical)
    events = evidence.events.scan_files(files["path"])
    events = events.select("principal", "action", "object", "more_objects", "outcome")
    named = (
        pl.concat([events, further_objects(events)])
        .group_by(pair)
        .agg(is_function=pl.col("action").str.ends_with("Function").any())
        .collect(engine="streaming")
    )
    days = files["date"].cast(pl.Int64).to_list() or [0]
    read, refused = _OUTCOME == OK, _OUTCOME == DENIED
    is_further = ~pl.struct(IDENTITY).hash().is_first_distinct()
    summed = [
        reads.filter(read | refused)
        .with_columns(is_further=is_further)
        .group_by(*pair, "is_further")
        .agg(reads=read.sum(), refused=refused.sum(), last_us=pl.max("time_us"))
        for reads in stored.in_parts(min(days) * DAY_US, (max(days) + 1) * DAY_US - 1)
    ]
    return pl.concat([*summed, named], how="diagonal").with_columns(
        pl.col("reads", "refused").fill_null(0),
        pl.col("is_further", "is_function").fill_null(False),
    )


_LINKED: tuple[Kind, ...] = ("flow", "alias", "rename")
_READS, _REFUSED = pl.col("reads"), pl.col("refused")
IS_TOUCH = _READS + _REFUSED > 0


class Directory(NamedTuple):
    usage: Usage
    # `name`, `kind`, `owner_group`, `sensitivity`, `reads`, `readers` and `last_us`.
    objects: pl.DataFrame
    # As `principals_in` gives, with those who only hold a grant or belong to a group.
    principals: pl.DataFrame


def directory_of(usage: Usage, context: Context) -> Directory:
    """The directory for some usage. The context must have its lineage."""
    named = {*context.policy.groups, *context.facts("member"), *context.facts("principal")}
    named.update(member for group in context.membership.declared().values() for member in group)
    named.update(fact.subject for kind in GRANT_KINDS for fact in context.every(kind))
    named.update(fact.subject for fact in context.every("member"))
    principals = including(principals_in(usage.rows(), once=True), named - {""})
    return Directory(usage, _objects(usage, context), principals)


def principals_in(rows: pl.LazyFrame, *, once: bool = False) -> pl.DataFrame:
    """`name`, `reads`, `refused`, `tables` and `last_us`. With `once`, an event counts once."""
    weight = ~pl.col("is_further") if once else 1
    found = rows.group_by(name="principal").agg(
        (_READS * weight).sum(),
        (_REFUSED * weight).sum(),
        pl.col("last_us").max(),
        tables=pl.col("object").filter(_READS > 0).drop_nulls().n_unique(),
    )
    return found.cast({"name": pl.String}).collect()


def including(rows: pl.DataFrame, names: set[str]) -> pl.DataFrame:
    """The rows, plus a row without activity for each name that they lack."""
    more = pl.DataFrame({"name": list(names.difference(rows["name"]))}, schema={"name": pl.String})
    counts = pl.selectors.integer() - pl.selectors.by_name("last_us")
    return pl.concat([rows, more], how="diagonal").with_columns(counts.fill_null(0))


def containers(name: str) -> list[str]:
    """An object's schema and catalog. A name with more dots is not taken to be inside a table."""
    return with_parents(name)[1:][-2:]


def kind_of(name: str, context: Context, *, is_function: bool = False) -> str:
    """The type of an object, as a grant or an owner states it, or else by the shape of its name."""
    for kind in GRANT_KINDS:
        for fact in context.facts(kind).get(name, ()):
            if fact.object_type:
                return fact.object_type
    if "://" in name:
        return "path"
    return "function" if is_function else LEVELS[min(name.count("."), 2)]


def sensitivity_of(name: str, sensitivity: Sensitivity) -> str | None:
    """`sensitive` if a rule covers the object today, `copy` if it only holds such data, or None."""
    if not sensitivity.holding_at(name, "", NEVER - 1):
        return None
    return "sensitive" if sensitivity.covering_at(name, "", NEVER - 1) else "copy"


def _objects(usage: Usage, context: Context) -> pl.DataFrame:
    used = (
        usage.rows()
        .drop_nulls("object")
        .group_by(name="object")
        .agg(
            _READS.sum(),
            pl.col("last_us").filter(_READS > 0).max(),
            pl.col("is_function").any(),
            readers=pl.col("principal").filter(_READS > 0).n_unique(),
        )
        .cast({"name": pl.String})
        .collect()
    )
    named = {p for rule in context.policy.sensitive for p in rule.table_patterns if "*" not in p}
    for kind in NAMING_KINDS:
        # A tag may be on a column.
        named.update(table_of(n) if kind in TAG_KINDS else n for n in context.facts(kind))
    named.update(n for kind in _LINKED for f in context.every(kind) for n in (f.object, f.subject))
    named.update([above for name in (*named, *used["name"]) for above in containers(name)])
    rows = including(used, named - {""})
    owners, sensitivity = Router(context), Sensitivity.of(context)
    about = [
        (
            # Delta Sharing logs a table by its last part alone, and only tables are read.
            "table" if reads and kind in LEVELS else kind,
            owners.owner_of(name)[0],
            sensitivity_of(name, sensitivity),
        )
        for name, reads, is_function in rows["name", "reads", "is_function"].iter_rows()
        for kind in [kind_of(name, context, is_function=bool(is_function))]
    ]
    schema = dict.fromkeys(("kind", "owner_group", "sensitivity"), pl.String)
    return rows.drop("is_function").hstack(pl.DataFrame(about, schema=schema, orient="row"))
