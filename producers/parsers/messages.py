"""Reading the records of a Kafka topic, each of which may be of any kind."""

from collections.abc import Sequence

import polars as pl

from pipeline.model.errors import InputError
from pipeline.model.rejects import Reject, without_samples
from producers.formats.json_documents import one_line
from producers.formats.lines import text_or_reject
from producers.formats.table import LINE, TEXT, Batch, cell_text
from producers.parsers.audit import system_rows
from producers.parsers.audit.events import read_audit
from producers.parsers.common.headers import LINEAGE
from producers.parsers.common.json_columns import tabulate
from producers.parsers.common.parsed import Parsed, ReadOptions
from producers.parsers.files import read_numbered_rows
from producers.parsers.lineage import mixed, openlineage
from producers.parsers.runs import events as run_events


def read_documents(
    documents: Sequence[tuple[int, bytes | None]],
    source: str,
    options: ReadOptions,
    taken: pl.DataFrame | None = None,
) -> Parsed:
    """Reads offsets and JSON: audit events, envelopes, lineage, runs, statements or lists.

    Bad content is rejected. A document gives the same audit events whichever others it is read
    with. `taken` is further documents, which `system_rows` has already split into cells.
    """
    runs, others = run_events.split_documents(documents, options)
    events, broken, others = mixed.split_documents(others, source)
    parsed = openlineage.read_events(events, source, options) if events else None
    if runs:
        reported = run_events.read_records(runs, source, options)
        parsed = mixed.combined(parsed, reported) if parsed else reported
    if others or taken is not None or parsed is None:
        audit = _with_other_kinds(_audit_documents(others, source, options, taken), options)
        parsed = mixed.combined(audit, parsed) if parsed else audit
    if broken:
        parsed.rejects = sorted([*parsed.rejects, *broken], key=lambda reject: reject.line)
    parsed.rejects = without_samples(parsed.rejects)
    parsed.shape = "JSON documents"
    parsed.size = sum(len(data or b"") for _, data in documents)
    return parsed


def _audit_documents(
    documents: Sequence[tuple[int, bytes | None]],
    source: str,
    options: ReadOptions,
    taken: pl.DataFrame | None,
) -> Parsed:
    rows: list[tuple[int, str]] = []
    rejects: list[Reject] = []
    for offset, data in documents:
        text = text_or_reject(data or b"", source, offset)
        if isinstance(text, Reject):
            rejects.append(text)
        elif text := text.lstrip("\ufeff").strip(" \t\r\n\x1a"):
            rows.append((offset, one_line(text)))
        else:
            rejects.append(Reject(source, offset, "the record is empty", ""))
    cells = pl.DataFrame(rows, schema={LINE: pl.Int64, TEXT: pl.String}, orient="row")
    batch = Batch(cells, rejects)
    if taken is None:
        taken = system_rows.take_from_documents(batch, options)
    return read_audit(tabulate(batch, source, options, is_file=False), source, options, None, taken)


def _with_other_kinds(parsed: Parsed, options: ReadOptions) -> Parsed:
    """Reads the rejects that are lineage or statements. That costs audit events nothing."""
    groups, parsed.rejects = mixed.other_kinds_among(parsed.rejects, options)
    for kind, rows in groups:
        try:
            parsed = mixed.combined(parsed, read_numbered_rows(rows, kind, parsed.source, options))
        except InputError:
            # A date that reads both ways refuses a file, but must cost a topic only its record.
            for line, row in rows:
                try:
                    one = read_numbered_rows([(line, row)], kind, parsed.source, options)
                except InputError as error:
                    reason = str(error).removeprefix(f"{parsed.source}, line {line}: ")
                    reject = Reject(parsed.source, line, reason, cell_text(row) or "")
                    one = Parsed(parsed.source, kind, "", rejects=[reject])
                parsed = mixed.combined(parsed, one)
    if parsed.lineage_rows and parsed.events.is_empty():
        parsed.kind = LINEAGE
    return parsed
