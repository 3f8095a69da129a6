"""From events to reads: what each was really of, and whether it handed out data.

Checks, `access`, `review`, SQL and the console all call `resolve_reads`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator

import polars as pl

from pipeline.catalog.context import Context
from pipeline.lineage.views import Views
from pipeline.model import spans
from pipeline.model.attribution import DOWNLOADS, SHARING_READS
from pipeline.model.columns import decoded
from pipeline.model.events import (
    BROWSE,
    DATA,
    EXPORT,
    INDIRECT,
    LINEAGE_READ,
    OTHER,
    TIME_US,
)
from pipeline.model.times import ALWAYS
from pipeline.policy.schema import DEFAULT_READ_ACTIONS, Policy
from pipeline.sensitivity.locations import Locations, Reached
from pipeline.sensitivity.reads import IN_SPAN, SPAN, by_object, is_attempt
from pipeline.sensitivity.same_query import one_read_each
from pipeline.sensitivity.shared_tables import SharedTables

# Picks, from some objects' names, those that a question is about.
About = Callable[[Collection[str]], Iterable[str]]

_OBJECT, _ACCESS, _ACTION = pl.col("object"), pl.col("access"), pl.col("action")


def may_be_read(policy: Policy) -> pl.Expr:
    """Whether `resolve_reads` has a use for an event, whatever its outcome.

    Downloads and lineage rows count unless the policy lists actions of its own.
    """
    counts = is_attempt(policy)
    if policy.reads.actions == DEFAULT_READ_ACTIONS:
        counts |= _ACTION.is_in([*DOWNLOADS, LINEAGE_READ]) & (_ACCESS == DATA)
    elif LINEAGE_READ in policy.reads.actions:
        counts |= _ACTION == LINEAGE_READ
    return (counts & (_ACCESS != BROWSE)) | (_ACCESS == INDIRECT)


def resolve_reads(
    events: pl.DataFrame, context: Context, about: About | None = None
) -> pl.DataFrame:
    """A row for each attempt to read and each object that it was of, in no order.

    `events` has the READ_COLUMNS, and all of each principal's events within `same_query.REACH_US`
    of those that matter. Other columns are carried along, and `more_objects` is used up. Also:

    ============  ==============================================================================
    object        The table, view or volume. It is as logged where nothing more is known.
    logged_as     The path or short name that stood for it; otherwise null.
    may_be        The tables that fit a share's short name, if several do; otherwise null.
    access        DATA or LOOKUP. Browsing and writing are no reads.
    metastore_id  "" where the event names none.
    time_us       The event's time.
    ============  ==============================================================================

    With `about`, only the rows that are or may be of those objects are worked out.
    """
    is_wanted = may_be_read(context.policy)
    if about:
        bearing = names_bearing_on(names_in(events), context, about)
        is_wanted &= _OBJECT.is_in(bearing) | pl.col("more_objects").is_not_null()
    reads = by_object(decoded(events.filter(is_wanted))).with_columns(
        pl.col("metastore_id").fill_null(""),
        # An action that only the policy calls a read is taken at its word.
        _ACCESS.replace([OTHER, EXPORT], DATA),
        time_us=TIME_US,
        logged_as=pl.lit(None, pl.String),
        may_be=pl.lit(None, pl.List(pl.String)),
    )
    if reads.is_empty():
        return reads
    reads = one_read_each(_by_share(by_path(reads, context, about), context), context)
    if not about:
        return reads
    found = pl.concat([reads["object"], reads["may_be"].drop_nulls().explode()])
    kept = list(about(found.unique().drop_nulls().to_list()))
    may_be = pl.col("may_be").list.eval(pl.element().is_in(kept)).list.any()
    return reads.filter(_OBJECT.is_in(kept) | may_be)


def names_in(events: pl.DataFrame) -> set[str]:
    """Every object that the events name. They may lack a column that would be empty."""
    named: set[str] = set()
    if "object" in events:
        named.update(events["object"].unique().drop_nulls().cast(pl.String))
    if "more_objects" in events and events["more_objects"].count():
        named.update(events["more_objects"].explode().unique().drop_nulls())
    return named


def names_bearing_on(named: Collection[str], context: Context, about: About) -> list[str]:
    """Of the names that events give, those whose events bear on the reads of some objects."""
    found, views = set(about(named)), Views.of(context)
    for view in views.when.keys() & named if views.when else ():
        beneath = views.beneath(view)
        if view in found or views.is_anonymising(view) or any(about(beneath)):
            found.update((view, *beneath))
    locations, shared = Locations.of(context), SharedTables.of(context)
    for name in named:
        if "://" in name:
            if any(about(locations.reached_by(name))):
                found.add(name)
        elif name.count(".") < 2 and any(about(shared.ever_meant(name))):
            found.add(name)
    return list(found)


def by_path(reads: pl.DataFrame, context: Context, about: About | None) -> pl.DataFrame:
    """Put in place of each path the objects that it reached then, if any."""
    named = reads["object"].unique().drop_nulls()
    locations = Locations.of(context)
    rows = []
    for path in named.filter(named.str.contains("://", literal=True)):
        reached = locations.reached_by(path)
        # A bucket's root reaches every table. A few that are not wanted show when it was resolved.
        wanted = {*about(reached), *_spanning(reached)} if about else reached
        rows += [(path, name, *span) for name in wanted for span in reached[name]]
    if not rows:
        return reads
    places = pl.DataFrame(rows, {"object": pl.String, "stored": pl.String, **SPAN}, orient="row")
    reads = reads.with_row_index("row")
    found = reads.join(places, on="object").filter(IN_SPAN)
    found = found.with_columns(
        object="stored", logged_as=pl.when(pl.col("stored") != _OBJECT).then(_OBJECT)
    )
    rest = reads.join(found, on="row", how="anti")
    return pl.concat([rest, found.select(rest.columns)]).drop("row")


def _spanning(reached: Reached) -> Iterator[str]:
    """Enough of the objects to have one at every time at which there is any."""
    covered: spans.Spans = ()
    for name, when in reached.items():
        if not spans.covers(covered, when):
            covered = spans.added(covered, when)
            yield name


def _by_share(reads: pl.DataFrame, context: Context) -> pl.DataFrame:
    """Put in place of each share's short name the one table that it fits."""
    is_short = _ACTION.is_in(SHARING_READS) & ~_OBJECT.str.contains(r"\..*\.|://")
    is_short = is_short.fill_null(False)
    short = reads.filter(is_short)
    if short.is_empty():
        return reads
    shared = SharedTables.of(context)
    starts = pl.Series([ALWAYS, *shared.changes], dtype=pl.Int64)
    since_us = starts.gather(starts.search_sorted(short["time_us"], side="right") - 1)
    keys = ["object", "principal", "since_us"]
    short = short.with_columns(since_us=since_us)
    asked = short.select(keys).unique()
    fits = pl.Series("fits", [shared.meant(*key) for key in asked.rows()], pl.List(pl.String))
    count = pl.col("fits").list.len()
    found = short.join(asked.with_columns(fits), on=keys).with_columns(
        object=pl.when(count == 1).then(pl.col("fits").list.first()).otherwise(_OBJECT),
        logged_as=pl.when(count == 1).then(_OBJECT),
        may_be=pl.when(count > 1).then("fits"),
    )
    return pl.concat([reads.filter(~is_short), found.select(reads.columns)])
