"""An activity's reads, a day at a time and in the form in which they are measured."""

from collections.abc import Mapping

import polars as pl

from pipeline.baseline.known_objects import key_of
from pipeline.baseline.measures import DAY_MINUTES, HOUR_MINUTES, Reads
from pipeline.checks.common.activity import OTHER_READS, READS_BY_OBJECT, Activity, TimeSpan
from pipeline.checks.unusual_read_volume import reads_by_minute, reads_in
from pipeline.model.columns import numbering
from pipeline.model.events import further_objects
from pipeline.model.times import MINUTE_US
from pipeline.sensitivity.reads import is_volume

_MINUTE, _DAY = pl.col("minute"), pl.col("day")
_OF_OBJECT = ["principal", "day", "object", "minute"]


class DailyReads:
    """The reads that count towards volume. A principal's `row` is its place in `principals`."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._counts = reads_by_minute(activity)
        named = self._counts["principal"].unique()
        self.principals: list[str] = named.cast(pl.String).to_list()
        self.days = sorted(day for day in self._counts["day"].unique() if day >= activity.first_day)
        self._row_of = numbering(
            named, {name: n for n, name in enumerate(self.principals)}.__getitem__
        )
        others = activity.select(OTHER_READS).filter(is_volume(activity.policy))
        self._sizes = others.select("principal", "minute", "rows", "bytes")
        firsts = activity.tally(READS_BY_OBJECT).drop_nulls("object")
        objects = firsts.with_columns(minute=pl.col("first_us") // MINUTE_US)[_OF_OBJECT]
        self._objects = with_keys(objects, others)

    def on(self, day: int) -> Reads:
        """A day's reads, with those that the same principals made in the hour before."""
        start = day * DAY_MINUTES
        is_near = _MINUTE.is_between(start - HOUR_MINUTES, start + DAY_MINUTES, closed="none")
        active = self._counts["principal"].filter(self._counts["day"] == day).unique()
        is_near &= pl.col("principal").is_in(active.implode())
        frames = (
            self._counts.filter(is_near),
            self._objects.filter(day == _DAY),
            self._sizes.filter(is_near),
        )
        return Reads(*map(self._with_rows, frames))

    def whole(self, minutes: Mapping[int, TimeSpan]) -> pl.DataFrame:
        """The reads themselves, of some rows from a first to a last minute each."""
        named = {self.principals[row]: span for row, span in minutes.items()}
        return self._with_rows(reads_in(self._activity, named))

    def _with_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(row=self._row_of(frame["principal"]))


def with_keys(firsts: pl.DataFrame, whole: pl.DataFrame) -> pl.DataFrame:
    """`firsts` with the `key` of each `object`, and a like row for each further one of `whole`."""
    found = [firsts.drop_nulls("object")]
    if whole["more_objects"].count():
        further = further_objects(whole.with_columns(pl.col("object").cast(pl.String)).lazy())
        found.append(further.select(firsts.columns).collect().cast(firsts.schema))
    objects = pl.concat(found)
    return objects.with_columns(key=numbering(objects["object"], key_of)(objects["object"]))
