"""The rows of snapshots, held so that a row which many dated exports share is held once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

from pipeline.model.facts import Fact

# The facts that one row states. They have one time.
Row = tuple[Fact, ...]


class SnapshotRows:
    """Rows in the order in which they were read."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        # Each stretch has a time, which overrules that of its rows.
        self._stretches: list[tuple[int, list[Row]]] = []
        self += rows

    def append(self, row: Row, time_us: int | None = None) -> None:
        """With a time, the row is one of another export that this one repeats."""
        if time_us is None:
            time_us = row[0].time_us if row else 0
        if not self._stretches or self._stretches[-1][0] != time_us:
            self._stretches.append((time_us, []))
        self._stretches[-1][1].append(row)

    def __iadd__(self, rows: Iterable[Row]) -> Self:
        if isinstance(rows, SnapshotRows):
            self._stretches += [(time_us, [*some]) for time_us, some in rows._stretches]
        else:
            for row in rows:
                self.append(row)
        return self

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self._stretches)

    def __iter__(self) -> Iterator[Row]:
        return (at(row, time_us) for time_us, rows in self._stretches for row in rows)

    def by_time(self) -> list[tuple[int, list[Row]]]:
        """Oldest first. The rows may have other times: `at` gives them theirs."""
        found: defaultdict[int, list[Row]] = defaultdict(list)
        for time_us, rows in self._stretches:
            found[time_us] += rows
        return sorted(found.items())


def at(row: Row, time_us: int) -> Row:
    if not row or row[0].time_us == time_us:
        return row
    return tuple([Fact._make((fact[0], fact[1], time_us, *fact[3:])) for fact in row])
