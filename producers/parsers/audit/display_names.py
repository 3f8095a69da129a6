"""The display names of service principals that audit rows give."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from pipeline.model.audit_records import parse_struct
from pipeline.model.events import OK, TIME_US
from pipeline.model.facts import Fact
from pipeline.model.headers import squash
from pipeline.model.names import fold_display_name, fold_principal, is_uuid
from pipeline.model.times import DAY_US

# A name is stated once a day, however many rows repeat it.
_DAY_START = (TIME_US // DAY_US * DAY_US).alias("day_us")
# For `identity_metadata` as JSON.
_HAS_NAME = r'(?i)"run_?(?:as|by)_?display_?name":\s*"[^"]'
_FLAT = ("run_as", "run_as_display_name", "run_by", "run_by_display_name")
_NAMING = re.compile(r"add|updateUser|(add|create|update|patch)ServicePrincipal")
_ID_KEYS = ("applicationid", "targetusername")
_NAME_KEYS = ("displayname", "targetuserdisplayname")


def may_name(action: str) -> bool:
    return bool(_NAMING.fullmatch(action))


def display_names_in(events: pl.DataFrame, actions: set[str]) -> list[Fact]:
    """The facts from `identity_metadata`, and from events that create or change an account."""
    found = {
        Fact("principal", "set", day_us, principal, "service_principal", name)
        for day_us, given_id, given_name in (*_of_actors(events), *_of_accounts(events, actions))
        if isinstance(given_id, str) and isinstance(given_name, str)
        if is_uuid(principal := fold_principal(given_id))
        and (name := fold_display_name(given_name, principal))
    }
    return sorted(found)


def _of_actors(events: pl.DataFrame) -> Iterator[tuple[int, Any, Any]]:
    metadata = events["identity_metadata"].unique().drop_nulls()
    naming = metadata.filter(metadata.str.contains(_HAS_NAME))
    if naming.is_empty() and not any(events[column].count() for column in _FLAT[1::2]):
        return
    for day_us, text, *flat in (
        events.select(_DAY_START, "identity_metadata", *_FLAT).unique().rows()
    ):
        members = _members(text)
        yield day_us, flat[0], flat[1] or members.get("runasdisplayname")
        yield day_us, flat[2], flat[3] or members.get("runbydisplayname")


def _of_accounts(events: pl.DataFrame, actions: set[str]) -> Iterator[tuple[int, Any, Any]]:
    if not (naming := list(filter(may_name, actions))):
        return
    chosen = events.filter(pl.col("action").is_in(naming), outcome=OK)
    for day_us, parameters, result in chosen.select(_DAY_START, "parameters", "result").rows():
        stated = _members(result) | _members(parameters)
        given_id, given_name = (
            next(filter(None, map(stated.get, keys)), None) for keys in (_ID_KEYS, _NAME_KEYS)
        )
        yield day_us, given_id, given_name


def _members(text: str | None) -> dict[str, Any]:
    return {squash(key): value for key, value in (parse_struct(text) or {}).items()}
