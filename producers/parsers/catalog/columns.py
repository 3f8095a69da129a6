"""From rows of information_schema.columns to facts. It works on frames, as rows are many."""

import re
import sys
from functools import lru_cache

import polars as pl

from pipeline.catalog.columns import SEPARATOR, columns_fact
from pipeline.model.names import EMPTY_PART, fold_object, fold_objects
from pipeline.model.rejects import Reject
from producers.formats.table import LINE, PADDING, Batch, row_text
from producers.parsers.common.layouts import snapshot_layout
from producers.parsers.common.parsed import Parsed
from producers.parsers.common.whole_file import WholeFile

SHAPE = "a list of columns"

_NULLS = ["", "null", "NULL", "\\N"]
_NO_NAME = "the row needs a column, and its table as catalog.schema.table"
# In a type: a comment, a field's name with its colon, or a bracket.
_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|(`[^`]*`|(?<![^\s<>,])[^\s<>,:`']+)\s*:|[<>]")
_DEEPEST = 16


def read_columns(batch: Batch, file: WholeFile) -> Parsed:
    """The rows about one table share one fact, which lists their columns."""
    source, cells = file.table.source, batch.cells
    layout = snapshot_layout(batch.headers, file.options)

    def cell(name: str) -> pl.Expr:
        texts = (pl.col(header).cast(pl.String) for header in layout.fields.get(name, ()))
        clean = (text.str.strip_chars(PADDING).replace(_NULLS, None) for text in texts)
        return pl.coalesce(*clean, pl.repeat(None, pl.len(), dtype=pl.String))

    own = pl.coalesce(cell("object"), cell("table"))
    in_parts = pl.concat_str(cell("catalog"), cell("schema"), own, separator=".")
    rows = cells.select(
        table=fold_objects(pl.when(own.str.contains(r"\..*\.")).then(own).otherwise(in_parts)),
        column=fold_objects(cell("column")).str.replace_all(SEPARATOR, " ", literal=True),
        struct=pl.when(cell("column_type").str.contains("(?i)struct<")).then(cell("column_type")),
    )
    parsed = Parsed(
        source, file.kind, "", rejects=batch.rejects, notes=batch.notes, size=batch.size
    )
    is_usable = rows["table"].is_not_null() & rows["column"].is_not_null()
    is_usable &= ~rows["table"].str.contains(EMPTY_PART)
    for row in cells.filter(~is_usable).iter_rows(named=True):
        parsed.rejects.append(Reject(source, row[LINE], _NO_NAME, row_text(row)))
    parsed.rejects.sort(key=lambda reject: reject.line)
    rows = rows.filter(is_usable)
    fields: dict[str, list[str]] = {}
    for table, column, struct in rows.drop_nulls("struct").iter_rows():
        fields.setdefault(table, []).extend(f"{column}.{name}" for name in _fields_of(struct))
    tables = rows.group_by("table", maintain_order=True).agg(
        pl.col("column").str.join(SEPARATOR), pl.len()
    )
    for table, listed, count in tables.iter_rows():
        fact = columns_fact(table, [listed, *fields.get(table, ())])
        # Every day's export has the same lists.
        parsed.listed += [(fact._replace(subject=sys.intern(fact.subject)),)] * count
    return parsed


@lru_cache(maxsize=1_024)
def _fields_of(data_type: str) -> tuple[str, ...]:
    """The fields in a type: `a` and `a.b` in `array<struct<a:struct<b:int>>>`."""
    found: list[str] = []
    # For each open bracket, the field that is being described inside it.
    path: list[str] = []
    for token in _TOKEN.finditer(data_type):
        if token[0] == "<":
            path.append("")
        elif token[0] == ">":
            del path[-1:]
        elif token[1] and 0 < len(path) <= _DEEPEST:
            path[-1] = fold_object(token[1]).replace(SEPARATOR, " ")
            found.append(".".join(filter(None, path)))
    return tuple(found)
