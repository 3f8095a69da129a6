"""The facts that audit events state: a grant given, an owner changed, a member added."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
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

# Writes echo their table's owner and columns, so the same texts come again and again.
_LONGEST_REMEMBERED_CHARS = 32_000
_fold_owner = lru_cache(maxsize=1_024)(fold_principal)

Parameters = dict[str, Any]
# Takes the action, its parameters, and a fact that holds what all of the event's facts share.
Reader = Callable[[str, Parameters, Fact], Iterator[Fact]]


def may_change(action: str) -> bool:
    """Whether `changes_in` reads the events with this action."""
    return action in _ALWAYS or bool(_UPDATE.match(action) or reader_of(action))


def changes_in(events: pl.DataFrame, actions: set[str]) -> tuple[list[Fact], list[str]]:
    """The facts that the events state, and notes about those that could not be read.

    The events also have `parameters`. `actions` is those that occur.
    """
    facts = administration_facts(events, actions)
    updates = list(filter(_UPDATE.match, actions))
    if not updates and actions.isdisjoint(_ALWAYS):
        return facts, []
    action = pl.col("action")
    candidates = events.filter(pl.col("outcome") == OK, action.is_in([*_ALWAYS, *updates])).filter(
        action.is_in(_ALWAYS) | pl.col("parameters").str.contains(_STATEFUL)
    )
    unreadable: set[str] = set()
    columns = ("action", "parameters", "object", "metastore_id", "principal", "event_id")
    rows = candidates.select(TIME_US, *columns).iter_rows()
    for time_us, name, text, target, metastore, actor, event_id in rows:
        base = Fact(
            "grant", "set", time_us, target or "", "", "", "", metastore or "", actor, event_id
        )
        is_named = target or name in ENTITY_TAG_CHANGES
        parameters = _loaded(text)
        if parameters is None or "TRUNCATED" in parameters or (not is_named and name in _ALWAYS):
            unreadable.add(name)
            continue
        for read in _readers(name) if is_named else ():
            try:
                # All of a reader's facts or none: half a list would pass for the whole.
                facts += list(read(name, parameters, base))
            except (ValueError, TypeError, KeyError, AttributeError):
                unreadable.add(name)
    return facts, [UNREADABLE_NOTE.format(action=name) for name in sorted(unreadable)]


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
    return [_owner, _masks, _row_filters] if action in ("updateTables", "updateTable") else [_owner]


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


def _whole(base: Fact, kind: Kind, object_type: str, subject: str = "", value: str = "") -> Fact:
    """As `_replace` in a third of the time. Every write to a table states three of these."""
    return Fact(kind, "set", base.time_us, base.object, subject, value, object_type, *base[7:])


def _owner(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    if owner := _fold_owner(parameters.get("owner") or ""):
        yield _whole(base, "owner", _noun(action), owner)


def _masks(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    given = parameters.get("columns") or None
    is_short = isinstance(given, str) and len(given) <= _LONGEST_REMEMBERED_CHARS
    for column, function in (_remembered_masks if is_short else _masks_among)(given):
        yield _whole(base, "mask", "table", column, function)


def _masks_among(given: Any) -> list[tuple[str, str]]:
    """Each masked column with its function, or one blank pair if none is masked."""
    columns = listed(inner(given))
    masks = [
        (fold_object(column["name"]), function)
        for column in columns
        if (rules := column.get("mask") or column.get("column_mask"))
        for function in filter(None, map(_function, listed(rules)))
    ]
    # A table always has columns, so an empty list says only that they were not sent.
    return masks or ([("", "")] if columns else [])


_remembered_masks = lru_cache(maxsize=1_024)(_masks_among)


def _row_filters(action: str, parameters: Parameters, base: Fact) -> Iterator[Fact]:
    given = next((parameters[k] for k in ("row_filters", "row_filter") if k in parameters), None)
    if given is None:
        return
    if not isinstance(given, str) or given.startswith(("{", "[", "null")):
        given = inner(given)
    if isinstance(given, dict) and "row_filters" in given:
        given = given["row_filters"]
    for function in [_function(each) for each in listed(given)] or [""]:
        yield _whole(base, "row_filter", "table", function)


def _function(rule: Any) -> str:
    if isinstance(rule, str):
        return fold_object(rule)
    return fold_object(rule.get("function_name") or rule.get("functionName") or rule["name"])
