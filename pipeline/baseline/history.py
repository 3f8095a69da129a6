"""What is remembered of each principal: its latest active days, and the objects that it has read.

It is 2.7 KB a principal however much that principal reads, and 16 bytes for each object. Scores go
by the latest `DEPTH` days. The days before those are held so that the latest can be unlearned.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.baseline import known_objects
from pipeline.baseline.candidates import BIN
from pipeline.baseline.known_objects import DEPTH as DEPTH
from pipeline.baseline.known_objects import REWIND_DAYS
from pipeline.baseline.measures import MEASURES, Flags, Ints, Measured

BURST_MEASURES: Final = ("hour", "pace")
_SLOTS = DEPTH + REWIND_DAYS
NO_DAY: Final = -(2**30)
# An account that wakes after longer than this is judged as a new one.
_FORGOTTEN_AFTER_DAYS = 800
# The measures of the layout that had `seen`, a set of bits, in place of `objects`.
_OLDER_MEASURES = ("hour", "pace", "new", "rows", "bytes", "reads", "hours", "rest")
_BY_DAY: Final = {
    # The latest day is last, and slots that are still empty come first.
    "days": ((_SLOTS,), np.int32, NO_DAY),
    "levels": ((len(MEASURES), _SLOTS), np.float16, np.nan),
    # Whether the day was a candidate. Only the alert consumer knows whether it alerted.
    "may_have_alerted": ((_SLOTS,), np.bool_, False),
    # What the day adds to its summary. `levels` is too coarse to give them.
    "peak_bins": ((len(BURST_MEASURES), _SLOTS), np.int16, 0),
}
_ARRAYS: Final = _BY_DAY | {
    # The earliest day that the row can unlearn.
    "rewinds_to_day": ((), np.int32, NO_DAY),
    # From the highest of these on, the rows together hold all that a day's summary counts.
    "whole_from_day": ((), np.int32, NO_DAY),
}


def peak_bins(measured: Measured) -> Ints:
    """For each principal, the bin of each of `BURST_MEASURES`."""
    levels = np.stack(list(map(measured.levels, BURST_MEASURES)), axis=1)
    bins: Ints = np.rint(levels / BIN).astype(np.int64)
    return bins


class BaselineHistory:
    """Arrays with a row for each principal of a partition."""

    days: NDArray[np.int32]
    levels: NDArray[np.float16]
    may_have_alerted: Flags
    peak_bins: NDArray[np.int16]
    rewinds_to_day: NDArray[np.int32]
    whole_from_day: NDArray[np.int32]

    def __init__(self, principals: Sequence[str] = ()) -> None:
        self.principals = list(principals)
        self._rows = {name: row for row, name in enumerate(principals)}
        for name, (shape, kind, empty) in _ARRAYS.items():
            setattr(self, name, np.full((len(principals), *shape), empty, kind))
        # Never changed in place, so copies share them.
        self.objects = [known_objects.NONE] * len(principals)

    def row_of(self, principal: str) -> int:
        return self._rows[principal]

    def of(self, principals: Sequence[str]) -> "BaselineHistory":
        """A copy for these principals, in this order. Those that we lack have no days."""
        part = BaselineHistory(principals)
        theirs = np.array([self._rows.get(name, -1) for name in principals], np.int64)
        for name in _ARRAYS:
            getattr(part, name)[theirs >= 0] = getattr(self, name)[theirs[theirs >= 0]]
        part.objects = [self.objects[row] if row >= 0 else known_objects.NONE for row in theirs]
        return part

    def update(self, part: "BaselineHistory") -> None:
        new = BaselineHistory([name for name in part.principals if name not in self._rows])
        self._rows |= {name: len(self.principals) + row for name, row in new._rows.items()}
        self.principals += new.principals
        rows = [self._rows[name] for name in part.principals]
        for name in _ARRAYS:
            if new.principals:
                setattr(self, name, np.concatenate([getattr(self, name), getattr(new, name)]))
            getattr(self, name)[rows] = getattr(part, name)
        self.objects += new.objects
        for row, objects in zip(rows, part.objects, strict=True):
            self.objects[row] = objects

    def learn(self, day: int, measured: Measured, may_have_alerted: Flags) -> None:
        """Remember one day's measures. Days must come in order."""
        rows, levels = measured.rows, np.stack(list(map(measured.levels, MEASURES)), axis=1)
        values = (day, levels, may_have_alerted, peak_bins(measured))
        for name, latest in zip(_BY_DAY, values, strict=True):
            held = getattr(self, name)
            held[rows, ..., :-1] = held[rows, ..., 1:]
            held[rows, ..., -1] = latest
        days = self.days[rows].astype(np.int64)
        reached = days[:, -REWIND_DAYS - 1] + 1
        self.rewinds_to_day[rows] = np.maximum(self.rewinds_to_day[rows], reached)
        # A summary also asks for the active day before its own.
        self.whole_from_day[rows] = np.maximum(self.whole_from_day[rows], day - _SLOTS + 2)
        known = [self.objects[row] for row in rows.tolist()]
        known = known_objects.after_reading(known, measured.objects, days)
        for row, objects in zip(rows.tolist(), known, strict=True):
            self.objects[row] = objects
            if len(objects) > known_objects.MOST_OBJECTS:
                self.objects[row], self.rewinds_to_day[row] = known_objects.latest(objects), day + 1

    def rows_of(self, principals: Iterable[str]) -> Ints:
        """The rows of those that have one."""
        return np.array([self._rows[name] for name in principals if name in self._rows], np.int64)

    def can_summarise(self, day: int) -> bool:
        """Whether `active_on` is complete for this day and all later ones."""
        return bool(day >= self.whole_from_day.max(initial=NO_DAY))

    def active_on(self, day: int) -> tuple[list[str], Ints, Ints]:
        """Who was active on a learned day, with the active day before, and their peaks' bins."""
        rows, slots = np.nonzero(self.days[:, 1:] == day)
        names = [self.principals[row] for row in rows.tolist()]
        before, bins = self.days[rows, slots], self.peak_bins[rows, :, slots + 1]
        return names, before.astype(np.int64), bins.astype(np.int64)

    def rewind(self, rows: Ints, day: int) -> bool:
        """Unlearn this day and later ones. If any row cannot, empty them all and return False."""
        if (self.rewinds_to_day[rows] > day).any():
            self._empty(rows, NO_DAY)
            return False
        rows = rows[self.days[rows, -1] >= day]
        unlearned = np.count_nonzero(self.days[rows] >= day, axis=1)
        for count in np.unique(unlearned).tolist():
            same = rows[unlearned == count]
            for name, (_, _, empty) in _BY_DAY.items():
                held = getattr(self, name)
                held[same, ..., count:] = held[same, ..., :-count]
                held[same, ..., :count] = empty
        known = [self.objects[row] for row in rows]
        known = known_objects.rewound(known, unlearned, self.days[rows].astype(np.int64))
        for row, objects in zip(rows, known, strict=True):
            self.objects[row] = objects
        return True

    def forget(self, rows: Ints, day: int) -> None:
        """Empty those of these rows that are too old to count on this day."""
        last_days = self.days[rows, -1]
        self._empty(
            rows[(last_days != NO_DAY) & (last_days < day - _FORGOTTEN_AFTER_DAYS)], day + 1
        )

    def remembered(self, day: int) -> "BaselineHistory":
        """A copy without those that `forget` would empty on any day that can still be rewound."""
        last_days = self.days[:, -1]
        # An empty row is about to be learned again, and may hold the highest `whole_from_day`.
        kept = (last_days == NO_DAY) | (last_days >= day - _SLOTS - _FORGOTTEN_AFTER_DAYS)
        return self if kept.all() else self.of([self.principals[r] for r in np.flatnonzero(kept)])

    def _empty(self, rows: Ints, rewinds_to_day: int) -> None:
        for name, (_, _, empty) in _BY_DAY.items():
            getattr(self, name)[rows] = empty
        self.rewinds_to_day[rows] = rewinds_to_day
        for row in rows:
            self.objects[row] = known_objects.NONE

    def rename(self, names_of: Callable[[list[str]], list[str]]) -> None:
        self.principals = names_of(self.principals)
        self._rows = {name: row for row, name in enumerate(self.principals)}

    def frame(self) -> pl.DataFrame:
        """The stored form: each array as its bytes, and the objects as lists."""
        columns: dict[str, Any] = {"principal": pl.Series(self.principals, dtype=pl.String)}
        for name, (shape, kind, _) in _ARRAYS.items():
            flat = getattr(self, name).reshape(len(self.principals), int(np.prod(shape)))
            size = flat.shape[1] * np.dtype(kind).itemsize
            columns[name] = pl.Series(flat.view(np.uint8).copy(), dtype=pl.Array(pl.UInt8, size))
        ends = np.cumsum([0, *map(len, self.objects)])
        entries = np.concatenate([known_objects.NONE, *self.objects])
        for name, numbers in zip(("objects", "object_days"), entries.T, strict=True):
            columns[name] = pa.LargeListArray.from_arrays(ends, numbers)
        return pl.DataFrame(columns)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """Read the stored form. One that `is_outdated` serves only until it is learned again."""
        history = cls(frame["principal"].to_list())
        if frame.is_empty():
            return history
        if "object_days" in frame:
            for name, (shape, kind, _) in _ARRAYS.items():
                setattr(history, name, _array(frame[name], kind, shape))
            entries = np.stack([_items(frame["objects"]), _items(frame["object_days"])], axis=1)
        else:
            history.days[:, -DEPTH:] = _array(frame["days"], np.int32, (DEPTH,))
            # These layouts have nothing to rewind by.
            history.rewinds_to_day[:] = history.whole_from_day[:] = history.days.max() + 1
            if is_outdated(frame):
                history._take_outdated(frame)
                return history
            for name in ("levels", "may_have_alerted"):
                shape, kind, _ = _BY_DAY[name]
                stored = _array(frame[name], kind, (*shape[:-1], DEPTH))
                getattr(history, name)[..., -DEPTH:] = stored
            entries = known_objects.from_last_days(_items(frame["objects"]))
        bounds = np.cumsum([0, *frame["objects"].list.len()])
        history.objects = known_objects.split(entries, bounds)
        return history

    def _take_outdated(self, frame: pl.DataFrame) -> None:
        """Keep what still holds, or every job would be a newcomer until it is learned again."""
        self.may_have_alerted = self.days != NO_DAY
        levels = _array(frame["levels"], np.float16, (len(_OLDER_MEASURES), DEPTH))
        for at, measure in enumerate(_OLDER_MEASURES):
            # Pace had half the window, so it is now twice as much at most.
            more = np.log(2) if measure == "pace" else 0
            if measure != "new":
                self.levels[:, MEASURES.index(measure), -DEPTH:] = levels[:, at] + more


def is_outdated(frame: pl.DataFrame) -> bool:
    """Whether stored baselines are in the older layout, which cannot say what objects are known."""
    return "seen" in frame


def _items(lists: pl.Series) -> Ints:
    return lists.explode().drop_nulls().to_numpy()


def _array(column: pl.Series, kind: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    found: NDArray[Any] = np.array(column.to_numpy()).view(kind)
    return found.reshape(-1, *shape)
