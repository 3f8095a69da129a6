"""Reading one system table in slices of time, and remembering how far.

    first                                         newest     last       now
      |------------------ read ----------------------|--------|          |
    <- backfill                          |- overlap -|
                                         |------------ next poll --------|

The overlap counts back from the newest row and not from the clock, so that a stall in Databricks'
own delivery does not carry the window past rows that are still to come.
"""

from collections import defaultdict
from collections.abc import Iterator

import orjson

from pipeline.times import ALWAYS, DAY_US, MINUTE_US, SECOND_US, date_of, from_us, iso
from producers.databricks.errors import DeniedError, MissingError, TooLargeError, WorkspaceError
from producers.databricks.statements import Row, Warehouse
from producers.databricks.tables import Page, PolledTable, Sent
from producers.live import Feed

# A slice with more is split, so that a restart repeats little.
SLICE_ROWS = 500_000
_PAGE_ROWS = 10_000
_WIDEST_US, _NARROWEST_US = DAY_US, SECOND_US
# Beyond this, a table without new rows is taken to be quiet and not stalled.
_LONGEST_STALL_US = 2 * DAY_US

# One JSON column keeps the names of struct fields, and any column that Databricks adds.
_SLICE = """\
SELECT unix_micros(event_time) AS time_us, to_json(struct(*)) AS document
FROM {table}
WHERE event_date BETWEEN :first_date AND :last_date
  AND event_time >= :start_time AND event_time < :end_time
ORDER BY event_time, {id_column}"""


class Poller:
    def __init__(
        self, table: PolledTable, warehouse: Warehouse, feed: Feed, since_us: int, overlap_us: int
    ) -> None:
        self.table = table
        self.sent = Sent()
        self._warehouse, self._feed = warehouse, feed
        self._since_us, self._overlap_us = since_us, overlap_us
        self._width_us = _WIDEST_US
        # A profile may be pointed at another region, of which nothing has been read.
        self._key = f"{table.name}@{warehouse.metastore_id}"
        self.first_us = feed.positions.get(f"{self._key}/first_us", since_us)
        self.last_us = feed.positions.get(f"{self._key}/last_us", since_us)
        self._newest_us = feed.positions.get(f"{self._key}/newest_us", ALWAYS)
        self._inherited_us = self._newest_us
        # By minute, hashes of the rows that this process has sent and will meet again.
        self._seen: defaultdict[int, set[int]] = defaultdict(set)

    def probe(self) -> None:
        """Raises unless the table can be read."""
        list(self._pages(self.last_us, self.last_us))

    def poll(self, now_us: int) -> None:
        """Send what is new, oldest first. A gap since the last run is read, however long."""
        start_us = self._reread_from_us()
        while start_us < now_us:
            end_us = min(start_us + self._width_us, now_us)
            if self._send(start_us, end_us):
                self.last_us, start_us = max(self.last_us, end_us), end_us
                self._save()

    @property
    def lacks_history(self) -> bool:
        return self._since_us < self.first_us

    def backfill(self) -> None:
        """One slice. They go from newer to older, so that what has been read stays one span."""
        start_us = max(self.first_us - self._width_us, self._since_us)
        if self._send(start_us, self.first_us, is_history=True):
            self.first_us = start_us
            self._save()

    def _reread_from_us(self) -> int:
        stalled_us = self.last_us if self._newest_us == ALWAYS else self._newest_us
        anchor_us = max(stalled_us, self.last_us - _LONGEST_STALL_US)
        return max(self.first_us, anchor_us - self._overlap_us)

    def _save(self) -> None:
        marks = {"first_us": self.first_us, "last_us": self.last_us, "newest_us": self._newest_us}
        self._feed.save({f"{self._key}/{k}": v for k, v in marks.items() if v != ALWAYS})
        oldest = self._reread_from_us() // MINUTE_US
        for minute in [minute for minute in self._seen if minute < oldest]:
            del self._seen[minute]

    def _send(self, start_us: int, end_us: int, *, is_history: bool = False) -> bool:
        """False if the slice was too large: nothing was sent, and the next will be narrower."""
        count, newest_us = 0, self._newest_us
        try:
            for rows in self._pages(start_us, end_us):
                count += len(rows)
                for at in range(0, len(rows), _PAGE_ROWS):
                    self._publish(rows[at : at + _PAGE_ROWS], is_history)
                newest_us = max([newest_us, *(int(row["time_us"]) for row in rows)])
        except TooLargeError as error:
            if end_us - start_us <= _NARROWEST_US:
                self._width_us = _WIDEST_US
                raise WorkspaceError(
                    f"{error} That holds even for one second, at {iso(start_us)}. Export that day "
                    "and replay it, then follow under a new --name with a later --since."
                ) from None
            self._width_us = max((end_us - start_us) // 2, _NARROWEST_US)
            return False
        self._newest_us = newest_us
        if count <= SLICE_ROWS // 4:
            self._width_us = min(2 * self._width_us, _WIDEST_US)
        return True

    def _pages(self, start_us: int, end_us: int) -> Iterator[list[Row]]:
        pages = self._warehouse.pages(
            _SLICE.format(table=self.table.name, id_column=self.table.id_column),
            {
                # A day to spare, because event_date's time zone is not promised.
                "first_date": date_of(start_us // DAY_US - 1),
                "last_date": date_of(end_us // DAY_US + 1),
                "start_time": from_us(start_us),
                "end_time": from_us(end_us),
            },
            table=self.table.name,
            row_limit=SLICE_ROWS,
        )
        try:
            yield from pages
        except (DeniedError, MissingError) as error:
            raise type(error)(f"{error} {self.table.way_out}".rstrip()) from None

    def _publish(self, rows: list[Row], is_history: bool) -> None:
        # By the whole row, because ids get reused.
        keyed = {(int(row["time_us"]), hash(row["document"])): row["document"] for row in rows}
        fresh = [key for key in keyed if key[1] not in self._seen.get(key[0] // MINUTE_US, ())]
        if not fresh:
            return
        # to_json writes times in the session's zone, and only to the millisecond.
        documents = [orjson.loads(keyed[key]) | {"event_time": iso(key[0])} for key in fresh]
        is_news = not is_history and max(fresh)[0] > self._inherited_us
        source = f"{self._feed.name}/{self.table.name}"
        page = Page(documents, source, self._warehouse.metastore_id, is_news)
        self.sent.add(self.table.publish(self._feed, page))
        for time_us, digest in fresh:
            self._seen[time_us // MINUTE_US].add(digest)
