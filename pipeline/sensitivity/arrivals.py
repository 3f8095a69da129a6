"""Which arrivals of sensitive data a walk goes on with.

A walk from each source would take the square of a chain's length where many of its tables are
sources, each from a time of its own.
"""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from pipeline.model import spans
from pipeline.model.spans import Spans
from pipeline.model.times import NEVER
from pipeline.sensitivity.paths import DatasetColumn, Path

# Sources that are sensitive at the same times are followed together, as a group. A column keeps a
# path from this many of the nearest groups, and from others only for the times that those leave.
_NEAREST_GROUPS = 4


class Arrival(NamedTuple):
    """The data is at the end of `path` during `when`."""

    path: Path
    when: Spans
    # When the start of the path counts as sensitive.
    sensitive: Spans
    # Whether it goes on by renames, and not by flows and aliases. The two are tracked apart because
    # a view's data never does: `LineageHistory.when_held` gives its later names.
    awaits_rename: bool = False

    @property
    def place(self) -> tuple[DatasetColumn, bool]:
        return self.path[-1], self.awaits_rename


class Nearest:
    """Lets the first few groups into each place, and lets one in again only for new times."""

    def __init__(self) -> None:
        self._held: dict[tuple[DatasetColumn, bool], dict[Spans, Spans]] = {}
        # The datasets that have turned a group away.
        self.crowded: set[str] = set()

    def admits(self, arrival: Arrival) -> bool:
        groups = self._held.setdefault(arrival.place, {})
        if arrival.sensitive not in groups and len(groups) >= _NEAREST_GROUPS:
            self.crowded.add(arrival.path[-1].dataset)
            return False
        before = groups.get(arrival.sensitive, ())
        groups[arrival.sensitive] = after = spans.added(before, arrival.when)
        return after != before


class Uncovered:
    """Stops a group where an earlier one was at all its times. Give it one group after another."""

    def __init__(self, changes_us: list[int]) -> None:
        """`changes_us` are the sorted times at which a flow may end or a table be renamed."""
        self._changes_us = changes_us
        # For each place, the group that stays sensitive longest, and when its data is there.
        self._widest: dict[tuple[DatasetColumn, bool], tuple[Spans, Spans]] = {}
        self._group: Spans = ()
        self._held: dict[tuple[DatasetColumn, bool], Spans] = {}

    def admits(self, arrival: Arrival) -> bool:
        place, group = arrival.place, arrival.sensitive
        if group != self._group:
            self._group, self._held = group, {}
        widest, held = self._widest.get(place, (group, ()))
        wanted = arrival.when and spans.intersection(group, ((arrival.when[0][0], NEVER),))
        if not wanted or (
            spans.covers(widest, wanted) and self._goes_as_far(held, arrival.when, wanted[0][0])
        ):
            return False
        before = self._held.get(place, ())
        self._held[place] = after = spans.added(before, arrival.when)
        if group[-1][1] >= widest[-1][1]:
            self._widest[place] = group, after
        return after != before

    def _goes_as_far(self, held: Spans, other: Spans, since_us: int) -> bool:
        """Whether, from this time on, data that is here during `held` is wherever `other`'s is.

        Data that came sooner gets further only by a flow that ended, or a rename, in between.
        """
        if not held or spans.covers(held, other):
            return bool(held)
        (start_us, end_us), changes = held[-1], self._changes_us
        is_steady = bisect_left(changes, other[0][0] - 1) >= bisect_right(changes, start_us + 1)
        return is_steady and start_us <= since_us and end_us == NEVER
