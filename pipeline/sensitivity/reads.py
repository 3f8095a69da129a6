"""Which events count as reads, and whether the policy allowed a read.

Counts of reads go by `is_read`, which looks at one event. What a read was of is for
`pipeline.sensitivity.resolving`, whose rows the verdicts here take.
"""

from collections.abc import Sequence
from typing import Any, Literal

import polars as pl

from pipeline.model.attribution import CREDENTIALS, DOWNLOADS, SHARING_READS, access_of
from pipeline.model.events import (
    BROWSE,
    DATA,
    IS_AUDIT,
    IS_LINEAGE,
    LOOKUP,
    OK,
    TIME_US,
    WRITE,
    further_objects,
)
from pipeline.model.names import SYSTEM_USERS
from pipeline.model.times import MINUTE_US, format_minutes
from pipeline.policy.schema import Policy
from pipeline.sensitivity.tables import Sensitivity

MINUTE = TIME_US // MINUTE_US
# The columns that selecting and judging reads needs.
READ_COLUMNS = (
    *("event_time", "principal", "action", "object", "more_objects", "outcome", "metastore_id"),
    *("event_id", "access", "run_by"),
)
# Among reads: those of a volume, and those that give catalog, schema and table, or a path.
IS_OF_VOLUME = pl.col("action").is_in(
    ["generateTemporaryVolumeCredential", "getVolume", *DOWNLOADS]
)
NAMES_IN_FULL = pl.col("object").str.contains(r"\..*\.|://")
# For a frame that has been joined with spans of time.
IN_SPAN = pl.col("time_us").is_between("start_us", "end_us", closed="left")
SPAN = dict.fromkeys(("start_us", "end_us"), pl.Int64)
IS_DATA = pl.col("access") == DATA

_ACTION = pl.col("action")
# The ways by which a resolved read comes, each with its test and in words. The first to fit wins.
_WAYS = {
    "lookup": (~IS_DATA, "a lookup"),
    "share": (_ACTION.is_in(SHARING_READS), "a share"),
    "download": (_ACTION.is_in(DOWNLOADS), "a file download"),
    "lineage": (IS_LINEAGE, "a lineage row"),
    "path": (_ACTION == "generateTemporaryPathCredential", "a storage path"),
    "credential": (_ACTION.is_in(CREDENTIALS), "a credential"),
    "view": (_ACTION.str.contains("^(get|metadata)"), "the lookup of a view"),
    "other": (pl.lit(True), "an action that the policy calls a read"),
}
VIA_IN_WORDS = {via: words for via, (_, words) in _WAYS.items()}
VIA = pl.coalesce(pl.when(test).then(pl.lit(via)) for via, (test, _) in _WAYS.items()).alias("via")

_RULE_AND_SPAN = {"rule": pl.Int64, **SPAN}


def is_attempt(policy: Policy) -> pl.Expr:
    """Whether an event asks to read, whatever its outcome. Lookups do, and uploads do not."""
    action = pl.col("action")
    is_named = (action != "metadataAndPermissionsSnapshot") | pl.col("object").is_not_null()
    return action.is_in(policy.reads.actions) & is_named & IS_AUDIT & (pl.col("access") != WRITE)


def is_read(policy: Policy) -> pl.Expr:
    """Whether an event is an attempt to read that succeeded."""
    return (pl.col("outcome") == OK) & is_attempt(policy)


def is_volume(policy: Policy) -> pl.Expr:
    """Whether a read counts towards `unusual_read_volume`. Browsing is never an alert."""
    return is_read(policy) & (pl.col("access") != BROWSE)


def evidence_kind(has_data_access: bool) -> Literal["metadata", "data_access"]:
    return "data_access" if has_data_access else "metadata"


def read_details(actions: list[str], has_data_access: bool | None = None) -> dict[str, Any]:
    """The details of an alert that say which kind of evidence its reads rest on.

    For reads that were only counted, and not resolved, their actions decide.
    """
    if has_data_access is None:
        has_data_access = any(access_of(action) != LOOKUP for action in actions)
    return {"actions": actions, "evidence_kind": evidence_kind(has_data_access)}


def by_object(events: pl.DataFrame) -> pl.DataFrame:
    """A row for each event and each object that it names, without `more_objects`."""
    if events["more_objects"].null_count() < events.height:
        events = pl.concat([events, further_objects(events.lazy()).collect()])
    return events.drop("more_objects")


def with_rules(reads: pl.DataFrame, sensitivity: Sensitivity) -> pl.DataFrame:
    """A row for each read and each `rule` whose data its object held at that time.

    `reads` has a row for each event and object, with `time_us`. A null `metastore_id` becomes "".
    """
    reads = reads.with_columns(pl.col("metastore_id").fill_null(""))
    sensitive = pl.DataFrame(
        [
            (name, metastore_id, rule, *span)
            for name, metastore_id in reads["object", "metastore_id"].unique().drop_nulls().rows()
            for rule, when in sensitivity.holding(name, metastore_id).items()
            for span in when
        ],
        schema={"object": pl.String, "metastore_id": pl.String, **_RULE_AND_SPAN},
        orient="row",
    )
    joined = reads.join(sensitive, on=["object", "metastore_id"])
    return joined.filter(IN_SPAN).drop("start_us", "end_us")


def not_allowed(reads: pl.DataFrame, sensitivity: Sensitivity) -> pl.DataFrame:
    """The rows of `with_rules` whose reader that rule did not then allow, nor did owning."""
    reads = reads.filter(~pl.col("principal").is_in(SYSTEM_USERS))
    if recipients := list(filter(sensitivity.is_approved_recipient, reads["principal"].unique())):
        # A role with a recipient's name has somebody who runs it.
        is_shared = _ACTION.is_in(SHARING_READS) | (
            _ACTION.is_in(CREDENTIALS) & pl.col("run_by").is_null()
        )
        reads = reads.filter(~(pl.col("principal").is_in(recipients) & is_shared))
    reads = reads.with_row_index("pair")
    allowed = pl.DataFrame(
        [
            (principal, rule, *span)
            for principal, rule in reads["principal", "rule"].unique().rows()
            for span in sensitivity.when_allowed(rule, principal)
        ],
        schema={"principal": pl.String, **_RULE_AND_SPAN},
        orient="row",
    )
    # Somebody runs every role. Otherwise a reader with a group's name is a share's recipient.
    groups = [group for rule in sensitivity.rules for group in rule.allowed_groups]
    is_namesake = pl.col("principal").is_in(groups) & pl.col("run_by").is_null()
    permitted = reads.filter(~is_namesake).join(allowed, on=["principal", "rule"]).filter(IN_SPAN)
    reads = _not_by_owners(reads.join(permitted, on="pair", how="anti"), sensitivity)
    return _not_of_allowed_copies(reads, sensitivity).drop("pair")


def _not_of_allowed_copies(reads: pl.DataFrame, sensitivity: Sensitivity) -> pl.DataFrame:
    listed = [reader for rule in sensitivity.rules for reader in rule.allowed_on_copies]
    if not listed:
        return reads
    reader = ["principal", "object", "metastore_id"]
    is_namesake = pl.col("principal").is_in(listed) & pl.col("run_by").is_null()
    is_namesake &= _ACTION.is_in(SHARING_READS) | ~pl.col("principal").is_in(
        list(filter(sensitivity.allowances.is_service, listed))
    )
    theirs = reads.filter(~is_namesake)
    allowed = pl.DataFrame(
        [
            (*key, rule, *span)
            for *key, rule in theirs.select(*reader, "rule").unique().rows()
            for span in sensitivity.when_allowed_on_copy(rule, *key)
        ],
        schema={**dict.fromkeys(reader, pl.String), **_RULE_AND_SPAN},
        orient="row",
    )
    permitted = theirs.join(allowed, on=[*reader, "rule"]).filter(IN_SPAN)
    return reads.join(permitted, on="pair", how="anti")


def _not_by_owners(reads: pl.DataFrame, sensitivity: Sensitivity) -> pl.DataFrame:
    allowances, reader = sensitivity.allowances, ["principal", "object", "metastore_id"]
    services = list(filter(allowances.is_service, reads["principal"].unique()))
    if not services:
        return reads
    theirs = reads.filter(pl.col("principal").is_in(services))
    owning = pl.DataFrame(
        [
            (*key, *span)
            for key in theirs.select(reader).unique().rows()
            for span in allowances.when_owning(*key)
        ],
        schema={**dict.fromkeys(reader, pl.String), "start_us": pl.Int64, "end_us": pl.Int64},
        orient="row",
    )
    return reads.join(theirs.join(owning, on=reader).filter(IN_SPAN), on="pair", how="anti")


def with_verdicts(
    reads: pl.DataFrame, sensitivity: Sensitivity, *, rule_names: bool = False
) -> pl.DataFrame:
    """The rows of `resolve_reads` with `allowed`, which is null where the object was not sensitive.

    A reader must be allowed by every rule that covers the object. With `rule_names`, the column
    `sensitive_rules` lists those rules.
    """
    keys = reads.select("principal", "action", "run_by", "object", "metastore_id", time_us=TIME_US)
    ruled = with_rules(keys.with_row_index("row"), sensitivity)
    allowed = pl.repeat(None, reads.height, dtype=pl.Boolean, eager=True)
    allowed.scatter(ruled["row"], True).scatter(not_allowed(ruled, sensitivity)["row"], False)
    reads = reads.with_columns(allowed=allowed)
    if not rule_names:
        return reads
    names = pl.Series([rule.name for rule in sensitivity.rules], dtype=pl.String)
    ruled = ruled.sort("rule")
    listed = ruled.select("row", sensitive_rules=names.gather(ruled["rule"])).group_by("row").all()
    joined = reads.with_row_index("row").join(listed, on="row", how="left", maintain_order="left")
    return joined.drop("row").with_columns(pl.col("sensitive_rules").fill_null([]))


def rolling_reads(
    events: pl.LazyFrame, policy: Policy, windows: Sequence[int], end_us: int
) -> pl.DataFrame:
    """A row for each principal with reads, and a column for each window, named like `1h`.

    Every window ends with the minute that holds `end_us`.
    """
    reads = events.filter(is_read(policy)).select("principal", minute=MINUTE, events=1)
    return rolling_sums(reads, windows, end_us)


def rolling_sums(reads: pl.LazyFrame, windows: Sequence[int], end_us: int) -> pl.DataFrame:
    """As `rolling_reads`, from the number of `events` of each `principal` in each `minute`."""
    age, count = end_us // MINUTE_US - pl.col("minute"), pl.col("events").cast(pl.Int64)
    return (
        reads.filter(age.is_between(0, max(windows) - 1))
        .group_by("principal")
        .agg(count.filter(age < each).sum().alias(format_minutes(each)) for each in windows)
        .sort("principal")
        .collect()
    )
