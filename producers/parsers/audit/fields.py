"""From a batch's cells to one column for each field of an audit event, whatever the shape.

A struct or a map may come as text, or typed, as from Parquet and `system_rows`. Both are opened to
the same members, so one rule serves them.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import orjson
import polars as pl

from pipeline.model import attribution
from pipeline.model.audit_fields import AZURE_PROPERTIES, HEADERS, STRUCTS, member_keys
from pipeline.model.audit_records import parse_struct
from pipeline.model.headers import Layout
from producers.formats import json_text
from producers.formats.json_records import TOO_DEEP, past_limits
from producers.formats.json_text import VALID
from producers.formats.maps import TEXT_MAP, Entries
from producers.formats.table import NULLS, PADDING
from producers.parsers.audit import actions
from producers.parsers.audit.changes import ECHOED
from producers.parsers.common.cells import clean_cell, field_text, null_column, raw_field

# The name of a struct or map cell that could not be read.
UNREADABLE = "unreadable"
# Parameters that came as a typed map, as canonical JSON. Other batches lack the column.
CANONICAL_MAP = "canonical_map"

# The request parameters that any event's columns may come from.
PARAMETER_KEYS = (*actions.NAMING_PARAMETERS, *attribution.PARAMETERS, *ECHOED)
PARAMETER_KEYS += ("workspace_id", "metastore_id", "dry_run")

# A struct cell without its padding; null where it stands for nothing.
_CELL = "\x01cell"
# That cell as a JSON object; null where it is null or cannot be read.
_JSON = "\x01json"
_TRIMMED = pl.col(_CELL).str.strip_chars(PADDING).replace(NULLS, None)
_JSON_OBJECT = r'^\{\s*("([^"\\]|\\.)*"\s*:|\}$)'
_NOT_SCALARS = (*STRUCTS, "request_params", "properties", "event_time", "event_date")
_SCALARS = [name for name in (*HEADERS, "user") if name not in _NOT_SCALARS]
_STATUS_WORDS = {
    **dict.fromkeys(("ok", "success", "succeeded", "successful", "allowed", "true"), 200),
    **dict.fromkeys(("denied", "forbidden", "permission denied", "access denied"), 403),
    **dict.fromkeys(("failed", "failure", "error", "false"), 500),
    "unauthorized": 401,
    "not found": 404,
}


def open_properties(cells: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Lifts the fields that Azure keeps under `properties` to columns of their own."""
    found = _unpack(raw_field(cells, layout, "properties"), AZURE_PROPERTIES)
    lifted = [found[key].alias(f"properties.{key}") for key in AZURE_PROPERTIES]
    return cells.with_columns(column for column in lifted if column.name not in cells.columns)


def typed_headers(cells: pl.DataFrame, layout: Layout) -> list[str]:
    """The nested columns that `fields_of` reads as they are. It needs any other as JSON."""

    def is_plain(name: str, kind: pl.DataType) -> bool:
        if name == "request_params":
            return kind == TEXT_MAP and not layout.parameters
        return isinstance(kind, pl.Struct) and all(
            member.dtype == pl.String or member.dtype.is_integer() for member in kind.fields
        )

    if layout.has("properties"):
        return []
    found = {n: layout.fields.get(n, ()) for n in ("user_identity", "response", "request_params")}
    return [h[0] for name, h in found.items() if len(h) == 1 and is_plain(name, cells[h[0]].dtype)]


def fields_of(cells: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """A text column for each scalar field, and what the structs and the parameters hold.

    `parameters` is the whole map as JSON, but null where it came typed.
    """
    given = cells.select(
        field_text(layout, name).alias(name) for name in _SCALARS if layout.has(name)
    )
    nothing = pl.Series([None], dtype=pl.String).new_from_index(0, len(cells))
    columns = dict.fromkeys((*_SCALARS, UNREADABLE), nothing) | given.to_dict()
    del columns["object"]
    columns["typed_object"] = _qualified(layout, cells) if layout.has("object") else nothing
    parameters = _all_parameters(cells, layout)
    if parameters.dtype == TEXT_MAP:
        entries = Entries(parameters)
        columns[CANONICAL_MAP] = entries.canonical()
        parameters = entries.columns(PARAMETER_KEYS).to_struct()
    for read, struct in (
        (_identity, _struct_field(cells, layout, "user_identity")),
        (_response, _struct_field(cells, layout, "response")),
        (_metadata, raw_field(cells, layout, "identity_metadata")),
        (_parameters, parameters),
    ):
        if struct.null_count() == len(struct):
            part = json_text.repeated(_of_nothing(read), len(cells))
        elif struct.dtype.is_nested():
            part = read(struct)
        else:
            part = json_text.by_distinct(struct, read)
        for name, column in part.to_dict().items():
            # A column of its own wins over the same field inside a struct.
            own = columns.get(name, nothing)
            if own.null_count() == len(own):
                columns[name] = column
            elif own.has_nulls():
                columns[name] = own.fill_null(column)
    return pl.DataFrame(columns)


def _struct_field(cells: pl.DataFrame, layout: Layout, name: str) -> pl.Series:
    typed = (cells[h] for h in layout.fields.get(name, ()) if cells[h].dtype.is_nested())
    found = next(typed, None)
    return raw_field(cells, layout, name) if found is None else found


@cache
def _of_nothing(read: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """The one row that a struct's reader gives for a null cell."""
    return read(pl.Series([None], dtype=pl.String))


def status_codes(status: pl.Series) -> pl.DataFrame:
    """Each status as a number: `200`, `200.0`, `403 Forbidden` and `denied` all have one."""
    text = pl.col(status.name)
    number = text.str.extract(r"^'?(-?[0-9]+)(?:[.,]0+)?(?:[ :-]+[A-Za-z].*)?$")
    word = text.str.to_lowercase().str.replace_all("_", " ", literal=True)
    return status.to_frame().select(
        status_code=pl.coalesce(
            number.cast(pl.Int32, strict=False),
            word.replace_strict(_STATUS_WORDS, default=None, return_dtype=pl.Int32),
        )
    )


def _qualified(layout: Layout, cells: pl.DataFrame) -> pl.Series:
    """The object column, with the catalog and the schema before it where they stand apart."""
    name = field_text(layout, "object")
    parents = [
        clean_cell(layout.parameters[key])
        if key in layout.parameters
        else field_text(layout, field)
        for field, key in (("catalog", "catalog_name"), ("schema", "schema_name"))
        if layout.has(field) or key in layout.parameters
    ]
    if parents:
        whole = pl.concat_str(*parents, name, separator=".", ignore_nulls=True)
        name = pl.when(~name.str.contains(".", literal=True)).then(whole).otherwise(name)
    return cells.select(pl.coalesce(name, null_column())).to_series()


@cache
def _unreadable(name: str) -> pl.Expr:
    failed = pl.col(_CELL).is_not_null() & pl.col(_JSON).is_null()
    return pl.when(failed).then(pl.lit(name)).alias(UNREADABLE)


def _unpack(cells: pl.Series, keys: Sequence[str], column: str = "") -> pl.DataFrame:
    """_CELL, _JSON and a text column for each key, from the cells of a struct or a map."""
    if cells.dtype.is_nested():
        return _typed_members(cells, keys)
    cells = cells.to_frame(_CELL).select(_TRIMMED).to_series()
    if cells.null_count() == len(cells):
        return pl.DataFrame([cells.alias(name) for name in (_CELL, _JSON, *keys)])
    texts = cells.clone()
    _rewrite_as_json(texts, ~texts.str.contains(_JSON_OBJECT), column)
    if deep := [index for index, reason in past_limits(texts).items() if reason == TOO_DEEP]:
        texts.scatter(deep, None)
    found = json_text.extract(texts, keys)
    # Python's repr can begin as JSON does.
    if (is_invalid := ~found[VALID] & texts.is_not_null()).any():
        _rewrite_as_json(texts, is_invalid, column)
        found = json_text.extract(texts, keys)
    return found.with_columns(cells, pl.when(VALID).then(texts).alias(_JSON)).drop(VALID)


def _typed_members(cells: pl.Series, keys: Sequence[str]) -> pl.DataFrame:
    """There is no text to fall back on, so _CELL and _JSON are null."""
    given = cells.struct.unnest()
    nothing = pl.Series([None], dtype=pl.String).new_from_index(0, len(cells))
    members = {key: given[key].cast(pl.String) for key in keys if key in given}
    return pl.DataFrame(dict.fromkeys((_CELL, _JSON, *keys), nothing) | members)


def _rewrite_as_json(texts: pl.Series, is_chosen: pl.Series, column: str) -> None:
    if len(rows := is_chosen.arg_true()):
        structs = (parse_struct(text, column) for text in texts.gather(rows))
        texts.scatter(rows, pl.Series(map(_as_json, structs), dtype=pl.String))


def _as_json(struct: dict[str, Any] | None) -> str | None:
    with suppress(orjson.JSONEncodeError):
        return None if struct is None else orjson.dumps(struct).decode()
    return None


def _members(cells: pl.Series, column: str) -> pl.DataFrame:
    keys = [key for member in STRUCTS[column] for key in member_keys(member)]
    return _unpack(cells, keys, column)


@cache
def _unless_empty(name: str) -> pl.Expr:
    return pl.when(pl.col(name) != "").then(name)


@cache
def _member(name: str) -> pl.Expr:
    """The first of a member's spellings that is not empty."""
    return pl.coalesce(_unless_empty(key) for key in member_keys(name))


def _identity(cells: pl.Series) -> pl.DataFrame:
    is_struct = pl.col(_CELL).str.contains(r"^([{\[]|Row\()").fill_null(True)
    return _members(cells, "user_identity").select(
        pl.when(is_struct).then(_unreadable("user_identity")).alias(UNREADABLE),
        principal=pl.when(is_struct).then(_member("email")).otherwise(_CELL),
        subject_name=_member("subject_name"),
    )


def _response(cells: pl.Series) -> pl.DataFrame:
    # A long result is cut short after the status, and a flat file may have the status alone.
    salvaged = pl.col(_CELL).str.extract(r'^(?:\{\s*"status_?[cC]ode"\s*:\s*"?)?([0-9]+)\b')
    salvaged = pl.when(pl.col(_JSON).is_null()).then(salvaged)
    return _members(cells, "response").select(
        pl.when(salvaged.is_null()).then(_unreadable("response")).alias(UNREADABLE),
        status=pl.coalesce(*map(clean_cell, member_keys("status_code")), salvaged),
        error_message=_member("error_message"),
        result=_member("result"),
    )


def _metadata(cells: pl.Series) -> pl.DataFrame:
    members = {name: _member(name) for name in STRUCTS["identity_metadata"]}
    return _members(cells, "identity_metadata").select(identity_metadata=_JSON, **members)


def _parameters(cells: pl.Series) -> pl.DataFrame:
    found = _unpack(cells, PARAMETER_KEYS)
    is_cut = pl.col(_JSON).is_null() & pl.col(_CELL).str.contains(r"truncated\W*$").fill_null(False)
    kept = pl.struct(pl.col(_CELL).alias("TRUNCATED")).struct.json_encode()
    return found.select(
        pl.when(~is_cut).then(_unreadable("request_params")).alias(UNREADABLE),
        *map(_unless_empty, attribution.PARAMETERS),
        *ECHOED,
        parameters=pl.when(is_cut).then(kept).otherwise(_JSON),
        asked_workspace=_unless_empty("workspace_id"),
        metastore_id=_unless_empty("metastore_id"),
        dry_run=pl.col("dry_run").str.to_lowercase().is_in(["true", "1"]).fill_null(False),
    ).hstack(actions.named_by(found))


def _all_parameters(cells: pl.DataFrame, layout: Layout) -> pl.Series:
    """The map of parameters, with those that have columns of their own added to it."""
    whole = _struct_field(cells, layout, "request_params")
    if not layout.parameters:
        return whole
    if whole.count():
        as_json = json_text.by_distinct(whole, partial(_unpack, keys=[]))
        whole = as_json[_JSON].fill_null(as_json[_CELL])
    merged = pl.lit(whole)
    for key, header in layout.parameters.items():
        merged = with_parameter(merged, pl.lit(orjson.dumps(key).decode()), clean_cell(header))
        cells = cells.with_columns(merged.alias(_JSON))
        merged = pl.col(_JSON)
    return cells[_JSON]


def with_parameter(parameters: pl.Expr, quoted_key: pl.Expr, value: pl.Expr) -> pl.Expr:
    """A JSON object with one more entry, unless the value is null or the key is there."""
    entry = pl.struct(value.alias("v")).struct.json_encode().str.strip_prefix('{"v"')
    opened = parameters.fill_null("{}").str.strip_suffix("}").str.strip_chars_end()
    comma = pl.when(opened == "{").then(pl.lit("")).otherwise(pl.lit(","))
    is_new = value.is_not_null() & ~opened.str.contains(quoted_key + ":", literal=True)
    return pl.when(is_new).then(opened + comma + quoted_key + entry).otherwise(parameters)
