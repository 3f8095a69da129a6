"""From JSON records, one text each, to a column for each key that we know."""

import re

import orjson
import polars as pl

from pipeline.model.rejects import Reject
from producers.formats import json_text
from producers.formats.json_records import unfit_records, why_not_a_record
from producers.formats.json_text import VALID
from producers.formats.table import LINE, TEXT, Batch
from producers.parsers.common.headers import known_headers
from producers.parsers.common.layouts import audit_layout
from producers.parsers.common.parsed import ReadOptions

# Whether the record is of a shape that has a status, though its own may be null or left out.
HAS_STATUS = "\x01has status"
ENVELOPE_KEY = "records"

# An empty line, a comment or a code fence.
_NO_ROW = re.compile(r"[\s\x1a]*(//.*|```\w*\s*)?")
_KEYS = "\x01keys"


def tabulate(batch: Batch, source: str, options: ReadOptions, *, is_file: bool = True) -> Batch:
    """Adds HAS_STATUS and a column for each known key to a batch of LINE and TEXT.

    An envelope becomes a row for each record in it, and a text that is no record is rejected. In a
    file, empty lines and comments are passed over.
    """
    records = batch.cells
    if records.is_empty():
        return batch
    if reasons := unfit_records(records[TEXT]):
        for index, reason in reasons.items():
            line, text = records.row(index)
            batch.rejects.append(Reject(source, line, reason, text))
        records = records.filter(~pl.int_range(pl.len()).is_in(list(reasons)))
    cells = _columns_of(records, options)
    if not cells[VALID].all():
        for line, text in cells.filter(~pl.col(VALID)).select(LINE, TEXT).iter_rows():
            if not (is_file and _NO_ROW.fullmatch(text)):
                batch.rejects.append(Reject(source, line, why_not_a_record(text), text))
        cells = cells.filter(VALID)
    batch.cells = cells.drop(VALID)
    return batch


def _columns_of(records: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    keys = json_text.keys_of(records[TEXT])
    wrapped = keys.list.contains(ENVELOPE_KEY) | records[TEXT].str.contains(r"^\s*\[")
    if wrapped.any():
        rows = zip(records[LINE], records[TEXT], wrapped, strict=True)
        opened = [
            (line, inner)
            for line, text, is_wrapped in rows
            for inner in (_open_envelope(text) if is_wrapped else [text])
        ]
        records = pl.DataFrame(opened, schema=records.schema, orient="row")
        keys = json_text.keys_of(records[TEXT])
    seen = keys.explode().drop_nulls().unique().sort().to_list()
    fields = audit_layout(seen, options).fields
    shaped = ("status", "response", "properties", "request_params", "user_identity")
    marks = [header for name in shaped for header in fields.get(name, ())]
    cells = records.hstack(json_text.extract(records[TEXT], known_headers(seen, options)))
    listed = pl.col(_KEYS).list
    return (
        cells.with_columns(keys.alias(_KEYS))
        .with_columns(
            pl.any_horizontal(False, *map(listed.contains, marks)).alias(HAS_STATUS),
            pl.col(VALID) & (listed.len() > 0).fill_null(False),
        )
        .drop(_KEYS)
    )


def _open_envelope(text: str) -> list[str]:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError:
        return [text]
    inner = document.get(ENVELOPE_KEY) if isinstance(document, dict) else document
    if not isinstance(inner, list):
        return [text]
    try:
        return [orjson.dumps(record).decode() for record in inner]
    except orjson.JSONEncodeError:
        return [text]
