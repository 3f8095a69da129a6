"""Parsing a topic's record batches. Rows of the audit table never become Python objects."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.kafka.record_batches import RecordBatch
from producers.formats.table import LINE, TEXT, Batch
from producers.http.cloud_events import record_document
from producers.parsers.audit import system_rows
from producers.parsers.common.parsed import NO_EVENTS, Parsed, ReadOptions
from producers.parsers.messages import read_documents


class ParsedBatches(NamedTuple):
    """What one fetch from a topic holds."""

    # Everything but the events, which are all in `events`.
    pieces: list[Parsed]
    events: pl.DataFrame
    # For each batch, the times of its events.
    times: list[pl.Series]


def parse_batches(batches: Sequence[RecordBatch], options: ReadOptions) -> ParsedBatches:
    """Gives the events, facts and rejects that `read_documents` would for each batch."""
    if not batches:
        return ParsedBatches([], NO_EVENTS, [])
    # All batches are parsed in one call, with their records numbered straight through.
    starts = np.cumsum([0, *(len(batch.offsets) for batch in batches)])

    def found(numbers: Sequence[int]) -> Iterator[tuple[RecordBatch, int]]:
        places = np.searchsorted(starts, numbers, side="right") - 1
        return ((batches[at], int(n - starts[at])) for at, n in zip(places, numbers, strict=True))

    texts = _texts(pa.chunked_array([batch.values for batch in batches]))
    has_headers = [np.isin(batch.offsets, list(batch.headers)) for batch in batches]
    texts = texts.scatter(np.flatnonzero(np.concatenate(has_headers)), None)
    rest = Batch(pl.DataFrame({LINE: np.arange(len(texts)), TEXT: texts}))
    taken = system_rows.take_from_documents(rest, options)
    others = rest.cells[LINE].to_list()
    documents = [(n, _value(*each)) for n, each in zip(others, found(others), strict=True)]
    parsed = read_documents(documents, "", options, taken)
    origins = found([reject.line for reject in parsed.rejects])
    parsed.rejects = [
        reject._replace(source=str(batch.place), line=int(batch.offsets[row]))
        for reject, (batch, row) in zip(parsed.rejects, origins, strict=True)
    ]
    events, parsed.events = parsed.events, NO_EVENTS
    bounds = np.searchsorted(parsed.event_lines.to_numpy(), starts).tolist()
    times = [events["event_time"][first:end] for first, end in pairwise(bounds)]
    return ParsedBatches([parsed], events, times)


def _texts(values: pa.ChunkedArray) -> pl.Series:
    """The values as text, and null for those that may not be UTF-8."""

    def checked(part: pa.Array) -> pa.Array:
        texts = part.view(pa.string_view())
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            return pa.array([v if v.isascii() else None for v in part.to_pylist()], texts.type)
        return texts

    return pl.Series(pa.chunked_array(map(checked, values.chunks))).rechunk()


def _value(batch: RecordBatch, row: int) -> bytes | None:
    offset = int(batch.offsets[row])
    value: bytes = batch.values[row].as_py()
    return record_document(batch.headers[offset], value) if offset in batch.headers else value
