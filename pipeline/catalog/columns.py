"""Which columns each table is known to have.

A `columns` fact lists many of one table's columns in its subject, so that a million columns make
about as many facts as there are tables. It has no time: a column that was ever known stays known.
"""

import re
from collections.abc import Iterable, Iterator

from pipeline.model.facts import Fact
from pipeline.model.names import table_of

SEPARATOR = "\n"


def columns_fact(table: str, columns: Iterable[str]) -> Fact:
    return Fact("columns", "loaded", 0, table, SEPARATOR.join(columns), object_type="table")


def columns_in(facts: Iterable[Fact]) -> set[str]:
    """The columns that these `columns` facts list."""
    return {column for fact in facts for column in fact.subject.split(SEPARATOR)}


def stated_columns(facts: Iterable[Fact], hint: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """The tables and columns in lists of columns, tags and masks, where `hint` finds the column."""
    for fact in facts:
        table = table_of(fact.object)
        if fact.kind in ("tag", "classification"):
            if fact.object != table and hint.search(column := fact.object[len(table) + 1 :]):
                yield table, column
        elif fact.subject and hint.search(fact.subject):
            listed = columns_in([fact]) if fact.kind == "columns" else [fact.subject]
            yield from ((fact.object, each) for each in filter(hint.search, listed))
