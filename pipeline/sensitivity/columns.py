"""Finding the tables that have a column which the policy names on no exact table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from pipeline.catalog.columns import stated_columns
from pipeline.catalog.context import Context
from pipeline.catalog.indexes import indexed
from pipeline.lineage.facts import flow_step
from pipeline.model import patterns
from pipeline.model.facts import Fact, Kind
from pipeline.policy.schema import Policy
from pipeline.policy.sensitive import SensitiveRule

# The facts that can show a table to have a column.
COLUMN_KINDS: tuple[Kind, ...] = ("columns", "tag", "classification", "mask", "flow")


def column_hint(policy: Policy) -> str | None:
    """A regular expression that finds every column which may fit, or None if none is sought.

    It spares nearly all columns and flows a closer look.
    """
    words = {
        max(re.findall(r"\w+", column.partition(".")[0]), key=len, default="")
        for rule in policy.sensitive
        for pattern in rule.sought_columns
        for _, column in patterns.column_readings(pattern)
    }
    return f"(?i){'|'.join(sorted(words))}" if words else None


def shows_sought_columns(policy: Policy | None) -> pl.Expr:
    """Selects the stored facts that `sought_columns` needs, for a context that loads only some."""
    if policy is None or (hint := column_hint(policy)) is None:
        return pl.lit(False)
    kind = pl.col("kind")
    places = {
        "subject": ["columns", "mask"],
        "object": ["tag", "classification"],
        "value": ["flow"],
    }
    return pl.any_horizontal(
        kind.is_in(kinds) & pl.col(place).str.contains(hint) for place, kinds in places.items()
    )


def sought_columns(context: Context, rule: SensitiveRule) -> dict[str, set[str]]:
    """The tables that are known to have one of the rule's `sought_columns`, with those columns."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    if rule.sought_columns and (hint := column_hint(context.policy)):
        for kind in COLUMN_KINDS:
            for table, column in _showing(context, kind, re.compile(hint), (*rule.sought_columns,)):
                found[table].add(column)
    return found


@indexed
def _showing(
    facts: tuple[Fact, ...], hint: re.Pattern[str], sought: tuple[str, ...]
) -> dict[tuple[str, str], bool]:
    known = _in_flows(facts, hint) if facts[0].kind == "flow" else set(stated_columns(facts, hint))
    return {each: True for pattern in sought if known for each in fitting(pattern, known)}


def fitting(pattern: str, known: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each table with a known column that fits the pattern, and what is sensitive in it."""
    readings = patterns.column_readings(pattern)
    for table, column in known:
        for tables, wanted in readings:
            if not patterns.matches(tables, table):
                continue
            if wanted.startswith(f"{column}."):
                # The struct is known, though its fields are not.
                yield table, wanted
            elif found := _fitting_part(wanted, column, at_any_depth=tables.endswith("*")):
                yield table, found


def _fitting_part(wanted: str, column: str, *, at_any_depth: bool) -> str | None:
    """The column, or the struct above it, that fits. A `*` before it may stand for structs too."""
    parts = column.split(".")
    for end in range(1, len(parts) + 1):
        starts = range(end if at_any_depth else 1)
        if any(patterns.matches(wanted, ".".join(parts[start:end])) for start in starts):
            return ".".join(parts[:end])
    return None


def _in_flows(flows: Iterable[Fact], hint: re.Pattern[str]) -> set[tuple[str, str]]:
    return {
        (table, column)
        for fact in flows
        if hint.search(fact.value)
        for table, column in zip((fact.object, fact.subject), flow_step(fact).columns, strict=True)
        if column and column != "*" and hint.search(column)
    }
