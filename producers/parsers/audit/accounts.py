"""The facts that audit events state of accounts: closed, opened, or given a token by another."""

from collections.abc import Iterator

import polars as pl

from pipeline.catalog.accounts import ACTIVE, DEACTIVATED, DELETED
from pipeline.model.audit_fields import TOKEN_CREATIONS
from pipeline.model.audit_records import parse_struct
from pipeline.model.events import OK, TIME_US
from pipeline.model.facts import Fact
from pipeline.model.headers import squash
from pipeline.model.names import UNKNOWN_PRINCIPAL, fold_principal, is_email, is_uuid

# Not `deleteUser`, which is the purge of a person's details days after they were removed.
_STATES = {
    "deactivateUser": DEACTIVATED,
    "delete": DELETED,
    "activateUser": ACTIVE,
    "add": ACTIVE,
}
ACCOUNT_ACTIONS = frozenset((*_STATES, *TOKEN_CREATIONS))
_OWNER_KEYS = ("targetusername", "applicationid", "onbehalfof", "username", "tokencreatedby")


def accounts_in(events: pl.DataFrame, actions: set[str]) -> Iterator[Fact]:
    """The events also have `parameters` and `audit_level`. `actions` is those that occur."""
    if not (wanted := actions & ACCOUNT_ACTIONS):
        return
    chosen = events.filter(pl.col("action").is_in(wanted), outcome=OK)
    for row in chosen.with_columns(time_us=TIME_US).iter_rows(named=True):
        given = {squash(k): v for k, v in (parse_struct(row["parameters"]) or {}).items()}
        base = Fact("account", "set", row["time_us"], "", actor=row["principal"])
        base = base._replace(event_id=row["event_id"])
        if row["action"] in TOKEN_CREATIONS:
            owners = (fold_principal(str(given.get(key))) for key in _OWNER_KEYS)
            owner = next(filter(_is_account, owners), base.actor)
            # A principal's own events show the tokens that it makes for itself.
            if owner != base.actor:
                yield base._replace(kind="token", object=owner)
            continue
        service, target = (row["service"] or "").lower(), given.get("targetusername")
        name = fold_principal(target) if isinstance(target, str) else ""
        if not name and _is_account(typed := row["object"] or ""):
            name = typed
        # Many services have an `add` and a `delete`.
        is_of_accounts = service == "accounts" or (not service and bool(name))
        if is_of_accounts and (name or _STATES[row["action"]] != ACTIVE):
            is_whole = (row["audit_level"] or "").upper().startswith("ACCOUNT")
            yield base._replace(
                object=name or UNKNOWN_PRINCIPAL,
                subject=_STATES[row["action"]],
                value=""
                if is_whole or row["stated_workspace"] == "0"
                else row["workspace_id"] or "",
            )


def _is_account(name: str) -> bool:
    return is_email(name) or is_uuid(name)
