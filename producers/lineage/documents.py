"""Telling lineage from audit events where they come mixed, as on a topic."""

from collections.abc import Sequence
from typing import Any

import orjson
import polars as pl

from pipeline.lineage.links import merged
from producers.parsed import Parsed
from producers.readers.headers import is_openlineage
from producers.readers.table import LINE, TEXT, Batch, cell_text

Document = tuple[int, bytes | None]
Numbered = tuple[int, dict[str, Any]]

_PADDING = b" \t\r\n\x1a"


def split_documents(documents: Sequence[Document]) -> tuple[list[Numbered], list[Document]]:
    """The OpenLineage events, and everything else. An audit event is searched and not parsed."""
    events: list[Numbered] = []
    others: list[Document] = []
    for offset, data in documents:
        if not data or (b'"eventTime"' not in data and b'"schemaURL"' not in data):
            others.append((offset, data))
            continue
        value = _loaded(data.removeprefix(b"\xef\xbb\xbf").strip(_PADDING))
        items = value if isinstance(value, list) else [value]
        rest = [item for item in items if not _is_event(item)]
        events += [(offset, item) for item in items if _is_event(item)]
        if len(rest) == len(items):
            others.append((offset, data))
        elif rest:
            others.append((offset, (cell_text(rest) or "").encode()))
    return events, others


def take_events(batch: Batch) -> list[Numbered]:
    """Takes the OpenLineage events out of a batch of JSON records."""
    records = [(line, _loaded(text)) for line, text in batch.cells.select(LINE, TEXT).iter_rows()]
    is_event = pl.Series([_is_event(record) for _, record in records], dtype=pl.Boolean)
    batch.cells = batch.cells.filter(~is_event)
    return [numbered for numbered, is_one in zip(records, is_event, strict=True) if is_one]


def combined(parsed: Parsed, lineage: Parsed) -> Parsed:
    """`parsed`, with the lineage that came among its rows."""
    parsed.links = merged(pl.concat([parsed.links, lineage.links]))
    parsed.lineage_rows += lineage.lineage_rows
    parsed.rejects = sorted([*parsed.rejects, *lineage.rejects], key=lambda reject: reject.line)
    parsed.notes += [note for note in lineage.notes if note not in parsed.notes]
    return parsed


def _loaded(text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _is_event(value: Any) -> bool:
    return isinstance(value, dict) and is_openlineage(value)
