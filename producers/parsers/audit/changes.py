"""The facts that audit events state: a grant given, an owner changed, a member added."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from sys import intern
from typing import Any

import orjson
import polars as pl

from pipeline.catalog.administration_events import administration_facts, reader_of
from pipeline.catalog.event_parameters import inner, listed
from pipeline.model.audit_fields import ENTITY_TAG_CHANGES, GROUP_CHANGES, TAG_CHANGES
from pipeline.model.events import OK, TIME_US
from pipeline.model.facts import Fact, Kind, Op
from pipeline.model.names import fold_object, fold_principal, fold_privilege
from producers.parsers.common.cells import object_type, type_by_name

UNREADABLE_NOTE = (
    "Some {action} events do not say in full what changed, because their parameters are missing, "
    "cut short or unreadable. They count as events, but change no grant, owner, tag or group."
)

_DELETES = ["deleteTable", "deleteSchema", "deleteCatalog", "deleteVolume", "deleteFunction"]
_ALWAYS = ["updatePermissions", *TAG_CHANGES, *ENTITY_TAG_CHANGES, *GROUP_CHANGES, *_DELETES]
_UPDATE = re.compile("update[A-Z]")
_STATEFUL = r'"(owner|columns|row_filters?|TRUNCATED)"'
_MEMBER_KEYS = ("targetUserName", "targetUserNames", "targetUsers", "principals", "members")

_TABLE_UPDATES = ("updateTables", "updateTable")

# Every write to a table logs an update that echoes these parameters, with the same texts again and
# again. An echo is read from a column for each, and its other parameters are never opened.
ECHOED = ("owner", "columns", "row_filters")
# Finds the keys that make an update more than an echo, and the escapes that could spell them.
BEYOND_AN_ECHO = r'new_name|row_filter"|TRUNCATED|\\u00[4-7]'
_LONGEST_REMEMBERED_CHARS = 32_000
_NOT_A_NAME = r"^([\[{]|(true|false|[-+.0-9eE]+)$)"

Parameters = dict[str, Any]
# Takes the action, its parameters, and a fact that holds what all of the event's facts share.
Reader = Callable[[str, Parameters, Fact], Iterator[Fact]]


def may_change(action: str) -> bool:
    """Whether `changes_in` reads the events with this action."""
    return action in _ALWAYS or bool(_UPDATE.match(action) or reader_of(action))


def may_be_echoes(events: pl.DataFrame) -> pl.Series:
    """Whether each event updates a table, and its ECHOED columns say what its parameters would."""
    return events.select(
        pl.all_horizontal(
            pl.col("action").is_in(_TABLE_UPDATES),
            pl.col("columns").str.len_bytes() <= _LONGEST_REMEMBERED_CHARS,
            pl.col("columns").str.starts_with("["),
            ~pl.col("owner").str.contains(_NOT_A_NAME).fill_null(False),
            pl.col("row_filters").str.starts_with("[").fill_null(True),
        ).fill_null(False)
    ).to_series()


def changes_in(events: pl.DataFrame, actions: set[str]) -> tuple[list[Fact], list[str]]:
    """The facts that the events state, and notes about those that could not be read.

    The events also have `is_echo`, and ECHOED or else `parameters`. `actions` is those that occur.
    """
    facts = administration_facts(events, actions)
    updates = list(filter(_UPDATE.match, actions))
    if not updates and actions.isdisjoint(_ALWAYS):
        return facts, []
    action = pl.col("action")
    candidates = events.filter(pl.col("outcome") == OK, action.is_in([*_ALWAYS, *updates])).filter(
        action.is_in(_ALWAYS) | pl.col("is_echo") | pl.col("parameters").str.contains(_STATEFUL)
    )
    unreadable: set[str] = set()
    columns = ("action", "object", "metastore_id", "principal", "event_id", "is_echo", "parameters")
    rows = candidates.select(TIME_US, *columns, *ECHOED).iter_rows()
    for time_us, name, target, metastore, actor, event_id, is_echo, text, *echoed in rows:
        # A load holds its facts until it is sent, and they share these few names.
        target, origin = intern(target or ""), (intern(metastore or ""), intern(actor), event_id)
        if not is_echo:
            stated, is_whole = _read(
                name, _loaded(text), Fact("grant", "set", time_us, target, "", "", "", *origin)
            )
            facts += stated
        elif target:
            stated, is_whole = _read_echo(name, *echoed)
            facts += [Fact._make((f.kind, f.op, time_us, target, *f[4:7], *origin)) for f in stated]
        else:
            continue
        if not is_whole:
            unreadable.add(name)
    return facts, [UNREADABLE_NOTE.format(action=name) for name in sorted(unreadable)]


def _read(action: str, parameters: Parameters | None, base: Fact) -> tuple[list[Fact], bool]:
    """The facts that one event states, and whether all of it could be read."""
    is_named = base.object or action in ENTITY_TAG_CHANGES
    if parameters is None or "TRUNCATED" in parameters or (not is_named and action in _ALWAYS):
        return [], False
    facts, is_whole = [], True
    for read in _readers(action) if is_named else ():
        try:
            # All of a reader's facts or none: half a list would pass for the whole.
            facts += list(read(action, parameters, base))
        except (ValueError, TypeError, KeyError, AttributeError):
            is_whole = False
    return facts, is_whole


@lru_cache(maxsize=2_048)
def _read_echo(action: str, *echoed: str | None) -> tuple[list[Fact], bool]:
    """What an echo states of any table, at any time."""
    return _read(action, dict(zip(ECHOED, echoed, strict=True)), Fact("grant", "set", 0, "table"))


def _loaded(text: str | None) -> Parameters | None:
    try:
        parameters: Parameters = orjson.loads(text or "{}")
    except orjson.JSONDecodeError:
        return None
    return parameters


@lru_cache(maxsize=1_024)
def _readers(action: str) -> list[Reader]:
    if action == "updatePermissions":
        return [_grants]
    if action in TAG_CHANGES:
        return [_tags]
    if action in ENTITY_TAG_CHANGES:
        return [_entity_tag]
    if action in GROUP_CHANGES:
        return [_members]
    if action in _DELETES:
        return [_deletion]
    return [_owner, _masks, _row_filters] if action in _TABLE_UPDATES else [_owner]


def _typed(parameters: Parameters, base: Fact) -> Fact:
    kind = object_type(parameters.get("securable_type") or "") or type_by_name(base.object)
    return base._replace(object_type=kind)


@lru_cache(maxsize=1_024)
def _noun(action: str) -> str:
    """The type of object in an action's name: `external_location` in `updateExternalLocation`."""
    words = re.findall(r"[A-Z][a-z]*", action)
    return object_type(" ".join(words).removesuffix("s"))


def _grants(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    base = _typed(parameters, base)
    ops: tuple[Op, ...] = ("remove", "add")
    for change in listed(inner(parameters["changes"])):
        grantee = fold_principal(change["principal"])
        for op in ops:
            for privilege in listed(change.get(op)):
                yield base._replace(op=op, subject=grantee, value=fold_privilege(privilege))


def _tags(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    base = _typed(parameters, base)._replace(kind="tag")
    if action == "UpdateTagSubentityAssignments":
        column = fold_object(parameters["subentity_name"])
        base = base._replace(object=f"{base.object}.{column}", object_type="column")
    for change in listed(inner(parameters["changes"])):
        for tag in listed(change.get("remove") or change.get("remove_tags")):
            name = tag if isinstance(tag, str) else tag["key"]
            yield base._replace(op="remove", subject=name.strip())
        for tag in listed(change.get("add_tags") or change.get("add")):
            name, value = (tag, None) if isinstance(tag, str) else (tag["key"], tag.get("value"))
            text = "" if value is None else str(value).strip()
            yield base._replace(op="add", subject=name.strip(), value=text)


def _entity_tag(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    """The assignment's fields are inside `tag_assignment`, or are parameters of their own."""
    flat = {key.removeprefix("tag_assignment."): value for key, value in parameters.items()}
    given = flat | inner(parameters.get("tag_assignment") or {})
    name, tag = fold_object(given["entity_name"]), given["tag_key"].strip()
    if not (name and tag):
        raise ValueError(action)
    stated = object_type((given.get("entity_type") or "").lower().removesuffix("s"))
    if stated not in ("", "catalog", "schema", "table", "column", "volume", "function", "model"):
        # Dashboards and the like bear tags too, under ids that are no names in a catalog.
        return
    base = base._replace(
        kind="tag", object=name, subject=tag, object_type=stated or type_by_name(name) or "column"
    )
    if ENTITY_TAG_CHANGES[action] == "remove":
        yield base._replace(op="remove")
    else:
        value = given.get("tag_value")
        yield base._replace(op="add", value="" if value is None else str(value).strip())


def _members(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    op: Op = "add" if GROUP_CHANGES[action] == "add" else "remove"
    names = next((parameters[key] for key in _MEMBER_KEYS if parameters.get(key)), None)
    if names is None:
        raise KeyError(_MEMBER_KEYS[0])
    if isinstance(names, str) and "Principals" in action:
        if names.endswith("truncated"):
            raise ValueError(names)
        names = inner(names) if '"' in names else names.strip("[]").split(",")
    for name in listed(names):
        if member := fold_principal(name):
            yield base._replace(kind="member", op=op, subject=member, object_type="group")


def _deletion(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    kinds: tuple[Kind, ...] = ("grant", "owner")
    return (base._replace(kind=kind, object_type=_noun(action)) for kind in kinds)


def _owner(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    if owner := fold_principal(parameters.get("owner") or ""):
        yield base._replace(kind="owner", subject=owner, object_type=_noun(action))


def _masks(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    # A table always has columns, so an empty list says only that they were not sent.
    columns = listed(inner(parameters.get("columns") or None))
    base = base._replace(kind="mask", object_type="table")
    masks = [
        base._replace(subject=fold_object(column["name"]), value=function)
        for column in columns
        for mask in listed(column.get("mask") or column.get("column_mask"))
        if (function := _function(mask))
    ]
    if columns:
        yield from masks or [base]


def _row_filters(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    given = next((parameters[k] for k in ("row_filters", "row_filter") if k in parameters), None)
    if given is None:
        return
    if not isinstance(given, str) or given.startswith(("{", "[", "null")):
        given = inner(given)
    if isinstance(given, dict) and "row_filters" in given:
        given = given["row_filters"]
    base = base._replace(kind="row_filter", object_type="table")
    yield from [base._replace(subject=_function(each)) for each in listed(given)] or [base]


def _function(rule: Any) -> str:
    if isinstance(rule, str):
        return fold_object(rule)
    return fold_object(rule.get("function_name") or rule.get("functionName") or rule["name"])
