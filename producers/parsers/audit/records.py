"""The record of an event whose row was not JSON, and so cannot be kept as it came."""

import polars as pl

from pipeline.model.audit_fields import FIELD_PARAMETERS, OBJECT_PARAMETER, STRUCTS
from pipeline.model.headers import Layout
from producers.formats import json_text
from producers.parsers.audit.fields import CANONICAL_MAP, with_parameter


def system_records(events: pl.DataFrame, layout: Layout) -> pl.Series:
    """Each event as a JSON object in the shape of system.access.audit."""
    time = pl.col("event_time")
    columns = {
        "account_id": pl.col("account_id"),
        "workspace_id": pl.coalesce("stated_workspace", "workspace_id"),
        "version": pl.col("version"),
        "event_time": time.dt.replace_time_zone(None).dt.to_string("iso:strict") + "Z",
        "event_date": time.dt.date(),
        "source_ip_address": pl.col("source_ip_address"),
        "user_agent": pl.col("user_agent"),
        "session_id": pl.col("session_id"),
        "user_identity": pl.struct(email="stated_principal", subject_name="subject_name"),
        "service_name": pl.col("service"),
        "action_name": pl.col("action"),
        "request_id": pl.col("request_id"),
        "response": pl.struct("status_code", "error_message", "result"),
        "audit_level": pl.col("audit_level"),
        "event_id": pl.when("has_id").then("event_id"),
    }
    is_map = CANONICAL_MAP in events
    events = events.with_columns(
        parameters=events[CANONICAL_MAP] if is_map else canonical(events["parameters"])
    )
    if events["typed_object"].count():
        keys = {action: f'"{key}"' for action, key in OBJECT_PARAMETER.items()}
        key = pl.col("action").replace_strict(keys, default='"full_name_arg"')
        events = events.with_columns(
            parameters=with_parameter(pl.col("parameters"), key, pl.col("typed_object"))
        )
    if layout.has("metastore_id") and events["stated_metastore"].count():
        key = pl.lit('"metastore_id"')
        events = events.with_columns(
            parameters=with_parameter(pl.col("parameters"), key, pl.col("stated_metastore"))
        )
    for name in filter(layout.has, FIELD_PARAMETERS):
        events = events.with_columns(
            parameters=with_parameter(pl.col("parameters"), pl.lit(f'"{name}"'), pl.col(name))
        )
    flat = list(STRUCTS["identity_metadata"])
    is_given = pl.any_horizontal(pl.col(flat).is_not_null())
    metadata = pl.lit(canonical(events["identity_metadata"]))
    if events.select(is_given.any()).item():
        metadata = metadata.fill_null(pl.when(is_given).then(pl.struct(flat).struct.json_encode()))
    record = pl.concat_str(
        pl.struct(value.alias(name) for name, value in columns.items())
        .struct.json_encode()
        .str.head(-1),
        pl.lit(',"request_params":'),
        pl.col("parameters").fill_null("{}"),
        pl.lit(',"identity_metadata":'),
        metadata.fill_null("null"),
        pl.lit("}"),
    )
    return events.select(record).to_series()


def canonical(texts: pl.Series) -> pl.Series:
    if not texts.count():
        return texts
    return json_text.by_distinct(texts, lambda t: json_text.canonical(t).to_frame()).to_series()
