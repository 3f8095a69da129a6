"""What checks need of many events: the few that matter whole, and tallies of the rest.

Each need looks at one event at a time, and at the policy. So it gives the same result however the
events are split into batches, and in whatever order those are merged.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import numpy as np
import polars as pl

from pipeline.model.columns import row_numbers
from pipeline.model.events import TIME_US, in_schema, without_empty_columns
from pipeline.model.times import DAY_US, MINUTE_US
from pipeline.policy.schema import Policy

_TIME = pl.col("time_us")
# Each figure of a tally: what one event gives, and how that is merged.
_FIGURES: Final = {
    "events": (pl.lit(1, pl.UInt32), np.add),
    "first_us": (_TIME, np.minimum),
    "last_us": (_TIME, np.maximum),
}
_MERGED_AT_ONCE = 4
_TEXTS = ("event_id", "more_objects", "statement_id")


def with_times(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(time_us=TIME_US, minute=TIME_US // MINUTE_US, day=TIME_US // DAY_US)


@dataclass(frozen=True)
class Selection:
    """Events that a check needs whole.

    `where` is given a batch so that it can test each distinct name once. Whether an event is
    selected must not depend on the others.
    """

    where: Callable[[pl.DataFrame, Policy], pl.Expr]

    def of(self, events: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        return events.filter(self.where(events, policy))


@dataclass(frozen=True, eq=False)
class Tally:
    """Figures on some events: a row for each `principal`, `day` and value of `by`."""

    where: Callable[[Policy], pl.Expr]
    by: Sequence[pl.Expr]
    figures: Sequence[Literal["events", "first_us", "last_us"]]

    def of(self, events: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        figures = {name: _FIGURES[name][0] for name in self.figures}
        rows = events.lazy().filter(self.where(policy))
        rows = rows.select("principal", "day", *self.by, **figures)
        return self.merged(rows.collect(engine="in-memory"))

    def merged(self, tallies: pl.DataFrame) -> pl.DataFrame:
        """Sorting one number for each row is several times quicker than polars' grouping."""
        if tallies.is_empty():
            return tallies
        keys = pl.DataFrame([column for column in tallies if column.name not in self.figures])
        order = np.argsort(numbers := row_numbers(keys))
        starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
        figures = []
        for name in self.figures:
            values, merge = tallies[name].to_numpy()[order], _FIGURES[name][1]
            figures.append(pl.Series(name, merge.reduceat(values, starts, dtype=values.dtype)))
        return keys.rechunk()[order[starts]].hstack(figures)


Need = Selection | Tally


class _Layer(NamedTuple):
    rows: pl.DataFrame
    # How many rounds of merging made it.
    depth: int


class Summary:
    """What some needs give of many events, under one policy. The caller removes duplicates."""

    def __init__(self, policy: Policy, needs: Iterable[Need] = ()) -> None:
        self.policy = policy
        self._layers: dict[Need, list[_Layer]] = {need: [] for need in needs}

    @property
    def needs(self) -> Collection[Need]:
        return self._layers.keys()

    def put(self, need: Need, rows: pl.DataFrame) -> None:
        """Take what a need gave of a batch. Only like layers merge, so rows are copied seldom."""
        layers = self._layers.setdefault(need, [])
        if rows.is_empty():
            return
        layers.append(_Layer(rows if isinstance(need, Tally) else _compact(rows), 0))
        while len(layers) >= _MERGED_AT_ONCE and layers[-_MERGED_AT_ONCE].depth == layers[-1].depth:
            rows = pl.concat((each.rows for each in layers[-_MERGED_AT_ONCE:]), how="diagonal")
            rows = need.merged(rows) if isinstance(need, Tally) else rows.rechunk()
            layers[-_MERGED_AT_ONCE:] = [_Layer(rows, layers[-1].depth + 1)]

    def rows(self, need: Need) -> pl.DataFrame | None:
        """A selection's events without their empty columns, or tallies yet to be merged."""
        layers = self._layers.get(need)
        return pl.concat((each.rows for each in layers), how="diagonal") if layers else None

    def forget(self, need: Need) -> None:
        del self._layers[need]

    def drop_days_before(self, day: int) -> None:
        for need, layers in self._layers.items():
            is_kept = pl.col("day") >= day if isinstance(need, Tally) else day * DAY_US <= TIME_US
            kept = (each._replace(rows=each.rows.filter(is_kept)) for each in layers)
            layers[:] = [each for each in kept if each.rows.height]


def _compact(events: pl.DataFrame) -> pl.DataFrame:
    events = without_empty_columns(in_schema(events))
    # A copy, or its texts would keep alive the whole batch that they came in.
    texts = [name for name in events.columns if name in _TEXTS]
    copied = pl.DataFrame(events[texts].to_arrow(compat_level=pl.CompatLevel.oldest()))
    return events.with_columns(copied.get_columns()).rechunk()
