"""Something changed in a security schema, or a protection changed anywhere.

A protection is an access policy, a mask or row filter, or the function behind one of those two.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from pipeline.catalog.context import Context
from pipeline.checks.common import check, hidden_changes
from pipeline.checks.common.activity import ACTIVE_DAYS, Activity, TimeSpan, metastore_details
from pipeline.checks.common.brief_access import PROTECTIONS
from pipeline.checks.common.check import Check, Gap
from pipeline.checks.common.summary import Selection
from pipeline.coverage.events import Coverage
from pipeline.model import names, patterns, spans
from pipeline.model.audit_fields import CREATIONS_AND_DELETIONS, FUNCTION_CHANGES, OBJECT_UPDATES
from pipeline.model.cases import Case
from pipeline.model.columns import decoded
from pipeline.model.events import OK
from pipeline.model.times import DAY_US
from pipeline.model.wording import times
from pipeline.policy.schema import Policy

NAME = "security_schema_change"
_CHANGES = r"(?i)^(create|update|delete|drop|alter|set|rename)"
_POLICY_ACTIONS = ("createPolicy", "updatePolicy", "deletePolicy")
_EVENT = ("time_us", "event_id", "principal")


def _is_change(actions: pl.Series) -> pl.Expr:
    named = actions.unique().cast(pl.String)
    changing = named.filter(named.str.contains(_CHANGES)).to_list()
    return pl.col("action").is_in(changing) & (pl.col("outcome") == OK)


def _may_matter(events: pl.DataFrame, policy: Policy) -> pl.Expr:
    """Whether an event is a change that may be a case whatever it did to a table's protections."""
    is_change = _is_change(events["action"])
    is_watched = pl.col("action").is_in([*_POLICY_ACTIONS, *FUNCTION_CHANGES])
    if policy.security_schemas:
        named = events.select(pl.col("object").filter(is_change).unique().drop_nulls()).to_series()
        is_watched |= pl.col("object").is_in(_guarded(policy, named))
    return is_change & is_watched


_WATCHED = Selection(_may_matter)


def find(activity: Activity) -> Iterator[Case]:
    protections = _protections(activity)
    changes = _changes(activity, protections)
    if changes.is_empty():
        return
    guarded = _guarded(activity.policy, changes["object"].unique().drop_nulls())
    what = pl.coalesce(
        "what",
        "role",
        pl.when(pl.col("action").is_in(_POLICY_ACTIONS)).then(pl.lit("access policy")),
        pl.when(pl.col("object").is_in(guarded)).then(pl.lit("security schema")),
    )
    hits = (
        changes.with_columns(role=_roles(changes, activity))
        .join(protections, on=_EVENT, how="left")
        .with_columns(what=what)
        .drop_nulls("what")
    )
    for found in activity.cases_by_object(hits, changed=pl.col("what").unique().sort()):
        yield Case(
            **found,
            check=NAME,
            summary=(
                f"{found['principal']} changed {found['object'] or 'an object'} "
                f"{times(found['count'])} ({', '.join(found['changed'])}) with "
                f"{', '.join(found['actions'])}"
            ),
            details={
                "changed": found["changed"],
                "actions": found["actions"],
                **metastore_details(found),
            },
        )


def _protections(activity: Activity) -> pl.DataFrame:
    """The events of this activity that changed a mask or a row filter, and `what` they changed."""
    rows = []
    if changes := activity.read_context.protection_changes:
        active = set(activity.tally(ACTIVE_DAYS)["principal"].unique())
        rows = [
            (time_us, event_id, actor, " and ".join(what))
            for (time_us, event_id, actor), what in changes.items()
            if time_us >= activity.first_day * DAY_US and actor in active
        ]
    schema = {"time_us": pl.Int64, **dict.fromkeys(("event_id", "principal", "what"), pl.String)}
    return pl.DataFrame(rows, schema, orient="row")


def _changes(activity: Activity, protections: pl.DataFrame) -> pl.DataFrame:
    """Most updates of a table change no protection, so the few that did are looked up."""
    changes = activity.select(_WATCHED)
    if protections.height:
        time = pl.col("time_us")
        ends = protections.group_by("principal").agg(first=time.min(), last=time.max())
        when: dict[str, TimeSpan] = {name: (first, last) for name, first, last in ends.iter_rows()}
        more = activity.events_during(
            when, pl.col("event_id").is_in(protections["event_id"].implode())
        )
        more = more.filter(_is_change(more["action"]))
        changes = pl.concat([changes, more], how="diagonal").unique(_EVENT)
    return decoded(changes)


def _roles(changes: pl.DataFrame, activity: Activity) -> pl.Series:
    """For each event that changes a function, what that function then protected data as."""
    # Not `scatter`: in polars 2.2, a series that had no text over 12 bytes is still taken to have
    # none afterwards. `unique` by group then compares where texts lie, and keeps their repeats.
    roles: list[str | None] = [None] * changes.height
    protecting = activity.read_context.protecting_functions
    of_functions = changes.with_row_index().filter(
        pl.col("action").is_in(FUNCTION_CHANGES),
        pl.col("object").is_in([function.name for function in protecting]),
    )
    rows = of_functions.select("index", "object", "metastore_id", "time_us").iter_rows()
    for index, name, metastore_id, time_us in rows:
        held = {
            function.role
            for function, when in protecting.items()
            if function.name == name and spans.contains(when, time_us)
            if not metastore_id or function.metastore_id in ("", metastore_id)
        }
        if held:
            roles[index] = " and ".join(sorted(held))
    return pl.Series(roles, dtype=pl.String)


def _guarded(policy: Policy, named: Iterable[str]) -> list[str]:
    return [
        name
        for name in named
        if any(
            patterns.covers(schema, parent)
            for schema in policy.security_schemas
            for parent in names.with_parents(name)
        )
    ]


def gap(coverage: Coverage, context: Context) -> Gap | None:
    watched = [*FUNCTION_CHANGES, "updateTables", "updateTable"]
    if context.policy.security_schemas:
        watched += [*OBJECT_UPDATES, *CREATIONS_AND_DELETIONS]
    elif not any(fact.subject for kind in PROTECTIONS for fact in context.every(kind)):
        return Gap("off", "the policy names no security_schemas")
    return check.no_events(coverage) or hidden_changes.unnamed(coverage, watched)


CHECK = Check(NAME, "high", gap, on_activity=find, needs=(_WATCHED,))
