"""Which principals have new events, and from when."""

from collections.abc import Callable

import polars as pl

from pipeline.events import TIME_US


class News:
    def __init__(self) -> None:
        self._fresh: list[pl.DataFrame] = []
        self._live: list[pl.DataFrame] = []
        self._has_quiet = False

    def add(self, fresh: pl.DataFrame, live: list[pl.DataFrame] | None) -> None:
        """Takes frames from `earliest`. `live` is None if no event was replayed history."""
        self._fresh.append(fresh)
        self._live += [fresh] if live is None else live
        self._has_quiet |= live is not None

    def rewrite(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._fresh, self._live = list(map(change, self._fresh)), list(map(change, self._live))

    def earliest_us(self) -> tuple[dict[str, int], dict[str, int]]:
        """By principal: among the new events, and among those that are not replayed history."""
        fresh = _by_principal(self._fresh)
        return fresh, _by_principal(self._live) if self._has_quiet else fresh


def earliest(events: pl.DataFrame) -> pl.DataFrame:
    return events.group_by("principal").agg(pl.col("event_time").min())


def _by_principal(frames: list[pl.DataFrame]) -> dict[str, int]:
    if not frames:
        return {}
    merged = earliest(pl.concat(frames)) if frames[1:] else frames[0]
    return dict(merged.select("principal", TIME_US).iter_rows())
